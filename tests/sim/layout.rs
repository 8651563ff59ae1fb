//! Random policies: as text for the engine, and worked out separately for the oracle.

use std::fmt::Write;

use cacheguard::engine::time::Ms;
use fastrand::Rng;

/// Shortest first. The third inherits from the second, and all from the first.
pub const PREFIXES: [&str; 4] = ["", "a:", "a:x:", "b:"];

/// What one prefix sets, of the fields that the promises depend on.
#[derive(Debug, Clone, Default)]
pub struct Declared {
    pub stale: Option<Ms>,
    /// `Some(None)` is `AHEAD auto`.
    pub ahead: Option<Option<Ms>>,
    pub null_ttl: Option<Ms>,
    pub lease: Option<Ms>,
    pub drain: Option<Ms>,
    pub max_loads: Option<u64>,
    /// Pools are named by numbers.
    pub pool: Option<u64>,
    pub max_wait: Option<Ms>,
    pub markers: Option<bool>,
    /// `IDRULE int`, which refuses the id 0, or `IDRULE any`.
    pub id_rule: Option<bool>,
    pub allow: Option<bool>,
    pub audit: Option<u64>,
    pub enforce: Option<bool>,
    hot_ttl: Option<&'static str>,
    /// The other fields, as text.
    rest: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Ceiling {
    /// A single bit, for the pool or else the prefix that sets `MAXLOADS`.
    pub id: u8,
    pub max_loads: u64,
}

/// Those fields as they apply to one key.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub stale: Ms,
    /// `None` for `AHEAD auto`.
    pub ahead: Option<Ms>,
    pub null_ttl: Ms,
    pub lease: Ms,
    pub drain: Ms,
    pub ceiling: Option<Ceiling>,
    pub max_wait: Ms,
    pub markers: bool,
    pub breaks_id_rule: bool,
    pub allow: bool,
    /// The prefix that sets `AUDIT`, and the number.
    pub audit: (usize, u64),
    pub enforce: bool,
    pub has_hot_ttl: bool,
}

#[derive(Debug, Clone)]
pub struct Layout {
    pub prefixes: [Declared; PREFIXES.len()],
    /// The gate and `MAXWAIT` turn readers away before they reach other rules, so most layouts
    /// leave them out.
    has_gate: bool,
    has_max_wait: bool,
}

fn maybe<T: Copy>(rng: &mut Rng, choices: &[T]) -> Option<T> {
    rng.bool().then(|| choices[rng.usize(..choices.len())])
}

impl Layout {
    pub fn random(rng: &mut Rng) -> Self {
        let mut layout = Self {
            prefixes: Default::default(),
            has_gate: rng.u8(..3) == 0,
            has_max_wait: rng.u8(..3) == 0,
        };
        layout.prefixes = PREFIXES.map(|_| layout.random_policy(rng));
        layout
    }

    fn random_policy(&self, rng: &mut Rng) -> Declared {
        let ttls = ["40ms", "300ms", "300ms", "2s", "never"];
        let mut rest = format!("IDFIELD -1 TTL {}", rng.choice(ttls).unwrap());
        for choices in [
            &["JITTER 0", "JITTER 50%"][..],
            &["BACKOFF 0", "BACKOFF 10ms"],
            &["HOT 5", "HOT 20", "HOT 1000"],
        ] {
            write!(rest, " {}", maybe(rng, choices).unwrap_or("")).unwrap();
        }
        Declared {
            stale: maybe(rng, &[0, 50, 1000, 100_000]),
            ahead: maybe(rng, &[Some(0), None, Some(100)]),
            null_ttl: maybe(rng, &[30, 500]),
            lease: maybe(rng, &[5, 50, 50, 400]),
            drain: maybe(rng, &[0, 30, 30, 300, 70_000]),
            max_loads: maybe(rng, &[0, 1, 2, 3, 5]),
            pool: maybe(rng, &[0, 0, 1]).filter(|_| rng.bool()),
            max_wait: maybe(rng, &[0, 5, 40, 500]).filter(|_| self.has_max_wait),
            markers: maybe(rng, &[true, false]),
            id_rule: maybe(rng, &[true, false]).filter(|_| self.has_gate),
            allow: maybe(rng, &[true, true, false]).filter(|_| self.has_gate),
            audit: maybe(rng, &[0, 1, 5]),
            enforce: maybe(rng, &[true, false]),
            hot_ttl: maybe(rng, &["3s", "never"]).filter(|_| rng.bool()),
            rest,
        }
    }

