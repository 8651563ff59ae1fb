//! The engine's side of tags: invalidating, and what a tagged key holds.

use std::rc::Rc;

use super::budget::{Account, Kind};
use super::cluster::NodeId;
use super::policy::PolicyId;
use super::tags::{Header, Invalidation, Primaries, TagList, TagSet, Validity, bytes_for};
use super::time::{Ms, Now};
use super::watch::Event;
use super::{Engine, Error, KeyRef, KeyState, Task, WaiterId, Write};

/// What a null's key and tags count for against the budget, as if they were one long name.
pub(super) fn null_len(key: KeyRef, tags: &TagList) -> usize {
    const TAG_RECORD_BYTES: usize = 100;
    let own: usize = tags.iter().map(|tag| TAG_RECORD_BYTES + tag.len()).sum();
    match tags.len() {
        0 => key.name.len(),
        count => key.name.len() + bytes_for(key.name.len(), count) + own,
    }
}

impl Engine {
    /// `CG.INVALIDATE` where there is no other primary. The caller must replicate it.
    pub fn invalidate(&mut self, now: Now, invalidation: &Invalidation) {
        self.invalidations += 1;
        self.mark_tags(now, invalidation);
    }

    /// `CG.MARKTAGS`: an invalidation that was made at `now.unix`, on this node alone.
    pub fn mark_tags(&mut self, now: Now, invalidation: &Invalidation) {
        (self.tags).invalidate(now, self.flights.last_serial(), invalidation);
    }

    /// `CG.INVALIDATE` in a cluster. It is applied here at once, so the caller must replicate it. If
    /// its client `waits`, [`super::Task::Invalidated`] will name the waiter that this gives.
    pub fn invalidate_everywhere(
        &mut self,
        now: Now,
        invalidation: Rc<Invalidation>,
        waits: bool,
    ) -> Option<WaiterId> {
        self.invalidations += 1;
        let client = waits.then(|| self.flights.new_waiter_id());
        (self.tags).start_call(now, self.flights.last_serial(), invalidation, client);
        client
    }

    /// A payload from the cluster bus. One that is damaged, or not ours, is ignored.
    pub fn receive(&mut self, from: NodeId, payload: &[u8]) {
        self.tags.receive(from, payload);
    }

    /// Goes on with a [`super::Task::AdvanceCalls`].
    pub fn advance_calls(&mut self, now: Ms, primaries: &Primaries) {
        self.tags.advance_calls(now, primaries);
    }

