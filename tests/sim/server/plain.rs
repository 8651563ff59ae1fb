//! `GET`, `EXISTS`, `SET` and `DEL`, as the command filter hands them to the module.

use cacheguard::engine::plain::{PlainCaller, PlainSet, PlainTtl, SetPlan};
use cacheguard::node::{ClientId, Host, plain, waiters};

use super::{Entry, Fault, Got, KeyId, Outcome, Server, Version};

/// The value that `ABSENT ________` names.
pub const PLACEHOLDER: Version = Version::from_be_bytes(*b"________");

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlainOutcome {
    Got(Got),
    Parked(ClientId),
}

impl Server {
    /// `GET`. It runs as in a pause of writes, so that any write fails the test.
    pub fn plain_get(&mut self, key: KeyId, mut caller: PlainCaller) -> PlainOutcome {
        caller.cannot_load &= self.fault != Some(Fault::HidesTransactions);
        if self.fault == Some(Fault::ForgetsConnections) {
            self.last_id += 1;
            caller.connection = u64::MAX - self.last_id;
        }
        self.paused = true;
        let outcome = self.command(key, |host, name| {
            host.caller.set(caller);
            plain::get(host, name).expect("the key is of no other type");
            match (host.got.get(), host.outcome.get(), host.value.get().0) {
                (Some(got), None, _) => PlainOutcome::Got(got),
                (None, Some(Outcome::Parked(waiter)), _) => PlainOutcome::Parked(waiter),
                (None, _, Some(version)) => PlainOutcome::Got(Got::Value(version)),
                replies => panic!("a GET is answered once or parked: {replies:?}"),
            }
        });
        self.paused = false;
        outcome
    }

    /// `EXISTS`.
    pub fn plain_exists(&mut self, key: KeyId) -> bool {
        if self.fault == Some(Fault::WithholdsExists) {
            return self.open(key).is_some();
        }
        self.command(key, |host, name| plain::exists(host, name))
    }

    /// `CLIENT UNBLOCK` of a plain reader.
    pub fn interrupt_plain(&mut self, waiter: ClientId) -> Got {
        self.callback(0, |host| {
            waiters::interrupted(host, waiter);
            host.got.get().expect("an interrupted GET is answered")
        })
    }

    /// `SET`, with `NX` if `if_absent`. True if the value was stored.
    pub fn plain_set(
        &mut self,
        connection: u64,
        key: KeyId,
        version: Version,
        ttl: PlainTtl,
        if_absent: bool,
    ) -> bool {
        let set = PlainSet {
            connection,
            value: &version.to_be_bytes(),
            ttl,
            if_absent,
            is_update: false,
        };
        let deletes = self.fault == Some(Fault::DeletesBeforeSets);
        let plan = self.change(key, |host, name| {
            if deletes {
                plain::deleted(host, name);
            }
            let is_guarded = host.node().guards_plain(name);
            is_guarded.then(|| plain::plan_set(host, name, set))
        });
        let SetPlan::Run { ttl, if_absent } = plan.unwrap_or(SetPlan::Run { ttl, if_absent })
        else {
            return false;
        };
        let before = self.open(key);
        let expires_at = match ttl {
            PlainTtl::None => None,
            PlainTtl::For(0) => panic!("the server refuses PX 0"),
            PlainTtl::For(ms) => Some(self.now.unix + ms),
            PlainTtl::Until(at) => Some(at),
            PlainTtl::Kept => before.and_then(|entry| entry.expires_at),
        };
        let stores = !if_absent || before.is_none();
        if stores {
            self.set_string(key, Entry::value(version, expires_at));
        }
        stores
    }

    /// `DEL` or `UNLINK`.
    pub fn plain_delete(&mut self, key: KeyId) {
        if self.fault != Some(Fault::WithholdsPlainDeletes) {
            self.change(key, |host, name| plain::deleted(host, name));
        }
        self.change_silently(key, None);
    }
}
