//! The gate and `ABSENT`.

use super::*;

fn with_list(fields: &str) -> Server {
    let server = with_policies(&format!("{PATIENT} IDRULE int ALLOW ids {fields}")).start();
    let mut client = server.client();
    let build = client.call("CG.BF.BEGIN ids BITMAP").text();
    client.call("CG.BF.ADD ids 1");
    client.ok(format!("CG.BF.COMMIT ids {build}"));
    server
}

#[test]
fn a_rejected_id_gets_the_placeholder() {
    let server = with_list("ABSENT *");
    let mut client = server.client();
    expect(&mut client, "GET p:-1", "*");
    expect(&mut client, "GET p:2", "*");
    expect(&mut client, "GET p:1", "nil");
    assert_eq!(stat(&mut client, "reject"), 2);
    expect(&mut client, "DBSIZE", "1");
}

#[test]
fn with_no_placeholder_it_gets_nil_and_takes_no_lease() {
    let server = with_list("");
    let mut client = server.client();
    for key in ["p:-1", "p:2", "p:2"] {
        expect(&mut client, format!("GET {key}"), "nil");
    }
    assert_eq!(
        ["would_reject", "loads"].map(|name| stat(&mut client, name)),
        [3, 0]
    );
    client.ok("SET p:-1 v");
    expect(&mut client, "GET p:-1", "v");
}

#[test]
fn an_audited_read_that_finds_a_row_adds_its_id() {
    let server = with_list("ABSENT * AUDIT 100");
    loader(&server, "p:2").ok("SET p:2 v");
    loader(&server, "p:3").ok("SET p:3 *");
    expect(&mut server.client(), "CG.BF.MEXISTS ids 2 3", "[1, 0]");
}

#[test]
fn a_stored_placeholder_is_a_null_and_lives_for_nullttl_at_most() {
    let server = with_policies(&format!("{PATIENT} ABSENT * STALE 1h")).start();
    let mut client = server.client();
    for write in [
        "SET p:1 *",
        "SETEX p:1 3600 *",
        "SET p:1 * PXAT 4102444800000",
    ] {
        expect_life(&mut client, write, "p:1", 30_000, 30_000);
    }
    expect(&mut client, "GET p:1", "*");
    expect(&mut client, "CG.READ p:1", "[null, nil, nil]");
    assert_eq!(stat(&mut client, "null"), 2);
    client.ok("CG.RECONFIRM");
    loader(&server, "p:1").ok("SET p:1 * NX EX 10");
    expect(&mut client, "GET p:1", "*");
}
