//! Promise 5: the gate rejects what its rules say and nothing else, and audits correct the list.

use cacheguard::engine::watch::Event as Counter;
use cacheguard::engine::{Answer, Rejection};

use super::Oracle;
use crate::server::{KeyId, Outcome, Reply, TokenUse, state_of};

/// What the gate must do with a read.
#[derive(PartialEq, Eq)]
pub(super) enum Passage {
    Rejected,
    Audited,
    Passed,
}

impl Oracle {
    pub(super) fn check_gate(&mut self, key: KeyId, reply: Reply, read_only: bool) -> Passage {
        let ledger = &mut self.keys[key];
        let rules = ledger.rules;
        let mut denial = rules.breaks_id_rule.then_some(Rejection::Id);
        let (mut audited, mut unchecked) = (false, false);
        if rules.allow && state_of(&ledger.entry).is_miss() && !(rules.enforce && denial.is_some())
        {
            unchecked = reply.listed.is_none();
            if reply.listed == Some(false) {
                let (second, count) = &mut self.audits[rules.audit.0];
                if *second != self.now.mono / 1000 {
                    (*second, *count) = (self.now.mono / 1000, 0);
                }
                audited = *count < rules.audit.1;
                // On a primary the `CG.GET` that follows a `CG.READ` uses up the audit.
                *count += u64::from(audited && !(read_only && self.primary));
                denial = denial.or((!audited).then_some(Rejection::Filter));
            }
        }
        ledger.was_audited |= audited;
        let rejection = match reply.outcome {
            Outcome::Answer(Answer::Reject(why)) => Some(why),
            _ => None,
        };
        let expected = denial.filter(|_| rules.enforce);
        assert_eq!(rejection, expected, "promise 5: {reply:?} under {rules:?}");
        if reply.outcome != Outcome::Answer(Answer::Ask) {
            self.counts.add(Counter::WouldReject, denial != expected);
            self.counts.add(Counter::GateOpen, unchecked);
        }
        match (rejection, audited) {
            (Some(_), _) => Passage::Rejected,
            (None, true) => Passage::Audited,
            (None, false) => Passage::Passed,
        }
    }

    /// `listed` is what the list said of the id before the fill and after it.
    pub(super) fn check_audit(&mut self, used: TokenUse, found: bool, listed: [Option<bool>; 2]) {
        let ledger = &self.keys[used.key];
        let added = listed[0] != listed[1];
        assert!(
            !added || (found && ledger.was_audited),
            "promise 5: {used:?} added an id without an audit that found its row"
        );
        let mut grants = ledger.grants.iter();
        let must_add = grants.any(|grant| {
            grant.token == used.token && grant.audited && grant.must_be_good(self.now.mono)
        });
        assert!(
            !(must_add && found && ledger.rules.allow && listed[1] == Some(false)),
            "promise 5: the audit of {used:?} did not correct the list"
        );
        self.counts.add(Counter::FalseReject, added);
    }
}
