//! Sends the module's commands, and records what the oracle may know of them.

use cacheguard::engine::time::Ms;
use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::{Condition, ExpireOptions, ReadOptions, Token};
use cacheguard::node::read::{self, Request};
use cacheguard::node::{fill, write};

use super::host::Call;
use super::{Event, Fault, KeyId, Outcome, Server, TokenUse, Version};

impl Server {
    pub(super) fn command<T>(&mut self, key: KeyId, run: impl FnOnce(&Call, &[u8]) -> T) -> T {
        let key = self.keyspace.names[key].clone();
        self.callback(key.db, |host| run(host, &key.name))
    }

    /// `CG.GET`. `None` is `WRONGTYPE`.
    pub fn get(&mut self, key: KeyId, options: ReadOptions) -> Option<Outcome> {
        let outcome = self.command(key, |host, name| {
            read::get(host, name, &Request::default(), &options).ok()?;
            Some(host.outcome.get().expect("a read is answered or parked"))
        })?;
        self.last_read[key] = self.keyspace.get(key);
        self.events.push(Event::Read {
            key,
            options,
            outcome,
        });
        Some(outcome)
    }

    fn use_token(
        &mut self,
        key: KeyId,
        token: Token,
        run: impl FnOnce(&Call, &[u8], &[u8]) -> bool,
    ) -> TokenUse {
        self.command(key, |host, name| TokenUse {
            key,
            token,
            accepted: run(host, name, token.text().as_ref()),
            wrote: host.wrote.get(),
        })
    }

    /// `CG.FILL`, or with no version `CG.FILLNULL`.
    pub fn fill(
        &mut self,
        key: KeyId,
        token: Token,
        version: Option<Version>,
        lifetime: Lifetime,
    ) -> bool {
        self.open(key);
        let lie = (self.fault == Some(Fault::HidesChangesFromFills)).then(|| self.last_read[key]);
        let forgets_timer = self.fault == Some(Fault::ForgetsTheTimerAfterFills);
        let max_null_markers = self.engine().config().settings.max_null_markers;
        let room = version.is_some() || self.keyspace.null_markers < max_null_markers;
        let bytes = version.map(Version::to_be_bytes);
        let used = self.use_token(key, token, |host, name, token| {
            host.lie.set(lie);
            host.forgets_timer.set(forgets_timer);
            let value = bytes.as_ref().map(|bytes| &bytes[..]);
            fill::fill(host, name, token, value, lifetime).unwrap()
        });
        self.events.push(Event::Filled {
            used,
            version,
            room: room && !self.memory_full,
        });
        used.accepted
    }

    /// `CG.FAIL`.
    pub fn fail(&mut self, key: KeyId, token: Token) -> bool {
        let used = self.use_token(key, token, |host, name, token| {
            fill::fail(host, name, token)
        });
        self.events.push(Event::Failed(used));
        used.accepted
    }

    /// `CG.RENEW`.
    pub fn renew(&mut self, key: KeyId, token: Token, lease: Option<Ms>) -> bool {
        let used = self.use_token(key, token, |host, name, token| {
            fill::renew(host, name, token, lease)
        });
        self.events.push(Event::Renewed { used, lease });
        used.accepted
    }

    /// A command that changes the key, whether or not it writes it.
    fn change<T>(&mut self, key: KeyId, run: impl FnOnce(&Call, &[u8]) -> T) -> T {
        self.command(key, |host, name| {
            host.is_change.set(true);
            run(host, name)
        })
    }

    /// `CG.SET`.
    pub fn set(
        &mut self,
        key: KeyId,
        version: Version,
        lifetime: Lifetime,
        condition: Option<Condition>,
    ) {
        self.change(key, |host, name| {
            write::set(host, name, &version.to_be_bytes(), lifetime, condition)
        });
        self.note_change(key, true);
    }

    /// `CG.SETNULL`.
    pub fn set_null(&mut self, key: KeyId) {
        self.change(key, |host, name| {
            write::set_null(host, name, Lifetime::default()).unwrap()
        });
        self.note_change(key, true);
    }

    /// `CG.EXPIRE`.
    pub fn expire(&mut self, key: KeyId, options: ExpireOptions) -> bool {
        let changed = self.change(key, |host, name| write::expire(host, name, options));
        if changed {
            self.note_change(key, false);
        }
        changed
    }

    /// `CG.DEL`.
    pub fn invalidate(&mut self, key: KeyId, soft: bool, hold: Ms) {
        self.change(key, |host, name| write::delete(host, name, soft, hold));
        self.note_change(key, true);
        self.events.push(Event::Held { key, span: hold });
    }
}
