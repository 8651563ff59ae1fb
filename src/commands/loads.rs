//! `CG.LOADS` and `CG.DROPLOADS`.

use super::args;
use crate::engine::policy::parse_prefix;
use crate::engine::time::Clock;
use crate::host::{Context, Refusal, Str};
use crate::node::Host;

const LISTED: usize = 100;

pub fn list(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let prefix = args::optional_prefix(args)?;
    let loads = ctx.engine().oldest_loads(ctx.mono(), prefix, LISTED);
    ctx.reply_array(loads.len());
    for load in loads {
        ctx.reply_array(4);
        ctx.reply_bulk(load.key.name);
        for number in [load.age, load.lease_left, load.waiters] {
            ctx.reply_int(number);
        }
    }
    Ok(())
}

pub fn drop(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let prefix = parse_prefix(args[1].bytes())?;
    ctx.reply_int(ctx.engine().drop_loads(ctx.mono(), prefix));
    Ok(())
}
