//! `CG.GET` and the allow-list.

use cacheguard_harness::wait_for;

use super::*;

fn guarded(fields: &str) -> (Server, Client) {
    let (server, mut client) = start();
    client.ok(format!("CG.POLICY SET p: ALLOW ids {fields}"));
    (server, client)
}

fn stat(client: &mut Client, name: &str) -> i64 {
    client.call("CG.STATS p:").field(name).int()
}

#[test]
fn a_miss_that_the_list_denies_is_rejected_and_leaves_no_key() {
    for kind in KINDS {
        let (_server, mut client) = guarded("");
        build(&mut client, "ids", kind, 1..10);
        assert_eq!(read(&mut client, 9), "load");
        check(
            &mut client,
            "
            CG.GET p:10 -> [reject, nil, filter]
            CG.MGET p:10 p:11 -> [[reject, nil, filter], [reject, nil, filter]]
            EXISTS p:10 -> 0
            SET p:11 cached -> OK
            CG.GET p:11 -> [hit, cached, nil]
            CG.BF.ADD ids 10 -> 1",
        );
        assert_eq!(read(&mut client, 10), "load");
        assert_eq!(
            [stat(&mut client, "reject"), stat(&mut client, "gate_open")],
            [3, 0]
        );
    }
}

#[test]
fn a_list_in_any_doubt_lets_reads_through_and_the_log_says_why_once() {
    type Spoil = fn(&mut Client);
    let cases: [(&str, Spoil); 7] = [
        ("does not exist", |client| drop(client.call("DEL ids"))),
        ("does not exist", |client| {
            check(
                client,
                "
                CONFIG SET maxmemory-policy allkeys-lru maxmemory 1 -> OK
                EXISTS ids -> 0
                CONFIG SET maxmemory 0 -> OK",
            );
        }),
        ("another type", |client| client.ok("SET ids text")),
        ("never committed", |client| {
            check(client, "DEL ids -> 1\nCG.BF.ADD ids 1 -> 1")
        }),
        ("first build", |client| {
            client.call("DEL ids");
            begin(client, "ids", BLOOM);
        }),
        ("half loaded", |client| {
            let pieces = scandump(client, "ids");
            client.call("DEL ids");
            load(client, "ids", &pieces[..1]);
        }),
        ("lost an id", |client| {
            client.ok("CONFIG SET cacheguard.max-filter-bytes 2kb");
            add(client, "ids", 1000..5000).error();
        }),
    ];
    for (reason, spoil) in cases {
        let (server, mut client) = guarded("");
        build(&mut client, "ids", BLOOM, 1..10);
        assert_eq!(read(&mut client, 100), "reject");
        spoil(&mut client);
        assert!(
            (100..150).all(|id| read(&mut client, id) == "load"),
            "{reason}"
        );
        assert_eq!(stat(&mut client, "gate_open"), 50);
        assert_eq!(server.log().matches(reason).count(), 1, "{reason}");
    }
}

#[test]
fn a_key_that_lacks_its_id_field_passes() {
    let (_server, mut client) = guarded("IDFIELD 3");
    build(&mut client, "ids", "BITMAP", 1..10);
    let statuses =
        ["x:9", "x:10", "x:010", "x:4294967296", "lacks-the-field"].map(|id| read(&mut client, id));
    assert_eq!(statuses, ["load", "reject", "reject", "reject", "load"]);
}

#[test]
fn the_list_is_in_the_readers_database() {
    let (_server, mut client) = guarded("");
    build(&mut client, "ids", BLOOM, 1..10);
    client.ok("SELECT 1");
    assert_eq!(read(&mut client, 10), "load");
}

#[test]
fn no_real_id_is_rejected_while_the_list_is_rebuilt_and_then_deleted() {
    for kind in KINDS {
        let (_server, mut client) = guarded("");
        let mut rows = 50;
        let mut insert_and_read_all = |client: &mut Client| {
            add(client, "ids", rows..rows + 1).int();
            rows += 1;
            let reads = client.pipeline((0..rows).map(|id| format!("CG.GET p:{id}")));
            assert!(
                reads.iter().all(|reply| reply.items()[0] == "load"),
                "{reads:?}"
            );
            client.pipeline((0..rows).map(|id| format!("DEL p:{id}")));
        };
        build(&mut client, "ids", kind, 0..50);
        let token = begin(&mut client, "ids", kind);
        for exported in (0..50).step_by(10) {
            insert_and_read_all(&mut client);
            add(&mut client, "ids", exported..exported + 10);
            assert!(rejects(&mut client, "ids"));
        }
        client.ok(format!("CG.BF.COMMIT ids {token}"));
        insert_and_read_all(&mut client);
        client.call("DEL ids");
        insert_and_read_all(&mut client);
    }
}

#[test]
fn a_dry_run_only_counts() {
    let (_server, mut client) = guarded("ENFORCE no");
    build(&mut client, "ids", BLOOM, 1..10);
    assert!((5..15).all(|id| read(&mut client, id) == "load"));
    assert_eq!(
        ["would_reject", "reject", "gate_open"].map(|name| stat(&mut client, name)),
        [5, 0, 0]
    );
}

#[test]
fn an_audit_that_finds_a_row_adds_its_id_on_the_replica_too() {
    for kind in KINDS {
        let (primary, mut client) = guarded("AUDIT 1000");
        let replica = primary.replica(Server::builder());
        build(&mut client, "ids", kind, 1..10);
        let [listed, forgotten, absent] =
            [5, 20, 21].map(|id| client.call(format!("CG.GET p:{id}")).items()[2].text());
        check(
            &mut client,
            &format!(
                "
            CG.FILL p:5 {listed} row -> 1
            CG.FILL p:20 {forgotten} row -> 1
            CG.FILLNULL p:21 {absent} -> 1
            CG.BF.MEXISTS ids 20 21 -> [1, 0]"
            ),
        );
        assert_eq!(stat(&mut client, "false_rejects"), 1);
        primary.assert_mirrored_by(&replica);
    }
}

#[test]
fn an_audit_lets_only_a_few_reads_through_and_never_creates_a_list() {
    let (_server, mut client) = guarded("AUDIT 1");
    build(&mut client, "ids", BLOOM, 1..10);
    let token = client.call("CG.GET p:10").items()[2].text();
    let mut ids = 11..;
    wait_for("the second's audit is used up", || {
        (read(&mut client, ids.next()?) == "reject").then_some(())
    });
    check(
        &mut client,
        &format!(
            "
        DEL ids -> 1
        CG.FILL p:10 {token} row -> 1
        EXISTS ids -> 0"
        ),
    );
}
