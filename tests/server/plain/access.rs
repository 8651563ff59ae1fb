//! ACL users, and clients that have not logged in.

use super::*;

const OURS: &str = "+cg.plainget +cg.plainset +cg.plaindel";

#[test]
fn a_user_who_would_be_refused_is_named_with_the_rules_that_mend_it() {
    let server = Server::start();
    let (mut admin, mut app) = (server.client(), server.client());
    admin.ok("ACL SETUSER app on nopass ~p:price:* ~session +get +set +del");
    admin.ok("ACL SETUSER elsewhere on nopass ~other:* +get");
    app.ok("AUTH app any");
    let check = admin.call_args(&["CG.POLICY", "USERS", "p: PLAIN yes"]);
    assert_eq!(check.to_string(), format!("[app, {OURS}]"));
    admin.ok("CG.POLICY SET p: PLAIN yes");
    wait_until("the log names the user", || server.log().contains(OURS));
    refuse(&mut app, "GET p:price:1", "NOPERM");
    expect(&mut app, "GET session", "nil");
    admin.ok(format!("ACL SETUSER app {OURS}"));
    expect(&mut admin, "CG.POLICY USERS", "[]");
    app.ok("SET p:price:1 v");
    expect(&mut app, "GET p:price:1", "v");
    expect(&mut app, "DEL p:price:1", "1");
}

#[test]
fn a_client_that_may_not_delete_neither_deletes_nor_fences() {
    let server = with_policies(PATIENT).start();
    let (mut admin, mut limited) = (server.client(), server.client());
    admin.ok("ACL SETUSER limited on nopass ~* +@all -del -setex");
    limited.ok("AUTH limited any");
    let mut slow = loader(&server, "p:1");
    admin.ok("CONFIG SET requirepass secret");
    refuse(&mut server.client(), "DEL p:1", "NOAUTH");
    for line in ["DEL p:1", "CG.PLAINDEL p:1", "SETEX p:1 10 v"] {
        refuse(&mut limited, line, "NOPERM");
    }
    let script = ["EVAL", "return redis.call('DEL', KEYS[1])", "1", "p:1"];
    assert!(limited.call_args(&script).error().contains("permissions"));
    slow.ok("SET p:1 v");
    expect(&mut limited, "GET p:1", "v");
}

#[test]
fn with_no_policy_only_a_live_marker_needs_a_rule_and_the_log_says_so() {
    let mut server = Server::builder()
        .config("user app on nopass ~* +get")
        .start();
    let mut admin = server.client();
    admin.ok("DEBUG SET-ACTIVE-EXPIRE 0");
    admin.ok("CG.SETNULL expired PX 1");
    admin.ok("CG.SET expired-too v PX 1 TAGS t");
    admin.ok("CG.SETNULL live");
    wait_until("the log names the user", || {
        server.log().contains("+cg.plainget")
    });
    admin.ok("SAVE");
    server.restart();
    let mut app = server.client();
    app.ok("AUTH app any");
    expect(&mut app, "GET expired", "nil");
    expect(&mut app, "GET expired-too", "nil");
    refuse(&mut app, "GET live", "NOPERM");
}
