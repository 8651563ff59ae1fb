//! The harness's ports, which other test processes must leave alone.

use std::net::{Ipv4Addr, UdpSocket};

use cacheguard_harness::free_port;

#[test]
fn every_port_is_in_a_block_that_nobody_else_can_claim() {
    const BLOCK: u16 = 100;
    for port in (0..=BLOCK).map(|_| free_port()) {
        assert!(UdpSocket::bind((Ipv4Addr::LOCALHOST, port - port % BLOCK)).is_err());
    }
}
