//! `MAXLOADS auto`: the search for the number of places at which a database completes the most.
//!
//! While the places are all in use, the search measures a *round* of loads, tries a higher or a lower
//! limit for another round, and keeps the better of the two. By Little's law the loads completed in a
//! second are the places divided by the load time, so it compares the change in load time with the
//! change in places. That is far less noisy than counting, and needs no time that was measured on
//! an idle database. Steps grow while trials succeed and shrink when they fail.

mod round;
mod stall;
mod usual;

use std::f64::consts::LN_2;

use crate::engine::time::Micros;
use round::{Classes, Round};
use stall::Stalls;
use usual::{DRIFT, Usual};

const FIRST_LIMIT: u64 = 32;

/// Steps are logarithms: the limit moves by a fifth at least, and at most doubles or halves.
const LEAST_STEP: f64 = 0.18;
const LONGEST_STEP: f64 = LN_2;
/// Widely spread load times hide a short step, so the least grows with their standard deviation.
const STEP_PER_SPREAD: f64 = 0.25;
/// A round has a load for each place, and at least this many.
const LEAST_LOADS: f64 = 12.0;
/// Quick loads end in bunches, as their process gets the CPU, so a round also lasts this long.
const LEAST_SPAN: Micros = 20_000;
/// A round goes on until its standard error is this part of the step that it is to judge.
const PRECISION: f64 = 0.22;
/// A mistake in a long step costs more, so it is judged as closely as one of this length.
const LONGEST_JUDGED_STEP: f64 = 0.4;
/// How many ends for each place are left out after a change, for each unit of variance.
const SETTLING: f64 = 1.5;
/// A trial is given up before that if it is worse by so many standard errors.
const CLEAR: f64 = 3.0;
/// Once the limit is found, the trials each way are spaced so that they lose this share of the loads.
const TRIAL_COST: f64 = 0.025;
/// How many rounds a node must end, with no word from the one that leads, to take over.
const ROUNDS_TO_LEAD: u32 = 4;
/// A change in load time by this logarithm, under one limit, means that the database has changed.
const CHANGE: f64 = 0.35;

/// Twice the places pay if loads take less than two to this power times as long. For slow loads that
/// asks for 15% more completed. Quick loads harm nobody by running together, and queueing them
/// has a cost, so they are held back only if fewer are completed.
const SLOW_LOADS_TOLERANCE: f64 = 0.8;
const QUICK_LOADS_TOLERANCE: f64 = 1.0;
const QUICK: Micros = 15_000;
const SLOW: Micros = 60_000;
/// While each place completes a load this often, a full ceiling doubles at once. Such times are
/// mostly the client's own, and it takes longer over readers that were queued. A ceiling that nobody
/// has asked for allows for much more of that, since no database is in danger at such speed.
const HARMLESS: Micros = 400;
const HARMLESS_BY_DEFAULT: Micros = 25_000;
/// Where several ceilings guard one database, each gains by taking from the others. So loads that
/// are far slower than usual get more places only if that hardly slows them.
const CROWDED_TOLERANCE: f64 = 0.12;

/// Tries for each completed load: next to no failures, and so many that fewer places are tried first.
const FEW_TRIES: f64 = 1.05;
const MANY_TRIES: f64 = 1.25;
/// The limit is halved when loads fail and none has been completed for this long, or two load times.
const LEAST_FAILING_SPAN: Micros = 250_000;
/// Only a trial brings the limit under this.
const LEAST_UNTRIED: u64 = 4;
/// After so long with places to spare, the search starts again with long steps.
const PAUSE: Micros = 10_000_000;

