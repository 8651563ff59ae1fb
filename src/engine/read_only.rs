//! What `CG.READ` answers: what `CG.GET` would, or `ask` where that might write.

use super::gate::Reader;
use super::read::Age;
use super::time::Now;
use super::watch::Event;
use super::{Answer, Engine, KeyState, ReadOptions};

impl Engine {
    pub fn read_only(&mut self, now: Now, reader: &Reader, state: KeyState) -> Answer {
        let answer = match state {
            KeyState::Value { .. } => self.read_value_only(now, reader, state),
            KeyState::Null { .. } => Answer::Null,
            _ => Answer::Ask,
        };
        let meter = &mut self.policies[reader.policy].meter;
        if answer == Answer::Ask {
            // The `CG.GET` that follows counts all of it.
            if reader.would_reject {
                meter.undo(Event::WouldReject);
            }
        } else {
            if !reader.turned_hot {
                self.traffic.add_heat_quietly(now.mono, reader.key);
            }
            self.traffic.count(now.mono, meter, reader.caller, answer);
        }
        answer
    }

    fn read_value_only(&mut self, now: Now, reader: &Reader, state: KeyState) -> Answer {
        let expires_at = state.expires_at();
        if self.primary && self.hot_extension(now, reader, expires_at).is_some() {
            self.traffic.leave_extension_to_get(now.mono, reader.key);
            return Answer::Ask;
        }
        let age = self.age_of(now, reader, expires_at);
        if age.refresh_due && (!self.primary || self.might_refresh(now, reader, &age, state)) {
            return Answer::Ask;
        }
        age.answer
    }

    fn might_refresh(&mut self, now: Now, reader: &Reader, age: &Age, state: KeyState) -> bool {
        self.meet_some_deadlines(now.mono);
        self.backoffs.left(now, reader.key, state).is_none() && {
            let flight = self.flights.current(now, reader.key, state);
            self.may_refresh(now.mono, reader, age, flight, &ReadOptions::default())
        }
    }
}
