//! The module's one piece of global state.

use std::cell::{OnceCell, RefMut};

use super::bloom::BulkJobs;
use super::plain::users;
use crate::engine::time::Clock;
use crate::engine::{Config, Engine};
use crate::host::{Context, Parked, ServerCell, usage};
use crate::node::Node;

pub struct State {
    pub node: Node<Parked>,
    /// The configuration as `CONFIG SET` assembles it, one setting at a time. Between commands it
    /// equals the engine's.
    pub staged: Config,
    pub policies_digest: OnceCell<String>,
    pub bulk_jobs: BulkJobs,
    pub plain_users: users::Watch,
}

static STATE: ServerCell<State> = ServerCell::new();

pub fn init(ctx: &Context) -> Result<(), String> {
    let random = || getrandom::u64().map_err(|error| format!("no source of randomness: {error}"));
    let mut engine = Engine::new(random()?, random()?, ctx.in_cluster(), usage().clone());
    engine.role_changed(ctx.mono(), ctx.is_primary());
    engine.set_loading(ctx.now(), false);
    engine.set_max_memory(ctx.max_memory());
    let state = State {
        node: Node::new(engine),
        staged: Config::default(),
        policies_digest: OnceCell::new(),
        bulk_jobs: BulkJobs::default(),
        plain_users: users::Watch::default(),
    };
    STATE.set(ctx, state);
    Ok(())
}

/// Let go of it before opening a key or announcing a write: both call back into the module.
#[inline(always)]
pub fn state(ctx: &Context) -> RefMut<'_, State> {
    STATE.borrow(ctx)
}
