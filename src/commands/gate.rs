//! `CG.ADMIT`, `CG.LISTKEY` and `CG.SIGN`.

use super::bloom;
use crate::engine::cluster::{is_moving, slot};
use crate::engine::gate::ListEntry;
use crate::engine::time::Clock;
use crate::host::{Context, OwnedStr, Refusal, Str};
use crate::node::{Host, write};

pub fn admit(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let entry = ctx.engine().list_entry(args[1].bytes());
    let mut added = Ok(());
    if let Some(ListEntry { list, id: Some(id) }) = &entry {
        let list = OwnedStr::new(list);
        check_list_is_here(ctx, &list)?;
        added = bloom::add_one(ctx, &list, &OwnedStr::new(id));
    }
    // A list that cannot take the id lets it pass from now on, so the key must go all the same.
    write::delete(ctx, args[1], false, 0);
    added?;
    ctx.reply_int(entry.is_some().into());
    Ok(())
}

/// While a slot moves key by key, the cache key may be sent to one node and its list be on the
/// other. Making a second list here would lose the id, or stop the move.
fn check_list_is_here(ctx: &Context, list: &Str) -> Result<(), Refusal> {
    let missing = matches!(ctx.read_key(list).filter(), Ok(None));
    let moving = |text: Vec<u8>| is_moving(&text, slot(list.bytes()));
    if missing && ctx.in_cluster() && ctx.cluster_nodes_text().is_some_and(moving) {
        let error =
            "TRYAGAIN the key's slot is being moved, and its allow-list is not on this node";
        return Err(Refusal::Message(error.into()));
    }
    Ok(())
}

pub fn list_key(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let Some(ListEntry { list, id: Some(id) }) = ctx.engine().list_entry(args[1].bytes()) else {
        ctx.reply_nil();
        return Ok(());
    };
    ctx.reply_array(2);
    ctx.reply_bulk(list);
    ctx.reply_bulk(id);
    Ok(())
}

pub fn sign(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let signature = ctx.engine().gate().sign(ctx.unix(), args[1].bytes());
    ctx.reply_bulk(signature.ok_or_else(|| Refusal::new("cacheguard.secret is not set"))?);
    Ok(())
}
