//! The waiters and loads that belong to inboxes, and how such leases are renewed.
//!
//! A lease is renewed only when it would lapse, so a poll costs the same however many there are.

use std::collections::{BTreeMap, VecDeque};
use std::ops::RangeInclusive;

use super::{Flights, LoadId, TOKEN_GRACE, WaiterId};
use crate::engine::budget::{Account, Kind, Reservation};
use crate::engine::inbox::{InboxId, RequestId};
use crate::engine::time::{Ms, Now};
use crate::engine::{Answer, Key, KeyRef, KeyState, Outcome, Token, Write};

/// Bounds the work of a change of policies, which looks at every waiter at once.
const MAX_QUEUED: usize = 1 << 16;
/// A lease is listed to its inbox from this age on. Most loads end sooner.
const OLD_LEASE: Ms = 200;
const LISTED_AT_ONCE: usize = 2048;

struct Polling {
    /// `None` while its poll is parked.
    seen_at: Option<Ms>,
    renew_for: Ms,
}

/// An inbox whose requests are being ended, a batch at a time.
struct Ending {
    next: RequestId,
    /// Later loads are those of a client that is about to poll again.
    last_serial: u64,
    leases: bool,
}

#[derive(Default)]
pub(super) struct Requests {
    pub queued: BTreeMap<RequestId, WaiterId>,
    /// The loads that count as running.
    pub leases: BTreeMap<RequestId, LoadId>,
    polling: BTreeMap<InboxId, Polling>,
    ending: VecDeque<Ending>,
    /// Loads that have been renewed for so long that their markers must be too.
    markers: VecDeque<LoadId>,
}

fn onward(first: RequestId) -> RangeInclusive<RequestId> {
    first..=RequestId {
        number: u64::MAX,
        ..first
    }
}

/// The entry may be that of a later waiter or load with the same number.
pub(super) fn forget<T: PartialEq>(
    index: &mut BTreeMap<RequestId, T>,
    request: Option<RequestId>,
    id: T,
) {
    if let Some(std::collections::btree_map::Entry::Occupied(entry)) =
        request.map(|request| index.entry(request))
        && *entry.get() == id
    {
        entry.remove();
    }
}

impl Requests {
    #[inline]
    pub fn has_markers(&self) -> bool {
        !self.markers.is_empty()
    }

    pub fn records(&self) -> usize {
        self.queued.len() + self.leases.len() + self.polling.len() + self.markers.len()
    }
}

impl Flights {
    /// An inbox that comes back keeps the requests that have not been ended yet, since its client may
    /// now be told that they are queued.
    pub fn note_polling(&mut self, inbox: InboxId, seen_at: Option<Ms>, renew_for: Ms) {
        (self.requests.ending).retain(|ending| ending.next.inbox != inbox);
        (self.requests.polling).insert(inbox, Polling { seen_at, renew_for });
    }

    pub fn note_poll_ended(&mut self, inbox: InboxId, now: Ms) {
        if let Some(polling) = self.requests.polling.get_mut(&inbox) {
            polling.seen_at = Some(now);
        }
    }

    pub(super) fn has_open_inbox(&self, id: LoadId) -> bool {
        let request = self.loads[&id].request;
        request.is_some_and(|request| self.requests.polling.contains_key(&request.inbox))
    }

    /// The charge for one more queued request, if there is room. `bytes` are its key and caller.
    pub fn reserve_request(&self, account: Account, bytes: usize) -> Option<Reservation> {
        let fits = self.requests.queued.len() < MAX_QUEUED
            && self.budget.room(account, Kind::Request) >= Kind::Request.bytes(bytes);
        fits.then(|| self.budget.reserve(account, Kind::Request, bytes))
    }

    /// What a request has got already, if it is sent again and that still stands. Otherwise
    /// whatever it had is ended.
    pub fn repeat(
        &mut self,
        now: Now,
        request: RequestId,
        key: KeyRef,
        state: KeyState,
    ) -> Option<Outcome> {
        if let Some(&id) = self.requests.queued.get(&request) {
            if state.is_miss() && self.waiters[&id].key.as_ref() == key {
                return Some(Outcome::Parked(id));
            }
        } else {
            let id = *self.requests.leases.get(&request)?;
            let flight = self.current(now, key, state);
            // Even a void token is given again, since its load may have begun and needs its place.
            match (self.loads.get(&id)).filter(|load| load.leased && load.key.as_ref() == key) {
                Some(_) if state.is_miss() => {
                    return Some(Outcome::Answer(Answer::Load(self.token_of(id))));
                }
                Some(load) if flight.is_some() && load.flight == flight => {
                    return Some(Outcome::Answer(Answer::Refresh(self.token_of(id))));
                }
                _ => {}
            }
        }
        self.cancel(now.mono, request);
        None
    }

    fn token_of(&self, id: LoadId) -> Token {
        self.loads[&id].token(self.nonce, id)
    }

