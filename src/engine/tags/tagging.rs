//! Joins the parts: what an invalidation does on one node, and what its tags mean for a write.

use std::rc::Rc;

use super::closures::Closure;
use super::record::Latest;
use super::{
    Bus, CallId, Calls, Closures, Header, Index, Invalidation, Message, Primaries, Record,
    SweepStep, TagList,
};
use crate::engine::cluster::NodeId;
use crate::engine::time::{Micros, Ms, Now};
use crate::engine::{Task, WaiterId};

/// The spill knows only the latest end of many tags' holds. A value under such a hold is loaded again
/// this often, so that it never outlasts its own hold by more.
const SPILT_HOLD_STEP: Ms = 1000;

/// What recent invalidations mean for a write.
#[derive(Default)]
pub(in crate::engine) struct Fence {
    pub closed: bool,
    /// Tokens up to this serial number are from before an invalidation of one of the tags.
    pub certain: u64,
    /// Tokens up to this one may be, as far as a full record can tell.
    pub possible: u64,
    /// When their latest hold certainly ends, and when it may.
    pub holds_until: (Ms, Ms),
}

pub(in crate::engine) struct Tags {
    pub index: Rc<Index>,
    pub record: Record,
    closures: Closures,
    calls: Calls,
    bus: Bus,
    /// See [`Message`].
    run: u64,
    /// When the tasks that need no write are next due, and those that do. They are worked out after
    /// each change, because every callback asks.
    due: (Option<Ms>, Option<Ms>),
    /// The host has values to drop that were freed on another thread.
    freed: bool,
}

impl Tags {
    pub fn new(nonce: u64, seed: u64) -> Self {
        Self {
            index: Rc::default(),
            record: Record::new(seed),
            closures: Closures::default(),
            calls: Calls::new(nonce),
            bus: Bus::default(),
            run: nonce,
            due: (None, None),
            freed: false,
        }
    }

    /// The node may have lost invalidations that it has confirmed.
    pub fn new_run(&mut self) {
        self.run = self.run.wrapping_add(1);
    }

    fn hashes(&self, tags: &[impl AsRef<[u8]>]) -> Box<[u64]> {
        (tags.iter().map(|tag| self.record.hash(tag.as_ref()))).collect()
    }

    /// Invalidates on this node alone, at `now.unix`. `fence` is the last serial number given out.
    pub fn invalidate(&mut self, now: Now, fence: u64, invalidation: &Invalidation) -> Box<[u64]> {
        for tag in &invalidation.tags {
            (self.index).invalidate(tag, invalidation.soft.then_some(now.unix));
        }
        let hashes = self.hashes(&invalidation.tags);
        self.note(now, fence, &hashes, invalidation.hold);
        hashes
    }

    fn note(&mut self, now: Now, fence: u64, hashes: &[u64], hold: Ms) {
        let latest = Latest {
            fence,
            unix: now.unix,
            exact: now.exact(),
            hold_until: now.mono + hold,
        };
        for hash in hashes {
            self.record.note(*hash, latest);
        }
    }

    /// False if the call has closed them already.
    fn close(&mut self, now: Now, fence: u64, call: CallId, invalidation: &Invalidation) -> bool {
        if self.closures.contains(call) {
            return false;
        }
        let closure = Closure {
            hashes: self.invalidate(now, fence, invalidation),
            hold: invalidation.hold,
        };
        self.closures.close(now.mono, call, closure);
        true
    }

    fn reopen(&mut self, now: Now, fence: u64, call: CallId) {
        if let Some(closure) = self.closures.reopen(call) {
            self.note(now, fence, &closure.hashes, closure.hold);
        }
    }

    /// Takes a call for the whole cluster, and closes its tags here at once.
    pub fn start_call(
        &mut self,
        now: Now,
        fence: u64,
        invalidation: Rc<Invalidation>,
        client: Option<WaiterId>,
    ) {
        let call = self.calls.start(now.mono, invalidation.clone(), client);
        self.close(now, fence, call, &invalidation);
        self.update_due();
    }

    /// A payload from the bus. Nothing is applied yet, since that must be replicated.
    pub fn receive(&mut self, from: NodeId, payload: &[u8]) {
        for message in Message::decode_all(payload).unwrap_or_default() {
            match message {
                Message::Closed(call, run) => self.calls.confirmed(from, call, run, false),
                Message::Reopened(call, run) => self.calls.confirmed(from, call, run, true),
                request => self.bus.queue_request(from, request),
            }
        }
        self.update_due();
    }

    pub fn advance_calls(&mut self, now: Ms, primaries: &Primaries) {
        self.calls.advance(now, primaries, &mut self.bus);
        self.update_due();
    }

    #[inline]
    pub fn any_closed(&self, tags: &TagList) -> bool {
        self.closures.next_end().is_some() && self.closures.any_closed(&self.hashes(tags))
    }

    /// For the fill of the token with this serial number, which was granted then.
    #[inline]
    pub fn fence_for(&self, now: Ms, tags: &TagList, (serial, granted_at): (u64, Ms)) -> Fence {
        if tags.is_empty() || (self.record.is_empty() && self.closures.next_end().is_none()) {
            return Fence::default();
        }
        let (hashes, spill) = (self.hashes(tags), &self.record.spill);
        let matters = |latest: Latest| serial <= latest.fence || granted_at < latest.hold_until;
        let (exact, spilt) = (
            self.record.look_up(&hashes),
            spill.look_up(&hashes, matters),
        );
        let hold = (exact.hold_until).max(spilt.hold_until.min(now + SPILT_HOLD_STEP));
        let fence = exact.fence.max(spilt.fence);
        Fence {
            closed: self.closures.any_closed(&hashes),
            certain: fence,
            possible: fence.max(spill.floor().fence),
            holds_until: (hold, hold.max(spill.floor().hold_until)),
        }
    }

