//! Recovery from a panic, which a module built with the feature `test-hooks` has on request.

use cacheguard_harness::{Client, Server};

use crate::conversation::*;
use crate::support::*;
use crate::topology::*;

fn recovers_from(panic: impl Fn(&mut Client)) {
    let primary = with_policies("p: MAXLOADS 1").with_test_hooks().start();
    let replica = primary.replica(Server::builder());
    let mut talk = Conversation::over(primary.client());
    talk.check("CG.SET warm v -> OK\nCG.SETNULL absent EX 300 -> OK\nCG.BAN scraper 1h -> OK");
    // Twice, since the first recovery may leave something that only breaks the second.
    for round in 1..=2 {
        talk.check("CG.GET p:loading -> [load, nil, $old]");
        let mut parked = ["p:loading", "p:loading", "p:queued"].map(|key| park(&primary, key));
        let (holder, mut behind_bound) = park_behind_bound_lease(&primary, "bound");

        panic(&mut primary.client());
        for reader in parked.iter_mut().chain([&mut behind_bound]) {
            talk.hears(reader, "[busy, nil, 1..100]");
            expect(reader, "CG.GET warm", "[hit, v, nil]");
        }
        drop(holder);
        assert_nobody_waits(&primary);
        assert_eq!(primary.client().info_int("cacheguard_panics"), round);
        assert_eq!(
            primary.log().matches("the module panicked").count() as i64,
            round
        );

        // The policies, the bans and the timer still work.
        talk.check(
            "CG.STATS .loads -> 0
            CG.FILL p:loading $old v -> 0
            CG.GET absent -> [null, nil, nil]
            CG.GET warm CALLER scraper -> [reject, nil, banned]
            CG.GET p:loading -> [load, nil, $new]
            CG.GET p:queued WAIT 10 -> [busy, nil, _]
            CG.GET lapsing LEASE 10 -> [load, nil, _]
            CG.GET lapsing WAIT 600000 -> [load, nil, _]",
        );
        let mut waiter = park(&primary, "p:loading");
        talk.check("CG.FILL p:loading $new v -> 1\nDEL p:loading lapsing -> 2");
        talk.hears(&mut waiter, "[hit, v, nil]");
    }
    primary.assert_mirrored_by(&replica);
}

#[test]
fn a_panic_in_a_command_gives_it_an_error_and_frees_every_reader() {
    recovers_from(|client| {
        refuse(client, "CG.TESTPANIC", "ERR");
        expect(client, "PING", "PONG");
    });
}

#[test]
fn a_panic_in_a_transaction_spoils_only_its_own_reply() {
    recovers_from(|client| {
        let lines = ["MULTI", "CG.TESTPANIC", "CG.GET warm", "EXEC"];
        let replies = client.pipeline(lines.map(String::from));
        let results = replies[3].items();
        assert!(results[0].error().starts_with("ERR"));
        assert_eq!(results[1].to_string(), "[hit, v, nil]");
    });
}

#[test]
fn a_panic_in_the_timer_frees_every_reader_with_no_further_command() {
    recovers_from(|client| client.ok("CG.TESTPANIC TIMER"));
}

#[test]
fn the_ordinary_module_has_no_test_hook() {
    let server = Server::start();
    refuse(&mut server.client(), "CG.TESTPANIC", "unknown command");
}
