//! Keeps the allow-lists that the rules' `admit` names.
//!
//! A list that may lack ids is deleted, since a missing list rejects nothing. A list that rejects
//! nothing, for that or any other reason, is built. So Redis itself remembers what is left to do.

mod build;
mod plan;

use std::time::{Duration, Instant};

use anyhow::Result;
use cacheguard_syntax::ListName;

use super::log::{self, Repeats};
use super::record::KeptList;
use super::shared::Shared;
use super::source::Source;
use crate::fleet::{Fleet, Request};
use crate::text::printable;
use crate::warm::Lists;
use plan::List;
pub use plan::Plan;

const PERIOD: Duration = Duration::from_secs(1);
/// Of the lists of all slots, each round looks at this many, spread over the nodes.
const LISTS_IN_A_ROUND: usize = 256;
/// A build that fails may read a whole table each time.
const LONGEST_PAUSE: Duration = Duration::from_secs(300);

pub struct Keeper {
    fleet: Fleet,
    lists: Vec<Tended>,
    repeats: Repeats,
}

struct Tended {
    list: List,
    keys: Lists,
    must_build: bool,
    /// How many times it has been looked at. The first round also looks at every slot.
    rounds: usize,
    /// After a failure: when that was, and how long to wait.
    backoff: Option<(Instant, Duration)>,
}

impl Keeper {
    /// The state has the lists that were kept until now. `has_gap` if the first batch will be one.
    pub fn new(shared: &Shared, fleet: Fleet, has_gap: bool, must_build: bool) -> Result<Self> {
        let mut keeper = Self {
            fleet,
            lists: Vec::new(),
            repeats: Repeats::default(),
        };
        keeper.follow_policies(shared, has_gap)?;
        for tended in &mut keeper.lists {
            tended.must_build = must_build;
        }
        Ok(keeper)
    }

    pub fn run<S: Source>(mut self, shared: &Shared) -> Result<()> {
        // Until a heartbeat has named a list, it would go on rejecting if the follower died.
        while shared.pause(Duration::MAX, |state| {
            state.announced.as_ref() == Some(&state.lists)
        }) {
            let discards = shared.state().discards;
            for tended in &mut self.lists {
                tended.tend::<S>(shared, &mut self.fleet, discards, &mut self.repeats)?;
            }
            let mut state = shared.state();
            state.are_lists_settled = state.discards == discards;
            drop(state);
            if shared.pause(PERIOD, |_| false) {
                self.follow_policies(shared, false)?;
            }
        }
        Ok(())
    }

    /// Deletes the lists that are no longer kept, and those that have not been kept in this way,
    /// unless a gap is about to.
    fn follow_policies(&mut self, shared: &Shared, has_gap: bool) -> Result<()> {
        let rules = &shared.follower.rules;
        let plan = Plan::read(rules, &mut self.fleet)?;
        for finding in plan.findings.iter().filter(|finding| finding.is_fatal) {
            self.repeats.warn(log::describe(finding));
        }
        let new = Vec::from_iter(plan.lists.iter().map(|list| list.kept(rules)));
        let old = shared.state().lists.clone();
        if new == old && new.len() == self.lists.len() {
            return Ok(());
        }
        let gone = old.iter().filter(|list| !new.contains(list));
        let come = new.iter().filter(|list| !has_gap && !old.contains(list));
        discard(&mut self.fleet, gone.chain(come))?;
        shared.state().lists = new;
        let lists = plan.lists.into_iter().map(Tended::new);
        self.lists = lists.collect::<Result<_>>()?;
        Ok(())
    }
}

impl Tended {
    fn new(list: List) -> Result<Self> {
        Ok(Self {
            keys: named(&list.name)?,
            list,
            must_build: false,
            rounds: 0,
            backoff: None,
        })
    }

    fn tend<S: Source>(
        &mut self,
        shared: &Shared,
        fleet: &mut Fleet,
        discards: u64,
        repeats: &mut Repeats,
    ) -> Result<()> {
        let step = self.keys.names().len().div_ceil(LISTS_IN_A_ROUND);
        self.must_build = self.must_build
            || !self.rejects(fleet, self.rounds % step, step)?
            || (self.rounds == 0 && !self.rejects(fleet, 0, 1)?);
        self.rounds += 1;
        let is_waiting = self
            .backoff
            .is_some_and(|(since, pause)| since.elapsed() < pause);
        if !self.must_build || is_waiting {
            return Ok(());
        }
        match build::build::<S>(shared, fleet, &self.list, discards) {
            Ok(()) => (self.must_build, self.backoff) = (false, None),
            Err(_) if shared.has_ended() || shared.state().discards != discards => {}
            Err(error) => {
                let name = printable(&self.list.name);
                repeats.warn(format!(
                    "will try again to build the list {name}: {error:#}"
                ));
                let pause = self.backoff.map_or(PERIOD, |(_, pause)| 2 * pause);
                self.backoff = Some((Instant::now(), pause.min(LONGEST_PAUSE)));
            }
        }
        Ok(())
    }

    /// Whether it is in force in some of the slots. It may have been flushed or evicted.
    fn rejects(&self, fleet: &mut Fleet, first: usize, step: usize) -> Result<bool> {
        let names = self.keys.names().iter().skip(first).step_by(step);
        let requests = Vec::from_iter(names.map(|name| Request::new("CG.BF.DEBUG", name)));
        let replies = fleet.route_each::<Vec<String>>(&requests)?;
        let is_closed = |lines: &[String]| lines.iter().any(|line| line.ends_with("gate:closed"));
        Ok(replies
            .iter()
            .all(|reply| reply.as_deref().is_ok_and(is_closed)))
    }
}

fn named(name: &str) -> Result<Lists> {
    let parsed = ListName::parse("ALLOW", name.as_bytes())?;
    Ok(match parsed.is_per_slot() {
        true => Lists::per_slot(&parsed, Vec::new()),
        false => Lists::single(name),
    })
}

pub fn discard_all(shared: &Shared, fleet: &mut Fleet) -> Result<()> {
    let lists = shared.state().lists.clone();
    discard(fleet, &lists)?;
    let mut state = shared.state();
    state.discards += 1;
    state.are_lists_settled = false;
    Ok(())
}

/// A key of another type is somebody's data, so it stays. It rejects nothing either.
pub fn discard<'a>(fleet: &mut Fleet, lists: impl IntoIterator<Item = &'a KeptList>) -> Result<()> {
    for list in lists {
        let keys = named(&list.name)?;
        let types = keys.names().iter().map(|name| Request::new("TYPE", name));
        let types: Vec<String> = fleet.route(&Vec::from_iter(types))?;
        let filters = keys.names().iter().zip(types);
        let filters = filters.filter(|(_, kind)| kind == "cg-filter");
        let requests = Vec::from_iter(filters.map(|(name, _)| Request::new("UNLINK", name)));
        fleet.route::<u64>(&requests)?;
    }
    Ok(())
}
