//! Sends the module's commands, and records what the oracle may know of them.

use cacheguard::engine::time::{Clock, Ms};
use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::{
    Answer, Condition, ExpireOptions, Marker, ReadOptions, Token, WriteOptions,
};
use cacheguard::node::read::{self, Form, Request};
use cacheguard::node::{Host, fill, write};

use super::call::Call;
use super::{Event, Fault, KeyId, Outcome, Reply, Server, TokenUse, Version};

fn untagged(lifetime: Lifetime) -> WriteOptions<'static> {
    WriteOptions {
        lifetime,
        ..WriteOptions::default()
    }
}

impl Server {
    pub(super) fn command<T>(&mut self, key: KeyId, run: impl FnOnce(&Call, &[u8]) -> T) -> T {
        let key = self.keyspace.names[key].clone();
        self.callback(key.db, |host| run(host, &key.name))
    }

    /// `run` gives false for `WRONGTYPE`.
    fn send_read(&mut self, key: KeyId, run: impl FnOnce(&Call, &[u8], &Request) -> bool) -> Reply {
        let request = Request {
            form: Form {
                meta: self.asks_for_meta,
                recipient: None,
            },
            ..Request::default()
        };
        let listed = self.is_listed(key);
        self.command(key, |host, name| {
            let outcome = match run(host, name, &request) {
                true => host.outcome.get().expect("a read is answered or parked"),
                false => Outcome::WrongType,
            };
            let (version, fresh, tags) = host.value.get();
            let is_answered = matches!(outcome, Outcome::Answer(_));
            assert_eq!(fresh.is_some(), request.form.meta && is_answered);
            Reply {
                outcome,
                version,
                fresh,
                tags,
                listed,
            }
        })
    }

    /// `CG.GET`.
    pub fn get(&mut self, key: KeyId, options: ReadOptions) -> Reply {
        let within = match self.fault {
            Some(Fault::IgnoresWithin) => None,
            Some(Fault::GrantsWithinToAnyone) => options.within.or(self.last_token),
            _ => options.within,
        };
        let reply = self.send_read(key, |host, name, request| {
            read::get(host, name, request, &ReadOptions { within, ..options }).is_ok()
        });
        if let Outcome::Answer(Answer::Load(token)) = reply.outcome {
            self.last_token = Some(token);
        }
        self.last_read[key] = self.keyspace.get(key);
        self.events.push(Event::Read {
            key,
            options,
            reply,
        });
        reply
    }

    /// `CG.READ`. It runs as in a pause of writes, so that any write fails the test.
    pub fn read_only(&mut self, key: KeyId) -> Reply {
        let paused = std::mem::replace(&mut self.paused, true);
        let reply = self.send_read(key, |host, name, request| {
            read::read(host, name, request).is_ok()
        });
        self.paused = paused;
        self.events.push(Event::ReadOnly { key, reply });
        reply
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
        let listed = self.is_listed(key);
        let shown = (self.fault == Some(Fault::HidesChangesFromFills)).then(|| self.last_read[key]);
        let forgets_timer = self.fault == Some(Fault::ForgetsTheTimerAfterFills);
        let max_null_markers = self.engine().config().settings.max_null_markers;
        let room = version.is_some() || self.keyspace.null_markers() < max_null_markers;
        let bytes = version.map(Version::to_be_bytes);
        let used = self.use_token(key, token, |host, name, token| {
            host.shown.set(shown);
            host.forgets_timer.set(forgets_timer);
            let value = bytes.as_ref().map(|bytes| &bytes[..]);
            fill::fill(host, name, token, value, &untagged(lifetime)).unwrap()
        });
        self.events.push(Event::Filled {
            used,
            version,
            room: room && !self.memory_full,
            listed: [listed, self.is_listed(key)],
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

    /// `CG.RELEASE`.
    pub fn release(&mut self, key: KeyId, token: Token) -> bool {
        let used = self.hand_back(key, token, self.fault == Some(Fault::TakesReleaseForPass));
        self.events.push(Event::Released(used));
        used.accepted
    }

    /// `CG.PASS`.
    pub fn pass_load(&mut self, key: KeyId, token: Token) -> bool {
        let used = self.hand_back(key, token, self.fault != Some(Fault::TakesPassForRelease));
        self.events.push(Event::Passed(used));
        used.accepted
    }

    fn hand_back(&mut self, key: KeyId, token: Token, passes: bool) -> TokenUse {
        self.use_token(key, token, |host, name, token| match passes {
            true => fill::pass(host, name, token),
            false => fill::release(host, name, token),
        })
    }

    /// `CG.DROPLOADS`.
    pub fn drop_loads(&mut self, prefix: &str) -> u64 {
        let prefix = prefix.as_bytes();
        for (key, name) in self.keyspace.names.iter().enumerate() {
            if name.name.starts_with(prefix) {
                self.events.push(Event::LoadsDropped(key));
            }
        }
        self.callback(0, |host| host.engine().drop_loads(host.mono(), prefix))
    }

    /// `CG.RENEW`.
    pub fn renew(&mut self, key: KeyId, token: Token, lease: Option<Ms>) -> bool {
        let tests_first = self.fault == Some(Fault::IgnoresVoidRenewals);
        let used = self.use_token(key, token, |host, name, token| {
            (!tests_first || fill::renew(host, name, token, Some(1)))
                && fill::renew(host, name, token, lease)
        });
        self.events.push(Event::Renewed { used, lease });
        used.accepted
    }

    /// A command that changes the key, whether or not it writes it.
    pub(super) fn change<T>(&mut self, key: KeyId, run: impl FnOnce(&Call, &[u8]) -> T) -> T {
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
            write::set(
                host,
                name,
                &version.to_be_bytes(),
                &untagged(lifetime),
                condition,
            )
        });
        self.note_change(key, true);
    }

    /// `CG.SETNULL`.
    pub fn set_null(&mut self, key: KeyId) {
        self.change(key, |host, name| {
            write::set_null(host, name, &WriteOptions::default()).unwrap()
        });
        self.note_change(key, true);
    }

    /// `CG.MARK` from a primary.
    pub fn mark(&mut self, key: KeyId, marker: Marker, expires_at: Option<Ms>) {
        self.change(key, |host, name| {
            write::mark(host, name, (marker, expires_at), false).unwrap()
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
