//! Bad arguments, random arguments and floods: the server lives, and its memory comes back.

use cacheguard_harness::{Reply, Server, wait_until};

use crate::support::*;

#[test]
fn a_bad_argument_is_named_and_changes_nothing() {
    let server = Server::start();
    let mut client = server.client();
    let token = lease(&mut client, "k");
    let digest = client.call("DEBUG DIGEST");
    for (command, cause) in [
        ("CG.GET", "wrong number of arguments"),
        ("CG.GET new WAIT", "WAIT needs a value"),
        ("CG.GET new WAIT -1", "invalid WAIT '-1'"),
        ("CG.GET new WAIT 9223372036854775807", "invalid WAIT"),
        ("CG.GET new LEASE 0", "invalid LEASE '0'"),
        ("CG.GET new BOUND bound", "BOUND is given twice"),
        ("CG.GET new SOON", "unknown option 'SOON'"),
        (
            &format!("CG.GET new CALLER {}", "x".repeat(513)),
            "at most 512 bytes",
        ),
        ("CG.FILL k {} v EX 0", "invalid EX '0'"),
        ("CG.FILL k {} v EX 1.5", "invalid EX '1.5'"),
        ("CG.FILL k {} v EX 9223372036854775", "invalid EX"),
        ("CG.FILL k {} v EX 1 PX 1", "EX and PX"),
        ("CG.FILL k {} v JITTER 5", "invalid JITTER '5'"),
        ("CG.FILL k {} v NX", "unknown option 'NX'"),
        ("CG.FILLNULL k {} JITTER x%", "invalid JITTER"),
        ("CG.RENEW k {} 0", "invalid lease '0'"),
        ("CG.RENEW k {} 1 2", "wrong number of arguments"),
        ("CG.FAIL k {} now", "wrong number of arguments"),
        ("CG.SET k v NX XX", "NX and XX"),
        ("CG.SETNULL k PX", "PX needs a value"),
        ("CG.EXPIRE k JITTER 1s", "needs EX or PX"),
        ("CG.DEL k HOLD 1s", "invalid HOLD '1s'"),
        ("CG.MARK k 4611686018427387904", "invalid marker"),
        ("CG.MARK k NULL -5", "invalid expiry time"),
    ] {
        refuse(&mut client, command.replace("{}", &token), cause);
    }
    let reply = client.call_args(&[&b"CG.GET"[..], b"k", b"\r\n+OK\0%s\xc4\x80"]);
    assert!(reply.error().contains(r"'\r\n+OK\x00%sĀ'"), "{reply}");
    assert_eq!(client.call("DEBUG DIGEST"), digest);
    expect(&mut client, format!("CG.FILL k {token} v"), "1");
}

#[test]
fn random_arguments_to_every_command_harm_neither_primary_nor_replica() {
    const WORDS: &str = "a b p:1 p: * WAIT LEASE BOUND REFRESH CALLER SIG EX PX JITTER NX XX GT SOFT HOLD NULL \
        0 1 2 -1 50 3153600000000 9223372036854775807 18446744073709551616 1000% 0.01% 1ms 1s 36500d never auto yes no \
        TTL STALE AHEAD NULLTTL BACKOFF MAXLOADS DRAIN MARKERS IDRULE ALLOW IDFIELD AUDIT ENFORCE HOT HOTTTL CAMPAIGN \
        CAMPAIGNTTL int 1..2 {} -2147483648 %s%n \0 \u{100}";
    let server = Server::builder().config("cacheguard.secret s").start();
    let replica = server.replica(Server::builder());
    let mut client = server.client();
    let names = client.call("COMMAND LIST FILTERBY MODULE cacheguard");
    // Filters have a test of their own, which keeps their sizes within reason.
    let mut names: Vec<String> = names
        .items()
        .iter()
        .map(Reply::text)
        .filter(|name| !name.contains(".bf."))
        .collect();
    names.sort();
    names.extend(
        ["cg.get", "cg.fill", "cg.policy|set"]
            .repeat(5)
            .into_iter()
            .map(String::from),
    );
    let words: Vec<&str> = WORDS.split(' ').chain(["", "\r\n"]).collect();
    let (mut rng, mut held, mut accepted) = (fastrand::Rng::with_seed(5), String::new(), 0);
    for _ in 0..3000 {
        // Inside a transaction no draw can block.
        client.send("MULTI");
        let name = rng.choice(&names).unwrap();
        let mut queued = 0;
        for _ in 0..10 {
            let mut args: Vec<&str> = name.split('|').collect();
            for position in 0..rng.usize(..7) {
                args.push(match position {
                    0 if rng.u8(..8) > 0 => words[rng.usize(..5)],
                    1 if rng.u8(..3) == 0 => &held,
                    _ => rng.choice(&words).unwrap(),
                });
            }
            client.send_args(&args);
            client.send("EXEC");
            client.send("MULTI");
            queued += 1;
        }
        client.send("DISCARD");
        for reply in (0..3 * queued + 2).map(|_| client.read()) {
            if let Reply::Array(results) = reply {
                accepted += usize::from(!matches!(results[0], Reply::Error(_)));
                if let Reply::Array(triple) = &results[0]
                    && triple
                        .first()
                        .is_some_and(|status| *status == "load" || *status == "refresh")
                {
                    held = triple[2].text();
                }
            }
        }
    }
    assert!(
        accepted > 3000,
        "only {accepted} commands got past their parser"
    );
    assert_eq!(client.info_int("cacheguard_panics"), 0);
    server.assert_mirrored_by(&replica);
}

#[test]
fn after_a_million_flights_memory_is_back_where_it_began() {
    // A quarter each are filled, found absent, failed and abandoned.
    const FLIGHTS: &str = "for i = ARGV[1], ARGV[1] + 9999 do
        local key = 'k' .. i
        local token = redis.call('CG.GET', key, 'LEASE', i % 4 == 3 and 1 or 60000)[3]
        if i % 4 == 0 then redis.call('CG.FILL', key, token, 'v')
        elseif i % 4 == 1 then redis.call('CG.FILLNULL', key, token)
        elseif i % 4 == 2 then redis.call('CG.FAIL', key, token) end
    end";
    let server = Server::builder()
        .config("latency-tracking no")
        .config("slowlog-log-slower-than -1")
        .start();
    let mut client = server.client();
    let mut round = |first: usize, flights: usize| {
        for start in (first..first + flights).step_by(10_000) {
            assert_eq!(
                client.call_args(&["EVAL", FLIGHTS, "0", &start.to_string()]),
                Reply::Nil
            );
            lease(&mut client, "awaited");
            drop([(); 3].map(|()| park(&server, "awaited")));
            wait_until("the closed readers are forgotten", || {
                stat(&mut client, "waiters") == 0
            });
            let token = token(&client.call("CG.GET last LEASE 1 BOUND"), "load");
            client.pipeline([
                format!("CG.RENEW last {token} 5"),
                "DEL awaited last".into(),
            ]);
        }
        client.ok("FLUSHALL");
    };
    // The server keeps what it first allocates for scripts and blocked clients.
    round(0, 10_000);
    let mut observer = server.client();
    let (before, loads) = (
        observer.info_int("used_memory"),
        stat(&mut observer, "load"),
    );
    round(10_000, 1_000_000);
    assert!(stat(&mut observer, "load") - loads >= 1_000_000);
    wait_until("memory is back", || {
        observer.info_int("used_memory") < before + 200_000
    });
    assert_eq!(observer.info_int("cacheguard_null_markers"), 0);
}
