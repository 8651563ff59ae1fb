//! What happens when a loader comes back with its token.

use std::rc::Rc;

use super::backoff::{Backoff, pause_after};
use super::ceiling::End;
use super::flight::{LoadId, WaitEnd};
use super::overflow::Table;
use super::policy::PolicyId;
use super::time::{Micros, Ms, Now};
use super::watch::Event;
use super::write::Storing;
use super::{Engine, KeyRef, KeyState, Row, Write, WriteOptions};

#[derive(Debug, Clone, Copy)]
pub struct Fill<'a> {
    /// `None` if the row does not exist.
    pub value: Option<&'a [u8]>,
    pub options: &'a WriteOptions<'a>,
    pub memory_full: bool,
}

impl Fill<'_> {
    fn row(&self, fresh_until: Ms) -> WaitEnd {
        WaitEnd::Filled(Rc::new(Row {
            value: self.value.map(Box::from),
            fresh_until,
            tags: self.options.tags.to_owned(),
        }))
    }
}

/// The result of a command that carries a token.
#[derive(Debug, Clone, Copy, Default)]
#[must_use]
pub struct TokenResult {
    /// The command's reply.
    pub accepted: bool,
    pub write: Option<Write>,
    /// An audit has found a row, so the key's id belongs in its allow-list.
    pub add_to_list: bool,
}

impl Engine {
    /// `CG.FILL` and `CG.FILLNULL`.
    pub fn fill(
        &mut self,
        now: Now,
        key: KeyRef,
        state: KeyState,
        token: &[u8],
        fill: &Fill,
    ) -> TokenResult {
        let (policy, result) = match self.flights.find_load(now.mono, key, token) {
            Some(id) => (
                self.flights.load(id).policy,
                self.fill_load(now, key, state, fill, id),
            ),
            None => (self.policies.of(key.name), TokenResult::default()),
        };
        self.policies[policy].meter.note(if result.accepted {
            Event::Fill
        } else {
            Event::FillRefused
        });
        result
    }

    fn fill_load(
        &mut self,
        now: Now,
        key: KeyRef,
        state: KeyState,
        fill: &Fill,
        id: LoadId,
    ) -> TokenResult {
        let load = self.flights.load(id);
        let (policy, granted_at, hold_end) = (load.policy, load.granted_at, load.fresh_until);
        let exactly_at = granted_at * 1000 + Micros::from(load.granted_micros);
        self.policies[policy].record_load(now.mono, now.mono - granted_at);
        self.flights.record_end(now.exact(), id, End::Completed);
        let ending = self.flights.ending(now, id, state);
        let mut result = TokenResult {
            add_to_list: fill.value.is_some() && ending.as_ref().is_some_and(|end| end.audited),
            ..TokenResult::default()
        };
        let unchanged = ending.is_some_and(|ending| ending.fingerprint.is_some());
        if self.is_too_old(exactly_at, key, fill.options) {
            result.write = self.flights.give_up(now.mono, id, None);
            return result;
        }

        let tags = fill.options.tags.and(fill.options.fence);
        let fence = (self.tags).fence_for(now.mono, &tags, (id.serial(), granted_at));
        if fence.closed || id.serial() <= fence.possible {
            if !fence.closed && id.serial() > fence.certain {
                (self.overflows).record(now.mono, &mut self.policies[policy], Table::Invalidations);
            }
            self.flights.refuse(now.mono, id, || fill.row(0));
            let removes = fence.closed && unchanged && !state.is_miss();
            result.write = removes.then_some(Write::Delete);
            return result;
        }

        if unchanged {
            self.backoffs.end(key);
            self.passes.remove(key);
            let of_tags = match fence.holds_until {
                (_, possible) if possible <= granted_at => None,
                (certain, possible) if certain == possible => Some(certain),
                (certain, possible) => {
                    (self.overflows).record(
                        now.mono,
                        &mut self.policies[policy],
                        Table::Invalidations,
                    );
                    Some(certain.max(self.lifetimes.spread_hold(now.mono, possible)))
                }
            };
            // The later of the key's own hold and that of its tags, as with two holds on one key.
            let hold_end = hold_end.max(of_tags);
            let storing = Storing {
                key,
                policy,
                options: fill.options,
                hold_left: hold_end.map(|until| until.saturating_sub(now.mono)),
            };
            let tags_fit = self.can_keep_tags(&storing);
            let stored = match fill.value {
                _ if fill.memory_full || !tags_fit => None,
                Some(_) => self.value_write(now, &storing),
                None => self.null_write(now, &storing, false),
            };
            // Even with nothing to store, a loading marker goes. So does a value whose row is gone,
            // or that no refresh could replace.
            let obsolete = match state {
                KeyState::Value { .. } => fill.value.is_none() || !tags_fit,
                _ => state != KeyState::Missing,
            };
            result.accepted = stored.is_some();
            result.write = stored.or(obsolete.then_some(Write::Delete));
        }
        let (lifetimes, policy) = (&self.lifetimes, &self.policies[policy]);
        self.flights.finish(id, || {
            let fresh = lifetimes.fresh_after(now, policy, key, result.write);
            fill.row(now.mono.saturating_add(fresh))
        });
        result
    }

