//! The module's commands.

use cacheguard::engine::gate::Credentials;
use cacheguard::engine::time::Ms;
use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::{Answer, Condition, Fill, Loaded, Outcome, Seen, Terms, Token, Write};

use super::{Event, Fault, KeyId, Server, Version, seen};

impl Server {
    /// `CG.GET`. `None` is `WRONGTYPE`.
    pub fn get(&mut self, key: KeyId, terms: Terms) -> Option<Outcome> {
        let entry = self.open(key);
        let (engine, name) = (&mut self.engine, self.keyspace.names[key].as_ref());
        let pass = engine.screen(&self.now, name, Credentials::default());
        let pass = pass.expect("no policy here has a gate");
        let decision = match seen(&entry) {
            Seen::Other { .. } => return None,
            Seen::Value { expires_at, .. }
                if engine.quick_hit(&self.now, &pass, expires_at, &terms) =>
            {
                Answer::Hit.into()
            }
            seen => engine.read(self.now, &pass, seen, &terms),
        };
        self.apply_for_flight(key, decision.write, None);
        self.last_read[key] = self.keyspace.get(key);
        let outcome = decision.outcome;
        self.events.push(Event::Read {
            key,
            terms,
            outcome,
        });
        Some(outcome)
    }

    /// `CG.FILL`, or with no version `CG.FILLNULL`.
    pub fn fill(
        &mut self,
        key: KeyId,
        token: Token,
        version: Option<Version>,
        lifetime: Lifetime,
    ) -> bool {
        let mut entry = self.open(key);
        if self.fault == Some(Fault::LiesAboutTheWitness) {
            entry = self.last_read[key];
        }
        let (bytes, null_markers) = (
            version.map(Version::to_be_bytes),
            self.keyspace.null_markers,
        );
        let fill = Fill {
            token: &token.text(),
            loaded: match &bytes {
                Some(bytes) => Loaded::Value(bytes),
                None => Loaded::Null { null_markers },
            },
            lifetime,
            memory_full: self.memory_full,
        };
        let name = self.keyspace.names[key].as_ref();
        let receipt = self.engine.fill(self.now, name, seen(&entry), &fill);
        let receipt = receipt.unwrap();
        self.apply_for_flight(key, receipt.write, version);
        let room =
            version.is_some() || null_markers < self.engine.config().settings.max_null_markers;
        self.events.push(Event::Filled {
            key,
            token,
            version,
            room: room && !self.memory_full,
            receipt,
        });
        receipt.accepted
    }

    /// `CG.FAIL`.
    pub fn fail(&mut self, key: KeyId, token: Token) -> bool {
        let entry = self.open(key);
        let name = self.keyspace.names[key].as_ref();
        let receipt = (self.engine).fail(self.now, name, seen(&entry), &token.text());
        self.apply_for_flight(key, receipt.write, None);
        self.events.push(Event::Failed {
            key,
            token,
            receipt,
        });
        receipt.accepted
    }

    /// `CG.RENEW`.
    pub fn renew(&mut self, key: KeyId, token: Token, lease: Option<Ms>) -> bool {
        let entry = self.open(key);
        let name = self.keyspace.names[key].as_ref();
        let receipt = (self.engine).renew(self.now, name, seen(&entry), &token.text(), lease);
        self.apply_for_flight(key, receipt.write, None);
        self.events.push(Event::Renewed {
            key,
            token,
            lease,
            accepted: receipt.accepted,
        });
        receipt.accepted
    }

    /// `CG.SET`.
    pub fn set(
        &mut self,
        key: KeyId,
        version: Version,
        lifetime: Lifetime,
        condition: Option<Condition>,
    ) {
        let entry = self.open(key);
        let name = self.keyspace.names[key].as_ref();
        let write = (self.engine).set(self.now, name, seen(&entry), lifetime, condition);
        self.apply_for_writer(key, write, Some(version));
    }

    /// `CG.SETNULL`.
    pub fn set_null(&mut self, key: KeyId) {
        let entry = self.open(key);
        let write = self.engine.set_null(
            self.now,
            self.keyspace.names[key].as_ref(),
            seen(&entry),
            Lifetime::default(),
            self.keyspace.null_markers,
            self.memory_full,
        );
        self.apply_for_writer(key, write.unwrap(), None);
    }

    /// `CG.EXPIRE`.
    pub fn expire(&mut self, key: KeyId, lifetime: Lifetime, only_later: bool) {
        let entry = self.open(key);
        let name = self.keyspace.names[key].as_ref();
        let write = (self.engine).set_expiry(self.now, name, seen(&entry), lifetime, only_later);
        if write.is_some() {
            self.apply_for_writer(key, write, None);
        }
    }

    /// `CG.DEL`.
    pub fn invalidate(&mut self, key: KeyId, soft: bool, hold: Ms) {
        let entry = self.open(key);
        let name = self.keyspace.names[key].as_ref();
        let write = (self.engine).invalidate(self.now, name, seen(&entry), soft, hold);
        self.apply_for_writer(key, write, None);
        self.events.push(Event::Held { key, span: hold });
    }

    fn apply_for_writer(&mut self, key: KeyId, write: Option<Write>, version: Option<Version>) {
        if let Some(write) = write {
            self.apply(key, write, version);
        }
        self.note_announced(key);
    }
}
