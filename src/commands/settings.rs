//! The `cacheguard.*` settings.

use super::state::state;
use crate::engine::policy::Policies;
use crate::engine::time::{Clock, MAX_DURATION};
use crate::engine::{Config, Error};
use crate::host::{Context, Filtering, Flag, Number, Text};
use crate::node::{Host, pools};

macro_rules! number {
    ($name:literal, $field:ident, $range:expr, $bytes:literal) => {
        Number {
            name: $name,
            min: *$range.start(),
            max: *$range.end(),
            bytes: $bytes,
            get: |ctx| state(ctx).staged.settings.$field,
            set: |ctx, value| state(ctx).staged.settings.$field = value,
        }
    };
}

const UNLIMITED: u64 = i64::MAX as u64;

static NUMBERS: [Number; 6] = [
    number!(
        c"max-null-ttl",
        max_null_ttl_seconds,
        1..=MAX_DURATION / 1000,
        false
    ),
    number!(c"max-null-markers", max_null_markers, 0..=UNLIMITED, false),
    number!(c"max-flights", max_flights, 1..=UNLIMITED, false),
    number!(
        c"max-tracking-bytes",
        max_tracking_bytes,
        0..=UNLIMITED,
        true
    ),
    number!(c"max-filter-bytes", max_filter_bytes, 1..=UNLIMITED, true),
    number!(c"alert-window", alert_window_seconds, 1..=86_400, false),
];

static FLAGS: [Flag; 4] = [
    Flag {
        name: c"bf-aliases",
        only_at_load: true,
        get: |ctx| state(ctx).staged.settings.bf_aliases,
        set: |ctx, value| state(ctx).staged.settings.bf_aliases = value,
    },
    Flag {
        name: c"trust-snapshots",
        only_at_load: true,
        get: |ctx| state(ctx).staged.settings.trust_snapshots,
        set: |ctx, value| state(ctx).staged.settings.trust_snapshots = value,
    },
    Flag {
        name: c"trust-failovers",
        only_at_load: false,
        get: |ctx| state(ctx).staged.settings.trust_failovers,
        set: |ctx, value| state(ctx).staged.settings.trust_failovers = value,
    },
    Flag {
        name: c"plain-commands",
        only_at_load: false,
        get: |ctx| state(ctx).staged.settings.plain_commands,
        set: |ctx, value| state(ctx).staged.settings.plain_commands = value,
    },
];

static TEXTS: [Text; 2] = [
    Text {
        name: c"policies",
        secret: false,
        get: |ctx| state(ctx).staged.policies.text().into(),
        set: |ctx, text| {
            Policies::parse(text).map(|policies| state(ctx).staged.policies = policies)
        },
    },
    Text {
        name: c"secret",
        secret: true,
        get: |ctx| state(ctx).staged.settings.secret.clone(),
        set: |ctx, text| {
            state(ctx).staged.settings.secret = text.to_vec();
            Ok(())
        },
    },
];

pub fn load(ctx: &Context) -> Result<(), String> {
    ctx.load_settings(&NUMBERS, &FLAGS, &TEXTS, |ctx| {
        let staged = state(ctx).staged.clone();
        install(ctx, staged)
    })
}

/// Puts a configuration in force, if it is valid as a whole.
pub fn install(ctx: &Context, config: Config) -> Result<(), Error> {
    ctx.engine().configure(ctx.mono(), config.clone())?;
    pools::update(ctx);
    let guards_any = ctx.engine().guards_any_plain();
    ctx.set_filtering(match config.settings.plain_commands {
        false => Filtering::Never,
        true if guards_any => Filtering::Always,
        true => Filtering::ForOwnKeys,
    });
    let state = &mut *state(ctx);
    state.plain_users.start_again();
    state.staged = config;
    state.policies_digest.take();
    Ok(())
}
