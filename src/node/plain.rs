//! `GET`, `EXISTS`, `SET` and `DEL`, once the command filter has handed them to the module.

use super::read::{WrongType, consult_list, is_quick_hit, peek, resolve_for_reader};
use super::waiters::{self, Wait};
use super::{Content, Host, OpenKey, PlainReply, Stored, key_ref};
use crate::engine::gate::Reader;
use crate::engine::plain::{PlainCaller, PlainSet, SetPlan, Waiting};
use crate::engine::{Answer, KeyState, Outcome, Write};

impl<C> super::Node<C> {
    /// Whether the key's policy has `PLAIN yes`.
    #[inline(always)]
    pub fn guards_plain(&self, name: &[u8]) -> bool {
        self.engine.guards_plain(name)
    }

    /// False on a replica, whose writes have been judged by its primary, and with no `PLAIN` at all.
    #[inline(always)]
    pub fn guards_plain_writes(&self) -> bool {
        self.engine.guards_plain_writes()
    }
}

/// `GET`. Under no `PLAIN` it only sees through markers and tags.
#[inline(always)]
pub fn get<H: Host>(host: &H, name: &H::Str) -> Result<(), WrongType> {
    let reader = host.node().engine.plain_reader(key_ref(host, name));
    let Some(mut reader) = reader else {
        return peek(host, name, |value| {
            host.reply_plain(PlainReply::new(Answer::Hit, value))
        });
    };
    let key = host.read_key(name);
    let stored = key.stored();
    if is_quick_hit::<true, H>(host, &mut reader, &stored)
        && let Some(value) = stored.content()
    {
        host.reply_value(value);
        return Ok(());
    }
    get_slowly(host, key, name, reader)
}

#[inline(never)]
fn get_slowly<H: Host>(
    host: &H,
    key: H::Key<'_>,
    name: &H::Str,
    mut reader: Reader,
) -> Result<(), WrongType> {
    let (stored, caller) = (
        resolve_for_reader(host, name, key.stored()),
        host.plain_caller(),
    );
    if let Some(miss) = stored.state.as_miss() {
        drop(key);
        let passes = host
            .engine()
            .plain_id_passes(host.mono(), &mut reader, caller);
        match passes && consult_list(host, &mut reader, false).is_ok() {
            true => answer(host, name, &mut reader, &Stored::untagged(miss), caller),
            false => reply_absent(host, name),
        }
    } else if let KeyState::Other { .. } = stored.state {
        return Err(WrongType);
    } else {
        answer(host, name, &mut reader, &stored, caller);
    }
    Ok(())
}

fn answer<H: Host>(
    host: &H,
    name: &H::Str,
    reader: &mut Reader,
    stored: &Stored<H::Str>,
    caller: PlainCaller,
) {
    let outcome = (host.engine()).plain_read(host.now(), reader, stored.state, caller);
    match outcome {
        Outcome::Answer(Answer::Null) => reply_absent(host, name),
        Outcome::Answer(answer) => host.reply_plain(PlainReply::new(answer, stored.content())),
        Outcome::Parked(waiter) => waiters::park(host, waiter, Wait::Plain),
    }
}

fn reply_absent<H: Host>(host: &H, name: &H::Str) {
    let node = host.node();
    let placeholder = node.engine.placeholder(name.as_ref()).map(Content::Bytes);
    host.reply_plain(PlainReply::new(Answer::Null, placeholder));
}

/// `EXISTS` of one key.
pub fn exists<H: Host>(host: &H, name: &H::Str) -> bool {
    let key = host.read_key(name);
    let state = resolve_for_reader(host, name, key.stored()).state;
    (host.node().engine).plain_exists(host.now(), key_ref(host, name), state)
}

/// The first step of `SET`, `SETEX` and `PSETEX`. The caller runs the command or replies OK.
pub fn plan_set<H: Host>(host: &H, name: &H::Str, set: PlainSet) -> SetPlan {
    let key = host.write_key(name);
    let stored = key.stored();
    let holds_value = !stored.state.is_miss();
    let state = resolve_for_reader(host, name, stored).state;
    let (plan, found_row) = (host.engine()).plain_set(host.now(), key_ref(host, name), state, set);
    // It may have been a writer's `SET` after all, so what is there must go.
    if plan == SetPlan::Discard && holds_value {
        host.apply(key, name, Write::Delete, None);
    } else {
        drop(key);
    }
    if found_row {
        super::fill::add_to_list(host, name.as_ref());
    }
    plan
}

/// `DEL` or `UNLINK` has named the key.
pub fn deleted<H: Host>(host: &H, name: &H::Str) {
    host.engine().plain_delete(host.now(), key_ref(host, name));
}

/// Lets go of the waiters whose connections have more to do.
pub(super) fn check_connections(host: &impl Host, waiting: Vec<Waiting>) {
    if host.writes_paused() {
        return (waiting.into_iter()).for_each(|waiting| host.engine().stop_plain_wait(waiting));
    }
    for sender in host.senders(waiting) {
        host.engine().connection_sent_more(sender);
    }
}
