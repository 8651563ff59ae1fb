//! A random policy for the world's keys: as text for the engine, and as fields for the oracle.

use cacheguard::engine::time::Ms;
use fastrand::Rng;

use super::PlainWorld;

#[derive(Debug)]
pub struct Policy {
    pub plain: bool,
    pub wait: Ms,
    pub absent: bool,
    pub checks_ids: bool,
    pub lease: Ms,
    pub drain: Ms,
    pub max_loads: usize,
    pub max_wait: Ms,
    pub stale: Ms,
    pub ahead: Ms,
    /// The other fields, as text.
    rest: String,
}

impl Policy {
    pub fn random(rng: &mut Rng) -> Self {
        let rest = [
            ["NULLTTL 50ms", "NULLTTL 2s", "NULLTTL 30s"],
            ["TTL 100ms", "TTL 1s", "TTL never"],
            ["MARKERS no", "MARKERS yes", "MARKERS yes"],
            ["HOT 5 HOTTTL 2s", "JITTER 0", "JITTER 50%"],
        ];
        Self {
            plain: true,
            wait: rng.choice([0, 30, 100, 100, 900, 900]).unwrap(),
            absent: rng.bool(),
            checks_ids: rng.u8(..4) == 0,
            lease: rng.choice([50, 400, 5000, 5000]).unwrap(),
            drain: rng.choice([0, 300, 10_000]).unwrap(),
            max_loads: rng.choice([0, 0, 0, 1, 2, 5]).unwrap(),
            max_wait: rng.choice([0, 0, 0, 20, 2000]).unwrap(),
            stale: rng.choice([0, 0, 200]).unwrap(),
            ahead: rng.choice([0, 50]).unwrap(),
            rest: rest.map(|choices| rng.choice(choices).unwrap()).join(" "),
        }
    }

    /// When a `SET` is overdue, from its reader's nil.
    pub fn overdue_after(&self) -> Ms {
        self.lease + self.drain
    }

    fn text(&self) -> String {
        let Self {
            wait,
            lease,
            drain,
            max_loads,
            max_wait,
            stale,
            ahead,
            rest,
            ..
        } = self;
        let plain = if self.plain { "yes" } else { "no" };
        let absent = if self.absent { "ABSENT ________" } else { "" };
        let id_rule = if self.checks_ids {
            "IDRULE int IDFIELD -1"
        } else {
            ""
        };
        format!(
            "k* PLAIN {plain} PLAINWAIT {wait}ms LEASE {lease}ms DRAIN {drain}ms {rest} {absent} \
             MAXLOADS {max_loads} MAXWAIT {max_wait}ms STALE {stale}ms AHEAD {ahead}ms {id_rule}"
        )
    }
}

impl PlainWorld {
    pub(super) fn configure(&mut self) {
        // Another prefix comes and goes, so that the engine numbers the policies anew.
        let other = self.rng.choice(["", "a* MAXLOADS 1;"]).unwrap();
        let text = format!(
            "{other} {}; {}",
            self.policy.text(),
            self.sabotage.further_policy
        );
        self.log(format_args!("{text}"));
        let settings = self.server.engine().config().settings.clone();
        self.server.configure(&text, settings);
        self.policy_changed();
    }
}