    /// The token of the last request from `first` on, and before this one, that has a lease.
    pub fn token_of_same_load(&self, request: RequestId, first: u64) -> Option<Token> {
        let number = first.min(request.number);
        let mut earlier = (self.requests.leases).range(RequestId { number, ..request }..request);
        earlier.next_back().map(|(_, id)| self.token_of(*id))
    }

    /// A place under a default ceiling is not told. The library would make the nested reads take
    /// turns in it, and that would slow an application which has asked for no ceiling.
    pub fn has_place_by_policy(&self, token: Token) -> bool {
        let load = self.loads.get(&LoadId(token.serial));
        load.is_some_and(|load| load.has_place() && !load.place.is_default())
    }

    /// The token stays good, since its fill may be on its way.
    pub fn cancel(&mut self, now: Ms, request: RequestId) -> bool {
        let waiter = self.requests.queued.get(&request).copied();
        let waited = waiter.and_then(|id| self.remove_waiter(id)).is_some();
        let load = self.requests.leases.get(&request).copied();
        load.inspect(|id| self.end_early(now, *id)).is_some() || waited
    }

    /// Renews a load whose time is up, if its inbox polls. True if it keeps its lease. One that has
    /// lost its lease, or whose key has changed, keeps only its place.
    pub(super) fn renew_for_inbox(&mut self, now: Ms, id: LoadId) -> bool {
        let load = &mut self.loads[&id];
        let polling = (load.request).and_then(|request| self.requests.polling.get(&request.inbox));
        let Some(polling) = polling else {
            return false;
        };
        let from = (polling.seen_at.unwrap_or(now)).min(load.granted_at + polling.renew_for);
        let until = from + load.lease;
        load.renewed_until = load.renewed_until.max(until);
        let is_current = (load.flight).is_some_and(|id| self.all[&id].fingerprint.is_some());
        if !(load.leased && is_current && until > now) {
            return false;
        }
        load.lease_until = until;
        if until - load.granted_at > TOKEN_GRACE / 2 && self.requests.markers.len() < MAX_QUEUED {
            self.requests.markers.push_back(id);
        }
        self.reschedule(id, until);
        true
    }

    /// A load whose marker is to last longer, with its key unless it has ended.
    pub fn next_marker_to_renew(&mut self) -> Option<(u64, Option<Key>)> {
        let id = self.requests.markers.pop_front()?;
        Some((id.0, self.loads.get(&id).map(|load| load.key.clone())))
    }

    /// It never writes a first marker, since in a cluster the key's slot may have moved.
    pub fn renew_marker(&mut self, now: Now, serial: u64, state: KeyState) -> Option<Write> {
        let id = LoadId(serial);
        self.recount_if_present(id)?;
        let left = self.loads[&id].lease_until.saturating_sub(now.mono);
        matches!(state, KeyState::Loading { .. })
            .then(|| self.renew(now, id, state, Some(left)))??
    }

    fn recount_if_present(&mut self, id: LoadId) -> Option<()> {
        self.loads.contains_key(&id).then(|| self.recount(id))
    }

    /// Some of an inbox's requests with old leases, and the number from which to go on.
    pub fn old_leases(&self, now: Ms, first: RequestId) -> (Vec<u64>, u64) {
        let mut leases = self.requests.leases.range(onward(first));
        let old = (leases.by_ref().take(LISTED_AT_ONCE))
            .filter(|(_, id)| self.loads[id].granted_at + OLD_LEASE <= now);
        let numbers = old.map(|(request, _)| request.number).collect();
        (numbers, leases.next().map_or(0, |(next, _)| next.number))
    }

    /// Ends the inbox's queued requests and its leases.
    pub fn inbox_closed(&mut self, now: Ms, inbox: InboxId) {
        self.requests.polling.remove(&inbox);
        self.end_requests(now, inbox, true);
    }

    /// Ends its queued requests. Its loads may be running yet, so their leases lapse as usual.
    pub fn inbox_stalled(&mut self, now: Ms, inbox: InboxId) {
        self.end_requests(now, inbox, false);
    }

    fn end_requests(&mut self, now: Ms, inbox: InboxId, leases: bool) {
        self.requests.ending.push_front(Ending {
            next: RequestId { inbox, number: 0 },
            last_serial: self.serial,
            leases,
        });
        self.start_batches(now);
    }

    /// One step of the backlog. False if no inbox is ending.
    pub(super) fn end_next_request(&mut self, now: Ms) -> bool {
        let Requests {
            queued,
            leases,
            ending,
            ..
        } = &mut self.requests;
        let Some(inbox) = ending.front_mut() else {
            return false;
        };
        let waiter =
            (queued.range(onward(inbox.next)).next()).map(|(request, id)| (*request, id.0));
        let load = leases.range(onward(inbox.next)).next();
        let load = (load.filter(|_| inbox.leases)).map(|(request, id)| (*request, id.0));
        match waiter.into_iter().chain(load).min() {
            Some((request, serial)) => {
                inbox.next.number = request.number + 1;
                if serial <= inbox.last_serial {
                    self.cancel(now, request);
                }
            }
            None => drop(ending.pop_front()),
        }
        true
    }
}
