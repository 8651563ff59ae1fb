//! The token that a reader gets with a lease, and its text.

use super::hex::{hex, unhex};

/// More than a request is likely to nest. Past it the outermost ceiling is left out.
const MAX_CEILINGS: usize = 8;
const HEAD_DIGITS: usize = 32;
const CEILING_DIGITS: usize = 8;

/// The ids of the ceilings under which a load has a place, its own or through `WITHIN`. Zeros fill
/// the rest.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct CeilingIds([u32; MAX_CEILINGS]);

impl CeilingIds {
    #[inline]
    pub fn contains(&self, id: u32) -> bool {
        id != 0 && self.0.contains(&id)
    }

    /// Zero adds nothing.
    #[inline]
    pub fn with(mut self, id: u32) -> Self {
        if id == 0 || self.contains(id) {
            return self;
        }
        let free = self.0.iter().position(|id| *id == 0).unwrap_or_else(|| {
            self.0.rotate_left(1);
            MAX_CEILINGS - 1
        });
        self.0[free] = id;
        self
    }
}

/// Clients see 16 hex digits each for the nonce and the serial number, and 8 for each ceiling. It
/// names its ceilings itself, because `WITHIN` may bring it to any node.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Token {
    /// Of the engine that granted it.
    pub(super) nonce: u64,
    pub(super) serial: u64,
    pub(super) ceilings: CeilingIds,
}

pub struct TokenText {
    digits: [u8; HEAD_DIGITS + MAX_CEILINGS * CEILING_DIGITS],
    len: usize,
}

impl AsRef<[u8]> for TokenText {
    fn as_ref(&self) -> &[u8] {
        &self.digits[..self.len]
    }
}

impl Token {
    pub fn text(&self) -> TokenText {
        let (mut digits, mut len) = ([0; _], HEAD_DIGITS);
        digits[..16].copy_from_slice(&hex(self.nonce));
        digits[16..32].copy_from_slice(&hex(self.serial));
        for id in self.ceilings.0.into_iter().take_while(|id| *id != 0) {
            digits[len..len + CEILING_DIGITS].copy_from_slice(&hex(id.into())[8..]);
            len += CEILING_DIGITS;
        }
        TokenText { digits, len }
    }

    pub fn parse(text: &[u8]) -> Option<Self> {
        let (nonce, rest) = text.split_first_chunk()?;
        let (serial, rest) = rest.split_first_chunk()?;
        let (ids, []) = rest.as_chunks::<CEILING_DIGITS>() else {
            return None;
        };
        let mut ceilings = CeilingIds::default();
        for (position, id) in ids.iter().enumerate() {
            let mut padded = [b'0'; 16];
            padded[8..].copy_from_slice(id);
            *ceilings.0.get_mut(position)? = unhex(&padded).filter(|id| *id != 0)? as u32;
        }
        Some(Self {
            nonce: unhex(nonce)?,
            serial: unhex(serial)?,
            ceilings,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_token_reads_back_and_nothing_else_does() {
        let mut token = Token {
            nonce: 0x0123_4567_89ab_cdef,
            serial: 255,
            ceilings: CeilingIds::default(),
        };
        assert_eq!(token.text().as_ref(), b"0123456789abcdef00000000000000ff");
        for id in 1..=20 {
            assert_eq!(Token::parse(token.text().as_ref()), Some(token));
            token.ceilings = token.ceilings.with(id * 0x0a0b_0c0d);
        }
        for bad in [
            &b""[..],
            b"0123456789ABCDEF00000000000000ff",
            &[0xff; 32],
            &[b'1'; 33],
            &[b'0'; 40],
            &[b'1'; 104],
        ] {
            assert_eq!(Token::parse(bad), None);
        }
    }

    #[test]
    fn past_eight_ceilings_the_outermost_is_left_out() {
        let ids = (1..=9).fold(CeilingIds::default(), CeilingIds::with);
        assert!(!ids.contains(1) && (2..=9).all(|id| ids.contains(id)));
        assert_eq!(ids.with(5), ids);
    }
}
