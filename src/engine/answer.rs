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

/// A 1 in each of sixteen bytes.
const BYTES: u128 = u128::MAX / 255;
/// The steps between sixteen nibbles side by side and one in each byte: how far the upper half of
/// each group moves, and which bits are then in use.
const SPREADS: [(u32, u128); 4] = [
    (32, u128::MAX / 0x1_0000_0001),
    (16, u128::MAX / 0x1_0001),
    (8, u128::MAX / 0x101),
    (4, u128::MAX / 0x11),
];

/// Sixteen lower-case hex digits, all at once: one at a time they cost a miss and its fill 800
/// instructions.
pub(super) fn hex(number: u64) -> [u8; 16] {
    let spread = |bits: u128, (shift, used): &(u32, u128)| (bits | bits << shift) & used;
    let nibbles = SPREADS.iter().fold(number.into(), spread);
    let letters = (nibbles + 6 * BYTES) >> 4 & BYTES;
    (nibbles + u128::from(b'0') * BYTES + letters * u128::from(b'a' - b'0' - 10)).to_be_bytes()
}

/// The inverse of [`hex`].
fn unhex(text: &[u8; 16]) -> Option<u64> {
    let digits = u128::from_be_bytes(*text);
    let nibbles = (digits & (15 * BYTES)) + (digits >> 6 & BYTES) * 9;
    let gather = |bits: u128, (shift, used): &(u32, u128)| bits & used | (bits & used) >> shift;
    let number = SPREADS.iter().rfold(nibbles, gather) as u64;
    (hex(number) == *text).then_some(number)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn hex_digits_are_those_of_the_standard_library() {
        let mut rng = fastrand::Rng::with_seed(1);
        for number in (0..1000).map(|_| rng.u64(..)).chain([0, u64::MAX]) {
            assert_eq!(hex(number), format!("{number:016x}").as_bytes());
            assert_eq!(unhex(&hex(number)), Some(number));
        }
    }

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
