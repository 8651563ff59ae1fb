//! The ACL users whose plain commands would be refused.
//!
//! The server checks a command's permissions after the filter has renamed it. So a user who was given
//! `GET` by name, or on Redis 7.0 by category, needs ours as well.

use std::collections::BTreeMap;

use super::{GET, OTHERS};
use crate::commands::state::state;
use crate::engine::policy::{Field, Policies, Setting};
use crate::engine::quote;
use crate::engine::time::{Clock, Ms};
use crate::host::{Context, OwnedStr, Refusal, Str, log_warning};
use crate::node::Host;

/// No event tells of a new user or rule.
const ROUND_INTERVAL: Ms = 10_000;
/// One cron checks users until its clock has moved on this far.
const SLICE: Ms = 2;
/// Keeps a check short however many policies there are.
const MOST_PREFIXES: usize = 32;

#[derive(Default)]
pub struct Watch {
    next_round: Ms,
    /// The users that this round has yet to check.
    unchecked: Vec<Vec<u8>>,
    /// The last warning about each user.
    logged: BTreeMap<Vec<u8>, String>,
}

impl Watch {
    pub fn start_again(&mut self) {
        (self.next_round, self.unchecked) = (0, Vec::new());
    }
}

/// Keys that the user may have, to try its rules on. A pattern matches its own text, unless that has
/// brackets.
fn sample_keys(ctx: &Context, user: &[u8], prefixes: &[Vec<u8>]) -> Vec<Vec<u8>> {
    let under = |prefix: &Vec<u8>| [prefix, &b"1"[..]].concat();
    prefixes
        .iter()
        .map(under)
        .chain(ctx.key_patterns(user))
        .collect()
}

fn plain_prefixes(policies: &Policies) -> Vec<Vec<u8>> {
    policies
        .plain_prefixes()
        .take(MOST_PREFIXES)
        .map(Vec::from)
        .collect()
}

/// Whether the user may run the server's command `own` on one of the keys, and not ours for it.
fn lacks(ctx: &Context, user: &[u8], (own, ours): (&str, &str), keys: &[&Vec<u8>]) -> bool {
    let (user, one) = (OwnedStr::new(user), OwnedStr::new("1"));
    let count = match own {
        "set" => 3,
        "setex" | "psetex" => 4,
        _ => 2,
    };
    let may_run = |name: &str, key: &[u8]| {
        let args: [&Str; 4] = [&OwnedStr::new(name), &OwnedStr::new(key), &one, &one];
        ctx.may_run(&user, &args[..count]) == Some(true)
    };
    (keys.iter().find(|key| may_run(own, key))).is_some_and(|key| !may_run(ours, key))
}

/// The rules that the user lacks for those of the keys that have `PLAIN yes`.
fn lacking_rules(
    ctx: &Context,
    user: &[u8],
    keys: &[Vec<u8>],
    policies: &Policies,
) -> Option<String> {
    let is_plain =
        |key: &&Vec<u8>| policies.effective(key, Field::Plain) == Some(Setting::Plain(true));
    let keys: Vec<&Vec<u8>> = keys.iter().filter(is_plain).collect();
    let commands = [("get", GET)].into_iter().chain(OTHERS);
    let lacking = commands.filter(|command| lacks(ctx, user, *command, &keys));
    let rules: Vec<String> = lacking.map(|(_, ours)| format!("+{ours}")).collect();
    (!rules.is_empty()).then(|| rules.join(" "))
}

fn warning(ctx: &Context, user: &[u8]) -> Option<String> {
    // The engine must not be borrowed while the server runs a command.
    let prefixes = plain_prefixes(&ctx.engine().config().policies);
    let keys = sample_keys(ctx, user, &prefixes);
    if let Some(rules) = lacking_rules(ctx, user, &keys, &ctx.engine().config().policies) {
        return Some(format!(
            "plain commands on keys with PLAIN yes: give it {rules}"
        ));
    }
    let fails =
        !ctx.own_keys().is_empty() && lacks(ctx, user, ("get", GET), &Vec::from_iter(&keys));
    fails.then(|| format!("GET of a name that holds a marker or a tagged value: give it +{GET}"))
}

/// Names such users in the log, a few at each cron.
pub fn log_if_due(ctx: &Context) {
    let began = ctx.mono();
    let is_idle = |watch: &Watch| watch.unchecked.is_empty() && began >= watch.next_round;
    if is_idle(&state(ctx).plain_users) && ctx.is_filtering() {
        let users = ctx.user_names();
        let watch = &mut state(ctx).plain_users;
        watch.logged.retain(|user, _| users.contains(user));
        watch.unchecked = users;
    }
    while ctx.mono() < began + SLICE {
        let Some(user) = state(ctx).plain_users.unchecked.pop() else {
            return;
        };
        let (warning, watch) = (warning(ctx, &user), &mut state(ctx).plain_users);
        watch.next_round = began + ROUND_INTERVAL;
        if let Some(warning) = warning.filter(|warning| watch.logged.get(&user) != Some(warning)) {
            log_warning(&format!(
                "the ACL user {} is refused {warning}",
                quote(&user)
            ));
            watch.logged.insert(user, warning);
        }
    }
}

/// `CG.POLICY USERS`.
pub fn list(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let policies = match args {
        [_, _] => ctx.engine().config().policies.clone(),
        [_, _, text] => Policies::parse(text.bytes())?,
        _ => return Err(Refusal::Arity),
    };
    let prefixes = plain_prefixes(&policies);
    let users = if prefixes.is_empty() {
        Vec::new()
    } else {
        ctx.user_names()
    };
    let lacking = |user: Vec<u8>| {
        let rules = lacking_rules(ctx, &user, &sample_keys(ctx, &user, &prefixes), &policies)?;
        Some((user, rules))
    };
    let refused: Vec<_> = users.into_iter().filter_map(lacking).collect();
    ctx.reply_map(refused.len());
    for (user, rules) in refused {
        ctx.reply_bulk(user);
        ctx.reply_bulk(rules);
    }
    Ok(())
}
