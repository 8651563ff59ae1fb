//! Restarts, failovers, and what operators do about values that have missed an invalidation.

use std::collections::VecDeque;

use super::oracle::Doubt;
use super::{KEYS, LEASE, PREFIXES, Recovery, name_of, start_server};
use crate::server::{Link, Server};

impl Recovery {
    fn new_server(&mut self) -> Server {
        let mut server = start_server(&mut self.rng, &self.setup, self.sabotage);
        server.skip(self.now() - server.now.mono);
        server
    }

    pub(super) fn save(&mut self) {
        self.snapshot = self.primary.snapshot();
    }

    pub(super) fn start_new_replica(&mut self) {
        self.replica = self.new_server();
        self.replica.change_role(false);
        self.synchronise();
    }

    fn synchronise(&mut self) {
        self.replica.has_primary = true;
        self.primary.stream = Some(VecDeque::new());
        self.replica.load_snapshot(self.primary.snapshot());
        self.replica.connect_to(&mut self.primary);
    }

    /// Its waiters have lost their connections. Its loaders come back to the next primary.
    fn lose_primary(&mut self) {
        self.parked.clear();
        self.anything_changed();
        (self.ledgers.iter_mut()).for_each(|ledger| ledger.doubt = Doubt::Certain);
    }

    pub(super) fn restart_primary(&mut self) {
        self.note("restarts from a snapshot");
        self.lose_primary();
        self.primary = self.new_server();
        self.primary.start_from(self.snapshot.clone());
        self.synchronise();
    }

    /// It saves as it stops, and goes on from there.
    pub(super) fn restart_replica(&mut self) {
        self.note("restarts of the replica");
        let snapshot = self.replica.snapshot();
        self.replica = self.new_server();
        self.replica.change_role(false);
        self.replica.has_primary = true;
        self.replica.start_from(snapshot);
        self.replica.connect_to(&mut self.primary);
    }

    /// What the replica has not yet got is lost.
    pub(super) fn fail_over(&mut self) {
        self.note("failovers");
        self.lose_primary();
        std::mem::swap(&mut self.primary, &mut self.replica);
        let link = self.rng.choice([Link::Down, Link::Silent]).unwrap();
        self.primary.promote(link);
        self.start_new_replica();
    }

    /// `FAILOVER`, which loses nothing.
    pub(super) fn switch_over(&mut self) {
        self.note("planned failovers");
        self.pass(super::oracle::PAUSE_POLL);
        self.primary.change_role(false);
        self.primary.settle();
        self.handle_events();
        std::mem::swap(&mut self.primary, &mut self.replica);
        (self.replica.has_primary, self.replica.stream) = (true, None);
        self.primary.stream = Some(VecDeque::new());
        self.primary.promote(Link::Up);
        self.replica.connect_to(&mut self.primary);
        self.anything_changed();
        self.strays_until = self.now() + LEASE;
        // A replica that connected during a doubt does not know which keys had been confirmed.
        if self.primary.unconfirmed() > 0 {
            for ledger in &mut self.ledgers {
                ledger.doubt = ledger.doubt.max(Doubt::Possible);
            }
        }
    }

    /// Rows have changed, and no application has told the cache.
    pub(super) fn reconfirm(&mut self) {
        let prefix = self.rng.choice(PREFIXES).unwrap();
        self.note("CG.RECONFIRM");
        self.log(format_args!("of {prefix}"));
        for key in (0..KEYS).filter(|key| name_of(*key).starts_with(prefix)) {
            if self.rng.bool() {
                self.commit(key);
            }
            self.invalidated(key);
            self.ledgers[key].doubt = Doubt::Certain;
        }
        self.primary.reconfirm(prefix);
        self.unknown_until = self.now();
    }

    pub(super) fn trust(&mut self) {
        self.note("CG.TRUST");
        self.primary.trust();
        for ledger in &mut self.ledgers {
            if std::mem::take(&mut ledger.doubt) != Doubt::None {
                ledger.oldest_version = 0;
            }
        }
        (self.parked.values_mut()).for_each(|read| read.oldest_version = 0);
    }

    pub(super) fn flush(&mut self) {
        self.note("flushes");
        self.primary.flush(None);
        (0..KEYS).for_each(|key| self.primary.change_silently(key, None));
        (0..KEYS).for_each(|key| self.invalidated(key));
        self.anything_changed();
    }
}
