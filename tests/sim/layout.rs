//! Random policies: as text for the engine, and worked out separately for the oracle.

use std::fmt::Write;

use cacheguard::engine::time::Ms;
use fastrand::Rng;

/// Shortest first. The third inherits from the second, and all from the first.
const PREFIXES: [&str; 4] = ["", "a:", "a:x:", "b:"];

/// What one prefix sets, of the fields that the promises depend on.
#[derive(Debug, Clone, Default)]
pub struct Declared {
    pub stale: Option<Ms>,
    pub lease: Option<Ms>,
    pub drain: Option<Ms>,
    pub max_loads: Option<u64>,
    pub markers: Option<bool>,
    /// The other fields, as text.
    rest: String,
}

/// Those fields as they apply to one key.
#[derive(Debug, Clone, Copy)]
pub struct Rules {
    pub stale: Ms,
    pub lease: Ms,
    pub drain: Ms,
    /// The prefix that sets `MAXLOADS`, and the number.
    pub ceiling: Option<(usize, u64)>,
    pub markers: bool,
}

#[derive(Debug, Clone)]
pub struct Layout(pub [Declared; PREFIXES.len()]);

fn maybe<T: Copy>(rng: &mut Rng, choices: &[T]) -> Option<T> {
    rng.bool().then(|| choices[rng.usize(..choices.len())])
}

impl Declared {
    fn random(rng: &mut Rng) -> Self {
        let ttls = ["40ms", "300ms", "300ms", "2s", "never"];
        let mut rest = format!("TTL {}", rng.choice(ttls).unwrap());
        for choices in [
            &["AHEAD 0", "AHEAD auto", "AHEAD 100ms"][..],
            &["JITTER 0", "JITTER 50%"],
            &["NULLTTL 30ms", "NULLTTL 500ms"],
            &["BACKOFF 0", "BACKOFF 10ms"],
            &["HOT 5 HOTTTL 3s", "HOT 20 HOTTTL never", "HOT 1000"],
        ] {
            write!(rest, " {}", maybe(rng, choices).unwrap_or("")).unwrap();
        }
        Self {
            stale: maybe(rng, &[0, 50, 1000, 100_000]),
            lease: maybe(rng, &[5, 50, 50, 400]),
            drain: maybe(rng, &[0, 30, 30, 300, 70_000]),
            max_loads: maybe(rng, &[0, 1, 2, 3, 5]),
            markers: maybe(rng, &[true, false]),
            rest,
        }
    }
}

impl Layout {
    pub fn random(rng: &mut Rng) -> Self {
        Self(PREFIXES.map(|_| Declared::random(rng)))
    }

    pub fn change_one(&mut self, rng: &mut Rng) {
        self.0[rng.usize(..PREFIXES.len())] = Declared::random(rng);
    }

    pub fn key_name(rng: &mut Rng, number: usize) -> String {
        format!("{}{number}", rng.choice(PREFIXES).unwrap())
    }

    pub fn text(&self) -> String {
        let mut text = String::new();
        for (prefix, declared) in PREFIXES.iter().zip(&self.0) {
            write!(text, "{prefix}* {}", declared.rest).unwrap();
            for (field, number, unit) in [
                ("STALE", declared.stale, "ms"),
                ("LEASE", declared.lease, "ms"),
                ("DRAIN", declared.drain, "ms"),
                ("MAXLOADS", declared.max_loads, ""),
            ] {
                if let Some(number) = number {
                    write!(text, " {field} {number}{unit}").unwrap();
                }
            }
            text += match declared.markers {
                Some(true) => " MARKERS yes; ",
                Some(false) => " MARKERS no; ",
                None => "; ",
            };
        }
        text
    }

    pub fn rules(&self, key: &str) -> Rules {
        let mut rules = Rules {
            stale: 0,
            lease: 5000,
            drain: 10_000,
            ceiling: None,
            markers: true,
        };
        for (owner, declared) in self.0.iter().enumerate() {
            if key.starts_with(PREFIXES[owner]) {
                rules = Rules {
                    stale: declared.stale.unwrap_or(rules.stale),
                    lease: declared.lease.unwrap_or(rules.lease),
                    drain: declared.drain.unwrap_or(rules.drain),
                    ceiling: (declared.max_loads)
                        .map_or(rules.ceiling, |max| (max > 0).then_some((owner, max))),
                    markers: declared.markers.unwrap_or(rules.markers),
                };
            }
        }
        rules
    }
}
