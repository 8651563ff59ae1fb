//! Cluster slots, and a hash tag for each.

pub const SLOTS: usize = 16384;

pub fn of(key: &[u8]) -> u16 {
    crc16::State::<crc16::XMODEM>::calculate(hash_tag(key).unwrap_or(key)) % SLOTS as u16
}

fn hash_tag(key: &[u8]) -> Option<&[u8]> {
    let rest = &key[key.iter().position(|&byte| byte == b'{')? + 1..];
    let tag = &rest[..rest.iter().position(|&byte| byte == b'}')?];
    (!tag.is_empty()).then_some(tag)
}

/// For each slot, the smallest decimal number that hashes to it.
pub fn tags() -> Vec<u32> {
    let mut tags: Vec<Option<u32>> = vec![None; SLOTS];
    let (mut number, mut missing) = (0u32, SLOTS);
    while missing > 0 {
        let tag = &mut tags[usize::from(of(number.to_string().as_bytes()))];
        if tag.is_none() {
            *tag = Some(number);
            missing -= 1;
        }
        number += 1;
    }
    tags.into_iter().flatten().collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_first_braces_with_something_inside_are_a_tag() {
        assert_eq!(of(b"123456789"), 0x31c3);
        assert_eq!(of(b"a{123456789}{b}"), 0x31c3);
        assert_ne!(of(b"a{}{123456789}"), 0x31c3);
    }
}
