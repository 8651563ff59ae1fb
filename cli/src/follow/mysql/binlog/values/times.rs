//! Dates and times, as the server writes them. `digits` is how many follow the second.

use std::time::{Duration, UNIX_EPOCH};

use super::super::bytes::{big_endian, little_endian};

pub fn year(bytes: &[u8]) -> String {
    match little_endian(bytes) {
        0 => "0000".to_owned(),
        since => (1900 + since).to_string(),
    }
}

pub fn date(bytes: &[u8]) -> String {
    let bits = little_endian(bytes);
    format!("{:04}-{:02}-{:02}", bits >> 9, bits >> 5 & 15, bits & 31)
}

/// With its fraction it is one number, to which half of the range has been added.
pub fn time(bytes: &[u8], digits: usize) -> String {
    let fraction_bits = 8 * digits.div_ceil(2);
    let signed = big_endian(bytes) as i64 - (0x80_0000 << fraction_bits);
    let (sign, bits) = (if signed < 0 { "-" } else { "" }, signed.unsigned_abs());
    let fraction = fraction(bits & ((1 << fraction_bits) - 1), digits);
    format!("{sign}{}{fraction}", clock(bits >> fraction_bits))
}

pub fn date_time(bytes: &[u8], digits: usize) -> String {
    let (whole, rest) = bytes.split_at(5);
    let bits = big_endian(whole);
    let (months, day) = (bits >> 22 & 0x1_ffff, bits >> 17 & 31);
    let (clock, fraction) = (clock(bits & 0x1_ffff), fraction(big_endian(rest), digits));
    format!(
        "{:04}-{:02}-{day:02} {clock}{fraction}",
        months / 13,
        months % 13
    )
}

pub fn timestamp(bytes: &[u8], digits: usize, offset: i32) -> Option<String> {
    let (seconds, rest) = bytes.split_at(4);
    let whole = match big_endian(bytes) {
        0 => "0000-00-00 00:00:00".to_owned(),
        _ => {
            let local = big_endian(seconds).checked_add_signed(offset.into())?;
            let text = humantime::format_rfc3339_seconds(UNIX_EPOCH + Duration::from_secs(local));
            text.to_string().replace('T', " ").replace('Z', "")
        }
    };
    Some(whole + &fraction(big_endian(rest), digits))
}

fn clock(bits: u64) -> String {
    format!("{:02}:{:02}:{:02}", bits >> 12, bits >> 6 & 63, bits & 63)
}

/// An even number of digits is stored.
fn fraction(stored: u64, digits: usize) -> String {
    match digits {
        0 => String::new(),
        _ if digits % 2 == 1 => format!(".{:0digits$}", stored / 10),
        _ => format!(".{stored:0digits$}"),
    }
}
