//! Writes without a token, and the lifetime that any write gets.

use super::policy::PolicyId;
use super::time::{Ms, Now};
use super::ttl::{Lifetime, Ttl};
use super::{Engine, Error, KeyRef, Seen, Write};

/// `NX` and `XX`, for which a marker is no value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    IfAbsent,
    IfPresent,
}

impl Engine {
    /// `CG.SET`. `None` if the condition does not hold.
    pub fn set(
        &mut self,
        now: Now,
        key: KeyRef,
        seen: Seen,
        lifetime: Lifetime,
        condition: Option<Condition>,
    ) -> Option<Write> {
        // Even when it declines, the caller has seen a row that a load under way may have missed.
        self.key_changed(key);
        let present = matches!(seen, Seen::Value { .. } | Seen::Other { .. });
        if condition.is_some_and(|condition| present != (condition == Condition::IfPresent)) {
            return None;
        }
        self.value_write(now, key, self.scopes.of(key.name), lifetime, None)
    }

    /// `CG.SETNULL`. A null that cannot be kept still removes what was there.
    pub fn set_null(
        &mut self,
        now: Now,
        key: KeyRef,
        seen: Seen,
        lifetime: Lifetime,
        null_markers: u64,
        memory_full: bool,
    ) -> Result<Option<Write>, Error> {
        self.check_null_lifetime(lifetime)?;
        self.key_changed(key);
        let others = null_markers.saturating_sub((seen == Seen::Null).into());
        let write = self.null_write(now, self.scopes.of(key.name), lifetime, None, others);
        Ok(write
            .filter(|_| !memory_full)
            .or((seen != Seen::Missing).then_some(Write::Delete)))
    }

    /// `CG.EXPIRE`. `None` if the key is left as it is.
    pub fn set_expiry(
        &mut self,
        now: Now,
        key: KeyRef,
        seen: Seen,
        lifetime: Lifetime,
        only_later: bool,
    ) -> Option<Write> {
        let policy = self.scopes.of(key.name);
        let (was, stale) = match seen {
            Seen::Value { expires_at, .. } => (expires_at, self.scopes[policy].policy.stale),
            Seen::Other { expires_at } => (expires_at, 0),
            _ => return None,
        };
        let expires_at = now.unix + self.spread(policy, lifetime.ttl?, lifetime) + stale;
        if only_later && was.is_none_or(|was| was >= expires_at) {
            return None;
        }
        self.key_changed(key);
        Some(Write::Expiry {
            expires_at: Some(expires_at),
        })
    }

    /// `CG.DEL`.
    pub fn invalidate(
        &mut self,
        now: Now,
        key: KeyRef,
        seen: Seen,
        soft: bool,
        hold: Ms,
    ) -> Option<Write> {
        self.key_changed(key);
        if hold > 0 {
            let earlier = self.holds.get(now.mono, key).unwrap_or(0);
            self.holds.set(key, earlier.max(now.mono + hold));
        }
        let stale = self.scopes[self.scopes.of(key.name)].policy.stale;
        match seen {
            Seen::Missing => None,
            Seen::Value { expires_at, .. } if soft && stale > 0 => {
                let cut = now.unix + stale;
                expires_at
                    .is_none_or(|at| at > cut)
                    .then_some(Write::Expiry {
                        expires_at: Some(cut),
                    })
            }
            _ => Some(Write::Delete),
        }
    }

    pub(super) fn spread(&mut self, policy: PolicyId, ttl: Ms, lifetime: Lifetime) -> Ms {
        lifetime
            .jitter
            .unwrap_or(self.scopes[policy].policy.jitter)
            .spread(ttl, Ms::MAX, &mut self.rng)
    }

    /// The longest of the policy's TTLs that applies to the key just now.
    fn policy_ttl(&self, now: Now, key: KeyRef, policy: PolicyId) -> Ttl {
        let rules = &self.scopes[policy].policy;
        let hot = rules
            .hot_ttl
            .filter(|_| self.hot.is_hot(now.mono, key.db, key.name, rules.hot));
        let campaign = rules.campaign_ttl.filter(|_| rules.in_campaign(now.unix));
        hot.max(campaign)
            .map_or(rules.ttl, |longer| longer.max(rules.ttl))
    }

    /// How to store a value. `None` if its `HOLD` is over and there is no stale window.
    pub(super) fn value_write(
        &mut self,
        now: Now,
        key: KeyRef,
        policy: PolicyId,
        lifetime: Lifetime,
        hold_left: Option<Ms>,
    ) -> Option<Write> {
        let ttl = lifetime
            .ttl
            .or_else(|| self.policy_ttl(now, key, policy).ms());
        let fresh = ttl
            .map(|ttl| self.spread(policy, ttl, lifetime))
            .into_iter()
            .chain(hold_left)
            .min();
        let scope = &self.scopes[policy];
        // A value that is born inside `AHEAD` would be refreshed at once, and so would its
        // successor. Under a `HOLD` no refresh can do better before it ends.
        match fresh {
            Some(fresh) if hold_left == Some(fresh) => self.lulls.set(key, now.mono + fresh),
            Some(fresh) if scope.ahead > fresh / 2 => {
                self.lulls.set(key, now.mono + fresh.div_ceil(2))
            }
            _ => self.lulls.clear(key),
        }
        let life = fresh.map(|fresh| fresh + scope.policy.stale);
        (life != Some(0)).then(|| Write::Value {
            expires_at: life.map(|life| now.unix + life),
        })
    }

    pub(super) fn check_null_lifetime(&self, lifetime: Lifetime) -> Result<(), Error> {
        self.config
            .settings
            .check_null_ttl("the null marker's EX or PX", lifetime.ttl.unwrap_or(0))
    }

    /// How to store a null marker, if it can be kept.
    pub(super) fn null_write(
        &mut self,
        now: Now,
        policy: PolicyId,
        lifetime: Lifetime,
        hold_left: Option<Ms>,
        null_markers: u64,
    ) -> Option<Write> {
        let (rules, settings) = (&self.scopes[policy].policy, &self.config.settings);
        let limit = settings.max_null_ttl();
        let ttl = lifetime.ttl.unwrap_or(rules.null_ttl).min(limit);
        let life = lifetime
            .jitter
            .unwrap_or(rules.jitter)
            .spread(ttl, limit, &mut self.rng);
        let life = life.min(hold_left.unwrap_or(Ms::MAX));
        let kept = rules.markers && life > 0 && null_markers < settings.max_null_markers;
        kept.then_some(Write::Null {
            expires_at: now.unix + life,
        })
    }
}
