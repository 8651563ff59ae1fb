//! Marks the allow-lists that come from a snapshot, since they may lack the ids added after it.
//!
//! | load | lists are marked |
//! | --- | --- |
//! | the RDB file at start-up | yes |
//! | the RDB file later (`DEBUG RELOAD`) | only if there were writes since the last save |
//! | the AOF, a full synchronisation, `RESTORE` | no, but they keep the marks that they carry |
//!
//! A replica that starts from its snapshot and then continues its primary's stream receives all
//! that it missed, so its new marks are taken off again. A primary sends its new marks down that
//! stream, for the replicas that continue from its snapshot.

use std::sync::{Mutex, MutexGuard, PoisonError};

use redis_module::raw::{self, RedisModuleIO};

use super::{Context, OwnedStr, Str, log_warning};
use crate::filter::{Filter, SnapshotMarks};

struct MarkedList {
    db: i32,
    name: Box<[u8]>,
    earlier: SnapshotMarks,
}

#[derive(Clone, Copy, PartialEq)]
enum Load {
    StartUp,
    Reload,
}

struct State {
    /// The setting `trust-snapshots`.
    trusted: bool,
    /// The load under way, if its lists are to be marked.
    load: Option<Load>,
    /// The lists that the load marked, for as long as a partial resynchronisation could undo that.
    marked: Vec<MarkedList>,
}

static STATE: Mutex<State> = Mutex::new(State {
    trusted: false,
    load: None,
    marked: Vec::new(),
});

/// Let go of it before calling the server, which may raise another event.
fn state() -> MutexGuard<'static, State> {
    STATE.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn set_trusted(trusted: bool) {
    state().trusted = trusted;
}

/// Marks a filter that has just been read, if it comes from a snapshot.
///
/// # Safety
/// `io` must be the one that the server passed to the running `rdb_load` callback.
pub(super) unsafe fn filter_loaded(io: *mut RedisModuleIO, filter: &mut Filter) {
    let mut state = state();
    if state.load.is_some()
        && let Some(earlier) = filter.mark_from_snapshot()
    {
        // SAFETY: `io` is live, and so is the key's name if there is one. Neither call raises events.
        let (db, name) = unsafe {
            let name = api!(RedisModule_GetKeyNameFromIO)(io);
            let name = (!name.is_null()).then(|| Str::from_raw(name).bytes().into());
            (api!(RedisModule_GetDbIdFromIO)(io), name)
        };
        let list = name.map(|name| MarkedList { db, name, earlier });
        state.marked.extend(list);
    }
}

/// Needs the events for loading, the link to the primary, the role and cron. True at the end of a
/// load that may lack writes.
pub(super) fn on_event(ctx: &Context, event: u64, subevent: u64) -> bool {
    match (event, subevent) {
        (raw::REDISMODULE_EVENT_LOADING, raw::REDISMODULE_SUBEVENT_LOADING_ENDED) => {
            let lacks_writes = state().load.is_some();
            load_ended(ctx);
            return lacks_writes;
        }
        (raw::REDISMODULE_EVENT_LOADING, _) => {
            let snapshot = subevent == raw::REDISMODULE_SUBEVENT_LOADING_RDB_START;
            let load = (snapshot && !state().trusted).then(|| untrusted_load(ctx));
            let mut state = state();
            (state.load, state.marked) = (load.flatten(), Vec::new());
        }
        // After a full synchronisation the list is empty, since that is a load.
        (raw::REDISMODULE_EVENT_MASTER_LINK_CHANGE, raw::REDISMODULE_SUBEVENT_MASTER_LINK_UP) => {
            unmark(ctx);
        }
        // A cluster's replica claims to be a primary until its first cron, so the end of the load
        // is too early to ask.
        (raw::REDISMODULE_EVENT_CRON_LOOP | raw::REDISMODULE_EVENT_REPLICATION_ROLE_CHANGED, _) => {
            let undecided = {
                let state = state();
                state.load.is_none() && !state.marked.is_empty()
            };
            if undecided && ctx.is_primary() {
                state().marked = Vec::new();
            }
        }
        _ => {}
    }
    false
}

/// What kind of load of the RDB file is starting. `None` if the file has every write.
fn untrusted_load(ctx: &Context) -> Option<Load> {
    if ctx.info_number(c"clients", c"connected_clients") == 0 {
        return Some(Load::StartUp);
    }
    (ctx.info_number(c"persistence", c"rdb_changes_since_last_save") > 0).then_some(Load::Reload)
}

fn load_ended(ctx: &Context) {
    let (load, marked) = {
        let mut state = state();
        (state.load.take(), std::mem::take(&mut state.marked))
    };
    if marked.is_empty() {
        return;
    }
    let until = if ctx.in_cluster() || !ctx.is_primary() {
        "they are rebuilt or, on a replica, until it has reached its primary"
    } else {
        "they are rebuilt"
    };
    log_warning(&format!(
        "allow-lists loaded from a snapshot may lack newer ids, so {} of them will reject nothing \
         until {until} (see cacheguard.trust-snapshots)",
        marked.len()
    ));
    // A reload loses writes on this server alone, and no resynchronisation brings them back.
    if load != Some(Load::StartUp) {
        return;
    }
    if ctx.is_primary() && !ctx.writes_paused() {
        let verb = OwnedStr::new("SNAPSHOT");
        for list in &marked {
            ctx.select_db(list.db);
            ctx.replicate(c"CG.BF.REPLAY", &[&OwnedStr::new(&list.name), &verb]);
        }
    }
    state().marked = marked;
}

/// Runs before the primary's first command, so each list is still as it was loaded.
fn unmark(ctx: &Context) {
    let marked = std::mem::take(&mut state().marked);
    for list in marked {
        ctx.select_db(list.db);
        let name = OwnedStr::new(&list.name);
        if let Ok(Some(filter)) = ctx.write_key(&name).filter_mut() {
            filter.reset_snapshot_marks(list.earlier);
        }
    }
}
