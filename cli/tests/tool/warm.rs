use std::fs;

use cacheguard_harness::{Client, Server, wait_until};

use crate::run::{Running, lines, status, tool};

/// A server whose `product:` keys are guarded by the list `ids`.
fn shop() -> (Server, Client) {
    let server = Server::start();
    let mut client = server.client();
    client.ok("CG.POLICY SET product: ALLOW ids");
    (server, client)
}

fn rejected(client: &mut Client, ids: impl IntoIterator<Item = u32>) -> usize {
    let replies = client.pipeline(ids.into_iter().map(|id| format!("CG.GET product:{id}")));
    replies
        .iter()
        .filter(|reply| reply.items()[0] == "reject")
        .count()
}

/// Starts a build that waits for its input.
fn begun(server: &Server, options: &str) -> Running {
    let mut client = server.client();
    client.ok("CONFIG RESETSTAT");
    let running = tool(server, &format!("warm ids {options}")).spawn();
    wait_until("the build begins", || {
        client.info("cmdstat_cg.bf.begin").is_some()
    });
    running
}

#[test]
fn a_file_becomes_a_committed_list_that_passes_all_its_ids() {
    let (server, mut client) = shop();
    let file = server.dir().join("ids.txt");
    fs::write(&file, lines(1..=60_000)).unwrap();
    let report = tool(&server, "warm ids --json")
        .arg(&file)
        .run()
        .ok()
        .json();
    assert_eq!(
        (&report["ids"], &report["lists"]),
        (&60_000.into(), &1.into())
    );
    assert_eq!(rejected(&mut client, 1..=60_000), 0);
    assert!(rejected(&mut client, 100_000..110_000) > 9900);
    assert_eq!(client.call("CG.BF.INFO ids CAPACITY").items()[0], 75_000);
}

#[test]
fn a_bitmap_is_exact_and_a_spreadsheet_export_gives_the_same_ids() {
    let (server, mut client) = shop();
    let export = "\u{feff}name;SKU\r\n\"nail; 5\"\"\";\"3\"\r\n\r\nbolt; 7 \r\n";
    let outcome = tool(&server, "warm ids --bitmap --column sku").input(export);
    outcome.ok().says("2 ids in 1 bitmap");
    assert_eq!(rejected(&mut client, [3, 7]), 0);
    assert_eq!(rejected(&mut client, 0..100), 98);
}

#[test]
fn a_first_line_that_looks_like_a_header_is_let_through_in_case_it_is_an_id() {
    let (server, mut client) = shop();
    tool(&server, "warm ids").input("id\nen\nfr\n").ok();
    assert_eq!(status(&mut client, "product:id"), "load");
    assert_eq!(status(&mut client, "product:xx"), "reject");
}

#[test]
fn a_rebuild_drops_old_ids_and_keeps_one_inserted_before_any_input_came() {
    let (server, mut client) = shop();
    tool(&server, "warm ids").input(lines(1..=3)).ok();
    let mut rebuild = begun(&server, "--bitmap");
    client.call("CG.BF.ADD ids 50");
    assert_eq!(rejected(&mut client, [1, 99]), 1);
    rebuild.write(lines(2..=4));
    rebuild.finish().ok();
    assert_eq!(rejected(&mut client, [2, 4, 50]), 0);
    assert_eq!(rejected(&mut client, [3, 5]), 1);
    assert_eq!(client.call("CG.BF.EXISTS ids 1"), 0);
}

#[test]
fn empty_or_unreadable_input_commits_nothing() {
    let (server, mut client) = shop();
    let damaged = lines(1..=60_000) + "1.2E+11\n";
    for (options, input, cause) in [
        ("", "", "no ids"),
        ("", "\u{feff}\r\n \r\n", "no ids"),
        ("", "id\n", "no ids"),
        ("--column id", "id,name\n", "no ids"),
        ("", &damaged, "line 60001"),
        (
            "--bitmap",
            "1\n007\n",
            "line 2: --bitmap takes whole numbers",
        ),
        ("--min-ids 3", "1\n2\n", "under --min-ids 3"),
        ("/no/such/file", "", "cannot read"),
        ("/", "", "cannot read"),
        ("-- /no/such/program", "", "cannot run"),
    ] {
        tool(&server, &format!("warm ids {options}"))
            .input(input)
            .exits(1)
            .says(cause);
        assert_eq!(client.call("EXISTS ids"), 0, "{cause}");
    }
}

