//! Reading the numbers and strings that events are made of, with no panic if they end early.

use anyhow::{Context, Result, bail};

pub struct Bytes<'a>(pub &'a [u8]);

impl<'a> Bytes<'a> {
    pub fn take(&mut self, length: usize) -> Result<&'a [u8]> {
        let taken = self.0.split_off(..length);
        taken.context("it ends too early")
    }

    pub fn byte(&mut self) -> Result<u8> {
        Ok(self.take(1)?[0])
    }

    pub fn little_endian(&mut self, width: usize) -> Result<u64> {
        self.take(width).map(little_endian)
    }

    /// The protocol's "length-encoded integer".
    pub fn packed(&mut self) -> Result<usize> {
        let number = match self.byte()? {
            small @ ..=250 => small.into(),
            252 => self.little_endian(2)?,
            253 => self.little_endian(3)?,
            254 => self.little_endian(8)?,
            _ => bail!("it has an invalid length"),
        };
        Ok(number.try_into()?)
    }

    /// As many bytes as the packed number before them says.
    pub fn counted(&mut self) -> Result<&'a [u8]> {
        let length = self.packed()?;
        self.take(length)
    }

    /// As many bytes as the number of `width` bytes before them says.
    pub fn prefixed(&mut self, width: usize) -> Result<&'a [u8]> {
        let length = self.little_endian(width)?;
        self.take(length.try_into()?)
    }

    pub fn bitmap(&mut self, bits: usize) -> Result<Bitmap<'a>> {
        self.take(bits.div_ceil(8)).map(Bitmap)
    }
}

#[derive(Clone, Copy)]
pub struct Bitmap<'a>(&'a [u8]);

impl Bitmap<'_> {
    pub fn has(self, index: usize) -> bool {
        let byte = self.0.get(index / 8);
        byte.is_some_and(|byte| byte >> (index % 8) & 1 == 1)
    }
}

/// Of more than eight bytes, the low eight.
pub fn little_endian(bytes: &[u8]) -> u64 {
    let from_the_top = bytes.iter().rev();
    from_the_top.fold(0, |number, &byte| number << 8 | u64::from(byte))
}

/// Of more than eight bytes, the low eight.
pub fn big_endian(bytes: &[u8]) -> u64 {
    let from_the_top = bytes.iter();
    from_the_top.fold(0, |number, &byte| number << 8 | u64::from(byte))
}
