//! Who may run the commands for operators, also on Redis 7.0, where they are in no ACL category.

use cacheguard_harness::{Client, Server};

use crate::support::*;

fn user(server: &Server, rules: &str) -> Client {
    let mut client = server.client();
    client.ok(format!("ACL SETUSER user reset on nopass ~* {rules}"));
    client.ok("AUTH user any");
    client
}

#[test]
fn a_user_without_admin_is_refused_also_in_a_script_or_a_transaction() {
    let server = Server::builder().config("cacheguard.secret s").start();
    for rules in ["+@all -@admin", "+@all -@dangerous +config|get"] {
        let mut client = user(&server, rules);
        for command in [
            "CG.POLICY SET k TTL 1s",
            "cg.sign k",
            "CG.STATS",
            "CG.RECONFIRM",
        ] {
            refuse(&mut client, command, "NOPERM");
        }
        let script = "return redis.call('CG.SIGN', 'k')";
        assert!(
            client
                .call_args(&["EVAL", script, "0"])
                .error()
                .contains("permissions")
        );
        let replies = client.pipeline(["MULTI", "CG.BAN x 1h", "EXEC"].map(String::from));
        assert!(
            replies
                .iter()
                .any(|reply| reply.to_string().contains("NOPERM"))
        );
        client.ok("CG.SET k v");
    }
    expect(&mut server.client(), "CG.POLICY LIST", "[]");
}

#[test]
fn a_user_keeps_a_command_that_was_given_by_name() {
    let server = Server::builder().config("cacheguard.secret s").start();
    for rules in [
        "+@all -config -debug",
        "+eval +cg.sign +cg.policy|set",
        "+@read +eval +cg.sign +cg.policy",
        "+@all -@admin (+cg.sign +cg.policy)",
    ] {
        let mut client = user(&server, rules);
        client.ok("CG.POLICY SET k TTL 1s");
        let script = "return redis.call('CG.SIGN', 'k')";
        assert_eq!(
            client.call_args(&["EVAL", script, "0"]),
            client.call("CG.SIGN k")
        );
    }
}
