//! The module's one piece of global state.

use std::cell::{OnceCell, RefMut};

use super::wake::Waker;
use crate::engine::{Config, Engine};
use crate::host::{Context, ServerCell};

pub struct State {
    pub engine: Engine,
    pub waker: Waker,
    /// The configuration as `CONFIG SET` assembles it, one setting at a time. Between commands it
    /// equals the engine's.
    pub staged: Config,
    pub policies_digest: OnceCell<String>,
}

static STATE: ServerCell<State> = ServerCell::new();

pub fn init(ctx: &Context) -> Result<(), String> {
    let random = || getrandom::u64().map_err(|error| format!("no source of randomness: {error}"));
    let engine = Engine::new(random()?, random()?, ctx.in_cluster());
    STATE.set(
        ctx,
        State {
            engine,
            waker: Waker::default(),
            staged: Config::default(),
            policies_digest: OnceCell::new(),
        },
    );
    Ok(())
}

/// Let go of it before opening a key or announcing a write: both call back into the module.
#[inline]
pub fn state(ctx: &Context) -> RefMut<'_, State> {
    STATE.borrow(ctx)
}

/// As [`state`].
#[inline]
pub fn engine(ctx: &Context) -> RefMut<'_, Engine> {
    RefMut::map(state(ctx), |state| &mut state.engine)
}

/// For an engine call that may change a flight, after which the timer may need setting.
#[inline]
pub fn drive<T>(ctx: &Context, call: impl FnOnce(&mut Engine) -> T) -> T {
    let state = &mut *state(ctx);
    let result = call(&mut state.engine);
    state.waker.schedule(ctx, &state.engine);
    result
}
