//! What the module does about the server's events.

use super::args::key_ref;
use super::state::{drive, engine};
use super::{wake, watch};
use crate::engine::time::Clock;
use crate::host::{Context, Hooks, Info, Str};

pub struct Module;

impl Hooks for Module {
    /// Every plain `SET` pays for this.
    #[inline]
    fn string_written(ctx: &Context, key: &Str) {
        if !engine(ctx).minds_writes() {
            return;
        }
        let key = key_ref(ctx, key);
        if engine(ctx).minds(key) {
            drive(ctx, |engine| engine.key_changed(key));
        }
    }

    fn databases_changed(ctx: &Context, affected: impl Fn(i32) -> bool) {
        drive(ctx, |engine| engine.databases_changed(affected));
    }

    /// Redis has ended every wait by now, but a Valkey cluster node has not.
    fn role_changed(ctx: &Context) {
        drive(ctx, |engine| engine.role_changed());
    }

    fn connection_closed(ctx: &Context, client_id: u64) {
        drive(ctx, |engine| {
            engine.connection_closed(ctx.mono(), client_id)
        });
    }

    fn cron(ctx: &Context) {
        wake::look_after(ctx);
        let alerts = engine(ctx).tick(ctx.now());
        alerts.iter().for_each(|alert| watch::raise(ctx, alert));
    }

    fn timer(ctx: &Context) {
        wake::run_slice(ctx);
    }

    fn info(ctx: &Context, info: &Info) {
        watch::info(ctx, info);
    }
}
