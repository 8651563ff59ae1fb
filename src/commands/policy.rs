//! `CG.POLICY`. Policies belong to this node, so nothing here is replicated.

use super::settings;
use crate::engine::policy::{Field, Policies, parse_prefix, show_prefix};
use crate::engine::{Config, Error};
use crate::host::{Context, Refusal, Str};
use crate::node::Host;

const HELP: &[&str] = &[
    "CG.POLICY <subcommand> [<arg> ...]. Subcommands are:",
    "SET <prefix> <field> <value> [<field> <value> ...]",
    "    Merge fields into the policy for the keys that start with <prefix>.",
    "GET <prefix>",
    "    Show every field as it applies under <prefix>, inherited ones included.",
    "DEL <prefix> [<field> ...]",
    "    Remove the fields, or the whole policy.",
    "LIST",
    "    Show the prefixes that have a policy.",
    "CHECK <policies>",
    "    Validate a value for cacheguard.policies without applying it, and show its canonical form.",
    "USERS [<policies>]",
    "    Show the ACL users whose plain commands would be refused, with the rules that they lack.",
    "HELP",
    "    Print this help.",
];

pub fn set(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, _, prefix, fields @ ..] = args else {
        return Err(Refusal::Arity);
    };
    edit(ctx, |policies| policies.set(prefix.bytes(), fields))?;
    ctx.reply_ok();
    Ok(())
}

pub fn del(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let [_, _, prefix, fields @ ..] = args else {
        return Err(Refusal::Arity);
    };
    let prefix = parse_prefix(prefix.bytes())?;
    let fields: Vec<Field> = fields
        .iter()
        .map(|field| Field::parse(field.bytes()))
        .collect::<Result<_, _>>()?;
    let removed = edit(ctx, |policies| Ok(policies.remove(prefix, &fields)))?;
    ctx.reply_int(removed as u64);
    Ok(())
}

fn edit<T>(
    ctx: &Context,
    change: impl FnOnce(&mut Policies) -> Result<T, Error>,
) -> Result<T, Error> {
    let mut config = ctx.engine().config().clone();
    let result = change(&mut config.policies)?;
    settings::install(ctx, config)?;
    Ok(result)
}

pub fn get(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let prefix = parse_prefix(args[2].bytes())?;
    let engine = ctx.engine();
    ctx.reply_map(Field::ALL.len());
    for field in Field::ALL {
        ctx.reply_bulk(field.name().to_ascii_lowercase());
        let setting = engine.config().policies.effective(prefix, *field);
        ctx.reply_optional(setting.map(|setting| setting.text()), Context::reply_bulk);
    }
    Ok(())
}

pub fn list(ctx: &Context, _: &[&Str]) -> Result<(), Refusal> {
    let engine = ctx.engine();
    let prefixes = engine.config().policies.prefixes();
    ctx.reply_array(prefixes.len());
    prefixes.for_each(|prefix| ctx.reply_bulk(show_prefix(prefix)));
    Ok(())
}

pub fn check(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let engine = ctx.engine();
    let config = Config {
        policies: Policies::parse(args[2].bytes())?,
        settings: engine.config().settings.clone(),
    };
    engine.check_config(&config)?;
    ctx.reply_bulk(config.policies.text());
    Ok(())
}

pub fn help(ctx: &Context, _: &[&Str]) -> Result<(), Refusal> {
    let fields: Vec<&str> = Field::ALL.iter().map(|field| field.name()).collect();
    ctx.reply_array(HELP.len() + 1);
    HELP.iter().for_each(|line| ctx.reply_bulk(line));
    ctx.reply_bulk(format!("Fields are: {}", fields.join(" ")));
    Ok(())
}
