//! The simulated server's work on the whole keyspace.

use cacheguard::engine::KeyRef;
use cacheguard::node::Scans;

use super::call::Call;
use super::{Content, Fault};

/// So few that many commands run during one scan.
const KEYS_PER_SCAN_STEP: usize = 3;

impl Scans for Call<'_> {
    fn scan_values(&self, restart: bool, visit: &mut dyn FnMut(KeyRef)) -> bool {
        let server = &mut **self.server.borrow_mut();
        let first = if restart { 0 } else { server.scanned };
        let keyspace = &server.keyspace;
        server.scanned = (first + KEYS_PER_SCAN_STEP).min(keyspace.names.len());
        let skipped = usize::from(server.fault == Some(Fault::SkipsKeysInScans));
        for key in first + skipped..server.scanned {
            if (keyspace.get(key)).is_some_and(|entry| entry.content != Content::Hash) {
                visit(keyspace.names[key].as_ref());
            }
        }
        server.scanned == keyspace.names.len() && server.fault != Some(Fault::NeverEndsScans)
    }

    fn scan_tagged_values(&self) -> bool {
        let keyspace = &self.server.borrow().keyspace;
        for (key, name) in keyspace.names.iter().enumerate() {
            keyspace
                .tags(key)
                .inspect(|tags| tags.found_at(name.as_ref()));
        }
        true
    }

    fn has_freed_values(&self) -> bool {
        let freed = &self.server.borrow().keyspace.freed;
        freed.as_ref().is_some_and(|freed| !freed.is_empty())
    }

    fn drop_freed_values(&self) {
        let freed = &mut self.server.borrow_mut().keyspace.freed;
        freed.as_mut().map(Vec::pop);
    }
}
