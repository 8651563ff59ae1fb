//! Writes without a token, and how any value or null is stored.

use super::budget::{Kind, room_in_count};
use super::invalidate::null_len;
use super::overflow::Table;
use super::policy::PolicyId;
use super::read::CLOCK_GAP;
use super::tags::{MAX_TAGS_PER_VALUE, TagList};
use super::time::{Micros, Ms, Now};
use super::ttl::{Jitter, Lifetime};
use super::{Engine, Error, KeyRef, KeyState, Marker, TOKEN_GRACE, Write};

/// `NX` and `XX`, for which a marker is no value.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Condition {
    IfAbsent,
    IfPresent,
}

#[derive(Debug, Clone, Copy, Default)]
pub struct ExpireOptions {
    pub ttl: Ms,
    pub jitter: Option<Jitter>,
    /// `GT`.
    pub only_later: bool,
    /// `FRESH`.
    pub only_fresh: bool,
}

/// What a call that stores a value or a null says about it.
#[derive(Debug, Clone, Default)]
pub struct WriteOptions<'a> {
    pub lifetime: Lifetime,
    /// `AGE`: how much older than its token, or than the call, the writer's view may be.
    pub age: Micros,
    /// `FENCE`: a tag whose invalidation stops the write, though the value does not get it.
    pub fence: Option<&'a [u8]>,
    /// `LOADED`: the writer has only read the row, so a set is no change for other writers' `AGE`.
    pub loaded: bool,
    pub tags: TagList<'a>,
}

/// A value or a null that is about to be stored.
pub(super) struct Storing<'a> {
    pub key: KeyRef<'a>,
    pub policy: PolicyId,
    pub options: &'a WriteOptions<'a>,
    /// What is left of the `HOLD` that it was loaded under.
    pub hold_left: Option<Ms>,
}

fn removal(state: KeyState) -> Option<Write> {
    (state != KeyState::Missing).then_some(Write::Delete)
}

impl Engine {
    fn storing<'a>(&self, key: KeyRef<'a>, options: &'a WriteOptions) -> Storing<'a> {
        Storing {
            key,
            policy: self.policies.of(key.name),
            options,
            hold_left: None,
        }
    }

    /// Whether the key or a tag has changed within the write's `AGE` before `from`, or since.
    #[inline]
    pub(super) fn is_too_old(&self, from: Micros, key: KeyRef, options: &WriteOptions) -> bool {
        options.age > 0 && {
            let since = from.saturating_sub(options.age);
            self.changes.since(since, key)
                || self
                    .tags
                    .changed_since(&options.tags.and(options.fence), since)
        }
    }

    /// An application says that the key's row has changed.
    pub(super) fn row_changed(&mut self, now: Now, key: KeyRef) {
        self.changes.note(now.exact(), key);
        self.plain.key_deleted(now.mono, key);
        self.key_changed(key);
    }

    /// `CG.SET`: whether its condition holds, and the write. A value that is too old, or whose tags
    /// cannot be kept, still removes what was there.
    pub fn set(
        &mut self,
        now: Now,
        (key, value): (KeyRef, &[u8]),
        state: KeyState,
        options: &WriteOptions,
        condition: Option<Condition>,
    ) -> (bool, Option<Write>) {
        let answered = self.answer_implied_load(
            now,
            key,
            (value, condition == Some(Condition::IfAbsent)),
            None,
        );
        let too_old = self.is_too_old(now.exact(), key, options)
            || answered.is_some_and(|answered| !answered.keep);
        // Even when it declines, the caller has seen a row that a load under way may have missed.
        if !options.loaded {
            self.changes.note(now.exact(), key);
        }
        self.key_changed(key);
        let present = matches!(state, KeyState::Value { .. } | KeyState::Other { .. });
        if condition.is_some_and(|condition| present != (condition == Condition::IfPresent)) {
            return (false, None);
        }
        let storing = self.storing(key, options);
        let write =
            (!too_old && self.can_set_tags(&storing)).then(|| self.value_write(now, &storing));
        (true, write.flatten().or(removal(state)))
    }

