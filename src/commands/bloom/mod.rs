//! The `CG.BF.*` commands. Where RedisBloom has one, the arguments and error texts are its own.
//!
//! Replicas and the AOF never see what a client sent, which may be an alias that they lack or
//! depend on this server's random numbers and limits. They get [`replay`]s.

mod add;
mod args;
mod build;
mod bulk;
mod bulk_jobs;
mod dump;
mod read;
mod replay;
mod table;

pub use add::{Items, add_one, offer};
pub use bulk_jobs::{BulkJobs, abandon_bulk, interrupt_bulk, resume_bulk, run_bulk_slice};

use crate::filter::{self, Limits};
use crate::host::{Context, Refusal};
use crate::node::Host;

pub fn register(ctx: &Context) -> Result<(), String> {
    let trust_snapshots = ctx.engine().config().settings.trust_snapshots;
    ctx.register_filter_type(trust_snapshots)?;
    for command in table::SHARED.iter().chain(table::OWN) {
        ctx.register_command(command.name, command)?;
    }
    if ctx.engine().config().settings.bf_aliases {
        for command in table::SHARED {
            let alias = command.name.trim_start_matches("cg.");
            ctx.register_command(alias, command).map_err(|cause| {
                format!("{cause}; unload the other Bloom module, or set cacheguard.bf-aliases no")
            })?;
        }
    }
    Ok(())
}

/// What the running command may allocate.
fn limits(ctx: &Context) -> Limits {
    if ctx.must_obey() {
        return Limits::NONE;
    }
    let filter_bytes = ctx.engine().config().settings.max_filter_bytes;
    Limits {
        filter_bytes,
        free_bytes: ctx.memory_left().unwrap_or(u64::MAX),
    }
}

fn not_found() -> Refusal {
    Refusal::new("not found")
}

/// An error that RedisBloom sends without an error code.
fn without_code(text: &str) -> Refusal {
    Refusal::Message(text.into())
}

impl From<filter::Refusal> for Refusal {
    fn from(refusal: filter::Refusal) -> Self {
        match refusal {
            filter::Refusal::NoMemory => Self::Message(format!("OOM {refusal}")),
            _ => Self::new(refusal),
        }
    }
}
