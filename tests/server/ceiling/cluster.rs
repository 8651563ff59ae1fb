//! One pool for a whole cluster, through a flush, a new primary and a failover.

use std::ops::RangeInclusive;

use cacheguard_harness::{Cluster, wait_for, wait_until};

use super::shop::Shop;
use crate::conversation::*;
use crate::sharding::*;
use crate::support::*;
use crate::topology::*;

const POLICIES: &str = "product: POOL shop MAXLOADS 20; user: POOL shop; \
    tiny: POOL tiny MAXLOADS 2; local: MAXLOADS 4; order: ALLOW ids:{}";
/// On nodes 0, 1 and 2, and one more on node 0 that is in `MOVED_SLOTS`.
const PREFIXES: [&str; 4] = ["product:{f}", "user:{c}", "product:{d}", "user:{b}"];
const MOVED_SLOTS: RangeInclusive<u16> = 3200..=3999;

fn three_primaries() -> Cluster {
    let cluster = Cluster::start(with_policies(POLICIES));
    set_node_timeout(&cluster.nodes, 600_000);
    assert_eq!(PREFIXES.map(|prefix| cluster.owner(prefix)), [0, 1, 2, 0]);
    cluster
}

fn shares_of(cluster: &Cluster, prefix: &str, nodes: &[usize]) -> Vec<i64> {
    let share = |node: &usize| {
        let stats = cluster.nodes[*node]
            .client()
            .call(format!("CG.STATS {prefix}"));
        stats.field("max_places").int()
    };
    nodes.iter().map(share).collect()
}

/// Waits until these nodes' shares of a ceiling are `expected` in some order, and gives them.
#[track_caller]
fn wait_for_shares(cluster: &Cluster, prefix: &str, nodes: &[usize], expected: &[i64]) -> Vec<i64> {
    wait_for(&format!("the shares of {prefix} are {expected:?}"), || {
        let shares = shares_of(cluster, prefix, nodes);
        let mut sorted = shares.clone();
        sorted.sort();
        (sorted == expected).then_some(shares)
    })
}

/// Waits until the three primaries know of each other, and none has lent any of the pool's places.
#[track_caller]
fn wait_for_own_shares(cluster: &Cluster, mut primaries: [usize; 3]) {
    primaries.sort_by_key(|node| cluster.id(*node));
    wait_until("each primary has its own share", || {
        shares_of(cluster, "product:", &primaries) == [7, 7, 6]
    });
}

/// In a stall, this many queries come to run. A place that is lent or given back may take a moment.
#[track_caller]
fn assert_settles_at(shop: &Shop, cluster: &Cluster, places: usize) {
    let queries = wait_for("every place is in use", || {
        Some(shop.settled_queries(cluster)).filter(|queries| *queries >= places)
    });
    assert_eq!(queries, places);
}

/// The database gets exactly the pool's 20 queries when it stalls, and never got more.
#[track_caller]
fn assert_pool_holds(shop: &Shop, cluster: &Cluster) {
    shop.run_for(100);
    shop.stalled(|| assert_settles_at(shop, cluster, 20));
    assert_eq!(shop.take_peak(), 20);
}

#[test]
fn the_database_sees_20_queries_through_a_flush_and_after_a_fourth_primary_joins() {
    let mut cluster = three_primaries();
    wait_for_shares(&cluster, "product:", &[0, 1, 2], &[6, 7, 7]);
    let shop = Shop::open(&cluster, &PREFIXES);
    let flush = |cluster: &Cluster| {
        cluster
            .nodes
            .iter()
            .for_each(|node| node.client().ok("FLUSHALL"))
    };
    for _ in 0..3 {
        shop.run_for(40);
        flush(&cluster);
    }
    shop.stalled(|| {
        assert_settles_at(&shop, &cluster, 20);
        flush(&cluster);
        assert_settles_at(&shop, &cluster, 20);
    });

    let new = cluster.add_primary();
    wait_for_shares(&cluster, "product:", &[0, 1, 2, new], &[1, 6, 7, 7]);
    assert_pool_holds(&shop, &cluster);

    // The new primary's share comes on top until the others have shrunk to theirs.
    cluster.move_slots(MOVED_SLOTS, 0, new);
    wait_for_shares(&cluster, "product:", &[0, 1, 2, new], &[5; 4]);
    shop.run_for(100);
    let peak = shop.take_peak();
    assert!(peak <= 20 + 5, "{peak}");
    flush(&cluster);
    assert_pool_holds(&shop, &cluster);
}

