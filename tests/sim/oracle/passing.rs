//! `CG.PASS`: for `NULLTTL`, or until the key is written, every reader gets a lease of its own.

use cacheguard::engine::time::Ms;
use cacheguard::engine::watch::Event as Counter;

use super::Oracle;
use crate::server::TokenUse;

/// Until when a key's readers must load side by side, and until when they may.
#[derive(Default)]
pub(super) struct Passing {
    certain_until: Ms,
    possible_until: Ms,
}

impl Passing {
    pub fn is_certain(&self, now: Ms) -> bool {
        now < self.certain_until
    }

    pub fn is_possible(&self, now: Ms) -> bool {
        now < self.possible_until
    }

    pub fn may_have_ended(&mut self) {
        self.certain_until = 0;
    }

    pub fn end(&mut self) {
        *self = Self::default();
    }
}

impl Oracle {
    pub(super) fn passed(&mut self, used: TokenUse) {
        self.counts.add(Counter::Pass, used.accepted);
        self.handed_back(used);
        if used.accepted {
            let ledger = &mut self.keys[used.key];
            let until = self.now.mono + ledger.rules.null_ttl;
            ledger.passing = Passing {
                certain_until: until,
                possible_until: until,
            };
            (ledger.grants.iter_mut()).for_each(|grant| grant.side_by_side = true);
        }
    }
}
