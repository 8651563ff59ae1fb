//! Numbers, as the server writes them.

use std::fmt::Write;
use std::iter::repeat_n;

use super::super::bytes::{big_endian, little_endian};
use super::super::table_map::decimal_bytes;

pub fn integer(bytes: &[u8], is_signed: bool) -> String {
    let (number, spare_bits) = (little_endian(bytes), 64 - 8 * bytes.len());
    match is_signed {
        true => ((number << spare_bits) as i64 >> spare_bits).to_string(),
        false => number.to_string(),
    }
}

/// The digits are in groups of nine, counted from the point. The first bit is set unless the number
/// is negative, and then all bits are inverted.
pub fn decimal(bytes: &[u8], whole_digits: usize, scale: usize) -> String {
    let is_negative = bytes.first().is_some_and(|first| first & 0x80 == 0);
    let mask = if is_negative { 0xff } else { 0 };
    let mut bytes: Vec<u8> = bytes.iter().map(|byte| byte ^ mask).collect();
    if let Some(first) = bytes.first_mut() {
        *first ^= 0x80;
    }
    let groups = [whole_digits % 9].into_iter();
    let groups = groups.chain(repeat_n(9, whole_digits / 9 + scale / 9));
    let (mut rest, mut digits) = (&bytes[..], String::new());
    for width in groups.chain([scale % 9]).filter(|&width| width > 0) {
        let group = rest.split_off(..decimal_bytes(width)).unwrap_or_default();
        let _ = write!(digits, "{:0width$}", big_endian(group));
    }
    let (whole, fraction) = digits.split_at(digits.len() - scale);
    let sign = if is_negative { "-" } else { "" };
    let point = if scale > 0 { "." } else { "" };
    format!(
        "{sign}{:0>1}{point}{fraction}",
        whole.trim_start_matches('0')
    )
}

/// Unless its column has a scale, a `FLOAT` is shown with six digits.
pub fn float(number: f32, scale: Option<usize>) -> Option<String> {
    match scale {
        Some(_) => double(number.into(), scale),
        None => double(format!("{number:.5e}").parse().ok()?, None),
    }
}

pub fn double(number: f64, scale: Option<usize>) -> Option<String> {
    let (plain, scientific) = (number.to_string(), format!("{number:e}"));
    let exponent: i32 = scientific.split_once('e')?.1.parse().ok()?;
    let (whole, fraction) = plain.split_once('.').unwrap_or((&plain, ""));
    Some(match scale {
        Some(scale) if scale > fraction.len() => format!("{whole}.{fraction:0<scale$}"),
        Some(scale) if scale < fraction.len() => format!("{number:.scale$}"),
        None if exponent < -15 || exponent >= 15 && fraction.is_empty() => scientific,
        _ => plain,
    })
}
