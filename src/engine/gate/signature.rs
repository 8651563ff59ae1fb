//! Signed keys: the first 16 hex digits of HMAC-SHA256(secret, "<days since 1970>:<key>").
//!
//! SipHash would be cheaper, but applications sign offline and every language ships HMAC.

use hmac::{Hmac, Mac};
use sha2::Sha256;
use subtle::ConstantTimeEq;

use crate::engine::hex::hex;
use crate::engine::time::Ms;

/// A forged signature is tried against every secret, so their number bounds its cost.
pub const MAX_SECRETS: usize = 8;
const DAY: Ms = 86_400_000;

/// The secrets in the setting, the signing one first.
pub fn secrets(setting: &[u8]) -> impl Iterator<Item = &[u8]> {
    setting
        .split(u8::is_ascii_whitespace)
        .filter(|secret| !secret.is_empty())
}

#[derive(Default)]
pub struct Signer(Vec<Hmac<Sha256>>);

impl Signer {
    pub fn new(setting: &[u8]) -> Self {
        let keyed = |secret| Hmac::new_from_slice(secret).expect("HMAC takes a key of any length");
        Self(secrets(setting).map(keyed).collect())
    }

    pub fn sign(&self, unix: Ms, key: &[u8]) -> Option<[u8; 16]> {
        Some(signature(self.0.first()?, unix / DAY, key))
    }

    pub fn verify(&self, unix: Ms, key: &[u8], given: &[u8]) -> bool {
        let Ok(given) = given.try_into().map(u128::from_le_bytes) else {
            return false;
        };
        let signed_on = |day| {
            self.0.iter().any(|mac| {
                u128::from_le_bytes(signature(mac, day, key))
                    .ct_eq(&given)
                    .into()
            })
        };
        signed_on(unix / DAY) || signed_on((unix / DAY).saturating_sub(1))
    }
}

fn signature(mac: &Hmac<Sha256>, day: u64, key: &[u8]) -> [u8; 16] {
    let mac = mac
        .clone()
        .chain_update(itoa::Buffer::new().format(day))
        .chain_update(":");
    let digest = mac.chain_update(key).finalize().into_bytes();
    hex(u64::from_be_bytes(std::array::from_fn(|i| digest[i])))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_manuals_test_vectors_hold() {
        let manual = include_str!("../../../docs/allow-lists.md");
        let (_, section) = manual.split_once("### Test vectors").unwrap();
        let rows: Vec<&str> = section.lines().filter(|l| l.starts_with("| `")).collect();
        assert_eq!(rows.len(), 4);
        for row in rows {
            let cells: Vec<&str> = row.split('|').map(|c| c.trim_matches([' ', '`'])).collect();
            let [_, secret, day, key, expected, _] = cells[..] else {
                panic!("{row}");
            };
            let noon = day.parse::<Ms>().unwrap() * DAY + DAY / 2;
            let signed = Signer::new(secret.as_bytes()).sign(noon, key.as_bytes());
            assert_eq!(signed.unwrap(), expected.as_bytes(), "{row}");
        }
    }

    #[test]
    fn a_signature_holds_today_and_tomorrow_under_any_listed_secret() {
        let signed = Signer::new(b"old").sign(10 * DAY, b"k").unwrap();
        let rotated = Signer::new(b" new  old ");
        let holds = [10 * DAY - 1, 10 * DAY, 12 * DAY - 1, 12 * DAY]
            .map(|at| rotated.verify(at, b"k", &signed));
        assert_eq!(holds, [false, true, true, false]);
        assert_ne!(rotated.sign(10 * DAY, b"k"), Some(signed));
        assert!(!rotated.verify(10 * DAY, b"other", &signed));
        assert!(!rotated.verify(10 * DAY, b"k", &signed[..15]));
        assert!(!Signer::new(b"new").verify(10 * DAY, b"k", &signed));
    }
}
