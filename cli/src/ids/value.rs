//! A database's value as an id, or refused if a cache key may spell it in another way.

use anyhow::{Result, bail, ensure};
use sqlx::mysql::MySqlRow;
use sqlx::postgres::PgRow;
use sqlx::sqlite::SqliteRow;
use sqlx::{Column, Row, TypeInfo, ValueRef};

use super::excerpt;

enum Kind {
    /// A number of a type that can have a fraction.
    Fractional,
    /// Text that the database fills with spaces to the column's width.
    Padded,
    Bits,
    Other,
}

pub struct Value<'a> {
    /// Empty for a null.
    bytes: &'a [u8],
    kind: Kind,
}

impl<'a> Value<'a> {
    fn new(bytes: Option<&'a [u8]>, kind: Kind) -> Self {
        let bytes = bytes.unwrap_or_default();
        Self { bytes, kind }
    }

    pub fn id(self, verbatim: bool) -> Result<&'a [u8]> {
        let bytes = self.bytes;
        let has_spare_zero = || bytes.contains(&b'.') && bytes.ends_with(b"0");
        let (problem, remedy) = match self.kind {
            _ if verbatim || bytes.is_empty() => return Ok(bytes),
            Kind::Fractional if bytes.contains(&b'e') || has_spare_zero() => {
                ("is a number with several spellings", "CAST()")
            }
            Kind::Padded if bytes.ends_with(b" ") => ("is padded with spaces", "RTRIM()"),
            Kind::Bits => ("is binary", "CAST()"),
            // Such as the 16 bytes of a UUID.
            _ if bytes.contains(&0) || str::from_utf8(bytes).is_err() => ("is binary", "HEX()"),
            _ => return Ok(bytes),
        };
        bail!(
            "{} {problem}; make the query give it as the cache keys have it, such as with \
             {remedy}, or add --verbatim if they have it as it stands",
            excerpt(bytes)
        )
    }
}

pub fn of_mysql(row: &MySqlRow) -> Result<Value<'_>> {
    let name = row.column(0).type_info().name();
    let kind = match name {
        "DECIMAL" | "FLOAT" | "DOUBLE" => Kind::Fractional,
        "BIT" => Kind::Bits,
        _ => Kind::Other,
    };
    let mut value = Value::new(row.try_get_unchecked(0)?, kind);
    // `ZEROFILL` pads a number in text, but an application's driver reads it as a number.
    if name.ends_with("INT UNSIGNED") || matches!(value.kind, Kind::Fractional) {
        while let [b'0', b'0'..=b'9', ..] = value.bytes {
            value.bytes = &value.bytes[1..];
        }
    }
    Ok(value)
}

pub fn of_postgres(row: &PgRow) -> Result<Value<'_>> {
    let name = row.column(0).type_info().name();
    ensure!(
        name != "BYTEA",
        "the column is binary; make the query give it as the cache keys have it, such as with \
         encode(id, 'hex')"
    );
    let kind = match name {
        "NUMERIC" | "FLOAT4" | "FLOAT8" => Kind::Fractional,
        "CHAR" => Kind::Padded,
        _ => Kind::Other,
    };
    let text: Option<&str> = row.try_get_unchecked(0)?;
    Ok(Value::new(text.map(str::as_bytes), kind))
}

pub fn of_sqlite(row: &SqliteRow) -> Result<Value<'_>> {
    let kind = match row.try_get_raw(0)?.type_info().name() {
        "REAL" => Kind::Fractional,
        _ => Kind::Other,
    };
    Ok(Value::new(row.try_get_unchecked(0)?, kind))
}
