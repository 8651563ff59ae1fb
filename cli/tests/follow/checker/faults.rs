//! What can fail in the middle of a round.

use std::thread;
use std::time::Duration;

use cacheguard_harness::{PATIENCE, Server, wait_until};

use super::Checker;
use crate::cache::{Cache, set_node_timeout};
use crate::follower::signal;

/// Nothing can be waited for while a server is frozen. Any length is a fair test.
const FREEZE: Duration = Duration::from_millis(700);

#[derive(Clone, Copy, Debug)]
pub enum Fault {
    None,
    KillFollower,
    FreezeFollower,
    KillDatabase,
    RestartDatabase,
    FreezeDatabase,
    FreezeRedis,
    /// It starts again from a snapshot that lacks the round's invalidations.
    KillRedis,
    /// A replica takes over from a primary that lives on.
    FailOver,
    /// A replica takes over from a primary that is gone for good.
    LosePrimary,
    MoveSlots,
}

impl Fault {
    pub const OF_ONE_SERVER: [Self; 7] = [
        Self::KillFollower,
        Self::FreezeFollower,
        Self::KillDatabase,
        Self::RestartDatabase,
        Self::FreezeDatabase,
        Self::FreezeRedis,
        Self::KillRedis,
    ];
}

impl Checker {
    pub(super) fn inflict(&mut self, fault: Fault) {
        let (database, cache) = (&mut self.shop.database, &mut self.shop.cache);
        match fault {
            Fault::None => {}
            Fault::KillFollower => {
                self.follower = None;
                self.traffic.wait_for_writes();
                self.follower = Some(self.spawn_follower());
            }
            Fault::FreezeFollower => {
                let follower = self.follower.as_mut().unwrap();
                follower.signal("STOP");
                self.traffic.wait_for_writes();
                follower.signal("CONT");
            }
            Fault::KillDatabase => {
                database.kill();
                database.start_again(&[]);
            }
            Fault::RestartDatabase => {
                database.shut_down();
                database.start_again(&[]);
            }
            Fault::FreezeDatabase => {
                database.freeze();
                thread::sleep(FREEZE);
                database.thaw();
            }
            Fault::FreezeRedis => {
                signal(cache.server(0).pid(), "STOP");
                self.traffic.wait_for_writes();
                signal(cache.server(0).pid(), "CONT");
            }
            Fault::KillRedis => {
                cache.server(0).client().ok("SAVE");
                self.traffic.wait_for_writes();
                cache.server(0).restart();
            }
            Fault::FailOver => fail_over(cache),
            Fault::LosePrimary => lose_primary(cache),
            Fault::MoveSlots => {
                let Cache::Cluster(cluster) = cache else {
                    panic!("only a cluster has slots");
                };
                cluster.move_slots(5461..=5960, 1, 2);
            }
        }
        self.traffic.wait_for_writes();
    }
}

fn fail_over(cache: &Cache) {
    let Cache::Cluster(cluster) = cache else {
        panic!("a Sentinel leaves two primaries for a while, which readers cannot tell apart");
    };
    cluster.fail_over(2, 5);
}

/// It is the one that the follower's URL names, if that names a server.
fn lose_primary(cache: &mut Cache) {
    cache.server(0).kill();
    let takes_over = |replica: &Server| {
        // A Sentinel closes the connections of the server that it promotes.
        wait_until("the replica takes over", || {
            let role = replica.client().try_call("ROLE");
            role.is_ok_and(|role| role.items()[0] == "master")
        });
    };
    match cache {
        Cache::Single(_) => panic!("it has no replica"),
        Cache::Sentinel(sentinel, servers) => {
            let name = Cache::PRIMARY_NAME;
            sentinel
                .client()
                .ok(format!("SENTINEL SET {name} down-after-milliseconds 1000"));
            takes_over(&servers[1]);
        }
        Cache::Cluster(cluster) => {
            set_node_timeout(&cluster.nodes[1..], Duration::from_secs(3));
            takes_over(&cluster.nodes[3]);
            set_node_timeout(&cluster.nodes[1..], PATIENCE);
        }
    }
}
