use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;
use std::time::Duration;

use cacheguard_harness::{Client, Cluster, Reply, Server, wait_for, wait_until};
use serde_json::{Value, json};

use crate::run::{Outcome, address, lease, row, tool, tool_at};

/// Runs `check` while another thread does `step` again and again.
fn while_repeating<T>(
    server: &Server,
    mut step: impl FnMut(&mut Client) + Send,
    check: impl FnOnce() -> T,
) -> T {
    struct Stop<'a>(&'a AtomicBool);
    impl Drop for Stop<'_> {
        fn drop(&mut self) {
            self.0.store(true, Ordering::Relaxed);
        }
    }
    let (stopped, mut client) = (AtomicBool::new(false), server.client());
    thread::scope(|scope| {
        let _stop = Stop(&stopped);
        scope.spawn(|| {
            while !stopped.load(Ordering::Relaxed) {
                step(&mut client);
                thread::sleep(Duration::from_millis(10));
            }
        });
        check()
    })
}

fn under_traffic<T>(server: &Server, commands: &[&str], check: impl FnOnce() -> T) -> T {
    let lines = || {
        commands
            .iter()
            .cycle()
            .take(200)
            .map(|line| line.to_string())
    };
    while_repeating(server, |client| drop(client.pipeline(lines())), check)
}

/// The first frame that meets the condition.
fn frame_where(server: &Server, condition: impl Fn(&Value) -> bool) -> Value {
    wait_for("top shows it", || {
        Some(tool(server, "top --json --interval 100ms").run().json()).filter(&condition)
    })
}

#[test]
fn top_adds_up_loads_caps_and_waiters_over_a_cluster() {
    let policy = "cacheguard.policies \"user: MAXLOADS 8\"";
    let cluster = Cluster::with_replicas(Server::builder().config(policy));
    for n in 0..5 {
        cluster.call(format!("CG.GET user:{n} LEASE 600000"));
    }
    let node = &cluster.nodes[cluster.owner("user:0")];
    let mut waiter = node.client();
    waiter.send("CG.GET user:0 WAIT 60000");
    wait_until("it waits", || {
        node.client().info_int("cacheguard_waiters") == 1
    });

    let top = |options: &str| {
        tool(node, &format!("top --interval 10ms {options}"))
            .run()
            .ok()
    };
    let frame = top("--json").json();
    let figures = ["loads", "max_loads", "waiters"].map(|name| row(&frame, "user:")[name].clone());
    assert_eq!(
        (figures, &frame["nodes"]),
        ([5, 24, 1].map(Value::from), &3.into())
    );
    top("").says("5/24");
}

#[test]
fn top_shows_rates_hot_keys_suspects_and_an_alert_with_users_text_escaped() {
    let server = Server::builder()
        .config("cacheguard.alert-window 1")
        .start();
    let mut client = server.client();
    client.ok("CG.POLICY SET product: IDRULE int");
    client.ok("SET product:1 v");
    let top = |options: &str| -> Outcome { tool(&server, &format!("top {options}")).run() };
    let before = under_traffic(&server, &["CG.GET product:1"], || {
        wait_until("there is a baseline", || {
            client.call("CG.STATS product:").field("baseline_hit_rate") != Reply::Nil
        });
        top("--json").ok().json()
    });
    assert_eq!(row(&before, "product:")["hit_rate"], 1.0);
    assert_eq!(before["hot_keys"][0]["key"], "product:1");

    let attack = ["CG.GET product:1", "CG.GET product:-1 CALLER bot\x1b[2J"];
    under_traffic(&server, &attack, || {
        let frame = wait_for("the level rises", || {
            Some(top("--json"))
                .filter(|outcome| outcome.code == Some(3))
                .map(Outcome::json)
        });
        assert!(
            row(&frame, "product:")["per_second"]["reject"]
                .as_f64()
                .unwrap()
                > 0.0
        );
        top("--once").says(r"bot\u{1b}[2J").never_says("\x1b");
    });
}

#[test]
fn a_pool_is_shown_once_for_all_its_prefixes_and_primaries() {
    let policies = "cacheguard.policies \"a: POOL shop MAXLOADS 3; b: POOL shop MAXLOADS 20\"";
    let cluster = Cluster::start(Server::builder().config(policies));
    let node = &cluster.nodes[cluster.owner("{x}")];
    frame_where(node, |frame| frame["ceilings"][0]["max_places"] == 3);
    for key in ["a:{b}", "b:{c}"] {
        lease(&mut cluster.nodes[cluster.owner(key)].client(), key);
    }
    let frame = tool(node, "top --json --interval 1ms").run().ok().json();
    let pool = json!({
        "name": "POOL shop", "places": 2, "max_places": 3, "full_nodes": 2, "shed_per_second": 0.0,
        "at_limit": false,
    });
    assert_eq!(frame["ceilings"], json!([pool]));
    assert_eq!(row(&frame, "b:")["max_loads"], 3);
    let text = tool(node, "top --interval 1ms").run().ok();
    text.says("2/3").says(" on 2 ");
}

