//! The one timer, which carries out the engine's tasks in slices.
//!
//! Waiters are only ever answered from here, never from the command that ends their wait. A command
//! in a cluster cannot touch another slot's key, and a pipeline of fills could wake any number of
//! readers before the server served anybody else.

use super::read::resolve_for_reader;
use super::tags::{self, Unconfirmed};
use super::write::write;
use super::{Host, Node, OpenKey, TimerId, plain, unconfirmed, waiters};
use crate::engine::inbox::Mail;
use crate::engine::time::{Ms, earlier};
use crate::engine::{Engine, Key, Task, WaiterId, Woken};

/// What one slice may spend, in bytes of replies. Each slice takes a few milliseconds, and the
/// server serves its other clients before the next.
pub const SLICE_COST: usize = 1 << 20;
/// What each kind of work costs, as so many bytes.
const WAKE_COST: usize = 8 << 10;
const WRITE_COST: usize = 3 << 10;
/// Deleting a tagged value also takes it out of the index.
const SWEEP_COST: usize = 2 * WRITE_COST;
const NAME_COST: usize = 1 << 6;
const TAG_COST: usize = 1 << 9;
/// For a task that does a batch of small steps.
const BATCH_COST: usize = 32 << 10;
const DEADLINE_COST: usize = 1 << 10;
/// How often to look whether a pause of writes has ended.
const PAUSE_POLL: Ms = 10;
/// Redis 7.0 spins while a timer is set more than about 35 minutes ahead.
const LONGEST_DELAY: Ms = 60_000;
/// The server's timers follow the wall clock, so one that is this late has seen it set back.
const OVERDUE: Ms = 1000;

#[derive(Default)]
pub(super) struct Timer {
    /// When it fires. That may be earlier than need be, which saves resetting it on every fill.
    set: Option<(Ms, TimerId)>,
    started_at: Ms,
    /// When to try again what a pause of writes has held back.
    writable_at: Ms,
    /// The engine has been used since it was last asked when it needs the timer.
    outdated: bool,
    /// When the host needs it for work of its own.
    wanted_at: Option<Ms>,
}

/// Sees that the timer fires no later than the engine needs it. A host calls this as each of its
/// callbacks returns, so no other code sets the timer.
#[inline(always)]
pub fn after_callback(host: &impl Host) {
    let Node { engine, timer, .. } = &mut *host.node();
    if timer.outdated {
        timer.update(host, engine);
    }
}

/// Has the timer fire for work of the host's own: at once or, if that work `writes`, as soon as
/// writes may be possible. The request lasts until the timer next fires.
pub fn request(host: &impl Host, writes: bool) {
    let timer = &mut host.node().timer;
    let due = if writes { timer.writable_at } else { 0 };
    timer.wanted_at = Some(due.min(timer.wanted_at.unwrap_or(due)));
    timer.outdated = true;
}

#[cfg(feature = "test-hooks")]
impl<C> Node<C> {
    pub fn fire_timer(&mut self, host: &impl Host) {
        self.timer.start(host, 0);
    }
}

impl Timer {
    #[inline(always)]
    pub fn engine_was_used(&mut self) {
        self.outdated = true;
    }

    #[inline(never)]
    fn update(&mut self, host: &impl Host, engine: &Engine) {
        self.outdated = false;
        if let Some(due) = earlier(engine.next_wake(self.writable_at), self.wanted_at)
            && self.set.is_none_or(|(set, _)| due < set)
        {
            self.start(host, due);
        }
    }

    #[cold]
    fn start(&mut self, host: &impl Host, due: Ms) {
        self.stop(host);
        let now = host.mono();
        let due = due.min(now + LONGEST_DELAY);
        self.set = Some((due, host.start_timer(due.saturating_sub(now))));
        self.started_at = now;
    }

    fn stop(&mut self, host: &impl Host) {
        if let Some((_, timer)) = self.set.take() {
            host.stop_timer(timer);
        }
    }

    /// After a panic the timer may be the one that is running, which must not be stopped. If it is
    /// not, it only fires once more than it needs to.
    pub fn forget(&mut self) {
        self.set = None;
    }

    /// It is then started afresh when the callback returns.
    pub fn stop_if_overdue(&mut self, host: &impl Host) {
        let late = |(due, _): (Ms, _)| host.mono() > due.max(self.started_at) + OVERDUE;
        if self.set.is_some_and(late) {
            self.stop(host);
        }
    }
}

