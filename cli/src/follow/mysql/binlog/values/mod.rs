//! A stored value, spelt as a query would give it.
//!
//! The log says how a value is stored. What it means (a sign, a character set, a UUID) is taken from
//! the catalogue, because the log's own account of that is incomplete and differs between versions.
//! The catalogue may be newer than an event, but then an `ALTER TABLE` follows, and that is a gap.

mod charset;
mod numbers;
mod times;

use std::borrow::Cow;
use std::net::Ipv4Addr;

use super::bytes::{big_endian, little_endian};
use super::table_map::Layout;
use super::{Kind, Value};
pub use charset::Charset;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Spelling {
    /// It is in no key, so any bytes will do that differ when the values do.
    Compared,
    Integer {
        is_signed: bool,
    },
    /// With the digits after the point, if a `FLOAT` or a `DOUBLE` fixes them.
    Fractional {
        scale: Option<usize>,
    },
    /// Also the labels of an `ENUM` or a `SET`.
    Text(Charset),
    Binary,
    /// `BIT(1)`.
    Boolean,
    /// A `TIMESTAMP` is shown so many seconds east of UTC.
    Time {
        offset: i32,
    },
    Uuid,
    Inet4,
    Inet6,
    /// Its stored form is not read.
    Unknown,
}

impl Spelling {
    pub fn of_logged<'a>(self, layout: &Layout, bytes: &'a [u8]) -> Value<'a> {
        let spelt = self.spell(layout, bytes);
        spelt.map_or(Value::Missing, |spelt| Value::Known(self.kind(), spelt))
    }

    /// From the bytes that an unprepared query gives.
    pub fn of_selected(self, mut bytes: &[u8]) -> Value<'_> {
        match self {
            Self::Boolean => bytes = boolean(bytes),
            // `ZEROFILL` pads a number in text, but an application's driver reads it as a number.
            Self::Integer { .. } | Self::Fractional { .. } => {
                while let [b'0', b'0'..=b'9', ..] = bytes {
                    bytes = &bytes[1..];
                }
            }
            _ => {}
        }
        Value::Known(self.kind(), bytes.into())
    }

    fn kind(self) -> Kind {
        match self {
            Self::Compared | Self::Binary => Kind::Binary,
            Self::Fractional { .. } => Kind::Fractional,
            Self::Boolean => Kind::Boolean,
            _ => Kind::Text,
        }
    }

    /// `bytes` are as [`Layout::take`] gave them.
    fn spell<'a>(self, layout: &Layout, bytes: &'a [u8]) -> Option<Cow<'a, [u8]>> {
        let text = match (self, layout) {
            (Self::Compared, _) | (Self::Binary, Layout::Variable { .. } | Layout::Bits { .. }) => {
                return Some(bytes.into());
            }
            (Self::Binary, &Layout::Fixed { width }) => return Some(padded(bytes, width).into()),
            (Self::Boolean, Layout::Bits { .. }) => return Some(boolean(bytes).into()),
            (Self::Text(charset), Layout::Fixed { .. } | Layout::Variable { .. }) => {
                return charset.to_utf8(bytes);
            }
            (Self::Text(charset), Layout::Enum { labels, .. }) => {
                // An invalid value is stored as 0, and reads as an empty string.
                let label = match little_endian(bytes) as usize {
                    0 => &[][..],
                    number => labels.get(number - 1)?,
                };
                return Some(charset.to_utf8(label)?.into_owned().into());
            }
            (Self::Text(charset), Layout::Set { labels, .. }) => {
                let members = (0..64).filter(|bit| little_endian(bytes) >> bit & 1 == 1);
                let members = members.map(|bit| charset.to_utf8(labels.get(bit)?));
                return Some(members.collect::<Option<Vec<_>>>()?.join(&b',').into());
            }
            (Self::Integer { is_signed }, Layout::Integer { .. }) => {
                numbers::integer(bytes, is_signed)
            }
            (Self::Fractional { .. }, &Layout::Decimal { digits, scale }) => {
                numbers::decimal(bytes, digits - scale, scale)
            }
            (Self::Fractional { scale }, Layout::Float) => {
                numbers::float(f32::from_le_bytes(bytes.try_into().ok()?), scale)?
            }
            (Self::Fractional { scale }, Layout::Double) => {
                numbers::double(f64::from_le_bytes(bytes.try_into().ok()?), scale)?
            }
            (Self::Time { .. }, Layout::Year) => times::year(bytes),
            (Self::Time { .. }, Layout::Date) => times::date(bytes),
            (Self::Time { .. }, &Layout::Time(digits)) => times::time(bytes, digits),
            (Self::Time { .. }, &Layout::DateTime(digits)) => times::date_time(bytes, digits),
            (Self::Time { offset }, &Layout::Timestamp(digits)) => {
                times::timestamp(bytes, digits, offset)?
            }
            (Self::Uuid, Layout::Fixed { .. }) => uuid_text(&padded(bytes, 16).try_into().ok()?),
            (Self::Inet4, Layout::Fixed { .. }) => inet4_text(&padded(bytes, 4)),
            (Self::Inet6, Layout::Fixed { .. }) => inet6_text(&padded(bytes, 16)),
            _ => return None,
        };
        Some(text.into_bytes().into())
    }
}

fn boolean(bytes: &[u8]) -> &'static [u8] {
    if bytes == [0] { b"f" } else { b"t" }
}

/// The log drops the zeros at the end of a `BINARY` value.
fn padded(bytes: &[u8], width: usize) -> Vec<u8> {
    let mut padded = bytes.to_vec();
    padded.resize(width, 0);
    padded
}

pub fn uuid_text(bytes: &[u8; 16]) -> String {
    let mut text = format!("{:032x}", u128::from_be_bytes(*bytes));
    for at in [20, 16, 12, 8] {
        text.insert(at, '-');
    }
    text
}

fn inet4_text(bytes: &[u8]) -> String {
    Ipv4Addr::from_bits(big_endian(bytes) as u32).to_string()
}

/// Unlike Rust, MariaDB shortens a single zero too, and writes `::1.2.3.4`.
fn inet6_text(bytes: &[u8]) -> String {
    let groups: Vec<u64> = bytes.chunks(2).map(big_endian).collect();
    let zeros_at = |at: usize| groups[at..].iter().take_while(|&&group| group == 0).count();
    let start = (0..8).rev().max_by_key(|&at| zeros_at(at)).unwrap_or(0);
    let hex = |groups: &[u64]| {
        let groups: Vec<String> = groups.iter().map(|group| format!("{group:x}")).collect();
        groups.join(":")
    };
    match (start, zeros_at(start)) {
        (_, 0) => hex(&groups),
        (0, 6) => format!("::{}", inet4_text(&bytes[12..])),
        (0, 5) if groups[5] == 0xffff => format!("::ffff:{}", inet4_text(&bytes[12..])),
        (_, zeros) => format!(
            "{}::{}",
            hex(&groups[..start]),
            hex(&groups[start + zeros..])
        ),
    }
}
