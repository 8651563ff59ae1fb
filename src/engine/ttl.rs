//! Lifetimes and their jitter.

use std::fmt;

use cacheguard_syntax::number::parse_percent;

use super::Error;
use super::time::{
    Ms, format_duration, parse_digits, parse_duration, parse_in_unit, parse_positive_duration,
};

/// Ordered by length, so that `max` picks the longest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Ttl {
    For(Ms),
    #[default]
    Never,
}

impl Ttl {
    pub fn parse(name: &str, text: &[u8]) -> Result<Self, Error> {
        if text.eq_ignore_ascii_case(b"never") {
            return Ok(Self::Never);
        }
        parse_positive_duration(name, text).map(Self::For)
    }

    pub fn ms(self) -> Option<Ms> {
        match self {
            Self::For(ms) => Some(ms),
            Self::Never => None,
        }
    }
}

impl fmt::Display for Ttl {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(
            &self
                .ms()
                .map_or_else(|| "never".to_owned(), format_duration),
        )
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Jitter {
    #[default]
    None,
    /// Hundredths of a percent of the TTL.
    Share(u64),
    Span(Ms),
}

impl Jitter {
    /// `unit` is that of the call's `EX` or `PX`, and gives a bare number its meaning.
    pub fn parse(text: &[u8], unit: Option<Ms>) -> Result<Self, Error> {
        let invalid = |expected| Error::invalid("JITTER", text, expected);
        if text.ends_with(b"%") {
            return parse_percent("JITTER", text).map(Self::Share);
        }
        let span = match (parse_digits(text), unit) {
            (Some(0), _) => 0,
            (Some(_), Some(unit)) => {
                parse_in_unit(text, unit).ok_or_else(|| invalid("at most 36500d"))?
            }
            (Some(_), None) => {
                return Err(invalid(
                    "a unit or %, as there is no EX or PX to take it from",
                ));
            }
            (None, _) => parse_duration("JITTER", text)?,
        };
        Ok(if span == 0 {
            Self::None
        } else {
            Self::Span(span)
        })
    }

    /// `ttl` plus a uniform draw from the jitter, or from as much of it as stays within `limit`.
    pub fn spread(self, ttl: Ms, limit: Ms, rng: &mut fastrand::Rng) -> Ms {
        let span = match self {
            Self::None => 0,
            Self::Share(share) => ttl * share / 10_000,
            Self::Span(ms) => ms,
        };
        ttl + rng.u64(..=span.min(limit.saturating_sub(ttl)))
    }
}

impl fmt::Display for Jitter {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match *self {
            Self::None => f.write_str("0"),
            Self::Share(share) => write!(f, "{}%", share as f64 / 100.0),
            Self::Span(ms) => f.write_str(&format_duration(ms)),
        }
    }
}

/// What a call says about its lifetime. The policy supplies the rest.
#[derive(Debug, Clone, Copy, Default)]
pub struct Lifetime {
    pub ttl: Option<Ms>,
    pub jitter: Option<Jitter>,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jitter_is_a_share_a_duration_or_a_number_in_the_calls_unit() {
        assert_eq!(Jitter::parse(b"10%", None), Ok(Jitter::Share(1000)));
        assert_eq!(Jitter::parse(b"2.5%", None).unwrap().to_string(), "2.5%");
        assert_eq!(Jitter::parse(b"30s", Some(1)), Ok(Jitter::Span(30_000)));
        assert_eq!(Jitter::parse(b"30", Some(1000)), Ok(Jitter::Span(30_000)));
        assert_eq!(Jitter::parse(b"0", None), Ok(Jitter::None));
        for bad in ["30", "%", "1001%", "1.234%", "-1%", "1.%", ""] {
            assert!(Jitter::parse(bad.as_bytes(), None).is_err(), "{bad}");
        }
    }

    #[test]
    fn draws_cover_both_ends_evenly_and_respect_the_limit() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut counts = [0; 11];
        for _ in 0..11_000 {
            counts[Jitter::Share(1000).spread(100, Ms::MAX, &mut rng) as usize - 100] += 1;
            assert!(Jitter::Span(1000).spread(100, 103, &mut rng) <= 103);
        }
        assert!(
            counts.iter().all(|count| (850..1150).contains(count)),
            "{counts:?}"
        );
    }
}
