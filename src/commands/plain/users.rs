//! The ACL users whose plain commands would be refused under `PLAIN`.
//!
//! The server checks a command's permissions after the filter has renamed it. So a user who was given
//! `GET` by name, or on Redis 7.0 by category, needs ours as well.

use super::{GET, OTHERS};
use crate::commands::state::state;
use crate::engine::policy::{Field, Policies, Setting};
use crate::engine::quote;
use crate::engine::time::{Clock, Ms};
use crate::host::{Context, OwnedStr, Refusal, Str, log_warning};
use crate::node::Host;

/// No event tells of a new user or rule.
const CHECK_INTERVAL: Ms = 10_000;
/// Keeps a check short however many policies there are.
const MOST_PREFIXES: usize = 32;

/// A user's name, and the rules that it lacks.
type Refused = Vec<(Vec<u8>, String)>;

#[derive(Default)]
pub struct Watch {
    pub next_check: Ms,
    logged: Refused,
}

fn refused(ctx: &Context, policies: &Policies) -> Refused {
    let prefixes: Vec<&[u8]> = policies.plain_prefixes().take(MOST_PREFIXES).collect();
    if prefixes.is_empty() {
        return Vec::new();
    }
    let is_plain =
        |key: &Vec<u8>| policies.effective(key, Field::Plain) == Some(Setting::Plain(true));
    let lacking = |(user, patterns): (OwnedStr, Vec<Vec<u8>>)| {
        // A pattern matches its own text, unless that has brackets.
        let keys = (prefixes.iter().map(|prefix| [prefix, &b"1"[..]].concat())).chain(patterns);
        let keys: Vec<OwnedStr> = keys.filter(is_plain).map(OwnedStr::new).collect();
        let is_refused = |(own, ours): &(&str, &str)| {
            let may_run = |name, key| may_run(ctx, &user, (name, own), key);
            (keys.iter().find(|key| may_run(own, key))).is_some_and(|key| !may_run(ours, key))
        };
        let commands = [("get", GET)].into_iter().chain(OTHERS).filter(is_refused);
        let rules: Vec<String> = commands.map(|(_, ours)| format!("+{ours}")).collect();
        (!rules.is_empty()).then(|| (user.bytes().to_vec(), rules.join(" ")))
    };
    ctx.users().into_iter().filter_map(lacking).collect()
}

/// `name` is the server's command `own`, or ours that stands for it.
fn may_run(ctx: &Context, user: &Str, (name, own): (&str, &str), key: &Str) -> bool {
    let (name, one) = (OwnedStr::new(name), OwnedStr::new("1"));
    let count = match own {
        "set" => 3,
        "setex" | "psetex" => 4,
        _ => 2,
    };
    ctx.may_run(user, &[&name, key, &one, &one][..count]) == Some(true)
}

/// Names such users in the log, when there are new ones.
pub fn log_if_due(ctx: &Context) {
    if ctx.mono() < state(ctx).plain_users.next_check {
        return;
    }
    // The engine must not be borrowed while the server runs a command.
    let policies = {
        let engine = ctx.engine();
        (engine.guards_any_plain()).then(|| engine.config().policies.clone())
    };
    let refused = policies.map_or(Vec::new(), |policies| refused(ctx, &policies));
    let watch = &mut state(ctx).plain_users;
    for (user, rules) in refused.iter().filter(|user| !watch.logged.contains(user)) {
        log_warning(&format!(
            "the ACL user {} is refused plain commands on keys with PLAIN yes: give it {rules}",
            quote(user)
        ));
    }
    (watch.next_check, watch.logged) = (ctx.mono() + CHECK_INTERVAL, refused);
}

/// `CG.POLICY USERS`.
pub fn list(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let policies = match args {
        [_, _] => ctx.engine().config().policies.clone(),
        [_, _, text] => Policies::parse(text.bytes())?,
        _ => return Err(Refusal::Arity),
    };
    let refused = refused(ctx, &policies);
    ctx.reply_map(refused.len());
    for (user, rules) in refused {
        ctx.reply_bulk(user);
        ctx.reply_bulk(rules);
    }
    Ok(())
}