#[test]
fn one_cold_primary_borrows_the_places_of_the_others_and_gives_them_back() {
    let cluster = three_primaries();
    wait_for_shares(&cluster, "product:", &[0, 1, 2], &[6, 7, 7]);
    let shop = Shop::open(&cluster, &[PREFIXES[0], PREFIXES[3]]);
    wait_for_shares(&cluster, "product:", &[0, 1, 2], &[1, 1, 18]);
    shop.stalled(|| assert_settles_at(&shop, &cluster, 18));
    assert_eq!(shop.take_peak(), 18);
    drop(shop);
    wait_for_shares(&cluster, "product:", &[0, 1, 2], &[6, 7, 7]);
}

#[test]
fn a_failover_adds_one_share_until_the_old_primarys_queries_end() {
    let cluster = steady(with_policies(POLICIES));
    let shares = wait_for_shares(&cluster, "product:", &[0, 1, 2], &[6, 7, 7]);
    let shop = Shop::open(&cluster, &PREFIXES);
    assert_pool_holds(&shop, &cluster);
    wait_for_own_shares(&cluster, [0, 1, 2]);

    shop.stalled(|| {
        assert_settles_at(&shop, &cluster, 20);
        cluster.fail_over(0, 3);
        // The new primary may lend some of its places before its own readers come.
        let added = wait_for("the new primary's share is in use", || {
            Some(shop.settled_queries(&cluster) as i64 - 20).filter(|added| *added >= shares[0])
        });
        // Shares go by node id, so the place that does not divide may have moved as well.
        assert!(added <= shares[0] + 1, "{added}");
    });
    wait_for_own_shares(&cluster, [1, 2, 3]);
    shop.run_for(100);
    shop.take_peak();
    assert_pool_holds(&shop, &cluster);
}

#[test]
fn only_a_pool_is_divided_and_a_primary_that_gives_up_its_slots_leaves_it() {
    let mut cluster = three_primaries();
    wait_for_shares(&cluster, "tiny:", &[0, 1, 2], &[1; 3]);
    let (new, slot) = (cluster.add_primary(), cluster.slot("{b}"));
    cluster.nodes[new]
        .client()
        .ok("CONFIG SET cluster-allow-replica-migration no");
    cluster.move_slot(slot, 0, new);
    wait_for_shares(&cluster, "user:", &[0, 1, 2, new], &[5; 4]);
    wait_for_shares(&cluster, "tiny:", &[0, 1, 2, new], &[1; 4]);
    wait_for_shares(&cluster, "local:", &[0, 1, 2, new], &[4; 4]);

    cluster.move_slot(slot, new, 0);
    wait_for_shares(&cluster, "user:", &[0, 1, 2], &[6, 7, 7]);
}

#[test]
fn a_page_takes_one_place_across_nodes_and_each_command_is_routed_by_its_key() {
    let cluster = steady(with_policies(POLICIES));
    wait_for_shares(&cluster, "tiny:", &[0, 1, 2], &[1; 3]);
    let page = token(&cluster.call("CG.GET tiny:{b}page"), "load");
    token(&cluster.call("CG.GET tiny:{c}another-page"), "load");
    let mut outer = page.clone();
    for key in numbered("tiny:", 30) {
        outer = token(
            &cluster.call(format!("CG.GET {key} WITHIN {outer}")),
            "load",
        );
    }
    for (node, places) in [(0, 1), (1, 1), (2, 0)] {
        let stats = cluster.nodes[node].client().call("CG.STATS tiny:");
        assert_eq!(stats.field("places"), places);
        assert!(stats.field("loads").int() > 3);
    }

    let list = cluster.call("CG.LISTKEY order:123").items()[0].text();
    let owner = cluster.owner("order:123");
    Conversation::over(cluster.nodes[owner].client()).check(&format!(
        "CG.BF.BEGIN {list} 0.0001 100 -> $build
        CG.BF.COMMIT {list} $build -> OK
        CG.READ order:123 -> [reject, nil, filter]
        CG.ADMIT order:123 -> 1
        CG.GET order:123 -> [load, nil, $t]
        CG.FILL order:123 $t v -> 1"
    ));
    Conversation::over(cluster.nodes[(owner + 1) % 3].client()).check(
        "CG.READ order:123 -> error: MOVED
        CG.ADMIT order:123 -> error: MOVED
        CG.RELEASE order:123 token -> error: MOVED
        CG.DROPLOADS tiny: -> 4..32",
    );
    assert_sound(&cluster, AS_FORMED);
    Conversation::over(cluster.nodes[owner + 3].client()).check(
        "READONLY -> OK
        CG.READ order:123 -> v",
    );
}
