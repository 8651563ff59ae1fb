//! Readers of values that are built from each other across a cluster, and a writer who invalidates
//! them all by one tag.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use cacheguard_harness::{Client, Cluster, Reply, wait_until};

use crate::support::*;

/// A value in each of these slots is built from one in the next, and the last from the database.
const LEVELS: [&str; 3] = ["{f}", "{a}", "{b}"];
const KEYS_PER_LEVEL: usize = 4;

/// Repeats the call until every primary has confirmed it.
#[track_caller]
pub fn invalidate(client: &mut Client, arguments: &str) {
    wait_until("the invalidation is confirmed", || {
        let reply = client.call(format!("CG.INVALIDATE {arguments}"));
        assert!(
            reply == "OK" || reply.error().starts_with("TRYAGAIN"),
            "{reply}"
        );
        reply == "OK"
    });
}

/// The version of the row that a value shows. It loads for itself rather than wait.
fn read(cluster: &Cluster, row: &AtomicU64, level: usize, n: usize) -> u64 {
    let Some(slot) = LEVELS.get(level) else {
        return row.load(SeqCst);
    };
    let reply = cluster.call(format!("CG.GET {slot}{n} LEASE 200"));
    if let Reply::Bulk(_) = &reply.items()[1] {
        return reply.items()[1].text().parse().unwrap();
    }
    let version = read(cluster, row, level + 1, n);
    if status(&reply) == "load" {
        let token = token(&reply, "load");
        cluster.call(format!("CG.FILL {slot}{n} {token} {version} TAGS row"));
    }
    version
}

struct StopOnDrop<'a>(&'a AtomicBool);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.store(true, SeqCst);
    }
}

/// Runs `meanwhile` under this traffic, and fails if a read gets a version older than one whose
/// invalidation had been confirmed. `meanwhile` is given a function that waits for so many writes.
pub fn with_tag_traffic(cluster: &Cluster, meanwhile: impl FnOnce(&dyn Fn(u64))) {
    let [row, confirmed, reads] = [(); 3].map(|()| AtomicU64::new(0));
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        let _stop = StopOnDrop(&stop);
        let reader = || {
            let _stop = StopOnDrop(&stop);
            while !stop.load(SeqCst) {
                let n = reads.fetch_add(1, SeqCst) as usize % KEYS_PER_LEVEL;
                let least = confirmed.load(SeqCst);
                let version = read(cluster, &row, 0, n);
                assert!(
                    version >= least,
                    "read {version} after {least} was confirmed"
                );
            }
        };
        scope.spawn(reader);
        scope.spawn(reader);
        scope.spawn(|| {
            let _stop = StopOnDrop(&stop);
            while !stop.load(SeqCst) {
                let version = row.fetch_add(1, SeqCst) + 1;
                invalidate(
                    &mut cluster.nodes[version as usize % 3].client(),
                    "TAGS row",
                );
                confirmed.store(version, SeqCst);
                let enough = reads.load(SeqCst) + 3 * KEYS_PER_LEVEL as u64;
                wait_until("values are cached again", || {
                    reads.load(SeqCst) > enough || stop.load(SeqCst)
                });
            }
        });
        let run_for = |writes| {
            let end = confirmed.load(SeqCst) + writes;
            wait_until("the writer goes on", || {
                confirmed.load(SeqCst) >= end || stop.load(SeqCst)
            });
        };
        run_for(2);
        meanwhile(&run_for);
    });
    let clients = &mut cluster.nodes[..3]
        .iter()
        .map(|node| node.client())
        .collect::<Vec<_>>();
    assert!(
        clients
            .iter_mut()
            .map(|client| stat(client, "hit"))
            .sum::<i64>()
            > 0
    );
    invalidate(&mut clients[0], "TAGS row");
    for client in clients {
        wait_until("the sweep is done", || stat(client, "tagged_values") == 0);
    }
}
