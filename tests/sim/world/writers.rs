//! Applications that change rows and keys.

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Condition, ExpireOptions};

use super::World;
use crate::server::{Content, Entry, KeyId};

impl World {
    /// The invalidation comes in a later step, as in a real application.
    pub(super) fn commit(&mut self) {
        let key = self.any_key();
        self.database.commit(key, self.rng.u8(..5) > 0);
        self.oracle.committed(key, self.database.rows[key]);
    }

    /// Any of the ways to tell the cache of a commit.
    pub(super) fn invalidate(&mut self) {
        let key = self.any_key();
        let (row, lifetime) = (self.database.rows[key], self.any_lifetime());
        let value = Entry::value(row.version, self.any_expiry(key));
        let (server, rng) = (&mut self.server, &mut self.rng);
        match rng.u8(..10) {
            0 | 1 if row.exists => server.set_string(key, value),
            // `RENAME` onto the key.
            2 if row.exists => server.change_silently(key, Some(value)),
            3 if row.exists => {
                let conditions = [None, Some(Condition::IfAbsent), Some(Condition::IfPresent)];
                server.set(key, row.version, lifetime, rng.choice(conditions).unwrap());
            }
            0..=3 => server.set_null(key),
            4..=6 => server.change_silently(key, None),
            _ => {
                let hold = rng.choice([0, 0, 10, 200]).unwrap();
                server.invalidate(key, rng.bool(), hold);
            }
        }
        self.handle_events();
        self.oracle.invalidated(key, row.version);
    }

    /// Commands that say nothing about the row.
    pub(super) fn touch_key(&mut self) {
        let key = self.any_key();
        let (expires_at, entry) = (self.any_expiry(key), self.server.open(key));
        let (server, rng) = (&mut self.server, &mut self.rng);
        match (rng.u8(..4), entry) {
            // `EXPIRE` or `PERSIST`.
            (0, Some(entry)) => server.change_silently(
                key,
                Some(Entry {
                    expires_at,
                    ..entry
                }),
            ),
            // `RENAME` away and back.
            (1, Some(_)) => {
                server.change_silently(key, None);
                server.change_silently(key, entry);
            }
            (2, _) => {
                let options = ExpireOptions {
                    ttl: rng.u64(1..500),
                    jitter: None,
                    only_later: rng.bool(),
                    only_fresh: rng.bool(),
                };
                server.expire(key, options);
            }
            (_, None) => {
                let (content, expires_at) = (Content::Hash, Some(server.now.unix + 20));
                server.change_silently(
                    key,
                    Some(Entry {
                        content,
                        expires_at,
                    }),
                );
            }
            _ => {}
        }
    }

    /// Often the one that the key has, which leaves only the bytes to tell two values apart.
    pub(super) fn any_expiry(&mut self, key: KeyId) -> Option<Ms> {
        match self.rng.u8(..6) {
            0 => None,
            1 | 2 => self.server.open(key)?.expires_at,
            _ => Some(self.server.now.unix + self.rng.u64(1..1000)),
        }
    }
}
