//! Statistics, alerts, hot keys, suspects and bans.

use super::args;
use super::state::state;
use crate::engine::policy::{parse_prefix, show_prefix};
use crate::engine::time::{Clock, parse_digits, parse_positive_duration};
use crate::engine::watch::{Event, Status};
use crate::engine::{Error, Report, quote};
use crate::host::{Context, Info, Refusal, Str, log_warning, panics};
use crate::node::Host;

const ALERT_CHANNEL: &str = "cacheguard:alerts";
const DEFAULT_TOP: usize = 10;

enum Figure {
    Count(u64),
    Word(&'static str),
    Ratio(f64),
    Unknown,
}

fn figures(report: &Report) -> Vec<(&'static str, Figure)> {
    let meter = &report.meter;
    let load_time = |percent| {
        meter
            .load_percentile(percent)
            .map_or(Figure::Unknown, Figure::Count)
    };
    let ratio = |ratio: Option<f64>| ratio.map_or(Figure::Unknown, Figure::Ratio);
    let rates = meter.rates();
    let statuses = Status::ALL
        .iter()
        .map(|status| (status.name(), Figure::Count(meter.status(*status))));
    let events = Event::ALL
        .iter()
        .map(|event| (event.name(), Figure::Count(meter.event(*event))));
    let others = [
        ("loads", Figure::Count(report.loads)),
        ("waiters", Figure::Count(report.waiters)),
        ("places", Figure::Count(report.places)),
        ("max_places", Figure::Count(report.max_places)),
        ("level", Figure::Word(meter.level().name())),
        ("load_ms_p50", load_time(50)),
        ("load_ms_p90", load_time(90)),
        ("load_ms_p99", load_time(99)),
        ("hit_rate", ratio(rates.hit_rate)),
        ("null_ratio", ratio(rates.null_ratio)),
        ("baseline_hit_rate", ratio(rates.baseline_hit_rate)),
        ("baseline_null_ratio", ratio(rates.baseline_null_ratio)),
    ];
    let of_node = (report.of_node.iter()).map(|(name, count)| (*name, Figure::Count(*count)));
    statuses
        .chain(events)
        .chain(others)
        .chain(of_node)
        .collect()
}

pub fn stats(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let report = match args {
        [_] => ctx.engine().total_report(),
        [_, prefix] => {
            let report = ctx.engine().report(parse_prefix(prefix.bytes())?);
            report.ok_or_else(|| {
                Refusal::new(format!(
                    "no policy has the prefix {}",
                    quote(prefix.bytes())
                ))
            })?
        }
        _ => return Err(Refusal::Arity),
    };
    let mut figures = figures(&report);
    let followers = (args.len() == 1).then(|| ctx.engine().report_followers(ctx.mono()));
    let of_followers = followers.iter().flat_map(|followers| followers.figures);
    figures.extend(of_followers.map(|(name, count)| (name, Figure::Count(count))));
    ctx.reply_map(figures.len() + 1 + usize::from(followers.is_some()));
    for (name, figure) in figures {
        ctx.reply_bulk(name);
        match figure {
            Figure::Count(count) => ctx.reply_int(count),
            Figure::Word(word) => ctx.reply_bulk(word),
            Figure::Ratio(ratio) => ctx.reply_double(ratio),
            Figure::Unknown => ctx.reply_nil(),
        }
    }
    // These are users' text, so they are left out of `INFO`.
    if let Some(followers) = followers {
        ctx.reply_bulk("slowest_follower");
        ctx.reply_optional(followers.slowest, Context::reply_bulk);
    }
    ctx.reply_bulk("ceiling");
    ctx.reply_optional(
        report.ceiling.as_deref().map(show_prefix),
        Context::reply_bulk,
    );
    Ok(())
}

pub fn info(ctx: &Context, info: &Info) {
    let state = &mut *state(ctx);
    let engine = state.node.engine();
    for (name, figure) in figures(&engine.total_report()) {
        match figure {
            Figure::Count(count) => info.field(name, count),
            Figure::Word(word) => info.field(name, word),
            Figure::Ratio(ratio) => info.field(name, ratio),
            Figure::Unknown => {}
        }
    }
    for (name, count) in engine.report_followers(ctx.mono()).figures {
        info.field(name, count);
    }
    let policies = &engine.config().policies;
    info.field("flights", engine.open_flights());
    info.field("null_markers", engine.usage().null_markers());
    info.field("tracking_bytes", engine.usage().bytes());
    info.field("max_tracking_bytes", engine.budget_bytes());
    info.field("policies", policies.prefixes().len());
    info.field(
        "policies_digest",
        state.policies_digest.get_or_init(|| policies.digest()),
    );
    info.field("panics", panics());
}

pub fn raise(ctx: &Context, alert: &str) {
    log_warning(&format!("alert {alert}"));
    ctx.publish(ALERT_CHANNEL, alert);
}

pub fn hot(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    reply_pairs(ctx, &ctx.engine().hot_keys(ctx.mono(), how_many(args)?));
    Ok(())
}

pub fn suspects(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    reply_pairs(ctx, &ctx.engine().suspects(ctx.mono(), how_many(args)?));
    Ok(())
}

pub fn ban(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    let (caller, ms) = (
        args::caller(args[1].bytes())?,
        parse_positive_duration("duration", args[2].bytes())?,
    );
    ctx.engine()
        .gate()
        .bans
        .ban(ctx.mono(), caller, ms)
        .map_err(Refusal::new)?;
    ctx.reply_ok();
    Ok(())
}

pub fn unban(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    ctx.reply_int(
        ctx.engine()
            .gate()
            .bans
            .unban(ctx.mono(), args[1].bytes())
            .into(),
    );
    Ok(())
}

pub fn bans(ctx: &Context, _: &[&Str]) -> Result<(), Refusal> {
    reply_pairs(ctx, &ctx.engine().gate().bans.list(ctx.mono()));
    Ok(())
}

fn how_many(args: &[&Str]) -> Result<usize, Refusal> {
    match args {
        [_] => Ok(DEFAULT_TOP),
        [_, count] => match parse_digits(count.bytes()) {
            Some(count) => Ok(count as usize),
            None => Err(Error::invalid("count", count.bytes(), "a whole number").into()),
        },
        _ => Err(Refusal::Arity),
    }
}

fn reply_pairs(ctx: &Context, pairs: &[(Vec<u8>, u64)]) {
    ctx.reply_array(pairs.len());
    for (name, number) in pairs {
        ctx.reply_array(2);
        ctx.reply_bulk(name);
        ctx.reply_int(*number);
    }
}
