use cacheguard_harness::{Cluster, Server, free_port, wait_until};

use crate::run::{address, tool, tool_at};

const COMMANDS: [&str; 12] = [
    "warm ids",
    "invalidate -",
    "invalidate --tags -",
    "top",
    "forecast a:",
    "extend a: --ttl 1h",
    "policy apply -",
    "policy check",
    "ban bot 1m",
    "unban bot",
    "metrics",
    "purge",
];

#[test]
fn every_command_says_plainly_that_the_module_is_not_loaded() {
    let server = Server::builder().without_module().start();
    let message = format!("module is not loaded on {}", address(&server));
    for command in COMMANDS {
        let outcome = tool(&server, command).input("a: TTL 1m\n");
        assert_eq!(outcome.exits(4).says(&message).out, "", "{command}");
    }
}

#[test]
fn every_command_has_examples_and_keeps_the_url_out_of_its_help() {
    let url = format!("redis://ops:hunter2@127.0.0.1:{}", free_port());
    for command in COMMANDS {
        let help = tool_at(&url, command).arg("--help").run().ok();
        help.says("Examples:").says("--json").never_says("hunter2");
    }
    tool_at(&url, "--help").run().ok().says("Exit codes:");
}

#[test]
fn a_server_that_is_not_there_has_an_exit_code_of_its_own() {
    let place = format!("127.0.0.1:{}", free_port());
    let outcome = tool_at(&format!("redis://{place}"), "top").run();
    outcome.exits(5).says(&format!("cannot talk to {place}"));
}

#[test]
fn a_login_comes_from_the_url_or_the_environment_and_is_never_echoed() {
    let server = Server::builder()
        .config("user default off")
        .config("user ops on >hunter2/@ ~* +@all")
        .start();
    let url = |login: &str| format!("redis://{login}{}", address(&server));
    let check = |login: &str| tool_at(&url(login), "policy check");
    check("ops:hunter2%2F%40@").run().ok().never_says("hunter2");
    check("ops@")
        .env("CACHEGUARD_PASSWORD", "hunter2/@")
        .run()
        .ok();

    check("").run().exits(5).says("needs a password");
    let wrong = check("ops:hunter2@").run().exits(5);
    wrong
        .says("refused the user or the password")
        .never_says("hunter2");
    check("hunter2@")
        .run()
        .exits(5)
        .says("refused the user or the password")
        .never_says("hunter2");
    check("ops:hunter2/@@")
        .run()
        .exits(1)
        .says("%2F")
        .never_says("hunter2");
    let misplaced = tool(&server, "top").arg(url("ops:hunter2@")).run();
    misplaced.exits(2).never_says("hunter2");
    let as_file = tool(&server, "warm ids").arg(url("ops:hunter2@")).run();
    as_file.never_says("hunter2");
    let in_query = tool(&server, "top").arg(url("") + "?db=1&password=hunter2");
    in_query.run().exits(2).says("password=***");
}

#[test]
fn the_acl_rules_in_the_manual_are_enough_for_each_command() {
    let manual = include_str!("../../../docs/tool.md");
    let rules_in = |line: &str| {
        let rules = line.split('`').filter(|span| span.starts_with('+'));
        rules.collect::<Vec<_>>().join(" ").replace('\\', "")
    };
    let common = manual.lines().find(|line| line.starts_with("An ACL user"));
    let cluster = Cluster::start(Server::builder());
    assert_eq!(cluster.call("SET a:1 v EX 1000"), "OK");
    assert_eq!(cluster.call("CG.SETNULL a:2 EX 300"), "OK");
    assert_eq!(cluster.call("CG.SET a:3 v EX 1000 TAGS other"), "OK");
    let url = format!("redis://ops:pw@{}", address(&cluster.nodes[0]));
    for (command, input) in [
        ("policy apply - --save", "a: ALLOW ids:{}"),
        ("warm ids:{} --capacity 10", "1"),
        ("top --interval 1ms", ""),
        ("metrics", ""),
        ("forecast a:", ""),
        ("extend a: --ttl 1h", ""),
        ("invalidate -", "a:1"),
        ("invalidate --tags -", "t"),
        ("ban bot 1m", ""),
        ("unban bot", ""),
        ("purge", ""),
    ] {
        let name = format!("`{}`", command.split(' ').next().unwrap());
        let mut rows = manual.lines().filter(|line| line.contains("| `+"));
        let row = rows.find(|row| row.contains(&name));
        let rules = [common, row].map(|line| rules_in(line.unwrap())).join(" ");
        for node in &cluster.nodes {
            node.client()
                .ok(format!("ACL SETUSER ops reset on >pw ~* {rules}"));
        }
        tool_at(&url, command).input(input).ok();
    }
    tool_at(&url, "ban bot 1m").run().exits(1).says("NOPERM");
}

