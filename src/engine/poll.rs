//! The work that no command asks for, handed out one task at a time.

use std::rc::Rc;

use super::cluster::NodeId;
use super::flight::{WaitEnd, Waiter};
use super::gate::Reader;
use super::inbox::Mail;
use super::plain::Waiting;
use super::tags::{Invalidation, TagSet};
use super::time::{Ms, Now, earlier};
use super::{Answer, DoubtNews, Engine, Key, KeyRef, KeyState, Outcome, Row, WaiterId, Write};

/// A waiter's final answer.
#[derive(Debug)]
pub struct Woken {
    pub answer: Answer,
    pub row: Option<Rc<Row>>,
}

impl From<Answer> for Woken {
    fn from(answer: Answer) -> Self {
        Self { answer, row: None }
    }
}

#[must_use]
pub enum Task {
    /// A deadline was met, and there is nothing for the caller to do.
    Done,
    /// A batch of flights was brought up to date, and there is nothing for the caller to do.
    Batch,
    Answer(WaiterId, Woken),
    /// Look at the key, and call [`Engine::resume`].
    Resume(WaiterId, Key),
    /// Look at the key, and call [`Engine::remove_marker`] with this id.
    RemoveMarker(Key, u64),
    /// Look at the key, and call [`Engine::renew_marker`] with this load.
    RenewMarker(Key, u64),
    /// The reply to a parked `CG.POLL`.
    Mail(WaiterId, Mail),

    /// Call [`Engine::connection_sent_more`] for those that have sent more commands.
    CheckConnections(Vec<Waiting>),

    /// Some invalidated values were marked, and there is nothing for the caller to do.
    Marked,
    /// Look at the key, and call [`Engine::sweep`] with this number.
    Sweep(Key, u64),
    /// Go on scanning the keyspace for tagged values. At its end, call [`Engine::scan_ended`].
    Scan,
    /// Drop some of the tagged values that were freed on another thread.
    DropFreed,

    /// Go on scanning the keyspace or, if `restart`, begin. Call [`Engine::found_key`] for each
    /// value and null, and [`Engine::found_all_keys`] at the end.
    FindUnconfirmed {
        restart: bool,
    },
    /// Have replicas and the AOF call [`Engine::hear_doubt_news`] for each.
    ReplicateDoubts(Vec<DoubtNews>),

    /// Call [`Engine::advance_calls`].
    AdvanceCalls,
    /// An invalidation from another node has been applied, and must be replicated.
    Replicate(Rc<Invalidation>),
    /// A payload for the cluster bus or, if it is for this node, for [`Engine::receive`].
    Send(NodeId, Vec<u8>),
    /// The reply to `CG.INVALIDATE`. `Err` is a node that has not confirmed it.
    Invalidated(WaiterId, Result<(), NodeId>),
}

impl Engine {
    /// When [`Self::poll`] will next have a task, if writes are possible from `writable_at`. Zero is
    /// at once.
    #[inline]
    pub fn next_wake(&self, writable_at: Ms) -> Option<Ms> {
        let writes = self.flights.has_writes().then_some(writable_at);
        let tags = self.tags.next_wake(self.primary, writable_at);
        let scans = earlier(tags, self.doubts_due(writable_at));
        let waits = earlier(self.flights.next_due(), self.plain.next_due());
        earlier(
            earlier(waits, writes),
            earlier(scans, self.inboxes.next_due()),
        )
    }

    /// The next task that is due. Tasks that may write are held back unless `writable`.
    pub fn poll(&mut self, now: Now, writable: bool) -> Option<Task> {
        if self.flights.meet_deadline(now.mono) {
            return Some(Task::Done);
        }
        // The kinds take turns, so that many tasks of one kind delay no other.
        const KINDS: usize = 10;
        (0..KINDS).find_map(|_| {
            self.next_task = (self.next_task + 1) % KINDS;
            match self.next_task {
                0 => self.next_answer(now.mono),
                1 if writable => self.next_to_resume(now.mono),
                2 if writable => {
                    let (key, id) = self.flights.next_leftover_marker()?;
                    Some(match self.primary {
                        true => Task::RemoveMarker(key, id),
                        false => Task::Done,
                    })
                }
                3 => {
                    let fence = self.flights.last_serial();
                    self.tags.poll_cluster(now, fence, (self.primary, writable))
                }
                4 => self.poll_sweep(now.mono, writable),
                5 => self.flights.run_batch(now.mono).then_some(Task::Batch),
                6 => self.poll_doubts(now.mono, writable),
                7 => self.plain.poll(now.mono, &self.flights),
                8 => self.next_mail(now.mono),
                9 if writable => Some(match self.flights.next_marker_to_renew()? {
                    (load, Some(key)) if self.primary => Task::RenewMarker(key, load),
                    _ => Task::Done,
                }),
                _ => None,
            }
        })
    }

