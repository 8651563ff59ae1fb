//! `CG.RECONFIRM`, `CG.TRUST`, and the command that carries them to replicas and the AOF.

use super::args;
use crate::engine::time::parse_digits;
use crate::engine::{DoubtNews, Error};
use crate::host::{Context, OwnedStr, Refusal, Str, distrust_lists, word};
use crate::node::unconfirmed;

pub fn reconfirm(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    unconfirmed::reconfirm(ctx, args::optional_prefix(args)?);
    ctx.reply_ok();
    Ok(())
}

pub fn trust(ctx: &Context, _: &[&Str]) -> Result<(), Refusal> {
    unconfirmed::trust(ctx);
    ctx.reply_ok();
    Ok(())
}

/// `CG.MARKUNCONFIRMED (BEGIN id prefix | END id | LISTS)`. AOFs hold it, so it is a format.
pub fn replicate(ctx: &Context, news: &DoubtNews) {
    let command = c"CG.MARKUNCONFIRMED";
    match news {
        DoubtNews::Began { id, prefix } => {
            let (id, prefix) = (OwnedStr::number(*id), OwnedStr::new(prefix));
            ctx.replicate(command, &[word!(ctx, "BEGIN"), &id, &prefix]);
        }
        DoubtNews::Ended { id } => {
            ctx.replicate(command, &[word!(ctx, "END"), &OwnedStr::number(*id)]);
        }
        DoubtNews::ListsLackIds => ctx.replicate(command, &[word!(ctx, "LISTS")]),
    }
}

pub fn mark(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    // From a client it would be `CG.RECONFIRM` without the right to administer.
    if !ctx.must_obey() {
        return Err(Refusal::new(
            "this command is for replication and the AOF: use CG.RECONFIRM or CG.TRUST",
        ));
    }
    let parse =
        |id: &[u8]| parse_digits(id).ok_or_else(|| Error::invalid("id", id, "a whole number"));
    let news = match (args[1].bytes(), &args[2..]) {
        (b"BEGIN", [id, prefix]) => DoubtNews::Began {
            id: parse(id.bytes())?,
            prefix: prefix.bytes().into(),
        },
        (b"END", [id]) => DoubtNews::Ended {
            id: parse(id.bytes())?,
        },
        (b"LISTS", []) => {
            distrust_lists();
            DoubtNews::ListsLackIds
        }
        _ => return Err(Refusal::Arity),
    };
    unconfirmed::mark(ctx, &news);
    ctx.reply_ok();
    Ok(())
}
