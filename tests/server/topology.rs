//! Steps that the stories about replicas, restarts and clusters share.

use cacheguard_harness::{Client, Reply, Server, wait_until};

use crate::support::*;

/// A reader whose lease is about to pass to it: that happens when the first connection is dropped.
/// The server then writes a marker from its timer, outside any command.
pub fn park_behind_bound_lease(server: &Server, key: &str) -> (Client, Client) {
    let mut holder = server.client();
    let lease = holder.call(format!("CG.GET {key} BOUND LEASE 600000"));
    token(&lease, "load");
    (holder, park(server, &format!("{key} LEASE 700000")))
}

/// Makes each kind of write that the module has, under keys that start with `tag`.
pub fn write_every_effect(server: &Server, tag: &str) {
    let mut client = server.client();
    for policy in [
        format!("{tag}: TTL 1h JITTER 100% STALE 1h NULLTTL 4m"),
        format!("{tag}:forever TTL never"),
    ] {
        client.ok(format!("CG.POLICY SET {policy}"));
    }
    for (name, command, rest) in [
        ("filled", "CG.FILL", "v"),
        ("forever", "CG.FILL", "v"),
        ("absent", "CG.FILLNULL", ""),
        ("failed", "CG.FAIL", ""),
        ("renewed", "CG.RENEW", "900000"),
    ] {
        let key = format!("{tag}:{name}");
        let token = lease(&mut client, &key);
        expect(&mut client, format!("{command} {key} {token} {rest}"), "1");
    }
    for line in [
        "CG.GET @:loading LEASE 600000",
        "CG.SET @:set v EX 1000 JITTER 100%",
        "CG.SETNULL @:null",
        "HSET @:hash f v",
        "CG.EXPIRE @:hash EX 1000 JITTER 100%",
        "CG.SET @:soft v",
        "CG.DEL @:soft SOFT",
        "CG.SET @:deleted v",
        "CG.DEL @:deleted",
        "MULTI",
        "CG.SET @:multi v",
        "CG.GET @:multi-loading LEASE 600000",
        "EXEC",
    ] {
        let reply = client.call(line.replace('@', tag));
        assert!(!matches!(reply, Reply::Error(_)), "{line}: {reply}");
    }
    let script = "return redis.call('CG.FILL', KEYS[1], redis.call('CG.GET', KEYS[1])[3], 'v')";
    let key = format!("{tag}:script");
    assert_eq!(client.call_args(&["EVAL", script, "1", &key]), 1);

    let (holder, mut waiter) = park_behind_bound_lease(server, &format!("{tag}:passed"));
    drop(holder);
    token(&waiter.read(), "load");
}

/// Waits until no client is blocked, by the module's count and by the server's.
#[track_caller]
pub fn assert_nobody_waits(server: &Server) {
    let mut client = server.client();
    wait_until("no client is blocked", || {
        stat(&mut client, "waiters") == 0 && client.info_int("blocked_clients") == 0
    });
}

#[track_caller]
pub fn wait_for_info(server: &Server, field: &str, value: &str) {
    let mut client = server.client();
    wait_until(&format!("{field} is {value}"), || {
        client.info(field).is_some_and(|found| found == value)
    });
}

/// Waits for a rewritten AOF to be in use.
#[track_caller]
pub fn rewrite_aof(server: &Server) {
    server.client().call("BGREWRITEAOF").text();
    wait_for_info(server, "aof_rewrite_scheduled", "0");
    wait_for_info(server, "aof_rewrite_in_progress", "0");
    wait_for_info(server, "aof_last_bgrewrite_status", "ok");
}

pub fn numbered(prefix: &str, count: usize) -> impl Iterator<Item = String> {
    (0..count).map(move |n| format!("{prefix}{n}"))
}
