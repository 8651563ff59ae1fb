//! Numbers and percentages as users write them.

use crate::Error;

/// Ten times the whole. More is surely a slip, and this much of the longest TTL cannot overflow.
const MAX_SHARE: u64 = 100_000;

/// Decimal digits and nothing else.
#[inline]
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

/// A share such as `10%` or `2.5%`, in hundredths of a percent.
pub fn parse_percent(name: &str, text: &[u8]) -> Result<u64, Error> {
    let share = text
        .strip_suffix(b"%")
        .and_then(|text| parse_decimal(text, 2));
    share
        .filter(|share| *share <= MAX_SHARE)
        .ok_or_else(|| Error::invalid(name, text, "0% to 1000%, to two decimals"))
}

/// A number with at most so many decimals, in units of the last of them.
pub fn parse_decimal(text: &[u8], decimals: u32) -> Option<u64> {
    let mut parts = text.splitn(2, |byte| *byte == b'.');
    let whole = parse_digits(parts.next()?)?.checked_mul(10u64.pow(decimals))?;
    let Some(fraction) = parts.next() else {
        return Some(whole);
    };
    let missing = decimals.checked_sub(fraction.len().try_into().ok()?)?;
    whole.checked_add(parse_digits(fraction)? * 10u64.pow(missing))
}
