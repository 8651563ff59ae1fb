//! What a reader is told.

use super::time::Ms;
use super::watch::Status;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Answer {
    Hit,
    Stale,
    Refresh(Token),
    Load(Token),
    Null,
    /// How long to pause before asking again.
    Busy(Ms),
    /// How long until a load is allowed again.
    Failed(Ms),
    Reject(Rejection),
}

impl Answer {
    pub fn status(&self) -> Status {
        match self {
            Self::Hit => Status::Hit,
            Self::Stale => Status::Stale,
            Self::Refresh(_) => Status::Refresh,
            Self::Load(_) => Status::Load,
            Self::Null => Status::Null,
            Self::Busy(_) => Status::Busy,
            Self::Failed(_) => Status::Failed,
            Self::Reject(_) => Status::Reject,
        }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Rejection {
    Banned,
    Signature,
    Id,
    Filter,
}

impl Rejection {
    pub fn name(self) -> &'static str {
        match self {
            Self::Banned => "banned",
            Self::Signature => "signature",
            Self::Id => "id",
            Self::Filter => "filter",
        }
    }
}

/// The engine's random nonce and a serial number. Clients see 32 hex digits.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token {
    pub(super) nonce: u64,
    pub(super) serial: u64,
}

impl Token {
    pub fn text(self) -> [u8; 32] {
        let mut text = [0; 32];
        text[..16].copy_from_slice(&hex(self.nonce));
        text[16..].copy_from_slice(&hex(self.serial));
        text
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let (nonce, serial) = text.split_first_chunk()?;
        Some(Self {
            nonce: unhex(nonce)?,
            serial: unhex(serial.try_into().ok()?)?,
        })
    }
}

/// Sixteen lower-case hex digits. `format!` would cost a miss an allocation and a tenth of its time.
pub(super) fn hex(number: u64) -> [u8; 16] {
    let bytes = number.to_be_bytes();
    let nibbles: [u8; 16] = std::array::from_fn(|i| bytes[i / 2] >> (4 - i % 2 * 4) & 15);
    nibbles.map(|nibble| nibble + if nibble < 10 { b'0' } else { b'a' - 10 })
}

/// The inverse of [`hex`].
fn unhex(text: &[u8; 16]) -> Option<u64> {
    let nibbles = text.map(|digit| ((digit & 15) + (digit >> 6) * 9) & 15);
    let number = u64::from_be_bytes(std::array::from_fn(|i| {
        nibbles[2 * i] << 4 | nibbles[2 * i + 1]
    }));
    (hex(number) == *text).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reads_back_and_nothing_else_does() {
        let token = Token {
            nonce: 0x0123_4567_89ab_cdef,
            serial: 255,
        };
        assert_eq!(&token.text(), b"0123456789abcdef00000000000000ff");
        assert_eq!(Token::parse(&token.text()), Some(token));
        for bad in [
            &b""[..],
            b"0123456789ABCDEF00000000000000ff",
            &[0xff; 32],
            &[b'0'; 33],
        ] {
            assert_eq!(Token::parse(bad), None);
        }
    }
}
