//! `CG.READ`, and the value and the `fresh` that come with any reply.

use cacheguard::engine::time::{Ms, Now};
use cacheguard::engine::{Answer, KeyState};

use super::gate::Passage;
use super::{Ledger, Oracle};
use crate::server::{Content, KeyId, Outcome, Reply, state_of};

impl Ledger {
    /// How long until the value is stale or the null ends. [`Ms::MAX`] is no end.
    pub(super) fn time_left(&self, now: Now) -> Ms {
        let Some(entry) = self.entry else { return 0 };
        let stale = match entry.content {
            Content::Value(_) => self.rules.stale,
            Content::Null => 0,
            _ => return 0,
        };
        (entry.expires_at).map_or(Ms::MAX, |at| at.saturating_sub(now.unix + stale))
    }

    pub(super) fn is_stale(&self, now: Now) -> bool {
        self.rules.stale > 0 && state_of(&self.entry).value().is_some() && self.time_left(now) == 0
    }
}

impl Oracle {
    /// The most by which a refresh may come before the value is stale. A replica times no loads.
    fn longest_ahead(&self, key: KeyId) -> Ms {
        let auto = if self.primary { Ms::MAX - 1 } else { 0 };
        self.keys[key].rules.ahead.unwrap_or(auto)
    }

    pub(super) fn refresh_may_be_due(&self, key: KeyId) -> bool {
        let (ledger, ahead) = (&self.keys[key], self.longest_ahead(key));
        ledger.is_stale(self.now) || (ahead > 0 && ledger.time_left(self.now) <= ahead)
    }

    pub(super) fn check_value_and_fresh(&self, key: KeyId, answer: Answer, reply: Reply) {
        let ledger = &self.keys[key];
        let version = ledger.entry.and_then(|entry| entry.version());
        assert_eq!(reply.version, version, "promise 6: {reply:?}");
        let left = ledger.time_left(self.now);
        let allowed = match answer {
            Answer::Hit if left < Ms::MAX => left.saturating_sub(self.longest_ahead(key))..=left,
            // It ends at `max-null-ttl`.
            Answer::Null if left == Ms::MAX => 0..=left - 1,
            Answer::Hit | Answer::Null => left..=left,
            _ => 0..=0,
        };
        assert!(
            reply.fresh.is_none_or(|fresh| allowed.contains(&fresh)),
            "META: {reply:?} should be fresh for {allowed:?}"
        );
    }

    /// Gives the answer, if a `CG.GET` that follows at once must get the same.
    pub(super) fn read_only(&mut self, key: KeyId, reply: Reply) -> Option<Answer> {
        let passage = self.check_gate(key, reply, true);
        let answer = match reply.outcome {
            Outcome::Answer(answer) => answer,
            Outcome::WrongType => {
                self.check_wrong_type(key);
                return None;
            }
            Outcome::Parked(_) => panic!("CG.READ never waits"),
        };
        self.counts.add_read(answer.name());
        if passage == Passage::Rejected {
            return Some(answer);
        }
        let ledger = &self.keys[key];
        let (state, stale) = (state_of(&ledger.entry), ledger.is_stale(self.now));
        let truthful = match (answer, state) {
            (Answer::Hit, KeyState::Value { .. }) => !stale,
            (Answer::Stale, KeyState::Value { .. }) => stale && self.primary,
            (Answer::Null, KeyState::Null { .. }) => true,
            (Answer::Ask, KeyState::Value { .. }) => {
                self.refresh_may_be_due(key) || (self.primary && ledger.rules.has_hot_ttl)
            }
            (Answer::Ask, _) => state.is_miss(),
            _ => false,
        };
        assert!(truthful, "promise 3: CG.READ says {answer:?} for {state:?}");
        self.check_value_and_fresh(key, answer, reply);
        if answer == Answer::Stale {
            self.check_no_refresh(key, false);
        }
        (self.settled && answer != Answer::Ask).then_some(answer)
    }

    pub(super) fn check_wrong_type(&self, key: KeyId) {
        let state = state_of(&self.keys[key].entry);
        assert!(
            matches!(state, KeyState::Other { .. }),
            "promise 3: WRONGTYPE for {state:?}"
        );
    }
}