/// The timer has fired: carries out tasks until they have cost `limit`.
pub fn run(host: &impl Host, limit: usize) {
    let (now, paused) = (host.now(), host.writes_paused());
    {
        let timer = &mut host.node().timer;
        (timer.set, timer.wanted_at) = (None, None);
        timer.writable_at = if paused { now.mono + PAUSE_POLL } else { 0 };
    }
    let mut spent = 0;
    while spent < limit {
        // The clock is read for each task, since the engine's time must never go back.
        let Some(task) = host.engine().poll(host.now(), !paused) else {
            break;
        };
        spent += match task {
            Task::Done => DEADLINE_COST,
            Task::Answer(waiter, woken) => answer(host, waiter, woken),
            Task::Resume(waiter, key) => resume(host, waiter, &key),
            Task::RemoveMarker(key, marker) => remove_marker(host, &key, marker),
            Task::RenewMarker(key, load) => renew_marker(host, &key, load),
            Task::Mail(waiter, mail) => send_mail(host, waiter, mail),
            Task::CheckConnections(waiting) => {
                let cost = WRITE_COST * waiting.len();
                plain::check_connections(host, waiting);
                cost
            }
            Task::Batch => 4 * BATCH_COST,
            Task::Marked => BATCH_COST / 2,
            Task::Sweep(key, number) => {
                SWEEP_COST + key.name.len() + TAG_COST * tags::sweep(host, &key, number)
            }
            Task::Scan => {
                if host.scan_tagged_values() {
                    host.engine().scan_ended(host.mono());
                }
                BATCH_COST
            }
            Task::DropFreed => {
                host.drop_freed_values();
                super::events::look_for_freed_values(host);
                2 * BATCH_COST
            }
            Task::FindUnconfirmed { restart } => {
                unconfirmed::find(host, restart);
                4 * BATCH_COST
            }
            Task::ReplicateDoubts(news) => {
                unconfirmed::replicate(host, &news);
                WRITE_COST * news.len()
            }
            Task::AdvanceCalls => {
                tags::advance_calls(host);
                BATCH_COST
            }
            Task::Replicate(invalidation) => {
                host.replicate_invalidation(&invalidation, host.unix());
                DEADLINE_COST + TAG_COST * invalidation.tags.len()
            }
            Task::Send(to, payload) => {
                tags::send(host, to, &payload);
                WRITE_COST + payload.len()
            }
            Task::Invalidated(waiter, result) => {
                waiters::confirm(host, waiter, result.map_err(Unconfirmed::By));
                WAKE_COST
            }
        };
    }
}

fn answer(host: &impl Host, waiter: WaiterId, woken: Woken) -> usize {
    let value = woken.row.as_ref().and_then(|row| row.value.as_ref());
    let cost = WAKE_COST + value.map_or(0, |value| value.len());
    waiters::answer(host, waiter, woken);
    cost
}

fn send_mail(host: &impl Host, waiter: WaiterId, mail: Mail) -> usize {
    let answers = (mail.answers.iter()).map(|answer| DEADLINE_COST + answer.value_bytes() as usize);
    let names = mail.changed.iter().map(|name| NAME_COST + name.len());
    let cost = WAKE_COST + answers.chain(names).sum::<usize>() + NAME_COST * mail.running.len();
    waiters::send_mail(host, waiter, mail);
    cost
}

fn renew_marker<H: Host>(host: &H, key: &Key, load: u64) -> usize {
    host.select_db(key.db);
    write(host, &H::string(&key.name), |engine, now, _, state| {
        engine.renew_marker(now, load, state)
    });
    WRITE_COST + key.name.len()
}

/// Reads the key again for a waiter.
fn resume<H: Host>(host: &H, waiter: WaiterId, key: &Key) -> usize {
    host.select_db(key.db);
    let name = H::string(&key.name);
    let key = host.write_key(&name);
    let stored = resolve_for_reader(host, &name, key.stored());
    let (woken, write) = (host.engine()).resume(host.now(), waiter, (stored.state, stored.tags));
    match write {
        Some(write) => host.apply(key, &name, write, None),
        None => drop(key),
    }
    woken.map_or(WAKE_COST, |woken| answer(host, waiter, woken))
}

fn remove_marker<H: Host>(host: &H, key: &Key, marker: u64) -> usize {
    host.select_db(key.db);
    write(host, &H::string(&key.name), |engine, _, key, state| {
        engine.remove_marker(key, state, marker)
    });
    WRITE_COST + key.name.len()
}