#[test]
fn a_dead_primary_is_missed_until_a_replica_takes_its_place() {
    let builder = Server::builder().config("cluster-replica-no-failover yes");
    let mut cluster = Cluster::with_replicas(builder);
    cluster.nodes[0].kill();
    let (dead, entry) = (address(&cluster.nodes[0]), &cluster.nodes[1]);
    let wait_for_flags = |place: &str, flags: &str| {
        wait_until("the cluster knows", || {
            let nodes = entry.client().call("CLUSTER NODES").text();
            nodes
                .lines()
                .any(|line| line.contains(place) && line.contains(flags))
        });
    };
    wait_for_flags(&dead, "master,fail,");
    tool(entry, "purge").run().exits(5).says(&dead);

    cluster.nodes[3].client().ok("CLUSTER FAILOVER TAKEOVER");
    wait_for_flags(&address(&cluster.nodes[3]), " master");
    tool(entry, "purge").run().ok();
}

#[test]
fn one_word_before_the_at_sign_is_a_password_or_a_user_that_has_none() {
    let server = Server::builder()
        .config("requirepass hunter2")
        .config("user reader on nopass ~* +@all")
        .start();
    let check = |login: &str, query: &str| {
        let url = format!("redis://{login}{}{query}", address(&server));
        tool_at(&url, "policy check").run()
    };
    check("hunter2@", "").ok();
    check("", "?password=hunter2").ok();
    let mut client = server.client();
    client.ok("AUTH hunter2");
    assert_eq!(client.call("ACL LOG").items().len(), 0);
    check("reader@", "").ok();
    check("reader:@", "").ok();
    check("hunter3@", "").exits(5).never_says("hunter3");
}

#[test]
fn the_database_is_read_from_the_path_or_the_query_over_tcp_or_a_socket() {
    let server = Server::builder().config("unixsocket r.sock").start();
    let _replica = server.replica(Server::builder());
    let (tcp, socket) = (server.url(), server.dir().join("r.sock"));
    let socket = socket.to_str().unwrap();
    let mut client = server.client();
    let urls = [
        socket.to_owned(),
        format!("{tcp}/1"),
        format!("{tcp}?db=2"),
        format!("unix://{socket}?db=3"),
    ];
    for (database, url) in urls.iter().enumerate() {
        tool_at(url, &format!("warm ids{database}"))
            .input("1\n")
            .ok();
        client.ok(format!("SELECT {database}"));
        assert_eq!(client.call(format!("CG.BF.CARD ids{database}")), 1, "{url}");
    }
    tool_at(socket, "ban bot 1m").run().ok().says("on 2 nodes");
    let warm = |tail: &str| tool_at(&format!("{tcp}{tail}"), "warm ids").input("1\n");
    warm("/1?db=2").exits(1).says("two different databases");
    warm("?db=99").exits(1).says("cannot use database 99");
    warm("?index=2")
        .ok()
        .says("?index in the URL has no effect");
    let cut = warm("?password=top&secret").exits(5);
    cut.says("%26").never_says("secret");
}

#[test]
fn an_empty_password_variable_is_no_password() {
    let server = Server::start();
    tool(&server, "ban --list")
        .env("CACHEGUARD_PASSWORD", "")
        .run()
        .ok();
}

#[test]
fn the_exit_code_holds_when_nobody_reads_the_errors() {
    let server = Server::start();
    let mut warm = tool(&server, "warm ids").spawn();
    drop(warm.child().stderr.take());
    warm.finish().exits(1);
}

#[test]
fn a_password_stays_hidden_where_a_message_escapes_it() {
    let server = Server::start();
    let url = server.url().replace("://", r#"://ops:a"b\secret@"#);
    for line in ["warm ids", "policy check", "warm ids --column"] {
        let outcome = tool(&server, line).arg(&url).input("id\n1\n");
        outcome.exits(1).says("***@").never_says("secret");
    }
}
