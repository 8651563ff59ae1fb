//! A column's value. It uses nothing else of the tool, so that fuzz targets can include it.

use std::borrow::Cow;

#[derive(Clone, Debug, PartialEq)]
pub enum Value<'a> {
    /// The log does not say. It counts as changed, and is a gap if a key or a tag needs it.
    Missing,
    Null,
    Known(Kind, Cow<'a, [u8]>),
}

/// How a value is written. All but `Text` have several spellings in keys, and each is invalidated.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    /// UTF-8, as `warm --query` gives it: also a whole number, an enum's label, a UUID or a date.
    Text,
    /// The server's text for a number of a type that can have a fraction, such as `1.50`.
    Fractional,
    /// Text that the database fills with spaces to the column's width, with those spaces.
    Padded,
    /// The bytes themselves, with the padding that a query gives.
    Binary,
    /// `t` or `f`.
    Boolean,
}
