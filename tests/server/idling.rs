//! Waiting is not work: it uses no CPU, and makes no key hot.

use cacheguard_harness::Client;

use crate::conversation::*;
use crate::support::*;

/// An idle server takes about 2 ms of CPU a second. One that spins takes all that it can get.
#[track_caller]
fn assert_idle(client: &mut Client) {
    let cpu_seconds = |client: &mut Client| -> f64 {
        let fields = ["used_cpu_sys", "used_cpu_user"];
        fields
            .map(|field| client.info(field).unwrap().parse::<f64>().unwrap())
            .iter()
            .sum()
    };
    let before = cpu_seconds(client);
    expect(client, "BLPOP nothing 1", "nil");
    let used = cpu_seconds(client) - before;
    assert!(used < 0.05, "{used} s of CPU");
}

#[test]
fn a_deadline_that_is_far_off_costs_no_cpu_before_or_after_the_fill() {
    let server = with_policies("k LEASE 1h").start();
    let (mut client, mut waiter) = (server.client(), server.client());
    let token = token(&client.call("CG.GET k"), "load");
    waiter.send("CG.GET k WAIT 3600000");
    // Redis 7.0 spins when a timer has fired and the next is more than about 35 minutes off.
    assert_eq!(status(&client.call("CG.GET k WAIT 5")), "busy");
    assert_idle(&mut client);
    expect(&mut client, format!("CG.FILL k {token} v"), "1");
    assert_eq!(waiter.read().to_string(), "[hit, v, nil]");
    assert_idle(&mut client);
}

#[test]
fn readers_that_poll_a_slow_key_do_not_make_it_hot() {
    let server = with_policies("p: TTL 1m HOT 50 HOTTTL 1h").start();
    let mut client = server.client();
    let token = lease(&mut client, "p:slow");
    let polls = client.pipeline((0..16 * 50).map(|_| "CG.GET p:slow".into()));
    assert!(polls.iter().all(|reply| status(reply) == "busy"));
    assert_eq!(stat(&mut client, "busy"), 800);
    let hot = client.call("CG.HOT");
    assert!(
        hot.items().iter().all(|pair| pair.items()[1].int() <= 1),
        "{hot}"
    );
    let fill = format!("CG.FILL p:slow {token} v");
    expect_life(&mut client, fill, "p:slow", 60_000, 60_000);
}
