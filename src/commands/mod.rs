//! The commands. Each parses and checks all its arguments, and then has `node` do the work.

mod allow_list;
mod args;
mod bloom;
mod fill;
mod followers;
mod gate;
mod hooks;
mod inbox;
mod loads;
mod plain;
mod policy;
mod read;
mod server;
mod settings;
mod state;
mod store;
mod table;
mod tags;
#[cfg(feature = "test-hooks")]
mod test_hooks;
mod unconfirmed;
mod watch;
mod write;

use crate::host::{Context, Filtering};

pub fn load(ctx: &Context) -> Result<(), String> {
    // Redis 7.0 would go on calling the filter of a module that it has unloaded.
    register(ctx).inspect_err(|_| ctx.set_filtering(Filtering::Never))
}

fn register(ctx: &Context) -> Result<(), String> {
    store::check_replicable(ctx)?;
    state::init(ctx)?;
    settings::load(ctx)?;
    ctx.register_marker_type()?;
    ctx.register_tagged_type()?;
    for command in table::commands() {
        ctx.register_command(command.name, command)?;
    }
    #[cfg(feature = "test-hooks")]
    ctx.register_command(test_hooks::COMMAND.name, &test_hooks::COMMAND)?;
    bloom::register(ctx)?;
    // Last, so that a failed load leaves the server nothing to call.
    ctx.subscribe()
}
