//! One list for each slot.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::thread;

use cacheguard_harness::{Cluster, wait_until};

use super::*;

/// Ids of untagged keys that fall in a few slots of the first node, so that those lists are busy.
fn ids_by_slot(cluster: &Cluster) -> Vec<(u16, Vec<u64>)> {
    let mut ids = vec![Vec::new(); 6];
    for id in 1..2_000_000u64 {
        let slot =
            crc16::State::<crc16::XMODEM>::calculate(format!("product:{id}").as_bytes()) % 16384;
        if let Some(ids) = ids.get_mut(usize::from(slot)) {
            ids.push(id);
        }
    }
    assert_eq!(cluster.slot(&format!("product:{}", ids[5][0])), 5);
    (0..).zip(ids).collect()
}

fn list_of(cluster: &Cluster, id: u64) -> String {
    let reply = cluster.call(format!("CG.LISTKEY product:{id}"));
    assert_eq!(reply.items()[1].text(), id.to_string());
    reply.items()[0].text()
}

fn status(cluster: &Cluster, id: u64) -> String {
    cluster.call(format!("CG.GET product:{id}")).items()[0].text()
}

#[test]
fn no_real_id_is_rejected_through_a_reshard_with_reads_and_inserts_going_on() {
    let cluster =
        Cluster::start(Server::builder().config("cacheguard.policies \"product: ALLOW ids:{}\""));
    let slots = ids_by_slot(&cluster);
    const WARMED: usize = 20;
    for (slot, ids) in &slots {
        let list = list_of(&cluster, ids[0]);
        assert_eq!(cluster.slot(&list), *slot);
        let token = cluster.call(format!("CG.BF.BEGIN {list} 1e-12 10")).text();
        for id in &ids[..WARMED] {
            cluster.call(format!("CG.BF.ADD {list} {id}")).int();
        }
        assert_eq!(cluster.call(format!("CG.BF.COMMIT {list} {token}")), "OK");
    }

    let (done, rounds) = (AtomicBool::new(false), AtomicU64::new(0));
    // Each slot's last id is never inserted.
    let traffic = || {
        let mut rng = fastrand::Rng::with_seed(12);
        let mut rows = vec![WARMED; slots.len()];
        while !done.load(SeqCst) {
            for ((_, ids), rows) in slots.iter().zip(&mut rows) {
                let new = ids[*rows];
                cluster
                    .call(format!("CG.BF.ADD {} {new}", list_of(&cluster, new)))
                    .int();
                for id in [new, ids[rng.usize(..*rows)]] {
                    cluster.call(format!("DEL product:{id}")).int();
                    assert_ne!(status(&cluster, id), "reject", "product:{id}");
                }
                *rows = (*rows + 1).min(ids.len() - 2);
            }
            rounds.fetch_add(1, SeqCst);
        }
        rows
    };
    let rows = thread::scope(|scope| {
        let traffic = scope.spawn(traffic);
        let reshard = scope.spawn(|| {
            for (from, to) in [(0, 1), (1, 2)] {
                for (slot, _) in &slots {
                    let before = rounds.load(SeqCst);
                    cluster.move_slot(*slot, from, to);
                    wait_until("traffic flows", || rounds.load(SeqCst) > before);
                }
            }
        });
        let resharded = reshard.join();
        done.store(true, SeqCst);
        let rows = traffic.join().unwrap();
        resharded.unwrap();
        rows
    });

    for ((_, ids), rows) in slots.iter().zip(rows) {
        assert_eq!(cluster.owner(&list_of(&cluster, ids[0])), 2);
        for &id in &ids[..rows] {
            cluster.call(format!("DEL product:{id}"));
            assert_eq!(status(&cluster, id), "load");
        }
        assert_eq!(status(&cluster, ids[ids.len() - 1]), "reject");
    }
}

#[test]
fn a_half_moved_slot_rejects_no_real_id_wherever_its_list_is() {
    let cluster =
        Cluster::start(Server::builder().config("cacheguard.policies \"product: ALLOW ids:{}\""));
    let (slot, ids) = &ids_by_slot(&cluster)[0];
    let list = list_of(&cluster, ids[0]);
    let (mut source, mut target) = (cluster.nodes[0].client(), cluster.nodes[1].client());
    build(&mut source, &list, BLOOM, 0..0);
    target.ok(format!(
        "CLUSTER SETSLOT {slot} IMPORTING {}",
        cluster.id(0)
    ));
    source.ok(format!(
        "CLUSTER SETSLOT {slot} MIGRATING {}",
        cluster.id(1)
    ));

    let insert_and_read = |id: u64| {
        assert_eq!(cluster.call(format!("CG.BF.ADD {list} {id}")), 1);
        assert_eq!(status(&cluster, id), "load");
    };
    insert_and_read(ids[0]);
    assert_eq!(target.info_int("cacheguard_gate_open"), 1);
    source.ok(format!(
        "MIGRATE 127.0.0.1 {} {list} 0 60000",
        cluster.nodes[1].port()
    ));
    insert_and_read(ids[1]);
    assert_eq!(status(&cluster, ids[2]), "reject");
}
