//! The name of the allow-list that covers a key.

use crate::Error;
use crate::slot::{self, slot};

const MAX_NAME_BYTES: usize = 1024;

/// The value of `ALLOW`.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct ListName {
    text: Box<[u8]>,
    /// Where the slot's tag goes: between the braces of `{}`.
    tag_at: Option<usize>,
}

impl ListName {
    pub fn parse(name: &str, text: &[u8]) -> Result<Self, Error> {
        if text.is_empty() || text.len() > MAX_NAME_BYTES {
            return Err(Error::invalid(
                name,
                text,
                &format!("a key of 1 to {MAX_NAME_BYTES} bytes"),
            ));
        }
        let tag_at = text
            .windows(2)
            .position(|pair| pair == b"{}")
            .map(|brace| brace + 1);
        // An earlier brace would decide the list's slot instead, and a second `{}` would be left bare.
        if tag_at.is_some() && text.iter().filter(|byte| **byte == b'{').count() > 1 {
            return Err(Error::invalid(name, text, "no other { beside {}"));
        }
        Ok(Self {
            text: text.into(),
            tag_at,
        })
    }

    #[inline]
    pub fn text(&self) -> &[u8] {
        &self.text
    }

    #[inline]
    pub fn is_per_slot(&self) -> bool {
        self.tag_at.is_some()
    }

    #[inline]
    pub fn for_key(&self, key: &[u8]) -> Vec<u8> {
        self.for_slot(self.tag_at.map_or(0, |_| slot(key)))
    }

    #[inline]
    pub fn for_slot(&self, slot: usize) -> Vec<u8> {
        let Some(at) = self.tag_at else {
            return self.text.to_vec();
        };
        [
            &self.text[..at],
            itoa::Buffer::new().format(slot::tag(slot)).as_bytes(),
            &self.text[at..],
        ]
        .concat()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_keys_list_is_in_its_slot() {
        let name = ListName::parse("ALLOW", b"ids:{}:v2").unwrap();
        for key in (0..5000)
            .map(|n| format!("product:{n}"))
            .chain(["a{b}c", "{}a", "a{", ""].map(String::from))
        {
            assert_eq!(
                slot(&name.for_key(key.as_bytes())),
                slot(key.as_bytes()),
                "{key}"
            );
        }
        assert_eq!(slot(b"123456789"), 0x31c3);
        assert_eq!(name.for_key(b"user:{0}"), b"ids:{0}:v2");
    }

    #[test]
    fn a_name_whose_tag_would_not_decide_its_slot_is_refused() {
        for text in ["{a}:{}", "{}{}", ""] {
            assert!(ListName::parse("ALLOW", text.as_bytes()).is_err(), "{text}");
        }
    }
}
