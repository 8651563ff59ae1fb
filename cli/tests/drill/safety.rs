//! Interruptions, limits and bad input. Every run also checks that no file is left behind.

use cacheguard_harness::Server;

use crate::{Drill, both, kill};

#[test]
fn ctrl_c_stops_the_server_and_removes_the_files() {
    // A terminal signals the whole process group.
    let finished = Drill::new(&[]).run_and(|drill, _| assert!(kill(&format!("-INT -{drill}"))));
    assert_eq!(finished.code, Some(130), "{}", finished.stderr);
    assert_eq!(finished.stdout, "");
}

#[test]
fn a_signal_to_the_drill_alone_cleans_up_too() {
    for signal in ["TERM", "HUP"] {
        let finished =
            Drill::new(&[]).run_and(|drill, _| assert!(kill(&format!("-{signal} {drill}"))));
        assert_eq!(finished.code, Some(130), "{}", finished.stderr);
    }
}

#[test]
fn a_server_that_dies_is_an_error_and_no_table() {
    Drill::new(&[])
        .run_and(|_, server| assert!(kill(&format!("-KILL {server}"))))
        .assert_refused("the drill's server stopped");
}

#[test]
fn the_server_that_the_other_commands_use_is_never_contacted() {
    let theirs = Server::start();
    let mut client = theirs.client();
    client.ok("SET product:1 precious");
    let connections = client.info_int("total_connections_received");
    let mut drill = Drill::new(&["--json", "--only", "cold-start"]);
    drill.command.env("CACHEGUARD_URL", theirs.url());
    drill.run().kept();
    Drill::new(&["--url", &theirs.url()])
        .run()
        .assert_refused("--url");
    assert_eq!(client.info_int("total_connections_received"), connections);
    assert_eq!(client.call("GET product:1"), "precious");
}

const BREAKDOWN_OF_500: [&str; 5] = ["--json", "--only", "breakdown", "--scale", "10"];

#[test]
fn a_low_soft_open_file_limit_is_raised() {
    let report = Drill::after_shell("ulimit -Sn 256", &BREAKDOWN_OF_500)
        .run()
        .kept();
    assert_eq!(both(&report, "reads"), (500, 500));
}

#[test]
fn a_low_hard_open_file_limit_opens_fewer_connections_and_says_so() {
    let finished = Drill::after_shell("ulimit -n 256", &BREAKDOWN_OF_500).run();
    assert_eq!(both(&finished.kept(), "reads"), (96, 96));
    assert!(
        finished
            .stderr
            .contains("scaled down from 500 connections to 96")
    );
    Drill::after_shell("ulimit -n 100", &[])
        .run()
        .assert_refused("ulimit -n");
}

#[test]
fn bad_options_are_refused_before_any_disaster_with_their_cause() {
    let not_a_module = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
    for (args, cause) in [
        (["--only", "flood"], "cold-start"),
        (["--scale", "0"], "--scale"),
        (["--policy", "MAXLOADS many"], "--policy is refused"),
        (
            ["--svg", "no/such/directory/drill.svg"],
            "--svg: cannot write",
        ),
        (["--svg", "."], "is a directory"),
        (
            ["--server", "no-such-server"],
            "cannot find \"no-such-server\"",
        ),
        (["--module", "no-such-module"], "is not a file"),
        (["--module", not_a_module], "the server did not start"),
        (["--database", "sqlite://shop.db"], "mysql://"),
        (["--database", "shop"], "is not a URL"),
    ] {
        let finished = Drill::new(&args).run();
        finished.assert_refused(cause);
        assert!(!finished.stderr.contains("[1/"), "{}", finished.stderr);
    }
}
