//! Keeping a ceiling's places free of implied loads that are never ended.
//!
//! Many applications set nothing for an absent row. A flood of such ids would hold every place until
//! its leases lapsed. A ceiling that sees this has *short places* for a while: an implied load keeps
//! its lease, but gives up its place after the time that most loads take.

use std::collections::BTreeMap;

use super::{Flights, LoadId};
use crate::engine::Token;
use crate::engine::plain::LESSON;
use crate::engine::policy::PolicyId;
use crate::engine::time::Ms;

/// What one ceiling has seen of implied loads that were never ended.
#[derive(Default)]
struct Unanswered {
    /// How many have lapsed, and until when more are added to those.
    lapsed: (u64, Ms),
    short_places_until: Ms,
}

#[derive(Default)]
pub(super) struct ShortPlaces {
    /// By the ceiling's id.
    unanswered: BTreeMap<u32, Unanswered>,
}

impl ShortPlaces {
    fn has_short_places(&self, now: Ms, ceiling: u32) -> bool {
        (self.unanswered.get(&ceiling)).is_some_and(|seen| now < seen.short_places_until)
    }

    /// An implied lease has lapsed. True if so many have lately that they would take half the places.
    pub fn note_lapse(&mut self, now: Ms, ceiling: u32, lease: Ms, places: u64) -> bool {
        let (count, until) = &mut self.unanswered.entry(ceiling).or_default().lapsed;
        if now >= *until {
            (*count, *until) = (0, now + lease);
        }
        *count += 1;
        2 * *count >= places
    }

    pub fn remove_ended(&mut self, now: Ms) {
        (self.unanswered).retain(|_, seen| now < seen.lapsed.1.max(seen.short_places_until));
    }

    pub fn records(&self) -> usize {
        self.unanswered.len()
    }
}

impl Flights {
    /// Gives the policy's ceiling short places.
    pub fn shorten_places(&mut self, now: Ms, policy: PolicyId) {
        let ceiling = self.ceilings.id(self.by_policy[policy].ceiling);
        let had_them = self.short_places.has_short_places(now, ceiling);
        self.short_places
            .unanswered
            .entry(ceiling)
            .or_default()
            .short_places_until = now + LESSON;
        if !had_them {
            let holds_place = |id: &LoadId| {
                let load = &self.loads[id];
                load.own_ceiling == ceiling && load.has_place()
            };
            let holders: Vec<LoadId> = (self.loads.all_implied().filter(holds_place)).collect();
            holders.into_iter().for_each(|id| self.cut_place(id));
        }
    }

    /// Says how long a short place would be for an implied load that has just been granted.
    pub fn set_short_place(&mut self, token: Token, span: Ms) {
        let id = LoadId(token.serial);
        let load = &mut self.loads[&id];
        load.short_place = span;
        if load.has_place()
            && self
                .short_places
                .has_short_places(load.granted_at, load.own_ceiling)
        {
            self.cut_place(id);
        }
    }

    fn cut_place(&mut self, id: LoadId) {
        let load = &self.loads[&id];
        self.reschedule(id, load.due.min(load.granted_at + load.short_place));
    }
}
