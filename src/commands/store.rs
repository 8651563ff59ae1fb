//! Carrying out the engine's writes.
//!
//! Replicas and the AOF get the effect, with absolute times, and never a command whose
//! result is random.

use crate::engine::tags::{Header, TagSet};
use crate::engine::time::{Clock, Ms};
use crate::engine::{KeyRef, Marker, Write};
use crate::host::{Context, EventClass, OpenKey, OwnedStr, ShortArgs, Str, Tagged, word};

/// The server replicates a module's write only under a name that it knows. Without one of these,
/// replicas would keep values that their primary has replaced or deleted.
pub fn check_replicable(ctx: &Context) -> Result<(), String> {
    let needed = ["SET", "PEXPIREAT", "PERSIST", "UNLINK"];
    match needed.iter().find(|name| !ctx.has_command(name)) {
        Some(name) => Err(format!(
            "it replicates its writes as {name}, which rename-command has taken away"
        )),
        None => Ok(()),
    }
}

/// `key` is `name`, open to write. `value` is the one that came with the call.
pub fn apply(ctx: &Context, mut key: OpenKey, name: &Str, write: Write, value: Option<&Str>) {
    use EventClass::{Generic, String};
    let events: &[_] = match write {
        Write::Value { expires_at } => {
            let value = value.expect("only a call with a value stores one");
            key.set_value(value);
            if let Some(at) = expires_at {
                key.set_expiry(expires_at);
                let rest = ShortArgs::StringsAndNumber(value, word!(ctx, "PXAT"), at);
                ctx.replicate_short(c"SET", name, rest);
                &[(String, c"set"), (Generic, c"expire")]
            } else {
                ctx.replicate(c"SET", &[name, value]);
                &[(String, c"set")]
            }
        }
        Write::Marker {
            marker,
            account,
            expires_at,
        } => {
            key.set_marker(marker, account, name.bytes().len());
            note_own_key(ctx, name);
            key.set_expiry(expires_at);
            replicate_marker(ctx, name, marker, expires_at);
            match marker {
                Marker::Null => &[(Generic, c"cg.null")],
                Marker::Loading(_) => &[(Generic, c"cg.loading")],
            }
        }
        Write::Expiry {
            expires_at: Some(at),
        } => {
            key.set_expiry(Some(at));
            ctx.replicate(c"PEXPIREAT", &[name, &OwnedStr::number(at)]);
            &[(Generic, c"expire")]
        }
        Write::Expiry { expires_at: None } => {
            key.set_expiry(None);
            ctx.replicate(c"PERSIST", &[name]);
            &[(Generic, c"persist")]
        }
        Write::Delete => {
            key.delete();
            ctx.replicate(c"UNLINK", &[name]);
            &[(Generic, c"del")]
        }
    };
    ctx.close_and_announce(key, name, events);
}

fn note_own_key(ctx: &Context, name: &Str) {
    let (db, name) = (ctx.db(), name.bytes());
    ctx.add_own_key(KeyRef { db, name });
}

fn replicate_marker(ctx: &Context, name: &Str, marker: Marker, expires_at: Option<Ms>) {
    let command = c"CG.MARK";
    match (marker, expires_at) {
        (Marker::Loading(id), Some(at)) => {
            ctx.replicate_short(command, name, ShortArgs::Numbers(id, at));
        }
        (Marker::Loading(id), None) => ctx.replicate(command, &[name, &OwnedStr::number(id)]),
        (Marker::Null, Some(at)) => {
            ctx.replicate(command, &[name, word!(ctx, "NULL"), &OwnedStr::number(at)]);
        }
        (Marker::Null, None) => ctx.replicate(command, &[name, word!(ctx, "NULL")]),
    }
}

/// As [`apply`], for a tagged value or, with no value, a tagged null.
pub fn store_tagged(
    ctx: &Context,
    mut key: OpenKey,
    name: &Str,
    (value, tags): (Option<&Str>, TagSet),
    expires_at: Option<Ms>,
) {
    let header = OwnedStr::new(Header::encode(&tags, value.is_none(), ctx.unix()));
    // A copy, since the server may have left spare room in an argument, and may move it.
    let copy = value.map(|value| OwnedStr::new(value.bytes()));
    key.set_tagged(Tagged::new(copy, tags));
    note_own_key(ctx, name);
    key.set_expiry(expires_at);
    let value = value.unwrap_or_else(|| word!(ctx, ""));
    match expires_at {
        Some(at) => {
            let rest = ShortArgs::StringsAndNumber(&header, value, at);
            ctx.replicate_short(c"CG.SETTAGGED", name, rest);
        }
        None => ctx.replicate(c"CG.SETTAGGED", &[name, &header, value]),
    }
    ctx.close_and_announce(key, name, &[(EventClass::Generic, c"cg.tagged")]);
}