    /// What a tagged key holds for every command, given what is stored there.
    pub fn tagged_state<'a>(
        &self,
        unix: Ms,
        name: &[u8],
        stored: KeyState<'a>,
        validity: Validity,
    ) -> KeyState<'a> {
        match (validity, stored) {
            (Validity::Valid, _) => stored,
            (Validity::StaleSince(since), KeyState::Value { bytes, expires_at }) => {
                let stale = self.policies[self.policies.of(name)].policy.stale;
                // A replica's clock may be behind its primary's.
                let end = (since.min(unix) + stale).min(expires_at.unwrap_or(Ms::MAX));
                if stale == 0 || end < unix {
                    return KeyState::Missing;
                }
                let expires_at = Some(end);
                KeyState::Value { bytes, expires_at }
            }
            _ => KeyState::Missing,
        }
    }

    /// The tags for a value that is about to be stored, or for a null that is charged to `null`.
    pub fn tag(&self, key: KeyRef, tags: &TagList, null: Option<Account>) -> TagSet {
        self.add_to_index(key, tags, Validity::Valid, null)
    }

    /// The tags for a copy of a value. If that is invalid, the sweep has one more key to delete.
    pub fn copy_tags(&mut self, to: KeyRef, tags: &TagSet) -> TagSet {
        tags.copy_to(to)
    }

    /// The value is gone. That may leave work for the timer.
    pub fn drop_tags(&mut self, tags: TagSet) {
        drop(tags);
    }

    fn add_to_index(
        &self,
        key: KeyRef,
        tags: &TagList,
        validity: Validity,
        null: Option<Account>,
    ) -> TagSet {
        let charge =
            |account| (self.budget).reserve(account, Kind::NullMarker, null_len(key, tags));
        (self.tags.index).add(key, tags.iter().copied(), validity, null.map(charge))
    }

    /// The tags for a value that comes from `RESTORE` or an RDB.
    ///
    /// A primary that is serving judges it, and deletes it soon if it is invalid. A replica and the
    /// AOF get the `RESTORE` before that deletion, so they judge it too, but only by invalidations
    /// that the primary has certainly seen. That way they never refuse what it has taken.
    pub fn tag_payload(&self, key: KeyRef, header: &Header) -> TagSet {
        let missed = match self.primary && !self.loading {
            true => self.tags.may_have_missed(header),
            false => self.tags.has_missed(header),
        };
        self.add_header(key, header, missed)
    }

    /// The tags for a value that comes from `CG.SETTAGGED`. A primary that is serving judges it, as
    /// when it comes with a slot. Its verdict is in the header that it replicates.
    pub fn tag_arrival(&self, key: KeyRef, header: &Header) -> TagSet {
        let missed = self.primary && !self.loading && self.tags.may_have_missed(header);
        self.add_header(key, header, missed)
    }

    fn add_header(&self, key: KeyRef, header: &Header, missed: bool) -> TagSet {
        let validity = if missed {
            Validity::Invalid
        } else {
            header.validity
        };
        let account = || self.policies[self.policies.of(key.name)].account(key.name);
        self.add_to_index(key, &header.tags, validity, header.is_null.then(account))
    }

    /// Whether an ordinary client may send this `CG.SETTAGGED`.
    pub fn check_tagged(
        &self,
        now: Now,
        key: KeyRef,
        header: &Header,
        expires_at: Option<Ms>,
    ) -> Result<(), Error> {
        let policy = self.policies.of(key.name);
        if header.is_null {
            let life = expires_at.map_or(Ms::MAX, |at| at.saturating_sub(now.unix));
            (self.config.settings).check_null_ttl("a missing or later expiry time", life)?;
        }
        let has_room = !header.is_null || self.has_room_for_null(key, policy, &header.tags);
        self.check_room_for_marker(policy, has_room)
    }

    /// The next task of the sweep. Clients that keep copies are told first, since that takes little.
    pub(super) fn poll_sweep(&mut self, now: Ms, writable: bool) -> Option<Task> {
        let keys = self.tags.index.take_keys_to_report();
        if keys.is_empty() {
            return self.tags.poll_sweep(now, writable && self.primary);
        }
        keys.iter().for_each(|key| self.drop_copies(key.as_ref()));
        Some(Task::Marked)
    }

    /// Goes on with a [`super::Task::Sweep`], given what is stored at its key.
    pub fn sweep(
        &mut self,
        now: Now,
        key: KeyRef,
        (stored, tags): (KeyState, Option<&TagSet>),
        number: u64,
    ) -> Option<Write> {
        let is_there = self.tags.index.arrived_at(now.mono, number, tags);
        self.tags.update_due();
        let validity = tags.filter(|_| is_there)?.validity();
        match self.tagged_state(now.unix, key.name, stored, validity) {
            KeyState::Missing => Some(Write::Delete),
            state if state == stored => None,
            state => Some(Write::Expiry {
                expires_at: state.expires_at(),
            }),
        }
    }

    /// A [`super::Task::Scan`] has reached the end of the keyspace.
    pub fn scan_ended(&mut self, now: Ms) {
        self.tags.index.scan_ended(now);
        self.tags.update_due();
    }

    /// The host has tagged values to drop, so [`super::Task::DropFreed`] is due.
    pub fn note_freed_values(&mut self) {
        self.tags.note_freed();
    }

    /// Housekeeping for tags. Tags span all policies, so the calls given up count under `*`.
    pub(super) fn tick_tags(&mut self, now: Now) {
        let given_up = self.tags.tick(now, || self.flights.oldest_token());
        let root = &mut self.policies[PolicyId::default()];
        root.meter.add(Event::Overflow, given_up);
        self.overflows.given_up(now.mono, given_up);
    }
}
