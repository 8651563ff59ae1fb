//! `forecast` and `extend`.

use cacheguard_harness::{Client, Cluster, Server, wait_until};

use crate::run::{lease, status, tool};

fn expiry(client: &mut Client, key: &str) -> i64 {
    client.call(format!("PEXPIRETIME {key}")).int()
}

/// Writes keys that expire in the same millisecond, an hour from now.
fn write_together(client: &mut Client, keys: u32) {
    let at = client.call("TIME").items()[0]
        .text()
        .parse::<u64>()
        .unwrap()
        + 3600;
    client.pipeline((0..keys).map(|n| format!("SET product:{n} v EXAT {at}")));
}

#[test]
fn forecast_points_out_an_avalanche_and_extend_spreads_it() {
    let server = Server::start();
    let mut client = server.client();
    write_together(&mut client, 3000);
    client.ok("SET product:forever v");
    client.ok("CG.SETNULL product:absent EX 300");
    client.ok("SET user:1 v EX 1000");

    let forecast = tool(&server, "forecast product: --json")
        .run()
        .exits(3)
        .json();
    assert_eq!(
        (&forecast["keys"], &forecast["no_ttl"]),
        (&3001.into(), &1.into())
    );
    let wave = &forecast["avalanche"];
    assert!((3400..=3600).contains(&wave["from_seconds"].as_u64().unwrap()));
    assert!(wave["keys"].as_u64().unwrap() >= 1500);
    tool(&server, "forecast product:*")
        .run()
        .exits(3)
        .says("█ < avalanche");
    tool(&server, "forecast product: --limit 3000").run().ok();
    tool(&server, "forecast product: --horizon 10m")
        .run()
        .ok()
        .says("later   3,000");

    tool(&server, "extend product: --ttl 2h --spread 1h")
        .run()
        .ok()
        .says("Extended 3,000 keys");
    tool(&server, "forecast product:")
        .run()
        .ok()
        .says("No avalanche");
    let ttls = client.pipeline((0..3000).map(|n| format!("TTL product:{n}")));
    let ttls = || ttls.iter().map(|ttl| ttl.int());
    assert!((7000..7400).contains(&ttls().min().unwrap()));
    assert!((10_400..=10_800).contains(&ttls().max().unwrap()));
    assert!(client.call("TTL user:1").int() <= 1000);
}

#[test]
fn extend_never_shortens_a_ttl_or_revives_a_stale_value() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET a: STALE 1h");
    client.ok("SET a:short v EX 4000");
    client.ok("SET a:long v EX 900000");
    client.ok("SET a:forever v");
    client.ok("CG.SET a:invalidated v EX 1000");
    client.call("CG.DEL a:invalidated SOFT");
    client.ok("CG.SETNULL a:absent EX 300");
    let others = ["a:long", "a:forever", "a:invalidated", "a:absent"];
    let before = others.map(|key| expiry(&mut client, key));
    let content = server.content();

    let dry = tool(&server, "extend a: --ttl 2h --dry-run").run().ok();
    dry.says("Would extend up to 1 key ");
    assert_eq!(server.content(), content);

    let report = tool(&server, "extend a: --ttl 2h --spread 0 --json")
        .run()
        .ok()
        .json();
    for field in ["extended", "already_longer", "no_ttl", "stale", "missing"] {
        assert_eq!(report[field], 1, "{field}");
    }
    assert!((10_600..=10_800).contains(&client.call("TTL a:short").int()));
    assert_eq!(others.map(|key| expiry(&mut client, key)), before);
}

#[test]
fn a_value_that_is_invalidated_while_extend_runs_stays_stale() {
    let server = Server::start();
    let (mut client, mut writer) = (server.client(), server.client());
    client.ok("CG.POLICY SET a: STALE 10m");
    client.ok("CG.SET a:1 outdated EX 1000");
    // The pause lets the tool read the TTL, and queues its write behind the invalidation.
    client.ok("CLIENT PAUSE 600000 WRITE");
    writer.send("CG.DEL a:1 SOFT");
    wait_until("it is queued", || client.info_int("blocked_clients") == 1);
    let extend = tool(&server, "extend a: --ttl 1d").spawn();
    wait_until("both are queued", || {
        client.info_int("blocked_clients") == 2
    });
    client.ok("CLIENT UNPAUSE");
    extend.finish().ok().says("1 key in the stale window");
    assert!(client.call("TTL a:1").int() <= 600);
}

