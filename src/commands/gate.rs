//! The allow-list's part in a read, and `CG.LISTKEY` and `CG.SIGN`.

use super::allow_list;
use super::state::engine;
use crate::engine::gate::{Listing, Pass};
use crate::engine::time::Clock;
use crate::engine::{Answer, quote};
use crate::filter::Membership;
use crate::host::{Context, OwnedStr, Refusal, Str, log_warning};

/// Asks the policy's list, if it has one, about a miss. When in doubt the read goes on.
pub fn consult_list(ctx: &Context, pass: &mut Pass) -> Result<(), Answer> {
    let Some(Listing { list, id }) = engine(ctx).listing_for(pass) else {
        return Ok(());
    };
    let membership = match id {
        Some(id) => allow_list::judge(ctx, &OwnedStr::new(&list), id),
        None => Membership::Unknown("a key lacks its IDFIELD"),
    };
    match membership {
        Membership::Present => Ok(()),
        Membership::Absent => engine(ctx).list_denied(ctx, pass),
        Membership::Unknown(why) => {
            if engine(ctx).list_unusable(ctx.mono(), pass) {
                log_warning(&format!(
                    "the gate is open: misses pass allow-list {} unchecked: {why}",
                    quote(&list)
                ));
            }
            Ok(())
        }
    }
}

/// Adds the id of a key that an audit has found to be real.
pub fn heal_list(ctx: &Context, key: &[u8]) {
    let Some(Listing { list, id: Some(id) }) = engine(ctx).listing(key) else {
        return;
    };
    if allow_list::heal(ctx, &OwnedStr::new(list), id) {
        engine(ctx).list_healed(key);
    }
}

pub fn list_key(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let Some(Listing { list, id: Some(id) }) = engine(ctx).listing(args[1].bytes()) else {
        ctx.reply_nil();
        return Ok(());
    };
    ctx.reply_array(2);
    ctx.reply_bulk(list);
    ctx.reply_bulk(id);
    Ok(())
}

pub fn sign(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let signature = engine(ctx).sign(ctx.unix(), args[1].bytes());
    ctx.reply_bulk(signature.ok_or_else(|| Refusal::new("cacheguard.secret is not set"))?);
    Ok(())
}
