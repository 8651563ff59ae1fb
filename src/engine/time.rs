//! Time as the engine takes it, and numbers and durations as users write them.

use super::Error;

pub type Ms = u64;

const UNITS: [(&str, Ms); 5] = [
    ("d", 86_400_000),
    ("h", 3_600_000),
    ("m", 60_000),
    ("s", 1000),
    ("ms", 1),
];

/// A hundred years: far enough from overflow that sums of durations need no checks.
pub const MAX_DURATION: Ms = 36_500 * 86_400_000;

/// Leases run on a clock that never steps; expiry times are the server's, in Unix time.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub mono: Ms,
    pub unix: Ms,
}

/// Time on demand, so that a hit reads only the clock that it needs.
pub trait Clock {
    fn mono(&self) -> Ms;
    fn unix(&self) -> Ms;

    #[inline]
    fn now(&self) -> Now {
        Now {
            mono: self.mono(),
            unix: self.unix(),
        }
    }
}

impl Clock for Now {
    fn mono(&self) -> Ms {
        self.mono
    }

    fn unix(&self) -> Ms {
        self.unix
    }
}

/// Decimal digits and nothing else.
pub fn parse_digits(text: &[u8]) -> Option<u64> {
    if text.is_empty() || text.len() > 20 {
        return None;
    }
    text.iter().try_fold(0u64, |number, byte| {
        number
            .checked_mul(10)?
            .checked_add(char::from(*byte).to_digit(10)?.into())
    })
}

/// A count of `unit`s as a duration, if it is within [`MAX_DURATION`].
pub fn parse_in_unit(text: &[u8], unit: Ms) -> Option<Ms> {
    parse_digits(text)?
        .checked_mul(unit)
        .filter(|ms| *ms <= MAX_DURATION)
}

/// A duration such as `250ms` or `5m`. Only `0` needs no unit.
pub fn parse_duration(name: &str, text: &[u8]) -> Result<Ms, Error> {
    let invalid = |expected| Error::invalid(name, text, expected);
    if text == b"0" {
        return Ok(0);
    }
    let (count, unit) = text.split_at(
        text.iter()
            .take(21)
            .take_while(|b| b.is_ascii_digit())
            .count(),
    );
    if unit == b"M" {
        return Err(invalid(
            "a lower-case m for minutes, as M could mean months",
        ));
    }
    let unit = UNITS
        .iter()
        .find(|(name, _)| unit.eq_ignore_ascii_case(name.as_bytes()));
    match unit {
        Some((_, unit)) if !count.is_empty() => {
            parse_in_unit(count, *unit).ok_or_else(|| invalid("at most 36500d"))
        }
        _ => Err(invalid(
            "a whole number with a unit (ms, s, m, h or d), such as 30s",
        )),
    }
}

pub fn parse_positive_duration(name: &str, text: &[u8]) -> Result<Ms, Error> {
    match parse_duration(name, text)? {
        0 => Err(Error::invalid(name, text, "a duration above zero")),
        ms => Ok(ms),
    }
}

/// The duration in the largest unit that holds it exactly.
pub fn format_duration(ms: Ms) -> String {
    match UNITS
        .iter()
        .find(|(_, unit)| ms > 0 && ms.is_multiple_of(*unit))
    {
        Some((name, unit)) => format!("{}{name}", ms / unit),
        None => "0".to_owned(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn durations_read_back_as_they_are_written() {
        for (text, ms) in [
            ("0", 0),
            ("250ms", 250),
            ("90s", 90_000),
            ("5m", 300_000),
            ("2h", 7_200_000),
        ] {
            assert_eq!(parse_duration("TTL", text.as_bytes()), Ok(ms));
            assert_eq!(format_duration(ms), text);
        }
        assert_eq!(parse_duration("TTL", b"1D"), Ok(86_400_000));
    }

    #[test]
    fn a_doubtful_duration_is_refused_with_its_cause() {
        for (text, cause) in [
            ("5M", "months"),
            ("30", "unit"),
            ("1.5s", "whole number"),
            ("-1s", "whole number"),
            ("s", "whole number"),
            ("36501d", "at most"),
            ("18446744073709551615s", "at most"),
        ] {
            let error = parse_duration("TTL", text.as_bytes()).unwrap_err().0;
            assert!(
                error.contains("TTL") && error.contains(cause),
                "{text}: {error}"
            );
        }
    }
}