#[test]
fn an_automatic_ceiling_is_seen_to_move_and_to_reach_the_databases_limit() {
    let policies = "cacheguard.policies \"a: MAXLOADS auto BACKOFF 0; b: MAXLOADS auto:2..9\"";
    let server = Server::builder().config(policies).start();
    let ceiling = |frame: &Value| frame["ceilings"][0].clone();
    frame_where(&server, |frame| ceiling(frame)["max_places"] == 32);
    let fail_every_load = |client: &mut Client| {
        for (n, reply) in (0..).zip(client.pipeline((0..40).map(|n| format!("CG.GET a:{n}")))) {
            if reply.items()[0] == "load" {
                client.call(format!("CG.FAIL a:{n} {}", reply.items()[2].text()));
            }
        }
    };
    while_repeating(&server, fail_every_load, || {
        frame_where(&server, |frame| {
            ceiling(frame)["max_places"] == 4 && ceiling(frame)["at_limit"] == true
        })
    });
    let metrics = tool(&server, "metrics").run().ok().out;
    let sample = |name: &str, label: &str| {
        let is_wanted = |line: &&str| line.starts_with(name) && line.contains(label);
        let (_, value) = metrics.lines().find(is_wanted)?.rsplit_once(' ')?;
        value.parse::<f64>().ok()
    };
    assert_eq!(sample("cacheguard_max_places", "\"a:"), Some(4.0));
    assert!(sample("cacheguard_at_limit_seconds_total", "\"a:") > Some(0.0));
    let max_loads = ["\"a:", "\"b:"].map(|prefix| sample("cacheguard_max_loads", prefix));
    assert_eq!(max_loads, [None, Some(9.0)]);
}

#[test]
fn the_oldest_loads_come_first_and_a_user_who_may_not_list_them_sees_the_rest() {
    let server = Server::start();
    let mut client = server.client();
    lease(&mut client, "first\x1b[2J");
    let mut waiter = server.client();
    waiter.send("CG.GET first\x1b[2J WAIT 60000");
    wait_until("it waits, and is the oldest", || {
        let loads = client.call("CG.LOADS");
        loads.items()[0].items()[1].int() > 0 && loads.items()[0].items()[3] == 1
    });
    (0..20).for_each(|n| drop(lease(&mut client, &format!("later:{n}"))));

    let frame = tool(&server, "top --json --interval 1ms").run().ok().json();
    let loads = frame["oldest_loads"].as_array().unwrap();
    assert_eq!(loads.len(), 10);
    assert_eq!(loads[0]["key"], r"first\u{1b}[2J");
    assert_eq!(loads[0]["waiters"], 1);
    assert!(loads[0]["lease_ms_left"].as_u64().unwrap() > 400_000);

    client.ok("ACL SETUSER ops on >pw ~* +@all -cg.loads");
    let url = format!("redis://ops:pw@{}", address(&server));
    let outcome = tool_at(&url, "top --interval 1ms").run().ok();
    outcome
        .says("POLICY")
        .says("oldest loads are not shown")
        .says("NOPERM");
}

#[test]
fn a_database_that_fails_every_query_shows_although_every_reader_gets_a_value() {
    let server = Server::start();
    server.client().ok("CG.POLICY SET a: STALE 1h");
    let mut ids = 0..;
    let fail_a_refresh = |client: &mut Client| {
        let key = format!("a:{}", ids.next().unwrap());
        client.ok(format!("SET {key} old EX 600"));
        let token = client.call(format!("CG.GET {key}")).items()[2].text();
        client.call(format!("CG.FAIL {key} {token}"));
    };
    while_repeating(&server, fail_a_refresh, || {
        let frame = frame_where(&server, |frame| {
            row(frame, "a:")["hit_rate"] == 1.0 && row(frame, "a:")["failing"] == true
        });
        assert_eq!(frame["policies"][0]["prefix"], "a:");
        assert!(
            row(&frame, "a:")["per_second"]["loads_failed"]
                .as_f64()
                .unwrap()
                > 0.0
        );
        assert_eq!(row(&frame, "*")["failing"], false);
    });
}

#[test]
fn reads_on_a_replica_count_and_its_error_does_not_change_the_exit_code() {
    let primary = Server::start();
    primary.client().ok("SET k v");
    let replica = primary.replica(Server::builder());
    let frame = under_traffic(&replica, &["CG.READ k"], || {
        frame_where(&primary, |frame| row(frame, "*")["hit_rate"] == 1.0)
    });
    assert_eq!(
        (&frame["nodes"], &frame["replicas"]),
        (&1.into(), &1.into())
    );

    replica.client().ok("ACL SETUSER default -cg.stats");
    let outcome = tool(&primary, "top --interval 1ms").run().ok();
    outcome.says(&format!("note: {} says: NOPERM", address(&replica)));
}

#[test]
fn tagged_values_are_added_up_over_the_primaries_and_invalidations_have_a_rate() {
    let cluster = Cluster::start(Server::builder());
    let entry = &cluster.nodes[0];
    for n in 0..30 {
        assert_eq!(cluster.call(format!("CG.SET a:{n} v TAGS kept")), "OK");
    }
    let invalidate = |client: &mut Client| drop(client.call("CG.INVALIDATE TAGS other"));
    let frame = while_repeating(entry, invalidate, || {
        frame_where(entry, |frame| {
            frame["invalidations_per_second"].as_f64().unwrap() > 0.0
        })
    });
    assert_eq!(frame["tagged_values"], 30);
    tool(entry, "top --interval 1ms")
        .run()
        .ok()
        .says("30 tagged, ");
}
