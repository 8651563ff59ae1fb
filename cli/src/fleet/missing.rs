//! Replicas that were seen and are now gone. Outside a cluster, no server remembers them.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::discover::Topology;
use super::{Address, Member};

#[derive(Default)]
pub(super) struct Missing {
    pub remember_for: Duration,
    since: HashMap<Address, Instant>,
}

impl Missing {
    /// The earlier members that `found` lacks, less those that have been missing for too long.
    pub fn update(&mut self, earlier: &[Member], found: &Topology, now: Instant) -> Vec<Address> {
        let gone = earlier.iter().map(|member| &member.address);
        self.since = gone
            .filter(|address| !found.has(address))
            .map(|address| (address.clone(), *self.since.get(address).unwrap_or(&now)))
            .filter(|(_, since)| now - *since < self.remember_for)
            .collect();
        self.since.keys().cloned().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fleet::Role;

    #[test]
    fn the_time_counts_from_when_a_replica_was_last_found() {
        let earlier = [Member {
            role: Role::Replica,
            address: Address::tcp("replica", 1),
        }];
        let (mut missing, start) = (Missing::default(), Instant::now());
        missing.remember_for = Duration::from_secs(10);
        for (second, is_found, kept) in [
            (0, false, 1),
            (9, true, 0),
            (10, false, 1),
            (19, false, 1),
            (20, false, 0),
        ] {
            let found = Topology {
                members: earlier[..usize::from(is_found)].to_vec(),
                ..Topology::default()
            };
            let now = start + Duration::from_secs(second);
            assert_eq!(
                missing.update(&earlier, &found, now).len(),
                kept,
                "{second}"
            );
        }
    }
}
