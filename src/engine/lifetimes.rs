//! How long a write lives: TTLs, jitter, holds, and when a refresh is due.

use super::budget::{Budget, Kind};
use super::end_times::EndTimes;
use super::policy::PolicyState;
use super::time::{Ms, Now};
use super::ttl::{Jitter, Lifetime};
use super::{KeyRef, Write};

pub(super) struct Lifetimes {
    /// Until when a key is under `CG.DEL ... HOLD`.
    holds: EndTimes,
    /// Until when a value with a short TTL of its own is not refreshed ahead.
    refresh_delays: EndTimes,
    rng: fastrand::Rng,
}

impl Lifetimes {
    pub fn new(seed: u64) -> Self {
        Self {
            holds: EndTimes::new(Kind::Hold),
            refresh_delays: EndTimes::new(Kind::RefreshDelay),
            rng: fastrand::Rng::with_seed(seed),
        }
    }

    /// `ttl` with the call's jitter or else the policy's, within `limit`.
    pub fn spread(
        &mut self,
        policy: &PolicyState,
        ttl: Ms,
        jitter: Option<Jitter>,
        limit: Ms,
    ) -> Ms {
        jitter
            .unwrap_or(policy.policy.jitter)
            .spread(ttl, limit, &mut self.rng)
    }

    /// How long a value is to be fresh, or `None` for ever. `is_hot` is called only if it matters.
    pub fn fresh_time(
        &mut self,
        unix: Ms,
        policy: &PolicyState,
        lifetime: Lifetime,
        is_hot: impl FnOnce() -> bool,
    ) -> Option<Ms> {
        let rules = &policy.policy;
        let ttl = (lifetime.ttl).or_else(|| rules.longest_ttl(rules.ttl, unix, is_hot).ms())?;
        Some(self.spread(policy, ttl, lifetime.jitter, Ms::MAX))
    }

    /// Starts or lengthens a hold. False if the table was full.
    pub fn hold(
        &mut self,
        now: Ms,
        budget: &Budget,
        policy: &PolicyState,
        key: KeyRef,
        span: Ms,
    ) -> bool {
        let until = (now + span).max(self.holds.get_exact(now, key).unwrap_or(0));
        self.holds.set(now, budget, policy, key, until)
    }

    pub fn is_held(&self, now: Ms, policy: &PolicyState, key: KeyRef) -> bool {
        self.holds.get(now, policy, key).is_some()
    }

    /// Until when what is loaded from now on may be fresh, if the key is held.
    #[inline]
    pub fn hold_end(&mut self, now: Ms, policy: &PolicyState, key: KeyRef) -> Option<Ms> {
        let end = self.holds.get(now, policy, key)?;
        Some(if end.exact {
            end.at
        } else {
            self.spread_hold(now, end.at)
        })
    }

    /// Many keys may share a hold that did not fit, and they must not all expire together. Earlier
    /// is safe for those that the hold was meant for, and later is not.
    pub fn spread_hold(&mut self, now: Ms, end: Ms) -> Ms {
        end - self.rng.u64(..=end.saturating_sub(now) / 2)
    }

    /// Notes a value that was just stored, to be fresh for `fresh`. False if the table was full.
    ///
    /// A value that starts inside `AHEAD` would be refreshed at once, and so would the next one.
    /// And if a hold has cut it short, no refresh can do better before the hold ends.
    #[inline]
    pub fn value_stored(
        &mut self,
        now: Ms,
        budget: &Budget,
        policy: &PolicyState,
        key: KeyRef,
        (fresh, held): (Option<Ms>, bool),
    ) -> bool {
        let delay = match fresh {
            Some(fresh) if held => fresh,
            Some(fresh) if policy.ahead > fresh / 2 => fresh.div_ceil(2),
            _ => {
                self.refresh_delays.clear(key);
                return true;
            }
        };
        self.refresh_delays
            .set(now, budget, policy, key, now + delay)
    }

    /// Zero ends the delay. A time that does not fit in the table also delays some other keys.
    pub fn delay_refresh(
        &mut self,
        now: Ms,
        budget: &Budget,
        policy: &PolicyState,
        key: KeyRef,
        span: Ms,
    ) {
        match span {
            0 => self.refresh_delays.clear(key),
            _ => drop(
                self.refresh_delays
                    .set(now, budget, policy, key, now + span),
            ),
        }
    }

    /// How long until a value is due for a refresh. Zero if it is due or stale, and [`Ms::MAX`] if
    /// it never will be.
    pub fn until_refresh(
        &self,
        now: Now,
        policy: &PolicyState,
        key: KeyRef,
        expires_at: Option<Ms>,
    ) -> Ms {
        let Some(at) = expires_at else { return Ms::MAX };
        let fresh = at.saturating_sub(now.unix + policy.policy.stale);
        let delay = self.refresh_delays.get(now.mono, policy, key);
        let delay = delay.map_or(0, |delay| delay.at - now.mono);
        fresh.saturating_sub(policy.ahead).max(delay).min(fresh)
    }

    /// As [`Self::until_refresh`], for the value or the null that a fill has written.
    pub fn fresh_after(
        &self,
        now: Now,
        policy: &PolicyState,
        key: KeyRef,
        write: Option<Write>,
    ) -> Ms {
        match write {
            Some(Write::Value { expires_at }) => self.until_refresh(now, policy, key, expires_at),
            Some(Write::Marker { expires_at, .. }) => {
                expires_at.map_or(0, |at| at.saturating_sub(now.unix))
            }
            _ => 0,
        }
    }

    pub fn delays_refresh(&self, now: Ms, policy: &PolicyState, key: KeyRef) -> bool {
        self.refresh_delays.get(now, policy, key).is_some()
    }

    pub fn policies_changed(&mut self) {
        self.holds.accounts_changed();
        self.refresh_delays.accounts_changed();
    }

    pub fn remove_ended(&mut self, now: Ms) {
        self.holds.remove_ended(now);
        self.refresh_delays.remove_ended(now);
    }

    pub fn records(&self) -> usize {
        self.holds.len() + self.refresh_delays.len()
    }
}
