//! One budget in bytes for all that readers of junk ids can make the module keep.
//!
//! Each prefix has an account. An account may hold only as much of one kind as is left free, so a
//! flood of one kind stops at half of the budget and always leaves room for the other prefixes.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{self, Relaxed};

use super::Marker;

/// Prefixes are hashed to accounts, so that no flood can add any. Two share one by a chance of 0.1%.
/// The first half is for the prefixes of policies, and the second for all others.
pub const ACCOUNTS: usize = 2048;
/// How far into a key to look for the end of its first field.
const LONGEST_FIELD: usize = 64;
/// With no `maxmemory`: room for the default `max-flights` and `max-null-markers` in one prefix.
const DEFAULT_BYTES: u64 = 512 << 20;
/// Loads go on however low `maxmemory` is.
const LEAST_BYTES: u64 = 1 << 20;
pub(super) const COPIES_PER_CHARGE: usize = 64;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Account(u16);

impl Account {
    pub fn new(number: usize) -> Self {
        Self((number % ACCOUNTS) as u16)
    }

    pub fn number(self) -> usize {
        usize::from(self.0) % ACCOUNTS
    }

    pub(super) fn of_prefix(prefix: &[u8]) -> Self {
        Self(crc16::State::<crc16::XMODEM>::calculate(prefix) % (ACCOUNTS / 2) as u16)
    }

    fn has_policy(self) -> bool {
        self.number() < ACCOUNTS / 2
    }

    /// For a key with no policy of its own: the prefix is its first field, with the `:`.
    pub fn of_key(key: &[u8]) -> Self {
        let mut start = key.iter().take(LONGEST_FIELD).skip(1);
        let end = start.position(|byte| *byte == b':');
        let prefix = &key[..end.map_or(0, |end| end + 2)];
        Self::new(Self::of_prefix(prefix).number() + ACCOUNTS / 2)
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    /// With its first token.
    Flight,
    LoadingMarker,
    /// A further token of a flight, or one that outlives its flight.
    Token,
    NullMarker,
    Backoff,
    Pass,
    /// Plain readers that got nil, and have yet to set the key.
    OwedSets,
    Hold,
    /// A reader that waits in an inbox.
    Request,
    /// [`COPIES_PER_CHARGE`] keys that clients keep.
    Copies,
    RefreshDelay,
}

const KINDS: usize = Kind::RefreshDelay as usize + 1;

impl Kind {
    fn is_for_loads(self) -> bool {
        matches!(self, Self::Flight | Self::LoadingMarker | Self::Token)
    }

    /// What one takes beside its key's name, with its share of the tables, rounded up.
    fn fixed_bytes(self) -> u64 {
        match self {
            Self::Flight => 1000,
            Self::Token => 400,
            Self::Request => 700,
            Self::Copies => 56 * COPIES_PER_CHARGE as u64,
            Self::LoadingMarker | Self::NullMarker => 150,
            Self::Backoff | Self::Pass | Self::OwedSets | Self::Hold | Self::RefreshDelay => 300,
        }
    }

    /// The allocator may round a name up by a quarter.
    pub(super) fn bytes(self, name_len: usize) -> u64 {
        self.fixed_bytes() + (name_len + name_len / 4) as u64
    }
}

/// What one thing takes from the budget.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Charge {
    pub account: Account,
    pub kind: Kind,
    pub bytes: u64,
}

impl Charge {
    pub fn of_marker(marker: Marker, account: Account, name_len: usize) -> Self {
        let kind = match marker {
            Marker::Null => Kind::NullMarker,
            Marker::Loading(_) => Kind::LoadingMarker,
        };
        Self {
            account,
            kind,
            bytes: kind.bytes(name_len),
        }
    }
}

#[derive(Default)]
struct Used {
    bytes: AtomicU64,
    count: AtomicU64,
}

/// What is in use. The host adds and removes its markers, which the server may free on any thread.
pub struct Usage {
    /// Of all else, and of loads.
    bytes: [AtomicU64; 2],
    null_markers: AtomicU64,
    accounts: Box<[[Used; KINDS]]>,
}

impl Default for Usage {
    fn default() -> Self {
        Self {
            bytes: Default::default(),
            null_markers: AtomicU64::default(),
            accounts: (0..ACCOUNTS).map(|_| Default::default()).collect(),
        }
    }
}

impl Usage {
    pub fn add(&self, charge: Charge) {
        self.change(charge, AtomicU64::fetch_add);
    }

    pub fn remove(&self, charge: Charge) {
        self.change(charge, AtomicU64::fetch_sub);
    }

    #[inline]
    fn change(&self, charge: Charge, apply: impl Fn(&AtomicU64, u64, Ordering) -> u64) {
        let used = self.of(charge.account, charge.kind);
        apply(
            &self.bytes[usize::from(charge.kind.is_for_loads())],
            charge.bytes,
            Relaxed,
        );
        apply(&used.bytes, charge.bytes, Relaxed);
        apply(&used.count, 1, Relaxed);
        if charge.kind == Kind::NullMarker {
            apply(&self.null_markers, 1, Relaxed);
        }
    }

    pub fn bytes(&self) -> u64 {
        self.bytes[0].load(Relaxed) + self.bytes[1].load(Relaxed)
    }

    pub fn null_markers(&self) -> u64 {
        self.null_markers.load(Relaxed)
    }

    pub(super) fn count(&self, account: Account, kind: Kind) -> u64 {
        self.of(account, kind).count.load(Relaxed)
    }

