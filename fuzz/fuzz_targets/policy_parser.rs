//! Any text is refused with a one-line message, or has a canonical form that reads back the same.
#![no_main]

use cacheguard::engine::policy::Policies;

libfuzzer_sys::fuzz_target!(|text: &[u8]| {
    match Policies::parse(text) {
        Ok(policies) => {
            let canonical = policies.text();
            assert!(canonical.bytes().all(|byte| (b' '..=b'~').contains(&byte)));
            assert_eq!(Policies::parse(canonical.as_bytes()), Ok(policies));
        }
        Err(error) => assert!(!error.to_string().contains(char::is_control)),
    }
});