    /// `CG.FAIL`.
    pub fn fail(&mut self, now: Now, key: KeyRef, state: KeyState, token: &[u8]) -> TokenResult {
        let Some(id) = self.flights.find_load(now.mono, key, token) else {
            return TokenResult::default();
        };
        let policy = &mut self.policies[self.flights.load(id).policy];
        policy.meter.note(Event::LoadFailed);
        self.flights.record_end(now.exact(), id, End::Failed);
        let ending = self.flights.ending(now, id, state);
        let fingerprint = ending.as_ref().and_then(|ending| ending.fingerprint);
        let pause = ending.filter(|ending| ending.held_lease).map(|ending| {
            let Some(fingerprint) = fingerprint else {
                return 0;
            };
            let failures = ending.failures.saturating_add(1);
            let pause = pause_after(failures, policy.policy.backoff);
            let backoff = Backoff {
                failures,
                retry_at: now.mono + pause,
                fingerprint,
            };
            let account = policy.account(key.name);
            if !(self.backoffs).start(now.mono, &self.budget, account, key, backoff) {
                self.overflows.record(now.mono, policy, Table::Backoffs);
            }
            pause
        });
        TokenResult {
            accepted: fingerprint.is_some(),
            write: self.flights.give_up(now.mono, id, pause),
            add_to_list: false,
        }
    }

    /// `CG.RELEASE`.
    pub fn release(&mut self, now: Now, key: KeyRef, state: KeyState, token: &[u8]) -> TokenResult {
        let Some(id) = self.flights.find_load(now.mono, key, token) else {
            return TokenResult::default();
        };
        self.flights.record_end(now.exact(), id, End::Abandoned);
        let ending = self.flights.ending(now, id, state);
        TokenResult {
            accepted: ending.is_some_and(|ending| ending.fingerprint.is_some()),
            write: self.flights.give_up(now.mono, id, None),
            add_to_list: false,
        }
    }

    /// `CG.PASS`.
    pub fn pass(&mut self, now: Now, key: KeyRef, state: KeyState, token: &[u8]) -> TokenResult {
        let Some(id) = self.flights.find_load(now.mono, key, token) else {
            return TokenResult::default();
        };
        let policy = self.flights.load(id).policy;
        self.policies[policy].meter.note(Event::Pass);
        self.flights.record_end(now.exact(), id, End::Completed);
        let ending = self.flights.ending(now, id, state);
        let unchanged = ending.filter(|ending| ending.fingerprint.is_some());
        if let Some(ending) = &unchanged {
            let until = self.start_passing(now.mono, key, policy);
            self.flights.pass_until(now.mono, ending.flight, until);
        }
        TokenResult {
            accepted: unchanged.is_some(),
            write: self.flights.give_up(now.mono, id, None),
            add_to_list: false,
        }
    }

    /// Has the key's later flights give each reader a lease. Gives until when.
    pub(super) fn start_passing(&mut self, now: Ms, key: KeyRef, policy: PolicyId) -> Ms {
        let policy = &mut self.policies[policy];
        let (until, account) = (now + policy.policy.null_ttl, policy.account(key.name));
        if !(self.passes).insert_or_drop_oldest(now, &self.budget, account, key, (until, ())) {
            self.overflows.record(now, policy, Table::Passes);
        }
        until
    }

    /// `CG.RENEW`: the lease lasts at least `lease` from now, or the policy's `LEASE`.
    pub fn renew(
        &mut self,
        now: Now,
        key: KeyRef,
        state: KeyState,
        token: &[u8],
        lease: Option<Ms>,
    ) -> TokenResult {
        let id = self.flights.find_load(now.mono, key, token);
        let renewed = id.and_then(|id| self.flights.renew(now, id, state, lease));
        TokenResult {
            accepted: renewed.is_some(),
            write: renewed.flatten(),
            add_to_list: false,
        }
    }

    /// Carries out a [`super::Task::RenewMarker`].
    pub fn renew_marker(&mut self, now: Now, load: u64, state: KeyState) -> Option<Write> {
        self.flights.renew_marker(now, load, state)
    }

    /// `CG.DROPLOADS`.
    pub fn drop_loads(&mut self, now: Ms, prefix: &[u8]) -> u64 {
        self.flights.drop_loads(now, prefix)
    }
}
