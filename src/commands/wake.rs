//! Parked clients, and the one timer that wakes them.
//!
//! Waiters are only ever answered from the timer, never from the command that ends their wait. A
//! command in a cluster cannot touch another slot's key, and a pipeline of fills could wake any
//! number of crowds before the server served anybody else.

use hashbrown::HashMap;

use super::hooks::Module;
use super::state::{State, drive, engine, state};
use super::{read, store};
use crate::engine::time::{Clock, Ms};
use crate::engine::{Answer, Engine, Key, Outcome, WaiterId, Woken};
use crate::host::{Context, OwnedStr, Parked, ParkedId, TimerId, WaitHooks, log_warning, panics};

/// What one slice may spend, in bytes of replies. Each slice takes a few milliseconds, and the
/// server serves its other clients before the next.
const SLICE_BYTES: usize = 1 << 20;
/// What waking a client costs apart from its value, as so many bytes.
const WAKE_BYTES: usize = 8 << 10;
const DEADLINES_PER_SLICE: usize = 1000;
/// How often to look whether a pause of writes has ended.
const PAUSE_POLL: Ms = 10;
/// The server's timers follow the wall clock, so one that is this late has seen it set back.
const OVERDUE: Ms = 1000;

#[derive(Default)]
pub struct Waker {
    clients: HashMap<WaiterId, Parked>,
    waiters: HashMap<ParkedId, WaiterId>,
    /// When the timer is due. It may be earlier than need be, which saves resetting it on every fill.
    timer: Option<(Ms, TimerId)>,
    /// The count of panics when the state was last known to be sound.
    panics: u64,
}

impl Waker {
    pub fn park(&mut self, ctx: &Context, waiter: WaiterId) {
        let client = ctx.park::<Module>();
        self.waiters.insert(client.id(), waiter);
        self.clients.insert(waiter, client);
    }

    /// Sees that the timer fires no later than the engine needs it.
    #[inline]
    pub fn schedule(&mut self, ctx: &Context, engine: &Engine) {
        if let Some(due) = engine.next_wake()
            && self.timer.is_none_or(|(set, _)| due < set)
        {
            self.set_timer(ctx, due);
        }
    }

    fn set_timer(&mut self, ctx: &Context, due: Ms) {
        if let Some((_, timer)) = self.timer.take() {
            ctx.stop_timer(timer);
        }
        self.timer = Some((
            due,
            ctx.start_timer::<Module>(due.saturating_sub(ctx.mono())),
        ));
    }

    /// Gives the cost of the reply.
    fn answer(
        &mut self,
        Woken {
            waiter,
            answer,
            value,
        }: Woken,
    ) -> usize {
        let cost = WAKE_BYTES + value.as_ref().map_or(0, |value| value.len());
        if let Some(client) = self.clients.remove(&waiter) {
            self.waiters.remove(&client.id());
            client.wake(move |ctx| read::reply(ctx, answer, value.as_deref()));
        }
        cost
    }

    /// Lets go of a client whose wait the server has ended.
    fn release(&mut self, client: ParkedId) -> Option<WaiterId> {
        let waiter = self.waiters.remove(&client)?;
        self.clients.remove(&waiter);
        Some(waiter)
    }
}

/// The timer's work: one slice of deadlines and wake-ups.
pub fn run_slice(ctx: &Context) {
    state(ctx).waker.timer = None;
    let now = ctx.now();
    engine(ctx).expire(now.mono, DEADLINES_PER_SLICE);
    // Resuming a waiter may write a marker, and a write during a pause crashes the server.
    let paused = ctx.writes_paused();
    let (mut spent, mut busy) = (0, true);
    while busy && spent < SLICE_BYTES {
        // Leases and answers take turns, so that a large crowd leaves no place idle.
        let next = if paused {
            None
        } else {
            engine(ctx).next_to_resume()
        };
        let resumed = next.map(|(waiter, key)| resume(ctx, waiter, &key));
        let state = &mut *state(ctx);
        let answered = state
            .engine
            .next_answer(now)
            .map(|woken| state.waker.answer(woken));
        busy = resumed.or(answered).is_some();
        spent += resumed.unwrap_or(0) + answered.unwrap_or(0);
    }
    let State { engine, waker, .. } = &mut *state(ctx);
    if paused && !busy && engine.next_wake() == Some(0) {
        waker.set_timer(ctx, now.mono + PAUSE_POLL);
    } else {
        waker.schedule(ctx, engine);
    }
}

/// Reads the key again for a waiter, and gives the cost.
fn resume(ctx: &Context, waiter: WaiterId, key: &Key) -> usize {
    if !ctx.is_primary() {
        let answer = engine(ctx).interrupt(ctx.now(), waiter);
        return state(ctx).waker.answer(Woken {
            waiter,
            answer,
            value: None,
        });
    }
    ctx.select_db(key.db);
    let name = OwnedStr::new(&key.name);
    let key = ctx.write_key(&name);
    let seen = key.seen();
    let decision = engine(ctx).resume(ctx.now(), waiter, seen);
    let cost = match decision.outcome {
        Outcome::Answer(answer) => state(ctx).waker.answer(Woken {
            waiter,
            answer,
            value: seen.value().map(Into::into),
        }),
        Outcome::Parked(_) => WAKE_BYTES,
    };
    if let Some(write) = decision.write {
        store::apply(ctx, key, &name, write, None);
    }
    cost
}

/// Housekeeping, and the repairs that keep a fault from stranding anybody.
pub fn look_after(ctx: &Context) {
    let State { engine, waker, .. } = &mut *state(ctx);
    if std::mem::replace(&mut waker.panics, panics()) != waker.panics {
        log_warning("dropping all flights after a panic: waiting readers are told to retry");
        engine.forget_flights();
        for waiter in waker.clients.keys().copied().collect::<Vec<_>>() {
            waker.answer(Woken {
                waiter,
                answer: Answer::Busy(1),
                value: None,
            });
        }
    }
    if waker.clients.is_empty() {
        waker.clients.shrink_to_fit();
        waker.waiters.shrink_to_fit();
    }
    if let Some((due, _)) = waker.timer.filter(|(due, _)| ctx.mono() > due + OVERDUE) {
        waker.set_timer(ctx, due);
    }
    waker.schedule(ctx, engine);
}

impl WaitHooks for Module {
    fn interrupted(ctx: &Context, client: ParkedId) {
        let waiter = state(ctx).waker.release(client);
        let answer = waiter.map(|waiter| drive(ctx, |engine| engine.interrupt(ctx.now(), waiter)));
        read::reply(ctx, answer.unwrap_or(Answer::Busy(1)), None);
    }

    fn abandoned(ctx: &Context, client: ParkedId) {
        let waiter = state(ctx).waker.release(client);
        if let Some(waiter) = waiter {
            drive(ctx, |engine| engine.abandon(waiter));
        }
    }
}
