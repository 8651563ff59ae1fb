//! 64-bit numbers as sixteen hex digits.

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
pub(super) fn unhex(text: &[u8; 16]) -> Option<u64> {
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
}