    /// `CG.SETNULL`. A null that cannot be kept still removes what was there.
    pub fn set_null(
        &mut self,
        now: Now,
        key: KeyRef,
        state: KeyState,
        options: &WriteOptions,
        memory_full: bool,
    ) -> Option<Write> {
        let too_old = self.is_too_old(now.exact(), key, options);
        match options.loaded {
            true => self.key_changed(key),
            false => self.row_changed(now, key),
        }
        let storing = self.storing(key, options);
        let replaces_null = matches!(state, KeyState::Null { .. }) && options.tags.is_empty();
        let write = (!memory_full && !too_old && self.can_set_tags(&storing))
            .then(|| self.null_write(now, &storing, replaces_null));
        write.flatten().or(removal(state))
    }

    /// Like a marker, a tagged value breaks old code's plain `GET`, so `MARKERS no` has none.
    #[inline]
    pub(super) fn can_keep_tags(&self, storing: &Storing) -> bool {
        let count = storing.options.tags.len();
        count == 0 || (count <= MAX_TAGS_PER_VALUE && self.policies[storing.policy].policy.markers)
    }

    fn can_set_tags(&self, storing: &Storing) -> bool {
        let WriteOptions { tags, fence, .. } = storing.options;
        self.can_keep_tags(storing) && !self.tags.any_closed(&tags.and(*fence))
    }

    /// `CG.EXPIRE`. `None` if the key is left as it is. A load under way judges the new expiry time
    /// as it does that of a plain `EXPIRE`.
    pub fn set_expiry(
        &mut self,
        now: Now,
        key: KeyRef,
        state: KeyState,
        options: ExpireOptions,
    ) -> Option<Write> {
        let policy = &self.policies[self.policies.of(key.name)];
        let (was, stale) = match state {
            KeyState::Value { expires_at, .. } => (expires_at, policy.policy.stale),
            KeyState::Other { expires_at } => (expires_at, 0),
            _ => return None,
        };
        if options.only_fresh
            && (was.is_some_and(|at| at <= now.unix + stale + CLOCK_GAP)
                || self.lifetimes.is_held(now.mono, policy, key)
                || self.doubts.cover(key))
        {
            return None;
        }
        let fresh = (self.lifetimes).spread(policy, options.ttl, options.jitter, Ms::MAX);
        let at = now.unix + fresh + stale;
        let declined = options.only_later && was.is_none_or(|was| was >= at);
        (!declined).then_some(Write::Expiry {
            expires_at: Some(at),
        })
    }

    /// `CG.DEL`.
    pub fn delete(
        &mut self,
        now: Now,
        key: KeyRef,
        state: KeyState,
        soft: bool,
        hold: Ms,
    ) -> Option<Write> {
        self.row_changed(now, key);
        let policy = self.policies.of(key.name);
        let policy = &mut self.policies[policy];
        if hold > 0 && !(self.lifetimes).hold(now.mono, &self.budget, policy, key, hold) {
            self.overflows.record(now.mono, policy, Table::Holds);
        }
        match state {
            KeyState::Missing => None,
            KeyState::Value { expires_at, .. } if soft && policy.policy.stale > 0 => {
                self.lifetimes
                    .delay_refresh(now.mono, &self.budget, policy, key, 0);
                let cut = now.unix + policy.policy.stale;
                expires_at
                    .is_none_or(|at| at > cut)
                    .then_some(Write::Expiry {
                        expires_at: Some(cut),
                    })
            }
            _ => Some(Write::Delete),
        }
    }

    /// `CG.MARK`. A replica must take whatever its primary has, so only an ordinary client is
    /// `limited`.
    pub fn mark(
        &mut self,
        now: Now,
        key: KeyRef,
        state: KeyState,
        (marker, expires_at): (Marker, Option<Ms>),
        limited: bool,
    ) -> Result<Write, Error> {
        let policy = self.policies.of(key.name);
        if limited {
            let life = expires_at.map_or(Ms::MAX, |at| at.saturating_sub(now.unix));
            self.check_marker(key, state, policy, marker, life)?;
        }
        self.key_changed(key);
        Ok(Write::Marker {
            marker,
            account: self.policies[policy].account(key.name),
            expires_at,
        })
    }

