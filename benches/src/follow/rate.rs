//! How fast a stopped follower catches up, from the start of its process, beside the database's own
//! reader. Every product changes once, and each of them reads that same stretch of the log in turn.

use std::time::Instant;

use cacheguard_harness::{Cluster, Server};

use super::follower::Follower;
use super::peer::Peer;
use super::{Column, FIRST_ID, Shop};
use crate::setup::Setup;
use crate::table::Target::AtLeast;
use crate::table::whole;
use crate::timing::cpu_seconds;
use crate::workload::{self, VALUE_BYTES};

const KEY: &str = "keys = ['product:{id}']";
pub const KEY_AND_TAGS: &str =
    "keys = ['product:{id}']\ntags = ['product:{id}', 'category:{category_id}']";
/// Only the last change is to a name, so this shows the follower with no work for Redis.
const NAMES_ONLY: &str = "keys = ['product:{id}']\ncolumns = ['name']";

const ROWS_PER_TRANSACTION: usize = 10;

pub fn measure(setup: &Setup, shop: &Shop) -> Column {
    let builder = || setup.preferring("Redis 8").builder();
    let single = || vec![builder().start()];
    let cases = [
        ("a key for each row", KEY, single()),
        ("a key and two tags", KEY_AND_TAGS, single()),
        (
            "the same, on three primaries",
            KEY_AND_TAGS,
            Cluster::start(builder()).nodes,
        ),
        ("nothing to invalidate", NAMES_ONLY, single()),
    ];
    let followers = cases.each_ref().map(|(_, rule, nodes)| {
        let mut follower = Follower::start(setup, shop, &nodes[0], "product", rule);
        follower.stop();
        follower
    });
    let peer = Peer::mark_start(shop);
    change_every_product(shop);
    let rows = shop.products as f64;
    let peer_rate = rows / peer.drain_seconds();
    let mut column = vec![(
        "the database's own reader: rows a second".into(),
        whole(peer_rate),
    )];
    for ((title, rule, nodes), mut follower) in cases.iter().zip(followers) {
        let cached = match *rule {
            NAMES_ONLY => shop.products - 1..shop.products,
            _ => 0..shop.products,
        };
        cache(nodes, cached, *rule == KEY_AND_TAGS);
        let mut clients = Vec::from_iter(nodes.iter().map(Server::client));
        let mut redis_cpu = || {
            clients
                .iter_mut()
                .map(|c| cpu_seconds(&c.call("INFO cpu")))
                .sum::<f64>()
        };
        let mut counters = Vec::from_iter(nodes.iter().map(Server::client));
        let (cpu_before, start) = (redis_cpu(), Instant::now());
        follower.resume();
        // The one key that stays is the follower's own.
        follower.wait_until(|_| {
            counters
                .iter_mut()
                .map(|c| c.call("DBSIZE").int())
                .sum::<i64>()
                == 1
        });
        let rate = rows / start.elapsed().as_secs_f64();
        let [own, redis] =
            [follower.cpu_seconds(), redis_cpu() - cpu_before].map(|cpu| cpu * 1e6 / rows);
        follower.assert_undisturbed();
        let missed = if nodes.len() == 1 && rate < 50e3 {
            " (**misses** 50,000)"
        } else {
            ""
        };
        column.extend([
            (format!("{title}: rows a second"), whole(rate) + missed),
            (
                "… over the reader's".into(),
                AtLeast(0.5).beside(rate / peer_rate, 2),
            ),
            (
                "… CPU µs a row, follower + Redis".into(),
                format!("{own:.2} + {redis:.2}"),
            ),
        ]);
    }
    column
}

fn change_every_product(shop: &Shop) {
    let mut session = shop.database.session();
    let firsts = Vec::from_iter((FIRST_ID..FIRST_ID + shop.products).step_by(ROWS_PER_TRANSACTION));
    for firsts in firsts.chunks(100) {
        let updates = firsts.iter().map(|first| {
            let last = first + ROWS_PER_TRANSACTION - 1;
            format!("UPDATE product SET cents = cents + 1 WHERE id BETWEEN {first} AND {last};\n")
        });
        session.sql(&String::from_iter(updates));
    }
    let last = FIRST_ID + shop.products - 1;
    session.sql(&format!(
        "UPDATE product SET name = 'Renamed' WHERE id = {last}"
    ));
}

/// Each node is sent every value, and takes those of its own slots. A value has only its own tag:
/// with a category's too, the first rows would invalidate all the values.
pub fn cache(nodes: &[Server], ids: workload::Ids, has_tags: bool) {
    let value = workload::value(VALUE_BYTES);
    let set = |id| {
        let key = workload::key(id);
        let tags = if has_tags {
            format!("TAGS {key}")
        } else {
            String::new()
        };
        format!("CG.SET {key} {value} EX 3600 {tags}")
    };
    let mut keys = 0;
    for node in nodes {
        let client = &mut node.client();
        workload::each(client, ids.clone(), set, |reply| {
            *reply == "OK" || reply.error().starts_with("MOVED")
        });
        keys += client.call("DBSIZE").int();
    }
    assert_eq!(keys, ids.len() as i64 + 1);
}