#[test]
fn an_export_counts_only_if_it_succeeds() {
    let (server, mut client) = shop();
    let export = |script: &str| tool(&server, "warm ids -- sh -c").arg(script).run();
    export("seq 100; exit 7")
        .exits(1)
        .says("nothing was committed: the export failed");
    assert_eq!(client.call("EXISTS ids"), 0);
    export("seq 100").ok().says("100 ids");
    assert_eq!(rejected(&mut client, [100, 101]), 1);
}

#[test]
fn input_far_shorter_than_the_list_is_taken_for_cut_off() {
    let (server, mut client) = shop();
    tool(&server, "warm ids").input(lines(1..=100)).ok();
    tool(&server, "warm ids")
        .input(lines(1..=10))
        .exits(1)
        .says("--min-ids 10");
    assert_eq!(client.call("CG.BF.EXISTS ids 100"), 1);
    tool(&server, "warm ids --min-ids 10")
        .input(lines(1..=10))
        .ok();
    assert_eq!(client.call("CG.BF.EXISTS ids 100"), 0);
}

#[test]
fn an_interruption_leaves_the_old_list_and_no_build() {
    let (server, mut client) = shop();
    tool(&server, "warm ids").input(lines(1..=3)).ok();
    for signal in ["INT", "TERM"] {
        let mut rebuild = begun(&server, "");
        rebuild.write(lines(10..=20));
        rebuild
            .stop_with(signal)
            .exits(130)
            .says("nothing was committed");
        assert_eq!(client.call("CG.BF.ABORT ids"), 0);
        assert_eq!(client.call("CG.BF.EXISTS ids 3"), 1);
    }
}

#[test]
fn a_build_that_was_deleted_or_replaced_meanwhile_is_not_committed() {
    let (server, mut client) = shop();
    for change in ["DEL ids", "CG.BF.BEGIN ids 0.01 100"] {
        let mut build = begun(&server, "");
        client.call(change);
        build.write(lines(1..=3));
        build.finish().exits(1).says("nothing was committed");
        assert_eq!(rejected(&mut client, 1..100), 0);
    }
    assert_eq!(
        client.call("CG.BF.ABORT ids"),
        1,
        "the other build is left alone"
    );
}

#[test]
fn a_list_that_outgrows_its_limit_is_not_committed() {
    let (server, mut client) = shop();
    client.ok("CONFIG SET cacheguard.max-filter-bytes 1mb");
    let outcome = tool(&server, "warm ids --bitmap").input("1\n20000000\n40000000\n");
    outcome.exits(1).says("nothing was committed");
    assert_eq!(client.call("EXISTS ids"), 0);
}

#[test]
fn a_rebuild_with_no_room_for_both_generations_says_so() {
    let (server, mut client) = shop();
    client.ok("CONFIG SET cacheguard.max-filter-bytes 2mb");
    let warm = || tool(&server, "warm ids --capacity 1000000").input("1\n");
    warm().ok();
    warm()
        .exits(1)
        .says("beside the old list")
        .says("max-filter-bytes");
    assert_eq!(rejected(&mut client, [1, 2]), 1);
}

#[test]
fn a_list_that_outgrows_its_capacity_is_whole_and_gets_a_note() {
    let (server, mut client) = shop();
    let outcome = tool(&server, "warm ids --capacity 10").input(lines(1..=500));
    outcome.ok().says("outgrew its room for 10 ids");
    assert_eq!(rejected(&mut client, 1..=500), 0);
}

#[test]
fn a_key_of_another_type_is_left_alone() {
    let (server, mut client) = shop();
    client.ok("SET ids precious");
    tool(&server, "warm ids")
        .input("1\n")
        .exits(1)
        .says("WRONGTYPE");
    assert_eq!(client.call("GET ids"), "precious");
}
