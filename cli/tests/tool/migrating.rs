//! The steps of docs/migrating.md, in order.

use std::fs;

use cacheguard_harness::{Client, Reply, Server, module_path, wait_until};

use crate::run::{lease, lines, status, tool};

const GUIDE: &str = include_str!("../../../docs/migrating.md");

/// Applies a policy that the guide shows.
#[track_caller]
fn apply(server: &Server, policy: &str) {
    assert!(
        GUIDE.contains(&format!("\n{policy}\n")),
        "the guide lacks {policy}"
    );
    tool(server, "policy apply - --save").input(policy).ok();
}

#[test]
fn a_live_cache_moves_over_and_back_to_servers_without_the_module() {
    let plain = || Server::builder().without_module().config("appendonly yes");
    let mut primary = plain().start();
    let mut replica = primary.replica(plain());
    let (mut old, mut new) = (primary.client(), primary.client());
    old.ok("SETEX product:1 3000 warm");
    for node in [&replica, &primary] {
        let path = module_path().to_str().unwrap();
        assert_eq!(node.client().call_args(&["MODULE", "LOAD", path]), "OK");
    }
    move_in(&primary, &mut old, &mut new);
    use_tags(&primary, &mut old, &mut new);
    primary.assert_mirrored_by(&replica);
    // The AOF's base file and the RDB now hold tagged values, and the AOF gets more of everything.
    for node in [&primary, &replica] {
        rewrite_files(&mut node.client());
    }
    use_tags(&primary, &mut old, &mut new);

    let purged = tool(&primary, "purge").run().ok();
    purged.says("tagged values").says("Kept 1 filter");
    assert_eq!(old.call("GET product:6"), Reply::Nil);
    assert_eq!(old.call("GET product:404"), Reply::Nil);
    new.ok("CG.RECONFIRM");
    tool(&primary, "purge --filters").run().ok();
    primary.assert_mirrored_by(&replica);

    for node in [&primary, &replica] {
        rewrite_files(&mut node.client());
        remove_config_lines(node);
    }
    for node in [&mut primary, &mut replica] {
        node.restart();
        let mut client = node.client();
        assert!(
            client
                .call("CG.PEEK product:1")
                .error()
                .contains("unknown command")
        );
        assert_eq!(client.call("GET product:1"), "warm");
    }
    primary.assert_mirrored_by(&replica);
    let snapshot = fs::read(primary.dir().join("dump.rdb")).unwrap();
    let restored = Server::builder()
        .without_module()
        .file("dump.rdb", snapshot)
        .start();
    assert_eq!(restored.client().call("GET product:2"), "fresh");
}

fn move_in(server: &Server, old: &mut Client, new: &mut Client) {
    apply(server, "product: TTL 10m PLAIN yes");
    // With no preparation, each uses the other's values, and to old code a marker is a miss.
    assert_eq!(new.call("CG.GET product:1").to_string(), "[hit, warm, nil]");
    let token = lease(new, "product:2");
    assert_eq!(old.call("GET product:2"), Reply::Nil);
    assert_eq!(new.call(format!("CG.FILL product:2 {token} fresh")), 1);
    assert_eq!(old.call("GET product:2"), "fresh");
    let token = lease(new, "product:404");
    assert_eq!(
        new.call(format!("CG.FILLNULL product:404 {token} EX 200")),
        1
    );
    assert_eq!(old.call("GET product:404"), Reply::Nil);
    let token = lease(new, "product:3");
    new.call("CG.DEL product:3");
    assert_eq!(new.call(format!("CG.FILL product:3 {token} outdated")), 0);

    // The gate, as a dry run.
    tool(server, "warm ids:product").input(lines(1..=500)).ok();
    apply(
        server,
        "product: TTL 10m PLAIN yes IDRULE int ALLOW ids:product ENFORCE no",
    );
    assert_eq!(status(new, "product:9001"), "load");
    assert_eq!(new.call("CG.STATS product:").field("would_reject"), 1);

    apply(
        server,
        "product: TTL 10m PLAIN yes IDRULE int ALLOW ids:product",
    );
    assert_eq!(status(new, "product:9002"), "reject");

    // STALE comes last, because it shortens the freshness of the values that are there.
    old.ok("SETEX product:5 55 brief");
    assert_eq!(status(new, "product:5"), "hit");
    apply(
        server,
        "product: TTL 10m PLAIN yes IDRULE int ALLOW ids:product STALE 1m",
    );
    assert_eq!(status(new, "product:5"), "refresh");
    assert_eq!(status(new, "product:1"), "hit");
}

