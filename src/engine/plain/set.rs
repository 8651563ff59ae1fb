//! What becomes of a plain `SET`.

use crate::engine::policy::PolicyId;
use crate::engine::time::{Ms, Now};
use crate::engine::ttl::Ttl;
use crate::engine::watch::Event;
use crate::engine::{Engine, KeyRef, KeyState, Write};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlainTtl {
    None,
    /// `EX`, `PX`, `SETEX` or `PSETEX`.
    For(Ms),
    /// `EXAT` or `PXAT`, in Unix milliseconds.
    Until(Ms),
    /// `KEEPTTL`.
    Kept,
}

#[derive(Debug, Clone, Copy)]
pub struct PlainSet<'a> {
    pub connection: u64,
    pub value: &'a [u8],
    pub ttl: PlainTtl,
    /// `NX`.
    pub if_absent: bool,
    /// It has `XX` or `GET`, which no reader sends after a miss.
    pub is_update: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum SetPlan {
    /// Run the `SET` with this TTL, and with `NX` or without.
    Run { ttl: PlainTtl, if_absent: bool },
    /// Reply OK, and leave no value at the key.
    Discard,
}

/// A load that a `SET` has ended.
pub(in crate::engine) struct Answered {
    pub keep: bool,
    audited: bool,
    hold_end: Option<Ms>,
}

impl Engine {
    /// `state` is what the key holds for its readers. Also gives whether an audit has found a row, so
    /// that the key's id belongs in its allow-list.
    pub fn plain_set(
        &mut self,
        now: Now,
        key: KeyRef,
        state: KeyState,
        set: PlainSet,
    ) -> (SetPlan, bool) {
        let as_it_is = SetPlan::Run {
            ttl: set.ttl,
            if_absent: set.if_absent,
        };
        let Some(policy) = self.policies.plain_of(key.name).filter(|_| self.primary) else {
            return (as_it_is, false);
        };
        // The reader got nil, so for it the key is absent.
        let is_withheld = match state {
            KeyState::Value { .. } if self.doubts.cover(key) => true,
            KeyState::Value { .. } => (self.flights.current(now, key, state))
                .is_some_and(|flight| self.flights.has_implied_load(flight)),
            KeyState::Null { .. } => self.policies[policy].policy.absent.is_none(),
            _ => state.is_miss(),
        };
        let answered = (!set.is_update).then(|| {
            self.answer_implied_load(now, key, (set.value, set.if_absent), Some(set.connection))
        });
        let answered = answered.flatten();
        if set.if_absent && !(is_withheld && answered.is_some()) {
            return (as_it_is, false);
        }
        let ttl = match &answered {
            Some(answered) if !answered.keep => None,
            _ => {
                let hold_end = answered.as_ref().and_then(|answered| {
                    let held = (self.lifetimes).hold_end(now.mono, &self.policies[policy], key);
                    answered.hold_end.max(held)
                });
                if answered.is_some() && !matches!(set.ttl, PlainTtl::For(_)) {
                    // A TTL that comes another way, as by `EXPIRE`, lacks `STALE`. The value may be
                    // stale from the start, and each read would load it again.
                    let policy = &self.policies[policy];
                    (self.lifetimes).delay_refresh(
                        now.mono,
                        &self.budget,
                        policy,
                        key,
                        policy.policy.stale,
                    );
                }
                self.plain_ttl(now, (key, policy), set, hold_end)
            }
        };
        if answered.is_some() {
            let event = ttl.map_or(Event::FillRefused, |_| Event::Fill);
            self.policies[policy].meter.note(event);
        }
        if ttl.is_none() && set.if_absent {
            let hash = self.plain.hash(key);
            (self.plain.patience).add_was_discarded(now.mono, set.connection, hash);
        }
        let plan = ttl.map_or(SetPlan::Discard, |ttl| SetPlan::Run {
            ttl,
            if_absent: false,
        });
        let is_row = self.policies[policy].policy.placeholder() != Some(set.value);
        (
            plan,
            is_row && answered.is_some_and(|answered| answered.audited),
        )
    }

    /// Takes a write of the key to be the answer to a plain `GET`. `None` if none was awaited.
    pub(in crate::engine) fn answer_implied_load(
        &mut self,
        now: Now,
        key: KeyRef,
        (value, is_add): (&[u8], bool),
        connection: Option<u64>,
    ) -> Option<Answered> {
        let policy = self.policies.plain_of(key.name)?;
        let payment = self.plain.owed.pay(now.mono, key, value, is_add);
        // A `SET` that is not kept may answer a void load, so later ones keep their leases. If those
        // passed on, there would always be one more to wait for.
        let spared = payment.as_ref().map_or(0, |paid| paid.may_be_running);
        let ended = self.flights.end_implied_load(now, key, spared, connection);
        if let Some(ended) = &ended {
            self.policies[policy].record_load(now.mono, ended.took);
        }
        (payment.is_some() || ended.is_some()).then(|| Answered {
            keep: payment.is_none_or(|paid| paid.keep),
            audited: ended.as_ref().is_some_and(|ended| ended.audited),
            hold_end: ended.and_then(|ended| ended.hold_end),
        })
    }

    /// `None` if the value's `HOLD` is over, so that it is not to be stored.
    fn plain_ttl(
        &mut self,
        now: Now,
        (key, id): (KeyRef, PolicyId),
        set: PlainSet,
        hold_end: Option<Ms>,
    ) -> Option<PlainTtl> {
        let policy = &self.policies[id];
        let hold_left = hold_end.map(|end| end.saturating_sub(now.mono));
        let given = match set.ttl {
            PlainTtl::For(ms) => Some(ms),
            PlainTtl::Until(at) if at <= now.unix => return Some(set.ttl),
            PlainTtl::Until(at) => Some(at - now.unix),
            PlainTtl::None | PlainTtl::Kept => None,
        };
        if policy.policy.placeholder() == Some(set.value) {
            let life = given
                .into_iter()
                .chain(hold_left)
                .fold(policy.policy.null_ttl, Ms::min);
            return (life > 0).then_some(PlainTtl::For(life));
        }
        let fresh = match set.ttl {
            PlainTtl::For(ms) => {
                let is_hot =
                    || (self.traffic.hot).is_hot(now.mono, key.db, key.name, policy.policy.hot);
                let ttl = policy
                    .policy
                    .longest_ttl(Ttl::For(ms), now.unix, is_hot)
                    .ms();
                ttl.map(|ttl| self.lifetimes.spread(policy, ttl, None, Ms::MAX))
            }
            _ if hold_left.is_some() => given,
            _ => return Some(set.ttl),
        };
        match self.write_fresh_for(now, (key, id), fresh, hold_left)? {
            Write::Value {
                expires_at: Some(at),
            } => Some(PlainTtl::For(at - now.unix)),
            _ => Some(PlainTtl::None),
        }
    }
}
