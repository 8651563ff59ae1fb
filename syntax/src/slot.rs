//! Cluster slots, and a hash tag for each.

use std::sync::LazyLock;

pub const SLOTS: usize = 16384;

/// For each slot, the smallest number whose decimal text hashes to it.
static TAGS: LazyLock<Vec<u32>> = LazyLock::new(|| {
    let mut tags = vec![u32::MAX; SLOTS];
    let (mut number, mut missing) = (0, SLOTS);
    while missing > 0 {
        let tag = &mut tags[slot(itoa::Buffer::new().format(number).as_bytes())];
        if *tag == u32::MAX {
            (*tag, missing) = (number, missing - 1);
        }
        number += 1;
    }
    tags
});

#[inline]
pub fn slot(key: &[u8]) -> usize {
    let hash_tag = || {
        let after = &key[key.iter().position(|byte| *byte == b'{')? + 1..];
        Some(&after[..after.iter().position(|byte| *byte == b'}')?]).filter(|tag| !tag.is_empty())
    };
    usize::from(crc16::State::<crc16::XMODEM>::calculate(
        hash_tag().unwrap_or(key),
    )) % SLOTS
}

#[inline]
pub(crate) fn tag(slot: usize) -> u32 {
    TAGS[slot]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_braces_with_something_inside_are_a_tag() {
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(slot(b"a{123456789}{b}"), 0x31c3);
        assert_ne!(slot(b"a{}{123456789}"), 0x31c3);
    }
}