    fn of(&self, account: Account, kind: Kind) -> &Used {
        &self.accounts[account.number()][kind as usize]
    }
}

/// A charge that ends when this is dropped.
pub(super) struct Reservation(Arc<Usage>, Charge);

impl Clone for Reservation {
    fn clone(&self) -> Self {
        self.0.add(self.1);
        Self(self.0.clone(), self.1)
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.0.remove(self.1);
    }
}

#[derive(Clone)]
pub(super) struct Budget {
    pub usage: Arc<Usage>,
    pub limit: u64,
}

impl Budget {
    pub fn new(usage: Arc<Usage>) -> Self {
        Self {
            usage,
            limit: DEFAULT_BYTES,
        }
    }

    /// Zero stands for "not set" in both.
    pub fn set_limit(&mut self, setting: u64, max_memory: u64) {
        self.limit = match (setting, max_memory) {
            (0, 0) => DEFAULT_BYTES,
            (0, _) => (max_memory / 10).max(LEAST_BYTES),
            _ => setting,
        };
    }

    /// How many more bytes of this kind the account may take.
    pub fn room(&self, account: Account, kind: Kind) -> u64 {
        let held = |kind| self.usage.of(account, kind).bytes.load(Relaxed);
        // Junk can have any number of first fields, so those together leave a part to the policies.
        let limit = self.limit - u64::from(!account.has_policy()) * (self.limit / 16);
        let free = limit.saturating_sub(self.usage.bytes());
        let (own, free) = if kind.is_for_loads() {
            let own = held(Kind::Flight) + held(Kind::LoadingMarker) + held(Kind::Token);
            (own, free)
        } else {
            // A quarter is for loads alone: without those, real rows cannot be read.
            let others = self.usage.bytes[0].load(Relaxed);
            (
                held(kind),
                free.min((limit - limit / 4).saturating_sub(others)),
            )
        };
        if own == 0 {
            return free;
        }
        free.saturating_sub(own) / 2
    }

    /// Charges without asking for room.
    pub fn reserve(&self, account: Account, kind: Kind, name_len: usize) -> Reservation {
        let charge = Charge {
            account,
            kind,
            bytes: kind.bytes(name_len),
        };
        self.usage.add(charge);
        Reservation(self.usage.clone(), charge)
    }
}

/// How many more an account may have under a limit on the count of all accounts. Past the limit, a
/// further tenth goes to the accounts that hold few, so that one prefix cannot shut out the others.
pub(super) fn room_in_count(limit: u64, total: u64, own: u64) -> u64 {
    let spare = (limit + limit / 10).saturating_sub(total + own).div_ceil(2);
    limit.saturating_sub(total).max(spare.min(limit / 10))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn flood(budget: &Budget, account: Account, kind: Kind) -> Vec<Reservation> {
        let fits = || budget.room(account, kind) >= kind.bytes(100);
        std::iter::from_fn(|| fits().then(|| budget.reserve(account, kind, 100))).collect()
    }

    #[test]
    fn a_flood_takes_half_and_gives_it_back() {
        let mut budget = Budget::new(Default::default());
        budget.set_limit(0, 100_000_000);
        let flights = flood(&budget, Account(1), Kind::Flight);
        assert!((4_999_000..=5_000_000).contains(&budget.usage.bytes()));
        assert!(budget.room(Account(2), Kind::Flight) >= 5_000_000);
        drop(flights);
        assert_eq!(budget.usage.bytes(), 0);
    }

    #[test]
    fn nulls_of_every_account_together_leave_a_quarter_for_loads() {
        let mut budget = Budget::new(Default::default());
        budget.set_limit(4_000_000, 0);
        let nulls = |number| flood(&budget, Account::new(number), Kind::NullMarker);
        let _kept: Vec<_> = (0..ACCOUNTS).map(nulls).collect();
        assert!((1_000_000..1_001_000).contains(&budget.room(Account(1), Kind::Flight)));
    }

    #[test]
    fn no_flood_shuts_out_a_prefix_that_has_a_policy() {
        let mut budget = Budget::new(Default::default());
        budget.set_limit(10_000_000, 0);
        let kinds = [Kind::NullMarker, Kind::Backoff, Kind::Hold, Kind::Flight];
        let accounts = [1].into_iter().chain(ACCOUNTS / 2..ACCOUNTS);
        let _kept: Vec<_> = accounts
            .flat_map(|number| kinds.map(|kind| flood(&budget, Account::new(number), kind)))
            .collect();
        assert!(
            kinds
                .iter()
                .all(|kind| budget.room(Account(2), *kind) > 400_000)
        );
    }

    #[test]
    fn a_key_without_a_policy_is_charged_to_its_first_field() {
        for (key, prefix) in [
            ("user:7:cart", "user:"),
            (":1:a", ":1:"),
            ("7", ""),
            ("", ""),
        ] {
            assert_eq!(
                Account::of_key(key.as_bytes()),
                Account::new(Account::of_prefix(prefix.as_bytes()).number() + ACCOUNTS / 2)
            );
        }
    }

    #[test]
    fn past_a_count_only_accounts_with_few_get_more() {
        assert_eq!(room_in_count(100, 40, 40), 60);
        assert_eq!(room_in_count(100, 100, 100), 0);
        assert_eq!(room_in_count(100, 100, 0), 5);
        assert_eq!(room_in_count(100, 110, 0), 0);
        assert_eq!(room_in_count(2, 2, 0), 0);
        assert_eq!(room_in_count(0, 0, 0), 0);
    }
}