/// Leaves a tagged value, a tagged null, one that is stale and one that is invalid.
fn use_tags(server: &Server, old: &mut Client, new: &mut Client) {
    new.ok("CG.SET product:6 v TAGS kept");
    new.ok("CG.SETNULL product:7 EX 200 TAGS kept");
    new.ok("CG.SET product:8 v TAGS softly");
    new.ok("CG.SET product:9 v TAGS outright");
    assert_eq!(old.call("GET product:9"), "v");
    tool(server, "invalidate --tags --soft")
        .input("softly")
        .ok();
    tool(server, "invalidate --tags").input("outright").ok();
    assert_eq!(old.call("GET product:6"), "v");
    for key in ["product:7", "product:9"] {
        assert_eq!(old.call(format!("GET {key}")), Reply::Nil);
    }
}

fn rewrite_files(client: &mut Client) {
    let wait = |client: &mut Client| {
        wait_until("no rewrite is under way", || {
            let fields = [
                "aof_rewrite_in_progress",
                "aof_rewrite_scheduled",
                "rdb_bgsave_in_progress",
            ];
            fields.iter().all(|field| client.info_int(field) == 0)
        });
    };
    for command in ["BGREWRITEAOF", "BGSAVE"] {
        wait(client);
        assert!(client.call(command).text().starts_with("Background"));
    }
    wait(client);
    for field in ["aof_last_bgrewrite_status", "rdb_last_bgsave_status"] {
        assert_eq!(client.info(field).unwrap(), "ok");
    }
}

fn remove_config_lines(server: &Server) {
    let path = server.dir().join("redis.conf");
    let config = fs::read_to_string(&path).unwrap();
    let (ours, kept): (Vec<&str>, Vec<&str>) = config.lines().partition(|line| {
        line.starts_with("cacheguard.")
            || line.starts_with("loadmodule") && line.contains(module_path().to_str().unwrap())
    });
    assert!(ours.len() >= 2, "--save wrote the module and its policies");
    fs::write(path, kept.join("\n")).unwrap();
}

#[test]
fn what_plain_commands_write_under_a_policy_loads_without_the_module() {
    let mut server = Server::builder()
        .config("appendonly yes\nappendfsync always")
        .start();
    tool(&server, "policy apply - --save")
        .input("product: PLAIN yes")
        .ok();
    let mut client = server.client();
    for id in [1, 2] {
        assert_eq!(client.call(format!("GET product:{id}")), Reply::Nil);
        client.ok(format!("SETEX product:{id} 3000 loaded"));
    }
    assert_eq!(client.call("DEL product:2"), 1);
    assert_eq!(client.call("CG.STATS product:").field("fills"), 2);
    remove_config_lines(&server);
    server.restart();
    assert_eq!(
        server.client().call("MGET product:1 product:2").to_string(),
        "[loaded, nil]"
    );
}

#[test]
fn purging_without_rewriting_the_aof_is_not_enough() {
    for write in [
        "CG.SETNULL product:404 EX 200",
        "CG.SET product:1 v TAGS t",
        "CG.INVALIDATE TAGS t",
    ] {
        let mut server = Server::builder()
            .config("appendonly yes")
            .config("appendfsync always")
            .start();
        server.client().ok(write);
        tool(&server, "policy apply - --save")
            .input("product: TTL 10m")
            .ok();
        tool(&server, "purge --filters")
            .run()
            .ok()
            .says("rewrite the AOF");
        remove_config_lines(&server);
        let log = server.try_restart().unwrap_err();
        assert!(log.to_lowercase().contains("unknown command 'cg."), "{log}");
    }
}