    fn next_answer(&mut self, now: Ms) -> Option<Task> {
        let (id, waiter, end) = self.flights.next_answered()?;
        let woken = match end {
            WaitEnd::Filled(row) => Woken {
                answer: (row.value.as_ref()).map_or(Answer::Null, |_| Answer::Hit),
                row: Some(row),
            },
            WaitEnd::Released(why) => {
                if self.flights.is_passing(waiter.key.as_ref()) {
                    self.start_passing(now, waiter.key.as_ref(), waiter.policy);
                }
                self.plain_released(now, &waiter, why).into()
            }
            WaitEnd::Failed(_) if waiter.options.plain => Answer::Unleased.into(),
            WaitEnd::Failed(ms) => Answer::Failed(ms).into(),
            WaitEnd::Shed => {
                let (key, policy) = (waiter.key.as_ref(), waiter.policy);
                let ceiling = self.flights.ceiling_for(key, policy, &waiter.options);
                self.shed(now, (policy, ceiling), None).into()
            }
            WaitEnd::Busy => self.busy(now, waiter.policy, None).into(),
        };
        let woken = self.conclude(now, &waiter, woken);
        Some(woken.map_or(Task::Done, |woken| Task::Answer(id, woken)))
    }

    fn next_to_resume(&mut self, now: Ms) -> Option<Task> {
        let (id, key) = self.flights.next_to_resume()?;
        Some(match self.primary {
            true => Task::Resume(id, key),
            false => Task::Answer(id, self.interrupt(now, id).into()),
        })
    }

    /// The last step of every wait. `None` if the answer has gone to an inbox.
    fn conclude(&mut self, now: Ms, waiter: &Waiter, mut woken: Woken) -> Option<Woken> {
        if waiter.options.plain {
            self.plain_woken(now, waiter, &mut woken);
        }
        if !matches!(woken.answer, Answer::Busy(_)) {
            self.traffic.add_heat_quietly(now, waiter.key.as_ref());
        }
        let meter = &mut self.policies[waiter.policy].meter;
        (self.traffic).count(now, meter, waiter.caller.as_deref(), woken.answer);
        let Some(request) = waiter.options.request else {
            return Some(woken);
        };
        self.deliver(now, request, waiter, woken);
        None
    }

    /// Goes on with the waiter of a [`Task::Resume`]. Gives its answer, unless it still waits or
    /// has an inbox.
    pub fn resume(
        &mut self,
        now: Now,
        id: WaiterId,
        (state, tags): (KeyState, Option<&TagSet>),
    ) -> (Option<Woken>, Option<Write>) {
        let Some((waiter, starts_over)) = self.flights.begin_resume(id) else {
            return (None, None);
        };
        let reader = Reader {
            audited: waiter.audited,
            ..Reader::new(waiter.key.as_ref(), waiter.policy, waiter.caller.as_deref())
        };
        let (answer, write) = if starts_over {
            let decision = self.decide(now, &reader, state, &waiter.options, Some(id));
            match decision.outcome {
                Outcome::Answer(answer) => (answer, decision.write),
                Outcome::Parked(_) => return (None, decision.write),
            }
        } else {
            // If the flight turns out to be void, that sends its waiters on.
            let Some(flight) = self.flights.current(now, reader.key, state) else {
                return (None, None);
            };
            // In a cluster only an existing marker proves that the slot is still here. A flight that
            // began under `MARKERS no` has none, so it must not write its first one now.
            let markers = self.policies[reader.policy].policy.markers;
            if self.cluster && state == KeyState::Missing && markers && !waiter.options.plain {
                self.flights.key_changed(reader.key);
                return (None, None);
            }
            if !self.flights.is_turn_of(id) {
                return (None, None);
            }
            self.flights.leave_waiters(flight, id);
            let (token, write) = self.grant(now, &reader, flight, &waiter.options);
            (Answer::Load(token), write)
        };
        self.flights.remove_waiter(id);
        let row = matches!(state, KeyState::Value { .. } | KeyState::Null { .. }).then(|| {
            let fresh = self.fresh_for(now, &reader, answer, state.expires_at());
            Rc::new(Row {
                value: state.value().map(Box::from),
                fresh_until: now.mono.saturating_add(fresh),
                tags: (tags.into_iter().flat_map(TagSet::names).map(Box::from)).collect(),
            })
        });
        (
            self.conclude(now.mono, &waiter, Woken { answer, row }),
            write,
        )
    }

    /// Deletes the marker of a [`Task::RemoveMarker`], unless the key has moved on.
    pub fn remove_marker(&self, key: KeyRef, state: KeyState, marker: u64) -> Option<Write> {
        let is_ours = matches!(state, KeyState::Loading { id, .. } if id == marker);
        (is_ours && !self.flights.has_current(key)).then_some(Write::Delete)
    }

    /// Ends a wait early with `busy`.
    pub fn interrupt(&mut self, now: Ms, id: WaiterId) -> Answer {
        let Some(waiter) = self.flights.remove_waiter(id) else {
            return Answer::Busy(1);
        };
        let answer = self.busy(now, waiter.policy, None);
        (self.conclude(now, &waiter, answer.into())).map_or(answer, |woken| woken.answer)
    }

    /// The waiter's connection has gone, so it gets no answer.
    pub fn abandon(&mut self, id: WaiterId) {
        self.flights.remove_waiter(id);
    }

    /// Ends the `BOUND` leases of a connection, and its inbox.
    pub fn connection_closed(&mut self, now: Ms, connection: u64) {
        self.plain.connection_closed(connection);
        self.close_inbox(now, connection);
        self.flights.connection_closed(now, connection);
    }
}
