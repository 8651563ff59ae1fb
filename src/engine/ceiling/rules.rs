//! What the policies say about a ceiling.

use std::fmt;

use siphasher::sip::SipHasher24;

use crate::engine::Error;
use crate::engine::budget::Account;
use crate::engine::time::{Ms, parse_digits};

pub(super) const MOST_LOADS: u64 = 1_000_000_000;

/// The value of `MAXLOADS`: the range in which the ceiling finds its number. A fixed number is a
/// range of one, and zero is no ceiling.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct MaxLoads {
    pub(super) least: u64,
    pub(super) most: u64,
}

impl MaxLoads {
    pub const NONE: Self = Self { least: 0, most: 0 };
    pub(super) const AUTO: Self = Self {
        least: 1,
        most: MOST_LOADS,
    };

    pub fn parse(name: &str, text: &[u8]) -> Result<Self, Error> {
        let range = || {
            let text = str::from_utf8(text).ok()?.to_ascii_lowercase();
            let (least, most) = match text.strip_prefix("auto") {
                Some("") => return Some(Self::AUTO),
                Some(range) => range.strip_prefix(':')?.split_once("..")?,
                None => (&text[..], &text[..]),
            };
            let (least, most) = (
                parse_digits(least.as_bytes())?,
                parse_digits(most.as_bytes())?,
            );
            (least > 0 || !text.starts_with("auto")).then_some(Self { least, most })
        };
        let expected = format!(
            "a whole number from 0 to {MOST_LOADS}, auto, or auto:MIN..MAX with MIN from 1 to MAX"
        );
        (range().filter(|range| range.least <= range.most && range.most <= MOST_LOADS))
            .ok_or_else(|| Error::invalid(name, text, &expected))
    }

    /// What two policies of one pool come to.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::NONE, only) | (only, Self::NONE) => only,
            _ => Self {
                least: self.least.min(other.least),
                most: self.most.min(other.most),
            },
        }
    }
}

impl fmt::Display for MaxLoads {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::AUTO => write!(out, "auto"),
            Self { least, most } if least == most => write!(out, "{most}"),
            Self { least, most } => write!(out, "auto:{least}..{most}"),
        }
    }
}

/// A ceiling's position in the current table, which changes when the policies do, or the account
/// whose default ceiling it is.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct CeilingIndex(u32);

impl CeilingIndex {
    /// For loads that need no place. It always has room, and its queue only hands on leases.
    pub const NONE: Self = Self(0);
    const FIRST_DEFAULT: u32 = 1 << 31;

    pub fn new(position: usize) -> Self {
        Self(position as u32)
    }

    /// The ceiling of the libraries' loads where no policy sets `MAXLOADS`.
    pub fn default_for(account: Account) -> Self {
        Self(Self::FIRST_DEFAULT + account.number() as u32)
    }

    #[inline]
    pub fn is_default(self) -> bool {
        self.0 >= Self::FIRST_DEFAULT
    }

    /// Among the default ceilings, or among the others.
    #[inline]
    pub fn position(self) -> usize {
        (self.0 % Self::FIRST_DEFAULT) as usize
    }
}

#[derive(Debug, Clone, Copy, Default)]
pub struct CeilingRules {
    /// The same on every node. Tokens carry it. Zero for no ceiling and for a default one.
    pub(super) id: u32,
    pub(super) max_loads: MaxLoads,
    pub is_pool: bool,
    /// Whether a policy under it has `MAXWAIT`.
    pub estimates_waits: bool,
    /// The longest `LEASE + DRAIN` of the policies under it.
    pub longest_hold: Ms,
}

impl CeilingRules {
    pub fn of_prefix(prefix: &[u8], max_loads: MaxLoads) -> Self {
        Self::new(false, prefix, max_loads)
    }

    pub fn of_pool(name: &[u8], max_loads: MaxLoads) -> Self {
        Self::new(true, name, max_loads)
    }

    fn new(is_pool: bool, name: &[u8], max_loads: MaxLoads) -> Self {
        let hash = SipHasher24::new_with_keys(is_pool.into(), 0).hash(name);
        Self {
            id: (hash as u32).max(1),
            max_loads,
            is_pool,
            ..Self::default()
        }
    }
}

/// This node's own part of each pool. Every node works out its own, so that needs no messages.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct PoolShare {
    /// How many primaries serve slots.
    pub primaries: u64,
    /// This node's rank among them, if it is one.
    pub rank: Option<u64>,
}

impl PoolShare {
    pub const WHOLE: Self = Self {
        primaries: 1,
        rank: Some(0),
    };
    /// For a node that serves no slots, but may be asked for keys of one that is moving to it.
    pub const LEAST: Self = Self {
        primaries: 0,
        rank: None,
    };

    pub(super) fn of(self, max_loads: u64) -> u64 {
        let part = |rank| max_loads / self.primaries + u64::from(rank < max_loads % self.primaries);
        self.rank.map_or(1, part).max(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Result<MaxLoads, Error> {
        MaxLoads::parse("MAXLOADS", text.as_bytes())
    }

    #[test]
    fn max_loads_has_one_text_however_it_is_typed() {
        for (typed, text) in [
            ("0", "0"),
            ("20", "20"),
            ("AUTO", "auto"),
            ("Auto:4..64", "auto:4..64"),
            ("auto:8..8", "8"),
            ("auto:1..1000000000", "auto"),
        ] {
            assert_eq!(parse(typed).unwrap().to_string(), text);
        }
        for bad in
            "auto: auto:4 auto:4.. auto:0..4 auto:0..0 auto:5..4 auto4..8 4..8 -1 1000000001 \
                    auto:1..1000000001 automatic"
                .split(' ')
        {
            assert!(parse(bad).unwrap_err().0.contains("auto:MIN..MAX"), "{bad}");
        }
    }

    #[test]
    fn a_pool_has_the_smallest_bounds_of_its_policies() {
        for (one, other, both) in [
            ("5", "3", "3"),
            ("0", "auto", "auto"),
            ("auto", "20", "auto:1..20"),
            ("auto:8..64", "auto:4..100", "auto:4..64"),
            ("auto:8..64", "5", "5"),
        ] {
            let (one, other) = (parse(one).unwrap(), parse(other).unwrap());
            assert_eq!(one.and(other).to_string(), both);
            assert_eq!(other.and(one).to_string(), both);
        }
    }

    #[test]
    fn shares_add_up_to_the_pool_or_to_the_number_of_primaries() {
        for (primaries, max_loads) in (1..12).flat_map(|n| (1..40).map(move |max| (n, max))) {
            let share = |rank| PoolShare {
                primaries,
                rank: Some(rank),
            };
            let total: u64 = (0..primaries).map(|rank| share(rank).of(max_loads)).sum();
            assert_eq!(total, max_loads.max(primaries));
        }
        assert_eq!(PoolShare::LEAST.of(20), 1);
    }
}