#[test]
fn a_value_that_was_loaded_under_a_hold_keeps_its_short_ttl() {
    let server = Server::start();
    let mut client = server.client();
    client.call("CG.DEL a:held HOLD 600000");
    let token = lease(&mut client, "a:held");
    assert_eq!(client.call(format!("CG.FILL a:held {token} v EX 3000")), 1);
    client.ok("SET a:plain v EX 600");
    let before = expiry(&mut client, "a:held");
    let outcome = tool(&server, "extend a: --ttl 1d").run().ok();
    outcome.says("Extended 1 key ").says("1 key under a HOLD");
    assert_eq!(expiry(&mut client, "a:held"), before);
}

#[test]
fn a_key_that_outlasts_its_random_ttl_counts_as_longer_and_not_as_held() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline((0..200).map(|n| format!("SET a:{n} v EX 5400")));
    let extend = tool(&server, "extend a: --ttl 1h --spread 1h --json");
    let report = extend.run().ok().json();
    let [extended, longer, held] =
        ["extended", "already_longer", "held"].map(|field| report[field].as_u64().unwrap());
    assert_eq!((extended + longer, held), (200, 0));
    assert!(extended > 0 && longer > 0, "{report}");
}

#[test]
fn a_tagged_value_is_a_value_with_a_stale_window_and_keeps_its_tags() {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET a: STALE 1h");
    // With its stale window it outlasts the new TTL, but its freshness does not.
    client.ok("CG.SET a:short v EX 6000 JITTER 0 TAGS kept");
    client.ok("CG.SET a:soft v EX 1000 TAGS changed");
    client.ok("CG.SETNULL a:absent EX 300 TAGS kept");
    client.ok("CG.INVALIDATE SOFT TAGS changed");
    tool(&server, "forecast a:").run().ok().says("3 keys");

    let outcome = tool(&server, "extend a: --ttl 2h --spread 0").run().ok();
    outcome.says("Extended 1 key ");
    assert!((10_600..=10_800).contains(&client.call("TTL a:short").int()));
    assert!(client.call("TTL a:absent").int() <= 300);
    assert_eq!(status(&mut client, "a:soft"), "refresh");
    client.ok("CG.INVALIDATE TAGS kept");
    assert_eq!(status(&mut client, "a:short"), "load");
}

#[test]
fn a_prefix_is_no_pattern() {
    let server = Server::start();
    let mut client = server.client();
    client.pipeline(["[ab]:1", "a:1", "商品:1"].map(|key| format!("SET {key} v EX 1000")));
    tool(&server, "extend [ab]: --ttl 1d")
        .run()
        .ok()
        .says("Extended 1 key ");
    assert!(client.call("TTL a:1").int() <= 1000);
    tool(&server, "forecast 商品:")
        .run()
        .ok()
        .says("商品:*: 1 key,");
    tool(&server, "forecast *").run().ok().says("3 keys");
    tool(&server, "forecast a*:1")
        .run()
        .exits(2)
        .says("wildcard");
}

#[test]
fn a_first_key_that_looks_like_a_header_is_extended() {
    let server = Server::start();
    server.client().ok("SET shop:next_id 7 EX 1000");
    tool(&server, "extend --keys - --ttl 1d")
        .input("shop:next_id\n")
        .ok();
    assert!(server.client().call("TTL shop:next_id").int() > 1000);
}

#[test]
fn both_cover_a_cluster_and_a_bad_key_list_changes_nothing() {
    let cluster = Cluster::start(Server::builder());
    let entry = &cluster.nodes[0];
    for n in 0..30 {
        assert_eq!(cluster.call(format!("SET product:{n} v EX 1000")), "OK");
    }
    tool(entry, "forecast product:").run().ok().says("30 keys");

    let extend = || tool(entry, "extend --keys - --ttl 1d");
    extend()
        .input("product:1\nproduct:2,nail\n")
        .exits(1)
        .says("line 2");
    assert!(cluster.call("TTL product:1").int() <= 1000);
    let keys: String = (20..40).map(|n| format!("product:{n}\r\n")).collect();
    extend()
        .input(keys)
        .ok()
        .says("Extended 10 keys")
        .says("10 keys not cached");
    tool(entry, "extend product: --ttl 2h")
        .run()
        .ok()
        .says("Extended 20 keys");
    assert!((0..30).all(|n| cluster.call(format!("TTL product:{n}")).int() > 7000));
}
