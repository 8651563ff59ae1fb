//! No more queries run than `MAXLOADS`, apart from those that `CG.STATS` counts as `unleased`.
//!
//! The places that are listed here are those that must be held. A query no longer has to hold one
//! once its lease has ended, once anybody has set its key, or while places may be short.

use cacheguard::engine::Token;
use cacheguard::engine::time::Ms;
use cacheguard::engine::watch::Event as Counter;

use super::{LESSON, Oracle, PlainWorld};
use crate::server::KeyId;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Holder {
    Connection(u64),
    Library(Token),
}

#[derive(Debug)]
struct Place {
    key: KeyId,
    holder: Holder,
    until: Ms,
}

#[derive(Default)]
pub(super) struct Places {
    /// Oldest first.
    held: Vec<Place>,
    /// The sum of `leases_lapsed` and `over_ceiling`, either of which may make places short.
    warnings: u64,
    may_be_short_until: Ms,
}

impl Places {
    pub fn free_oldest_implied(&mut self, key: KeyId) {
        let is_meant =
            |place: &Place| place.key == key && matches!(place.holder, Holder::Connection(_));
        if let Some(index) = self.held.iter().position(is_meant) {
            self.held.remove(index);
        }
    }

    pub fn connection_closed(&mut self, connection: u64) {
        self.held
            .retain(|place| place.holder != Holder::Connection(connection));
    }
}

impl Oracle {
    pub fn free_library_place(&mut self, token: Token) {
        self.places
            .held
            .retain(|place| place.holder != Holder::Library(token));
    }

    pub fn forget_places(&mut self) {
        self.places.held.clear();
    }
}

impl PlainWorld {
    /// For a nil that came with no wait: whether `CG.STATS` has counted it as `unleased`.
    pub(super) fn take_counted_nil(&mut self) -> bool {
        let counted = self.counter(Counter::Unleased);
        let is_counted = std::mem::replace(&mut self.oracle.unleased, counted) < counted;
        if is_counted {
            self.note("nils with no lease");
        }
        is_counted
    }

    /// For the nils with which waits have just ended.
    pub(in crate::plain) fn check_nils_are_counted(&mut self) {
        let counted = self.counter(Counter::Unleased);
        let seen = std::mem::replace(&mut self.oracle.unleased, counted);
        assert!(counted >= seen, "too many queries: a nil is not counted");
    }

    fn counter(&self, counter: Counter) -> u64 {
        self.server.engine().total_report().meter.event(counter)
    }

    pub(super) fn take_implied_place(&mut self, key: KeyId, connection: u64) {
        self.take_place(key, Holder::Connection(connection));
    }

    pub(in crate::plain) fn take_library_place(&mut self, key: KeyId, token: Token) {
        self.take_place(key, Holder::Library(token));
    }

    fn take_place(&mut self, key: KeyId, holder: Holder) {
        let until = self.now() + self.policy.lease;
        self.oracle.keys[key].lease_ends.insert(until);
        if self.policy.max_loads == 0 {
            return;
        }
        let (now, meter) = (self.now(), self.server.engine().total_report().meter);
        let warnings = meter.event(Counter::LeaseLapsed) + meter.event(Counter::OverCeiling);
        let places = &mut self.oracle.places;
        if std::mem::replace(&mut places.warnings, warnings) < warnings {
            places.may_be_short_until = now + LESSON;
        }

        places.held.push(Place { key, holder, until });
        let may_be_short = now < places.may_be_short_until;
        places.held.retain(|place| {
            now < place.until && !(may_be_short && matches!(place.holder, Holder::Connection(_)))
        });
        let (held, max_loads) = (&places.held, self.policy.max_loads);
        assert!(
            held.len() <= max_loads,
            "too many queries at once: {held:?}"
        );
        if held.len() == max_loads {
            self.note("queries that take the last place");
        }
    }
}
