//! What plain commands do with no `PLAIN`, and what they keep doing with it.

use super::*;

#[test]
fn get_sees_through_markers_and_tags_wherever_they_came_from() {
    let mut server = Server::start();
    let mut client = server.client();
    let replies = client.pipeline(["CG.GET loading", "GET loading"].map(String::from));
    assert_eq!(replies[1].to_string(), "nil");
    client.ok("CG.SETNULL null");
    client.ok("CG.SET tagged v TAGS t");
    client.ok("CG.SET invalid v TAGS gone");
    let replies = client.pipeline(["CG.INVALIDATE TAGS gone", "GET invalid"].map(String::from));
    assert_eq!(replies[1].to_string(), "nil");
    client.call("COPY tagged copied");
    let dump = client.call("DUMP null");
    for _ in 0..2 {
        client.call_args(&[b"RESTORE", &b"restored"[..], b"0", dump.bytes(), b"REPLACE"]);
    }
    client.ok("SAVE");
    let replica = server.replica(Server::builder());
    let check = |client: &mut Client| {
        for (key, reply) in [
            ("loading", "nil"),
            ("null", "nil"),
            ("restored", "nil"),
            ("tagged", "v"),
            ("copied", "v"),
        ] {
            expect(client, format!("get {key}"), reply);
        }
    };
    check(&mut client);
    check(&mut replica.client());
    client.ok("SWAPDB 0 1");
    client.ok("FLUSHDB");
    client.ok("SELECT 1");
    check(&mut client);
    server.restart();
    check(&mut server.client());
}

#[test]
fn every_reply_is_that_of_a_server_without_the_module() {
    let (ours, stock) = (
        with_policies("p: PLAIN yes PLAINWAIT 0").start(),
        Server::builder().without_module().start(),
    );
    let lines = "GET K; SET K v; GET K; GET K more; GET; SET K; SET K w GET; SET K v NX; SET K v XX; \
        SET K v NX XX; SET K v EX 0; SET K v EX x; SET K v EX; SET K v EX 1 PX 1; SET K v BAD; \
        SET K v EX 9223372036854775807; SETEX K 0 v; SETEX K 1; SETEX K 1 v more; PSETEX K -1 v; \
        SET K v NX GET; SET K v PXAT 1; GET K; DEL; DEL K K; UNLINK K other; RPUSH K a; GET K; \
        SET K v GET; SET K v NX; SET K 7 EXAT 4102444800; PEXPIRETIME K; INCR K; GET K; DEL K";
    for mut clients in [
        [&ours, &stock].map(Server::client),
        [&ours, &stock].map(Server::resp3_client),
    ] {
        for line in ["p:1", "other:1"].iter().flat_map(|key| {
            lines
                .split(';')
                .map(move |line| line.replace(" K", &format!(" {key}")))
        }) {
            assert_eq!(clients[0].call(&line), clients[1].call(&line), "{line}");
        }
    }
}

#[test]
fn other_keys_never_reach_the_module_and_keep_their_ttl() {
    let server = with_policies(&format!("{PATIENT} STALE 1h; p:lock: PLAIN no")).start();
    let mut client = server.client();
    for key in ["session", "p:lock:1"] {
        client.ok(format!("CG.SETNULL {key}"));
        expect_life(
            &mut client,
            format!("SETEX {key} 100 v"),
            key,
            100_000,
            100_000,
        );
        client.pipeline(["GET", "DEL", "GET", "GET"].map(|command| format!("{command} {key}")));
    }
    assert!(!client.call("INFO commandstats").text().contains("cg.plain"));
}

#[test]
fn plain_commands_no_takes_the_filter_away_unless_a_policy_needs_it() {
    let server = with_policies(PATIENT).start();
    let mut client = server.client();
    client.ok("CG.SETNULL null");
    refuse(
        &mut client,
        "CONFIG SET cacheguard.plain-commands no",
        "PLAIN yes needs",
    );
    expect(&mut client, "GET null", "nil");
    client.call("CG.POLICY DEL p:");
    client.ok("CONFIG SET cacheguard.plain-commands no");
    refuse(&mut client, "GET null", "WRONGTYPE");
    refuse(&mut client, "CG.POLICY SET p: PLAIN yes", "plain-commands");
    client.ok("CONFIG SET cacheguard.plain-commands yes");
    expect(&mut client, "GET null", "nil");
}

#[test]
fn settings_of_format_3_load() {
    let server = Server::builder()
        .config(include_str!("../../fixtures/settings-v3.conf"))
        .start();
    let policy = server.client().call("CG.POLICY GET product:");
    assert_eq!(
        ["plain", "plainwait", "absent"].map(|field| policy.field(field).text()),
        ["yes", "500ms", "*"]
    );
    assert_eq!(
        server.client().call("CG.POLICY GET user:").field("absent"),
        ""
    );
    for (prefix, max_loads) in [("order:", "auto"), ("stock:", "auto:4..64")] {
        let policy = server.client().call(format!("CG.POLICY GET {prefix}"));
        assert_eq!(policy.field("maxloads"), max_loads);
    }
}

#[test]
fn get_sees_through_the_first_marker_after_a_time_with_none() {
    let server = Server::builder().config("hz 500").start();
    let mut client = server.client();
    for _ in 0..200 {
        let replies = client.pipeline(["CG.SETNULL k", "GET k", "DEL k"].map(String::from));
        assert_eq!(replies[1].to_string(), "nil");
        client.call("INFO everything");
    }
}
