//! `CG.HEARTBEAT`. Replicas and the AOF get its arguments with `CG.MARKFOLLOWER`, so they are a format.

use super::args::{self, Options};
use crate::engine::Error;
use crate::engine::followers::{Heartbeat, MAX_FOLLOWED_LISTS, MAX_FOLLOWER_NAME_BYTES};
use crate::engine::gate::ListName;
use crate::engine::time::{Clock, MAX_DURATION, parse_digits};
use crate::host::{Context, OwnedStr, Refusal, Str};
use crate::node::{Host, timer};

const COMMAND: &std::ffi::CStr = c"CG.MARKFOLLOWER";

pub fn mark(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    // From a client it would be `CG.HEARTBEAT` without the right to administer.
    if !ctx.must_obey() {
        return Err(Refusal::new(
            "this command is for replication and the AOF: use CG.HEARTBEAT",
        ));
    }
    heartbeat(ctx, args)
}

pub fn heartbeat(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let (name, words) = (args[1].bytes(), &args[2..]);
    if name.is_empty() || name.len() > MAX_FOLLOWER_NAME_BYTES {
        let expected = format!("1 to {MAX_FOLLOWER_NAME_BYTES} bytes");
        return Err(Error::invalid("follower name", name, &expected).into());
    }
    if matches!(words, [word] if word.bytes().eq_ignore_ascii_case(b"STOP")) {
        let known = ctx.engine().forget_follower(name);
        ctx.reply_int(known.into());
    } else {
        let (heartbeat, limited) = (parse(name, words)?, !ctx.must_obey());
        ctx.engine()
            .hear_heartbeat(ctx.mono(), heartbeat, limited)?;
        ctx.reply_ok();
    }
    ctx.replicate(COMMAND, &args[1..]);
    Ok(())
}

fn parse(name: &[u8], words: &[&Str]) -> Result<Heartbeat, Error> {
    let mut words = Options::new(words, &["LAG", "CHANGES", "GAPS", "LISTS"]);
    let (mut lag, mut heartbeat) = (None, Heartbeat::default());
    let count = |option, text| {
        parse_digits(text).ok_or_else(|| Error::invalid(option, text, "a whole number"))
    };
    while let Some(option) = words.next()? {
        match option {
            "LAG" => lag = Some(args::millis(option, words.value(option)?, 0)?),
            "CHANGES" => heartbeat.changes = count(option, words.value(option)?)?,
            "GAPS" => heartbeat.gaps = count(option, words.value(option)?)?,
            _ => heartbeat.lists = lists(words.rest())?,
        }
    }
    Ok(Heartbeat {
        name: name.into(),
        lag: lag.ok_or_else(|| Error("a heartbeat needs LAG".into()))?,
        ..heartbeat
    })
}

fn lists(names: &[&Str]) -> Result<Vec<Box<[u8]>>, Error> {
    if names.is_empty() || names.len() > MAX_FOLLOWED_LISTS {
        return Err(Error(format!(
            "LISTS takes 1 to {MAX_FOLLOWED_LISTS} names"
        )));
    }
    let name = |word: &&Str| Ok(ListName::parse("LISTS", word.bytes())?.text().into());
    names.iter().map(name).collect()
}

/// Sends the last heartbeats to a replica or an AOF that has just been made.
pub fn repeat_if_due(ctx: &Context) {
    if !ctx.engine().has_heartbeats_to_repeat() {
        return;
    }
    if ctx.writes_paused() {
        return timer::request(ctx, true);
    }
    let heartbeats = ctx.engine().heartbeats_to_repeat(ctx.mono());
    for it in heartbeats {
        let mut words = vec![OwnedStr::new(&it.name)];
        let lag = it.lag.min(MAX_DURATION);
        for (option, number) in [("LAG", lag), ("CHANGES", it.changes), ("GAPS", it.gaps)] {
            words.extend([OwnedStr::new(option), OwnedStr::new(number.to_string())]);
        }
        words.extend((!it.lists.is_empty()).then(|| OwnedStr::new("LISTS")));
        words.extend(it.lists.iter().map(OwnedStr::new));
        ctx.replicate(COMMAND, &Vec::from_iter(words.iter().map(|word| &**word)));
    }
}
