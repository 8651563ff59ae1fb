//! `CG.INVALIDATE`, and the two commands that carry tags to replicas and the AOF.

use super::args::{self, Options};
use crate::engine::Error;
use crate::engine::tags::{Header, Invalidation};
use crate::engine::time::Ms;
use crate::host::{Context, OwnedStr, Refusal, Str, word};
use crate::node::tags::{self, Unconfirmed};

pub fn invalidate(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let mut options = Options::new(&args[1..], &["SOFT", "HOLD", "TAGS"]);
    let (mut soft, mut hold) = (false, 0);
    while let Some(name) = options.next()? {
        match name {
            "SOFT" => soft = true,
            "HOLD" => hold = args::millis(name, options.value(name)?, 0)?,
            _ => {
                let tags = options.tags()?.to_owned();
                tags::invalidate(ctx, Invalidation { tags, soft, hold });
                return Ok(());
            }
        }
    }
    Err(Refusal::new("CG.INVALIDATE needs TAGS"))
}

pub fn reply(ctx: &Context, result: Result<(), Unconfirmed>) {
    let cause = match result {
        Ok(()) => return ctx.reply_ok(),
        Err(Unconfirmed::By(node)) => format!("node {} has not", node.escape_ascii()),
        Err(Unconfirmed::Interrupted) => "the wait ended before every node had".into(),
    };
    let text = format!("TRYAGAIN {cause} confirmed the invalidation");
    ctx.reply_refusal(&Refusal::Message(text));
}

/// `CG.MARKTAGS (HARD | SOFT) unix-ms tag [tag ...]`. AOFs hold it, so it is a format.
pub fn replicate(ctx: &Context, invalidation: &Invalidation, unix: Ms) {
    let kind = match invalidation.soft {
        true => word!(ctx, "SOFT"),
        false => word!(ctx, "HARD"),
    };
    let tags = invalidation.tags.iter().map(OwnedStr::new);
    let words: Vec<OwnedStr> = [OwnedStr::number(unix)].into_iter().chain(tags).collect();
    let args: Vec<&Str> = [kind]
        .into_iter()
        .chain(words.iter().map(|word| &**word))
        .collect();
    ctx.replicate(c"CG.MARKTAGS", &args);
}

pub fn mark_tags(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, kind, unix, tags @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let soft = match kind.bytes() {
        b"SOFT" => true,
        b"HARD" => false,
        other => return Err(Error::invalid("kind", other, "HARD or SOFT").into()),
    };
    let (unix, tags) = (args::unix_time(unix)?, args::tags(tags)?.to_owned());
    let hold = 0;
    tags::mark_tags(ctx, &Invalidation { tags, soft, hold }, unix);
    ctx.reply_ok();
    Ok(())
}

pub fn set_tagged(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let (name, header, value, expires_at) = match args {
        [_, name, header, value] => (name, header, value, None),
        [_, name, header, value, at] => (name, header, value, Some(args::unix_time(at)?)),
        _ => return Err(Refusal::Arity),
    };
    let header = Header::decode(header.bytes()).ok_or_else(|| {
        Refusal::new("malformed header: this command is for replication and the AOF")
    })?;
    tags::set_tagged(ctx, name, (&header, value), expires_at, !ctx.must_obey())?;
    ctx.reply_ok();
    Ok(())
}
