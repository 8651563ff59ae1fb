//! Watches for changes among the nodes that the other threads would not meet.

use std::collections::{BTreeSet, HashMap};
use std::sync::{MutexGuard, PoisonError};
use std::time::Duration;

use anyhow::{Result, ensure};
use redis::cmd;

use super::log;
use super::shared::Shared;
use crate::fleet::{Address, Fleet};

const PERIOD: Duration = Duration::from_secs(1);

/// A cluster at one moment.
#[derive(Default)]
pub struct Look {
    owners: HashMap<u16, Address>,
    /// The primaries that have unconfirmed values.
    doubtful: BTreeSet<Address>,
}

/// A primary that a Sentinel has replaced may not know it yet, and a cluster may have grown.
pub fn run(shared: &Shared, mut fleet: Fleet) -> Result<()> {
    let primaries = fleet.primaries();
    while shared.pause(PERIOD, |_| false) {
        if fleet.rediscover().is_err() {
            continue;
        }
        ensure!(
            fleet.primaries() == primaries,
            "Redis has other primaries now"
        );
        pass_doubt_on(shared, &mut fleet)?;
    }
    Ok(())
}

/// A value that is unconfirmed since a gap would be a hit on the node that its slot moves to.
pub fn pass_doubt_on(shared: &Shared, fleet: &mut Fleet) -> Result<()> {
    if !fleet.is_cluster() {
        return Ok(());
    }
    let mut last = last_look(shared);
    let doubtful = fleet.ask_primaries(|node| {
        let info = node.info(&["cacheguard"])?;
        let has_some = info
            .get("cacheguard_unconfirmed")
            .is_some_and(|keys| keys != "0");
        Ok(has_some.then(|| node.address.clone()))
    })?;
    // The owners come second, since a node is no longer doubtful once its last such key has left.
    if fleet.rediscover().is_err() {
        return Ok(());
    }
    let now = Look {
        owners: fleet.owners().clone(),
        doubtful: doubtful.into_iter().flatten().collect(),
    };
    for heir in now.heirs_of_doubt(&last) {
        fleet.node(heir)?.query::<()>(&cmd("CG.RECONFIRM"))?;
        log::say(format!(
            "{heir} has gained a slot with unconfirmed values, so its values are loaded again."
        ));
    }
    *last = now;
    Ok(())
}

/// Every primary has just been made to doubt its values, which may move before the next look.
pub fn note_gap(shared: &Shared, fleet: &Fleet) {
    last_look(shared).doubtful.extend(fleet.primaries());
}

fn last_look(shared: &Shared) -> MutexGuard<'_, Look> {
    let last = shared.follower.last_look.lock();
    last.unwrap_or_else(PoisonError::into_inner)
}

impl Look {
    fn heirs_of_doubt(&self, last: &Self) -> BTreeSet<&Address> {
        let was_doubtful =
            |old: &Address| last.doubtful.contains(old) || self.doubtful.contains(old);
        let gained = self.owners.iter().filter(|(slot, owner)| {
            let old = last.owners.get(slot);
            old.is_some_and(|old| old != *owner && was_doubtful(old))
        });
        gained.map(|(_, owner)| owner).collect()
    }
}