/// A load that has ended.
#[derive(Debug, Clone, Copy)]
pub struct Ended {
    pub started: Micros,
    /// Loads with the same number are alike in cost.
    pub prefix: usize,
    pub end: End,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum End {
    Completed,
    Failed,
    /// Its reader has gone, or its lease has lapsed.
    Abandoned,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Phase {
    Rest,
    /// The limit is on trial against this one.
    Trial {
        from: u64,
    },
    /// Another node has set the limit, and this one takes over after so many more rounds.
    Follow(u32),
}

#[derive(Debug, Clone)]
pub struct AutoLimit {
    least: u64,
    most: u64,
    harmless: Micros,
    limit: u64,
    phase: Phase,
    upward: bool,
    step: f64,
    /// How many loads must end before the next trial downward, and before the next one upward.
    waits: [u64; 2],
    /// The last trial showed that more places complete no more loads.
    found: bool,
    /// Whether the last trial that was kept went upward. `None` until a trial of this search has ended.
    raised: Option<bool>,
    /// How many decisions this node has made.
    decisions: u64,
    /// How long a new limit takes to be in force everywhere.
    delay: Micros,

    /// The loads that began after `round_from`, and ran while the ceiling was busy.
    round: Round,
    round_from: Micros,
    /// When `round` was last emptied.
    counted_from: Micros,
    /// The loads that were quickest to end under the present limit have been left out.
    settled: bool,
    /// The most places that were taken in this round.
    peak: u64,
    /// What was measured under the limit that is not on trial.
    base: Option<Round>,
    /// When every place was last taken or, in a trial upward, more than before it.
    busy_at: Option<Micros>,
    completed_at: Micros,

    classes: Classes,
    usual: Usual,
    stalls: Stalls,
}

impl AutoLimit {
    pub fn new(least: u64, most: u64, is_default: bool) -> Self {
        Self {
            least,
            most,
            harmless: if is_default {
                HARMLESS_BY_DEFAULT
            } else {
                HARMLESS
            },
            limit: FIRST_LIMIT.clamp(least, most),
            phase: Phase::Rest,
            upward: true,
            step: LONGEST_STEP,
            waits: [0; 2],
            found: false,
            raised: None,
            decisions: 0,
            delay: 0,
            round: Round::default(),
            round_from: 0,
            counted_from: 0,
            settled: false,
            peak: 0,
            base: None,
            busy_at: None,
            completed_at: 0,
            classes: Classes::default(),
            usual: Usual::default(),
            stalls: Stalls::default(),
        }
    }

    pub fn limit(&self) -> u64 {
        self.limit
    }

    /// Whether more places have been tried, and completed no more loads.
    pub fn is_found(&self) -> bool {
        self.found
    }

    pub fn was_full_since(&self, since: Micros) -> bool {
        self.busy_at.is_some_and(|at| at >= since)
    }

    /// Whether it has grown because no load ends, and none has ended since.
    pub fn is_stalled(&self) -> bool {
        self.stalls.is_stalled()
    }

    pub fn decisions(&self) -> u64 {
        self.decisions
    }

    pub fn set_delay(&mut self, delay: Micros) {
        self.delay = delay;
    }

    pub fn set_bounds(&mut self, now: Micros, least: u64, most: u64) {
        if (self.least, self.most) != (least, most) {
            (self.least, self.most) = (least, most);
            self.restart(now, self.limit);
        }
    }

    /// Takes the decision of another node that shares the ceiling.
    pub fn follow(&mut self, now: Micros, limit: u64, found: bool) {
        self.restart(now, limit);
        (self.phase, self.found) = (Phase::Follow(ROUNDS_TO_LEAD), found);
        self.step = LEAST_STEP;
    }

    /// A load has taken a place, and `taken` are now in use.
    pub fn load_started(&mut self, now: Micros, taken: u64) {
        self.peak = self.peak.max(taken);
        self.stalls.load_started(now);
        let busy = match self.phase {
            Phase::Trial { from } => self.limit.min(from + 1),
            _ => self.limit,
        };
        if taken < busy {
            return;
        }
        let paused = |at| now > at + PAUSE && now > at + 8 * self.typical();
        if self.busy_at.is_none_or(paused) {
            (self.step, self.waits, self.found) = (LONGEST_STEP, [0; 2], false);
            self.raised = None;
            if self.phase == Phase::Rest {
                self.base = None;
            }
        }
        self.busy_at = Some(now);
    }

    /// `taken` counts that load too. `here` is how many of the places this node has.
    pub fn load_ended(&mut self, now: Micros, load: Ended, taken: u64, here: u64) {
        let (age, failed) = (now.saturating_sub(load.started), load.end != End::Completed);
        // A reader that gave up on a slow query has timed out. One that left sooner says nothing.
        if load.end == End::Abandoned && age < SLOW.max(self.typical()) {
            return;
        }
        if let Some(limit) = self.stalls.load_ended(now, load.started, failed) {
            self.jump(now, limit);
        }
        if !failed {
            self.completed_at = now;
        }
        let (class, took) = (self.classes.of(load.prefix), (!failed).then_some(age));
        if self.busy_at.is_none_or(|at| at < load.started) {
            match self.usual.add_quiet(class, took, taken <= LEAST_UNTRIED) {
                Some(true) => {
                    self.jump(now, taken.min(self.limit));
                    self.busy_at = Some(now);
                }
                Some(false) => self.stalls.lose_patience(),
                None => {}
            }
        } else if load.started >= self.round_from {
            self.round.add(class, took);
            let least_loads = (here.min(self.peak) as f64).max(LEAST_LOADS);
            if self.is_harmless(now, least_loads) {
                self.double(now);
            } else if !self.answer_failures(now, least_loads) {
                self.consider_round(now, least_loads);
            }
        }
    }

    /// Every place is held, and readers wait.
    pub fn readers_wait(&mut self, now: Micros) {
        if self.limit < self.most
            && let Some(limit) = self.stalls.readers_wait(now, self.limit, self.typical())
        {
            self.jump(now, limit);
        }
    }

    fn typical(&self) -> Micros {
        let known = self.base.as_ref().map(Round::typical);
        (known.or_else(|| self.usual.typical())).unwrap_or_else(|| self.round.typical())
    }

    fn set_limit(&mut self, now: Micros, limit: u64) {
        // A load that has begun in this very microsecond may be one too many for a lower limit.
        self.round_from = now + self.delay + Micros::from(limit < self.limit);
        self.counted_from = self.round_from;
        self.limit = limit.clamp(self.least, self.most);
        (self.round, self.settled, self.peak) = (Round::default(), false, 0);
    }

    /// Forgets the search so far.
    fn restart(&mut self, now: Micros, limit: u64) {
        self.set_limit(now, limit);
        (self.phase, self.base, self.found) = (Phase::Rest, None, false);
        (self.upward, self.raised, self.step) = (true, None, LONGEST_STEP);
        self.waits = [0; 2];
    }

    /// Sets a limit with no trial.
    fn jump(&mut self, now: Micros, limit: u64) {
        self.decisions += 1;
        self.restart(now, limit);
    }

    /// It goes by the clock and not by the loads that have ended, so that slow ones which hold most
    /// of the places count too.
    fn is_harmless(&self, now: Micros, least_loads: f64) -> bool {
        let (round, span) = (&self.round, now.saturating_sub(self.counted_from));
        round.completed >= least_loads
            && (self.peak >= self.limit && self.limit < self.most)
            && round.tries() < MANY_TRIES
            && span as f64 * self.limit as f64 <= self.harmless as f64 * round.completed
    }

    fn double(&mut self, now: Micros) {
        let round = self.round;
        self.usual.learn(&round, 0.0);
        self.jump(now, self.limit);
        (self.base, self.raised) = (Some(round), Some(true));
        self.start_trial(now);
    }

    /// Lowers the limit if loads fail so much that a round would not end, or would fail many more, as
    /// when a database refuses further connections. False if they do not.
    fn answer_failures(&mut self, now: Micros, least_loads: f64) -> bool {
        let Round {
            completed, failed, ..
        } = self.round;
        if failed < LEAST_LOADS {
            return false;
        }
        let span = LEAST_FAILING_SPAN.max(2 * self.typical());
        let all_fail =
            failed >= least_loads && now >= self.completed_at.max(self.round_from) + span;
        let began_to_fail =
            failed >= completed && self.base.is_some_and(|base| base.tries() < FEW_TRIES);
        match self.phase {
            Phase::Trial { from } if from < self.limit && (all_fail || began_to_fail) => {
                self.end_trial(now, from, false);
            }
            _ if all_fail => {
                self.jump(now, (self.limit / 2).max(LEAST_UNTRIED.min(self.limit)));
                self.found = true;
            }
            _ => return false,
        }
        true
    }

    /// Ends the round if it has shown enough.
    fn consider_round(&mut self, now: Micros, least_loads: f64) {
        let (round, span) = (&self.round, now.saturating_sub(self.round_from));
        let variance = round.variance();
        // Quick loads end first, so the first ends under a new limit are no fair sample.
        if !self.settled && round.completed >= least_loads * (SETTLING * variance).clamp(0.25, 2.0)
        {
            self.settled = true;
            if SETTLING * variance > 0.25 {
                self.counted_from = now;
                return self.round = Round::default();
            }
        }
        if !self.settled || round.completed < least_loads || span < LEAST_SPAN {
            return;
        }
        let is_precise = |step: f64| {
            round.completed * (PRECISION * step.abs().min(LONGEST_JUDGED_STEP)).powi(2) >= variance
        };
        match (self.phase, &self.base) {
            (Phase::Trial { from }, Some(base)) => {
                let filled = self.peak >= self.limit;
                let step = (self.limit.min(self.peak.max(from)) as f64 / from as f64).ln();
                let gain = self.tolerance(base) * step - cost_of_trial(round, base, step);
                let doubt = CLEAR * round.error(base);
                if gain < -doubt || is_precise((self.limit as f64 / from as f64).ln()) {
                    // If all readers have a place now, they keep it unless that clearly does harm.
                    self.end_trial(now, from, gain > if filled { 0.0 } else { -doubt });
                }
            }
            (_, Some(base)) if has_changed(round, base) => self.end_rest_round(now),
            _ if is_precise(self.step.max(1.0 / self.limit as f64)) => self.end_rest_round(now),
            _ => {}
        }
    }

    fn tolerance(&self, base: &Round) -> f64 {
        if self.usual.is_crowded(base) {
            return CROWDED_TOLERANCE;
        }
        let slowness = (base.typical().clamp(QUICK, SLOW) - QUICK) as f64 / (SLOW - QUICK) as f64;
        QUICK_LOADS_TOLERANCE + (SLOW_LOADS_TOLERANCE - QUICK_LOADS_TOLERANCE) * slowness
    }

    fn end_rest_round(&mut self, now: Micros) {
        let round = std::mem::take(&mut self.round);
        self.counted_from = now;
        self.usual.learn(&round, 0.0);
        self.stalls.lose_patience();
        if let Phase::Follow(left @ 1..) = self.phase {
            return self.phase = Phase::Follow(left - 1);
        }
        self.phase = Phase::Rest;
        self.waits = (self.waits).map(|loads| loads.saturating_sub(round.completed as u64));
        self.decisions += 1;
        match &mut self.base {
            Some(base) => {
                let cost = round.cost_over(base);
                let changed = has_changed(&round, base);
                base.combine(if changed { 0.0 } else { 0.5 }, &round, 1.0);
                if changed {
                    (self.waits, self.upward, self.step) = ([0; 2], cost < 0.0, LONGEST_STEP);
                    self.raised = None;
                }
            }
            None => {
                self.upward = !self.usual.is_slowed(&round) && round.tries() < MANY_TRIES;
                // These may be costlier loads than the usual ones, so crowding is judged from here.
                self.usual.learn(&round, 1.0);
                self.base = Some(round);
            }
        }
        let is_due = |upward: &bool| self.waits[usize::from(*upward)] == 0;
        if let Some(upward) = [self.upward, !self.upward].into_iter().find(is_due) {
            self.upward = upward;
            self.start_trial(now);
        }
    }

    fn start_trial(&mut self, now: Micros) {
        let from = self.limit;
        let to = match self.upward {
            true => ((from as f64 * self.step.exp()).round() as u64).max(from + 1),
            false => ((from as f64 / self.step.exp()).round() as u64).min(from - 1),
        };
        self.set_limit(now, to);
        self.phase = Phase::Trial { from };
        if self.limit == from {
            (self.phase, self.upward) = (Phase::Rest, !self.upward);
        }
    }

    fn end_trial(&mut self, now: Micros, from: u64, keep: bool) {
        let (round, raised) = (self.round, self.limit > from);
        let step = (self.limit as f64 / from as f64).ln();
        self.decisions += 1;
        // If more places pay although it seems crowded, the loads are slower for another reason.
        let is_slower = keep == raised && self.usual.is_crowded(&round);
        (self.usual).learn(&round, if is_slower { DRIFT } else { 0.0 });
        if !keep {
            self.found |= raised;
            let cost = self.base.map_or(0.0, |base| round.cost_over(&base));
            let lost = (cost - step).clamp(0.0, 1.0);
            let rest = (round.completed + round.failed) * lost.exp_m1() / TRIAL_COST;
            self.set_limit(now, from);
            return self.turn(now, rest as u64);
        }
        let confirmed = self.raised != Some(!raised);
        // One step up may be noise, but two in a row mean that there is room.
        self.found = !raised || (self.found && !confirmed);
        (self.base, self.raised, self.waits) = (Some(round), Some(raised), [0; 2]);
        if self.peak < self.limit {
            self.set_limit(now, self.limit);
            return self.phase = Phase::Rest;
        }
        if raised && self.usual.is_crowded(&round) {
            self.step = LEAST_STEP;
        } else if confirmed {
            self.step = (self.step * 1.5).min(LONGEST_STEP);
        }
        self.upward = raised;
        self.start_trial(now);
    }

    /// A step has gained nothing, so the next is the other way, and shorter. If it was short,
    /// it is tried again only after `rest` more loads.
    fn turn(&mut self, now: Micros, rest: u64) {
        self.upward = !self.upward;
        if self.raised.is_none() {
            // The first guess was wrong, so the other way is tried at once, and as far.
            self.raised = Some(self.upward);
            return self.start_trial(now);
        }
        let spread = self.base.map_or(0.0, |base| base.variance().sqrt());
        let least = (STEP_PER_SPREAD * spread).clamp(LEAST_STEP, LONGEST_STEP / 2.0);
        self.phase = Phase::Rest;
        if self.step < 1.2 * least {
            self.waits[usize::from(!self.upward)] = rest;
        }
        self.step = (self.step / 2.0).max(least);
    }
}

/// A process that pauses delays all its running loads, so with few places the geometric mean hardly
/// sees the pauses, and favours still fewer. That matters for quick loads, which therefore get
/// whichever mean speaks for more places.
fn cost_of_trial(round: &Round, base: &Round, step: f64) -> f64 {
    let cost = round.cost_over(base);
    match base.typical().min(round.typical()) < QUICK {
        true if step > 0.0 => cost.min(round.mean_cost_over(base)),
        true => cost.max(round.mean_cost_over(base)),
        false => cost,
    }
}

/// Whether two rounds under one limit differ so much that the database must have changed.
fn has_changed(round: &Round, base: &Round) -> bool {
    round.cost_over(base).abs() > CHANGE + CLEAR * round.error(base)
}
