//! What the server's own commands do on markers and tagged values: the table in docs/commands.md.
//! The commands that only some servers have are in tests/optional.

use cacheguard_harness::Server;

use crate::other_types::*;
use crate::support::*;

#[test]
fn commands_that_need_a_string_fail_and_fence_nothing() {
    for command in [
        "GETEX k PERSIST",
        "GETDEL k",
        "GETSET k new",
        "SET k new GET",
        "APPEND k x",
        "INCR k",
    ] {
        fails_and_fences_nothing(command, "WRONGTYPE");
    }
}

#[test]
fn mget_finds_nothing_and_writes_that_need_a_missing_key_decline() {
    for (command, expected) in [
        ("MGET k", "[nil]"),
        ("SET k new NX", "nil"),
        ("SETNX k new", "0"),
        ("MSETNX k new", "0"),
    ] {
        on_each_kind(command, false, |_, reply, _| {
            assert_eq!(reply.to_string(), expected);
        });
    }
}

#[test]
fn del_and_unlink_delete_and_fence() {
    deletes_and_fences("DEL k");
    deletes_and_fences("UNLINK k");
}

#[test]
fn set_stores_a_string_with_no_tags_and_keepttl_keeps_even_a_markers_ttl() {
    for command in ["SET k new", "SET k new XX", "SET k new KEEPTTL"] {
        on_each_kind(command, true, |client, reply, expiry| {
            assert_eq!(reply, "OK");
            client.ok("CG.INVALIDATE TAGS t");
            assert_eq!(client.call("GET k"), "new");
            let kept = command.ends_with("KEEPTTL");
            assert_eq!(client.call("PEXPIRETIME k"), if kept { expiry } else { -1 });
        });
    }
}

#[test]
fn a_hash_cannot_be_read_through_the_module_but_can_be_expired_and_deleted() {
    let server = Server::start();
    let mut client = server.client();
    client.call("HSET k field value");
    for command in ["CG.GET k", "CG.READ k", "CG.PEEK k"] {
        refuse(&mut client, command, "WRONGTYPE");
    }
    assert_eq!(client.call("CG.EXPIRE k EX 1000"), 1);
    assert_eq!(client.call("CG.DEL k"), 1);
}
