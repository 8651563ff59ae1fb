//! Durations as users write them.

use crate::Error;
use crate::number::parse_digits;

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

/// Room for a count of every unit, with the units spelt out.
const MAX_TEXT_BYTES: usize = 64;

/// A count of `unit`s as a duration, if it is within [`MAX_DURATION`].
#[inline]
pub fn parse_in_unit(text: &[u8], unit: Ms) -> Option<Ms> {
    parse_digits(text)?
        .checked_mul(unit)
        .filter(|ms| *ms <= MAX_DURATION)
}

/// A duration such as `250ms`, `1h30m` or `1.5s`, in any letter case, rounded up to milliseconds.
/// Only `0` needs no unit.
pub fn parse_duration(name: &str, text: &[u8]) -> Result<Ms, Error> {
    sum_of_parts(text).map_err(|expected| Error::invalid(name, text, expected))
}

/// The error says what was expected.
fn sum_of_parts(text: &[u8]) -> Result<Ms, &'static str> {
    const FORM: &str = "a whole number with a unit (ms, s, m, h or d), such as 30s";
    const LIMIT: &str = "at most 36500d";
    let text = text.trim_ascii();
    if text == b"0" {
        return Ok(0);
    }
    if text.is_empty() || text.len() > MAX_TEXT_BYTES {
        return Err(FORM);
    }
    let (mut buffer, mut nanos) = ([0; MAX_TEXT_BYTES], 0);
    // One part at a time, because humantime's own sum can panic on overflow.
    for part in text.chunk_by(|a, b| !a.is_ascii_alphabetic() || b.is_ascii_alphabetic()) {
        if matches!(part, [.., before, b'M'] if !before.is_ascii_alphabetic()) {
            return Err("a lower-case m for minutes, as M could mean months");
        }
        let lower = &mut buffer[..part.len()];
        lower.copy_from_slice(part);
        lower.make_ascii_lowercase();
        let part = str::from_utf8(lower).map_err(|_| FORM)?;
        // humantime would read `1 30m` as 130 minutes.
        if part
            .split_whitespace()
            .skip(1)
            .any(|word| !word.starts_with(char::is_alphabetic))
        {
            return Err(FORM);
        }
        nanos += match humantime::parse_duration(part) {
            Ok(duration) => duration.as_nanos(),
            Err(humantime::DurationError::NumberOverflow) if !part.contains('.') => {
                return Err(LIMIT);
            }
            Err(_) => return Err(FORM),
        };
    }
    let ms = Ms::try_from(nanos.div_ceil(1_000_000)).ok();
    ms.filter(|ms| *ms <= MAX_DURATION).ok_or(LIMIT)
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
    }

    #[test]
    fn a_duration_may_have_several_parts_a_fraction_or_long_units() {
        for text in [
            "1h30m",
            "1H 30m ",
            "1.5h",
            "90min",
            "90 minutes",
            "5400000MS",
        ] {
            assert_eq!(
                parse_duration("TTL", text.as_bytes()),
                Ok(5_400_000),
                "{text}"
            );
        }
        assert_eq!(parse_duration("TTL", b"500us"), Ok(1));
        assert_eq!(parse_duration("TTL", b"36500D"), Ok(MAX_DURATION));
    }

    #[test]
    fn a_doubtful_duration_is_refused_with_its_cause() {
        for (text, cause) in [
            ("5M", "months"),
            ("30", "unit"),
            ("1h5M", "months"),
            ("1h30", "unit"),
            ("1 30m", "unit"),
            ("1,5s", "unit"),
            ("", "unit"),
            ("18446744073709551615s1000ms", "at most"),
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
