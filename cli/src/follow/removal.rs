//! `--drop`: removes what a follower has made in the database and in Redis.

use std::thread;
use std::time::Instant;

use anyhow::{Result, ensure};
use redis::cmd;

use super::record::{Claim, LEASE, Store};
use super::shared::GLANCE;
use super::source::{Setup, Source};
use super::{block_on, lists, log};
use crate::fleet::Fleet;
use crate::text::printable;

/// The database goes first: its slot is what can fill a disk, so it goes even if Redis is down.
pub fn remove<S: Source>(setup: &Setup, store: &Store, mut fleet: Result<Fleet>) -> Result<()> {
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
    // Nothing adds new rows to them any more, and the nodes are about to forget that.
    for list in record.iter().flat_map(|record| &record.lists) {
        lists::discard(&mut fleet, [list])?;
        let list = printable(&list.name);
        log::say(format!("Removed the list {list}, so it rejects nothing."));
    }
    let stop = cmd("CG.HEARTBEAT").arg(name).arg("STOP").take();
    let known = fleet.ask_primaries(|node| node.query::<bool>(&stop))?;
    store.remove(&mut fleet)?;
    log::say(match record.is_some() || known.contains(&true) {
        true => format!("Removed the follower {name} from Redis."),
        false => format!("Redis has no follower named {name}."),
    });
    Ok(())
}