    /// Whether one of these tags may have been invalidated at this time or later.
    pub fn changed_since(&self, tags: &TagList, time: Micros) -> bool {
        !tags.is_empty() && self.record.changed_since(&self.hashes(tags), time)
    }

    /// Whether a value from another node, or from an earlier time, may have missed an invalidation.
    pub fn may_have_missed(&self, header: &Header) -> bool {
        let hashes = self.hashes(&header.tags);
        self.closures.any_closed(&hashes) || self.record.may_have_missed(&hashes, header.made_at)
    }

    /// As [`Self::may_have_missed`], by only what the record holds exactly.
    pub fn has_missed(&self, header: &Header) -> bool {
        !self.record.is_empty()
            && (self.record.look_up(&self.hashes(&header.tags))).is_after(header.made_at)
    }

    /// The next task of the cluster's protocol.
    pub fn poll_cluster(
        &mut self,
        now: Now,
        fence: u64,
        (primary, writable): (bool, bool),
    ) -> Option<Task> {
        let more_to_come = (writable && self.bus.has_requests())
            || self.calls.next_due().is_some_and(|due| due <= now.mono);
        let task = if let Some((to, payload)) = self.bus.next_payload(now.mono, more_to_come) {
            Task::Send(to, payload)
        } else if let Some((client, result)) = self.calls.next_reply() {
            Task::Invalidated(client, result)
        } else if let Some((_, call)) = self.closures.next_end().filter(|end| end.0 <= now.mono) {
            self.reopen(now, fence, call);
            Task::Done
        } else if self.calls.next_due().is_some_and(|due| due <= now.mono) {
            Task::AdvanceCalls
        } else {
            let (from, request) = writable.then(|| self.bus.next_request())??;
            self.serve(now, fence, primary, from, request)
        };
        self.update_due();
        Some(task)
    }

    /// The confirmation is only queued here, so it is sent after the caller has replicated.
    fn serve(
        &mut self,
        now: Now,
        fence: u64,
        primary: bool,
        from: NodeId,
        request: Message,
    ) -> Task {
        match request {
            Message::Close(call, invalidation) if primary => {
                (self.bus).send(now.mono, from, &Message::Closed(call, self.run));
                if self.close(now, fence, call, &invalidation) {
                    return Task::Replicate(invalidation);
                }
            }
            // A replica gets the invalidation from its primary, and has nothing to close.
            Message::Close(call, _) => {
                (self.bus).send(now.mono, from, &Message::Reopened(call, self.run));
            }
            Message::Reopen(call) => {
                self.reopen(now, fence, call);
                (self.bus).send(now.mono, from, &Message::Reopened(call, self.run));
            }
            _ => {}
        }
        Task::Done
    }

    /// The next task of the sweep. `writable` is false on a replica.
    pub fn poll_sweep(&mut self, now: Ms, writable: bool) -> Option<Task> {
        let task = if std::mem::take(&mut self.freed) {
            Some(Task::DropFreed)
        } else {
            self.index.sweep_step(now, writable).map(|step| match step {
                SweepStep::Marked => Task::Marked,
                SweepStep::Remove(key, number) => Task::Sweep(key, number),
                SweepStep::Scan => Task::Scan,
            })
        };
        self.update_due();
        task
    }

    pub fn note_freed(&mut self) {
        self.freed = true;
        self.update_due();
    }

    pub fn update_due(&mut self) {
        let at_once = |due: bool| due.then_some(0);
        let plain = [
            at_once(self.freed || self.bus.has_payloads()),
            self.calls.next_due(),
            self.closures.next_end().map(|(at, _)| at),
        ];
        self.due = (plain.into_iter().flatten().min(), self.index.scan_due());
    }

    /// When there will next be a task, if writes are possible from `writable_at`.
    #[inline]
    pub fn next_wake(&self, primary: bool, writable_at: Ms) -> Option<Ms> {
        let (marking, removing) = self.index.sweep_is_due();
        if marking {
            return Some(0);
        }
        let writes = match self.due.1 {
            _ if self.bus.has_requests() || (primary && removing) => writable_at,
            Some(scan) if primary => scan.max(writable_at),
            _ => return self.due.0,
        };
        Some(self.due.0.map_or(writes, |due| due.min(writes)))
    }

    /// Housekeeping. Gives how many calls have been given up.
    pub fn tick(&mut self, now: Now, oldest_token: impl FnOnce() -> Option<Ms>) -> u64 {
        self.record.remove_old(now, oldest_token);
        self.closures.shrink();
        self.bus.shrink();
        std::mem::take(&mut self.calls.given_up)
    }

    /// Forgets the calls and messages, after a fault that may have left them inconsistent.
    pub fn forget_calls(&mut self) {
        self.calls.clear();
        self.bus = Bus::default();
        self.new_run();
        self.update_due();
    }

    pub fn records(&self) -> usize {
        let cluster = self.closures.records() + self.calls.records() + self.bus.records();
        self.index.records() + self.record.len() + cluster
    }
}
