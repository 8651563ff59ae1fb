//! Steps that run one of the server's own commands on each kind of key that is no string.

use cacheguard_harness::{Client, Reply, Server};

use crate::support::*;

/// Puts one kind of the module's keys in `k`, and gives the token of its load if it can have one.
type Prepare = fn(&mut Client) -> Option<String>;

const KINDS: [(&str, Prepare); 3] = [
    ("a loading marker", |client| Some(lease(client, "k"))),
    ("a null marker", |client| {
        client.ok("CG.SETNULL k EX 200");
        None
    }),
    ("a tagged value", |client| {
        client.ok("CG.SET k old EX 1000 TAGS t");
        let reply = client.call("CG.GET k REFRESH LEASE 600000");
        Some(token(&reply, "refresh"))
    }),
];

/// Runs the command on each kind of key. `check` gets its reply and the key's earlier expiry time.
pub fn on_each_kind(command: &str, fences: bool, check: impl Fn(&mut Client, Reply, i64)) {
    let server = Server::start();
    let mut client = server.client();
    for (kind, prepare) in KINDS {
        eprintln!("{command} on {kind}");
        client.ok("FLUSHALL");
        let token = prepare(&mut client);
        let expiry = client.call("PEXPIRETIME k").int();
        let digest = client.call("DEBUG DIGEST");
        let reply = client.call(command);
        assert_eq!(client.call("DEBUG DIGEST") != digest, fences);
        check(&mut client, reply, expiry);
        if let Some(token) = token {
            let stored = client.call(format!("CG.FILL k {token} loaded"));
            assert_eq!(stored, i64::from(!fences));
        }
    }
}

pub fn fails_and_fences_nothing(command: &str, error: &str) {
    on_each_kind(command, false, |_, reply, _| {
        assert!(reply.error().starts_with(error), "{reply}");
    });
}

pub fn deletes_and_fences(command: &str) {
    on_each_kind(command, true, |client, reply, _| {
        assert_eq!(reply, 1);
        assert_eq!(client.call("EXISTS k"), 0);
    });
}