    fn check_marker(
        &self,
        key: KeyRef,
        state: KeyState,
        id: PolicyId,
        marker: Marker,
        life: Ms,
    ) -> Result<(), Error> {
        let policy = &self.policies[id];
        let has_room = if marker == Marker::Null {
            (self.config.settings).check_null_ttl("a missing or later expiry time", life)?;
            matches!(state, KeyState::Null { .. })
                || self.has_room_for_null(key, id, &TagList::default())
        } else if life > policy.policy.lease + TOKEN_GRACE {
            let cause = "a loading marker needs an expiry time within its policy's LEASE and 60 s";
            return Err(Error(cause.into()));
        } else {
            let room = (self.budget).room(policy.account(key.name), Kind::LoadingMarker);
            room >= Kind::LoadingMarker.bytes(key.name.len())
        };
        self.check_room_for_marker(id, has_room)
    }

    pub(super) fn check_room_for_marker(
        &self,
        policy: PolicyId,
        has_room: bool,
    ) -> Result<(), Error> {
        let cause = match (self.policies[policy].policy.markers, has_room) {
            (true, true) => return Ok(()),
            (false, _) => "the key's policy has MARKERS no",
            _ => "no room for the marker: see cacheguard.max-null-markers and max-tracking-bytes",
        };
        Err(Error(cause.into()))
    }

    /// How to store a value. `None` if its `HOLD` is over and there is no stale window.
    pub(super) fn value_write(&mut self, now: Now, storing: &Storing) -> Option<Write> {
        let (key, policy) = (storing.key, &mut self.policies[storing.policy]);
        let is_hot = || (self.traffic.hot).is_hot(now.mono, key.db, key.name, policy.policy.hot);
        let fresh = (self.lifetimes).fresh_time(now.unix, policy, storing.options.lifetime, is_hot);
        self.write_fresh_for(now, (key, storing.policy), fresh, storing.hold_left)
    }

    /// As [`Self::value_write`], once it is known how long the value would be fresh with no `HOLD`.
    #[inline]
    pub(super) fn write_fresh_for(
        &mut self,
        now: Now,
        (key, policy): (KeyRef, PolicyId),
        fresh: Option<Ms>,
        hold_left: Option<Ms>,
    ) -> Option<Write> {
        let policy = &mut self.policies[policy];
        let fresh = fresh.into_iter().chain(hold_left).min();
        let held = fresh == hold_left;
        if !(self.lifetimes).value_stored(now.mono, &self.budget, policy, key, (fresh, held)) {
            (self.overflows).record(now.mono, policy, Table::RefreshDelays);
        }
        let life = fresh.map(|fresh| fresh + policy.policy.stale);
        (life != Some(0)).then(|| Write::Value {
            expires_at: life.map(|life| now.unix + life),
        })
    }

    pub fn check_null_lifetime(&self, lifetime: Lifetime) -> Result<(), Error> {
        self.config
            .settings
            .check_null_ttl("the null marker's EX or PX", lifetime.ttl.unwrap_or(0))
    }

    pub(super) fn has_room_for_null(&self, key: KeyRef, policy: PolicyId, tags: &TagList) -> bool {
        let (account, usage) = (self.policies[policy].account(key.name), &self.budget.usage);
        let (limit, kind) = (self.config.settings.max_null_markers, Kind::NullMarker);
        room_in_count(limit, usage.null_markers(), usage.count(account, kind)) > 0
            && self.budget.room(account, kind) >= kind.bytes(null_len(key, tags))
    }

    /// How to store a null marker, if it can be kept.
    pub(super) fn null_write(
        &mut self,
        now: Now,
        storing: &Storing,
        replaces_null: bool,
    ) -> Option<Write> {
        let has_room = replaces_null
            || self.has_room_for_null(storing.key, storing.policy, &storing.options.tags);
        let policy = &mut self.policies[storing.policy];
        let limit = self.config.settings.max_null_ttl();
        let ttl = (storing
            .options
            .lifetime
            .ttl
            .unwrap_or(policy.policy.null_ttl))
        .min(limit);
        let life = (self.lifetimes).spread(policy, ttl, storing.options.lifetime.jitter, limit);
        let life = life.min(storing.hold_left.unwrap_or(Ms::MAX));
        if !policy.policy.markers || life == 0 {
            return None;
        }
        if !has_room {
            self.overflows.record(now.mono, policy, Table::NullMarkers);
            return None;
        }
        Some(Write::Marker {
            marker: Marker::Null,
            account: policy.account(storing.key.name),
            expires_at: Some(now.unix + life),
        })
    }
}
