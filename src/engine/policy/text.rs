//! Policies as one line of configuration: `product: TTL 10m STALE 1m; user: MAXLOADS 32`.

use cacheguard_syntax::words::{take_entry, word};
use siphasher::sip::SipHasher24;

use super::{Policies, parse_prefix, show_prefix};
use crate::engine::{Error, quote};

/// Room for the most policies, each with the longest prefix written wholly in escapes.
const MAX_TEXT_BYTES: usize = 96 << 20;

impl Policies {
    pub fn parse(text: &[u8]) -> Result<Self, Error> {
        if text.len() > MAX_TEXT_BYTES {
            return Err(Error(format!(
                "the policies take more than {MAX_TEXT_BYTES} bytes"
            )));
        }
        // Left in place, a byte order mark would make a prefix that looks right and matches nothing.
        let mut rest = text.strip_prefix("\u{feff}".as_bytes()).unwrap_or(text);
        let mut policies = Self::default();
        for _ in 0..=2 * super::MAX_POLICIES {
            if let [prefix, fields @ ..] = &take_entry(&mut rest)?[..] {
                parse_prefix(prefix)?;
                let set = policies.set(prefix, fields);
                set.map_err(|error| Error(format!("policy {}: {error}", quote(prefix))))?;
            }
            if rest.is_empty() {
                return Ok(policies);
            }
        }
        Err(Error(format!(
            "there can be at most {} policies",
            super::MAX_POLICIES
        )))
    }

    /// The one canonical text of these policies, in printable ASCII.
    pub fn text(&self) -> String {
        let entries = self.0.iter().map(|(prefix, fields)| {
            let fields = fields
                .iter()
                .map(|(field, setting)| format!(" {} {}", field.name(), word(&setting.text())));
            word(show_prefix(prefix)) + &fields.collect::<String>()
        });
        entries.collect::<Vec<_>>().join("; ")
    }

    /// Equal on two nodes exactly when their policies are.
    pub fn digest(&self) -> String {
        format!("{:016x}", SipHasher24::new().hash(self.text().as_bytes()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn canonical(text: &str) -> String {
        Policies::parse(text.as_bytes()).unwrap().text()
    }

    #[test]
    fn the_same_policies_have_one_text_however_they_are_typed() {
        let clean = "* JITTER 5%; product: TTL 10m STALE 1m";
        for typed in [
            clean,
            "product:* stale 60s ttl 600000ms;*  jitter 5.0%;",
            "\u{feff}product: TTL 10m\r\n\tSTALE 1m;\r\n\r\n;\"\" JITTER 5%\r\n",
            "product: TTL 1h; * JITTER 5%; \"produc\\x74:\" TTL 10m STALE 1m",
        ] {
            assert_eq!(canonical(typed), clean, "{typed}");
        }
        assert_eq!(canonical(" ; "), "");
        let unset = r#"a: ALLOW "" IDFIELD """#;
        assert_eq!(canonical(unset), unset);
    }

    #[test]
    fn any_bytes_in_a_prefix_or_list_name_read_back() {
        let mut rng = fastrand::Rng::with_seed(7);
        for _ in 0..2000 {
            let mut bytes = || -> Vec<u8> {
                let alphabet = b"a \t\r\n\0\xff\xef\xbb\xbf;\"'\\x0:%";
                (0..rng.usize(1..8))
                    .map(|_| *rng.choice(alphabet).unwrap())
                    .collect()
            };
            let mut policies = Policies::default();
            policies
                .set(&bytes(), &[b"ALLOW".to_vec(), bytes()])
                .unwrap();
            policies.set(&bytes(), &["TTL", "never"]).unwrap();
            assert_eq!(Policies::parse(policies.text().as_bytes()), Ok(policies));
        }
    }

    #[test]
    fn a_mistake_is_named() {
        for (text, cause) in [
            ("a: TTL", "policy 'a:': TTL needs a value"),
            ("a:", "sets no field"),
            ("a: TTL 1m b: TTL 2m", "unknown policy field 'b:'"),
            ("a*b TTL 1m", "wildcard"),
            ("\"a TTL 1m", "closing quote"),
            ("\"a\"b TTL 1m", "a space after"),
            (r#""\xZZ" TTL 1m"#, "hex digits"),
            (r#""\n" TTL 1m"#, "escapes"),
            (
                &format!("{} TTL 1m", "a".repeat(5000)),
                "longer than 1024 bytes",
            ),
            (&"a: TTL 1m;".repeat(30_000), "at most 10000 policies"),
        ] {
            let error = Policies::parse(text.as_bytes()).unwrap_err().0;
            assert!(error.contains(cause), "{error}");
        }
    }
}
