//! Implied leases under a ceiling.

use cacheguard_harness::Reply;

use super::*;

#[test]
fn cold_readers_get_places_in_order() {
    let server = with_policies(&format!("{PATIENT} MAXLOADS 1")).start();
    let mut first = loader(&server, "p:1");
    let [mut second, mut third] = ["p:2", "p:3"].map(|key| waiter(&server, key));
    first.ok("SET p:1 v");
    assert_eq!(second.read(), Reply::Nil);
    assert_eq!(
        ["places", "waiters"].map(|name| stat(&mut first, name)),
        [1, 1]
    );
    second.ok("SET p:2 v");
    assert_eq!(third.read(), Reply::Nil);
}

#[test]
fn the_ceiling_gives_way_at_plainwait_unless_there_is_maxwait() {
    let server = with_policies("p: PLAIN yes PLAINWAIT 50ms MAXLOADS 1").start();
    let mut client = server.client();
    lease(&mut client, "p:1");
    expect(&mut client, "GET p:2", "nil");
    assert_eq!(stat(&mut client, "over_ceiling"), 1);
    for max_wait in ["10ms", "10m"] {
        client.ok(format!("CG.POLICY SET p: MAXWAIT {max_wait}"));
        refuse(&mut client, "GET p:3", "OVERLOADED");
    }
}

#[test]
fn ids_that_are_never_set_stop_holding_the_places() {
    let server = with_policies(&format!("{PATIENT} MAXLOADS 4; p:first: PLAINWAIT 50ms")).start();
    let mut flood = server.client();
    (0..4).for_each(|n| expect(&mut flood, format!("GET p:junk:{n}"), "nil"));
    loader(&server, "p:first:1");
    (4..40).for_each(|n| expect(&mut flood, format!("GET p:junk:{n}"), "nil"));
    let mut real = loader(&server, "p:real");
    let mut second = waiter(&server, "p:real");
    real.ok("SET p:real v");
    assert_eq!(second.read(), "v");
    assert_eq!(stat(&mut real, "over_ceiling"), 1);
}

#[test]
fn with_no_ceiling_they_do_not_fill_the_table_of_flights() {
    let server = with_policies(PATIENT)
        .config("cacheguard.max-flights 100")
        .start();
    let mut flood = server.client();
    flood.pipeline((0..1000).map(|n| format!("GET p:junk:{n}")));
    let mut real = loader(&server, "p:real");
    let mut second = waiter(&server, "p:real");
    flood.pipeline((1000..2000).map(|n| format!("GET p:junk:{n}")));
    lease(&mut real, "p:library");
    real.ok("SET p:real v");
    assert_eq!(second.read(), "v");
}
