//! A failover led by Sentinel, which runs without the module.

use cacheguard_harness::{Server, wait_until};

use crate::support::*;
use crate::topology::*;

#[test]
fn sentinel_replaces_a_primary_that_dies_with_readers_parked() {
    let builder = Server::builder().config(r#"cacheguard.policies "capped: MAXLOADS 1""#);
    let mut old = builder.clone().start();
    let new = old.replica(builder);
    let sentinel = Server::builder()
        .sentinel()
        .config(format!("sentinel monitor cache 127.0.0.1 {} 1", old.port()))
        .config("sentinel down-after-milliseconds cache 600000")
        .config("sentinel failover-timeout cache 3000")
        .start();
    let mut overseer = sentinel.client();
    overseer.ok("SENTINEL DEBUG info-period 200 publish-period 200 tilt-period 1000");
    wait_until("Sentinel knows the replica", || {
        let replicas = overseer.call("SENTINEL REPLICAS cache");
        let linked = |replica: &cacheguard_harness::Reply| replica.field("master-link-status");
        replicas
            .items()
            .first()
            .map(linked)
            .is_some_and(|link| link == "ok")
    });
    write_every_effect(&old, "k");
    let orphan = lease(&mut old.client(), "capped:1");
    let mut waiters = [park(&old, "capped:1"), park(&old, "capped:2")];
    old.assert_mirrored_by(&new);
    let content = old.content();

    old.kill();
    assert!(waiters.iter_mut().all(|waiter| waiter.try_read().is_err()));
    // Only now, so that a slow machine is not taken for a dead one.
    overseer.ok("SENTINEL SET cache down-after-milliseconds 1500");
    wait_until("Sentinel names the new primary", || {
        let address = overseer.call("SENTINEL GET-MASTER-ADDR-BY-NAME cache");
        address.items()[1].text() == new.port().to_string()
    });
    overseer.ok("SENTINEL SET cache down-after-milliseconds 600000");
    assert_eq!(new.content(), content);

    // The dead primary's lease holds up nobody, and the new one's own ceiling is in force.
    let mut client = new.client();
    let token = lease(&mut client, "capped:1");
    assert_eq!(status(&client.call("CG.GET capped:2")), "busy");
    expect(&mut client, format!("CG.FILL capped:1 {orphan} old"), "0");
    expect(&mut client, format!("CG.FILL capped:1 {token} new"), "1");

    old.restart();
    wait_until("Sentinel demotes the old primary", || {
        // Sentinel closes every connection as it does so.
        let role = old.client().try_call("ROLE");
        role.is_ok_and(|role| role.items()[0] == "slave")
    });
    new.assert_mirrored_by(&old);
    assert_nobody_waits(&new);
}
