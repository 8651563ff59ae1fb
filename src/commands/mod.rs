//! The commands. Each parses and checks all its arguments, asks the engine, writes, replicates and
//! replies, in that order.

mod allow_list;
mod args;
mod bloom;
mod fill;
mod gate;
mod hooks;
mod policy;
mod read;
mod settings;
mod state;
mod store;
mod table;
mod wake;
mod watch;
mod write;

use crate::host::Context;

pub fn load(ctx: &Context) -> Result<(), String> {
    store::check_replicable(ctx)?;
    state::init(ctx)?;
    settings::load(ctx)?;
    ctx.register_marker_type()?;
    for command in table::COMMANDS {
        ctx.register_command(command.name, command)?;
    }
    bloom::register(ctx)?;
    // Last, so that a failed load leaves the server nothing to call.
    ctx.subscribe::<hooks::Module>()
}
