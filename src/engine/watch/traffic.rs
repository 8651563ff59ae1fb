//! What is watched across all policies: hot keys, suspects, and the windows for alerts.

use super::{HotKeys, Meter, Suspects};
use crate::engine::policy::{PolicyState, PolicyTable, show_prefix};
use crate::engine::time::{Clock, Ms, Now};
use crate::engine::{Answer, Key, KeyRef};

/// Keys turn hot rarely, and a `CG.GET` follows its `CG.READ` at once.
const MAX_ASKED: usize = 16;
const ASKED_FOR: Ms = 2000;

pub(in crate::engine) struct Traffic {
    pub hot: HotKeys,
    pub suspects: Suspects,
    /// The counts of deleted policies, so that the totals never fall.
    pub retired: Meter,
    window_start: Option<Ms>,
    /// Keys that turned hot in a `CG.READ`, which left `HOTTTL` to the next `CG.GET`, and when.
    asked: Vec<(Key, Ms)>,
}

impl Traffic {
    pub fn new(seed: u64) -> Self {
        Self {
            hot: HotKeys::new(seed),
            suspects: Suspects::new(!seed),
            retired: Meter::default(),
            window_start: None,
            asked: Vec::new(),
        }
    }

    /// Counts a read in its key's heat. True if the key has just turned hot.
    #[inline(always)]
    pub fn add_heat(&mut self, clock: &impl Clock, policy: &PolicyState, key: KeyRef) -> bool {
        self.hot.due() && (self.hot).sample(clock.mono(), key.db, key.name, policy.policy.hot)
    }

    /// For a read that could not act on the key's turning hot. It leaves that to a later one.
    pub fn add_heat_quietly(&mut self, now: Ms, key: KeyRef) {
        if self.hot.due() {
            self.hot.count(now, key.db, key.name);
        }
    }

    pub fn leave_extension_to_get(&mut self, now: Ms, key: KeyRef) {
        if self.asked.len() < MAX_ASKED {
            self.asked.push((key.into(), now));
        }
    }

    /// Whether a `CG.READ` has left this key's `HOTTTL` to be set. True only once.
    #[inline(always)]
    pub fn take_extension(&mut self, key: KeyRef) -> bool {
        let found = self
            .asked
            .iter()
            .position(|(asked, _)| asked.as_ref() == key);
        found.map(|index| self.asked.swap_remove(index)).is_some()
    }

    /// Records a reader's final answer.
    pub fn count(&mut self, now: Ms, meter: &mut Meter, caller: Option<&[u8]>, answer: Answer) {
        if let Some(status) = answer.status() {
            meter.count(status);
        }
        if let (Some(caller), Answer::Null | Answer::Reject(_)) = (caller, answer) {
            self.suspects.note(now, caller);
        }
    }

    pub fn retire(&mut self, meter: Meter) {
        self.retired.absorb(&meter.retire());
    }

    /// Housekeeping. Gives the alerts that are due, as JSON.
    pub fn tick(&mut self, now: Now, window: Ms, policies: &mut PolicyTable) -> Vec<String> {
        self.hot.tick(now.mono);
        self.asked.retain(|(_, at)| now.mono < at + ASKED_FOR);
        let start = *self.window_start.get_or_insert(now.mono);
        if now.mono < start + window {
            return Vec::new();
        }
        // Windows start at even intervals though ticks come late, unless a whole one was missed.
        self.window_start = Some(if now.mono < start + 2 * window {
            start + window
        } else {
            now.mono
        });
        let alerts = policies.iter_mut().filter_map(|(_, state)| {
            let alert = state
                .meter
                .close_window(window, state.policy.in_campaign(now.unix))?;
            Some(alert.json(show_prefix(&state.prefix)))
        });
        alerts.collect()
    }
}
