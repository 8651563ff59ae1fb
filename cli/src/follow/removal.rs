//! `--drop`: removes what a follower has made in the database and in Redis.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use redis::cmd;

use super::lists::Plan;
use super::record::{Claim, KeptList, LEASE, Store};
use super::rules::Rules;
use super::shared::GLANCE;
use super::source::{Setup, Source};
use super::{block_on, lists, log};
use crate::fleet::Fleet;
use crate::text::printable;

/// The database goes first: its slot is what can fill a disk, so it goes even if Redis is down.
pub fn remove<S: Source>(
    rules: &Rules,
    setup: &Setup,
    store: &Store,
    mut fleet: Result<Fleet>,
) -> Result<()> {
    let (name, start) = (&setup.name, Instant::now());
    let mut record = None;
    while let Ok(fleet) = &mut fleet {
        if let Claim::Taken(found) = store.take(fleet)? {
            record = found;
            break;
        }
        // The lease of a follower that was killed ends by itself.
        ensure!(
            start.elapsed() < 2 * LEASE,
            "a process still follows as {name}; stop it, and any that stands by"
        );
        thread::sleep(GLANCE);
    }
    for thing in block_on(S::remove(setup))? {
        log::say(format!("Removed {thing}."));
    }
    let mut fleet = fleet?;
    if let Some(record) = &record {
        remove_lists(&mut fleet, &record.lists)?;
    }
    let stop = cmd("CG.HEARTBEAT").arg(name).arg("STOP").take();
    let was_known = fleet
        .ask_primaries(|node| node.query(&stop))?
        .contains(&true);
    if was_known && record.is_none() {
        // The record was evicted.
        let lists = Plan::read(rules, &mut fleet)?.lists;
        remove_lists(
            &mut fleet,
            &Vec::from_iter(lists.iter().map(|list| list.kept(rules))),
        )?;
    }
    store.remove(&mut fleet)?;
    log::say(match was_known || record.is_some() {
        true => format!("Removed the follower {name} from Redis."),
        false => format!("Redis has no follower named {name}."),
    });
    Ok(())
}

/// Nothing adds new rows to them any more, and without their follower the nodes would trust them.
fn remove_lists(fleet: &mut Fleet, kept: &[KeptList]) -> Result<()> {
    for list in kept {
        lists::discard(fleet, [list])?;
        let list = printable(&list.name);
        log::say(format!("Removed the list {list}, so it rejects nothing."));
    }
    Ok(())
}