    pub fn change_one(&mut self, rng: &mut Rng) {
        self.prefixes[rng.usize(..PREFIXES.len())] = self.random_policy(rng);
    }

    pub fn key_name(rng: &mut Rng, id: usize) -> String {
        format!("{}{id}", rng.choice(PREFIXES).unwrap())
    }

    pub fn text(&self) -> String {
        let ms = |ms: Ms| format!("{ms}ms");
        let number = |number: u64| number.to_string();
        let either = |yes: &'static str, no| move |flag| if flag { yes } else { no }.to_owned();
        let mut text = String::new();
        for (prefix, set) in PREFIXES.iter().zip(&self.prefixes) {
            write!(text, "{prefix}* {}", set.rest).unwrap();
            for (field, value) in [
                ("STALE", set.stale.map(ms)),
                ("AHEAD", set.ahead.map(|by| by.map_or("auto".into(), ms))),
                ("NULLTTL", set.null_ttl.map(ms)),
                ("LEASE", set.lease.map(ms)),
                ("DRAIN", set.drain.map(ms)),
                ("MAXLOADS", set.max_loads.map(number)),
                ("POOL", set.pool.map(number)),
                ("MAXWAIT", set.max_wait.map(ms)),
                ("MARKERS", set.markers.map(either("yes", "no"))),
                ("IDRULE", set.id_rule.map(either("int", "any"))),
                ("ALLOW", set.allow.map(either("ids:{}", "\"\""))),
                ("AUDIT", set.audit.map(number)),
                ("ENFORCE", set.enforce.map(either("yes", "no"))),
                ("HOTTTL", set.hot_ttl.map(String::from)),
            ] {
                if let Some(value) = value {
                    write!(text, " {field} {value}").unwrap();
                }
            }
            text += "; ";
        }
        text
    }

    /// `None` if the prefix inherits its ceiling.
    fn declared_ceiling(&self, prefix: usize) -> Option<Option<Ceiling>> {
        let declared = &self.prefixes[prefix];
        let (bit, max_loads) = match declared.pool {
            None => (prefix, declared.max_loads?),
            Some(pool) => {
                let members = self.prefixes.iter().filter(|set| set.pool == Some(pool));
                let limits = members.filter_map(|set| set.max_loads.filter(|max| *max > 0));
                (PREFIXES.len() + pool as usize, limits.min().unwrap_or(0))
            }
        };
        let id = 1 << bit;
        Some((max_loads > 0).then_some(Ceiling { id, max_loads }))
    }

    pub fn rules(&self, key: &str) -> Rules {
        let mut rules = Rules {
            stale: 0,
            ahead: None,
            null_ttl: 30_000,
            lease: 5000,
            drain: 10_000,
            ceiling: None,
            max_wait: 0,
            markers: true,
            breaks_id_rule: false,
            allow: false,
            audit: (0, 0),
            enforce: true,
            has_hot_ttl: false,
        };
        for (prefix, set) in self.prefixes.iter().enumerate() {
            if key.starts_with(PREFIXES[prefix]) {
                rules = Rules {
                    stale: set.stale.unwrap_or(rules.stale),
                    ahead: set.ahead.unwrap_or(rules.ahead),
                    null_ttl: set.null_ttl.unwrap_or(rules.null_ttl),
                    lease: set.lease.unwrap_or(rules.lease),
                    drain: set.drain.unwrap_or(rules.drain),
                    ceiling: self.declared_ceiling(prefix).unwrap_or(rules.ceiling),
                    max_wait: set.max_wait.unwrap_or(rules.max_wait),
                    markers: set.markers.unwrap_or(rules.markers),
                    breaks_id_rule: (set.id_rule)
                        .map_or(rules.breaks_id_rule, |int| int && key.ends_with('0')),
                    allow: set.allow.unwrap_or(rules.allow),
                    audit: set.audit.map_or(rules.audit, |count| (prefix, count)),
                    enforce: set.enforce.unwrap_or(rules.enforce),
                    has_hot_ttl: rules.has_hot_ttl || set.hot_ttl.is_some(),
                };
            }
        }
        rules
    }
}
