//! Ports that stay free while their server is down.
//!
//! They lie below the ephemeral range, so no outgoing connection takes one. A test process owns a
//! block of them by keeping the block's first number bound for UDP, so no other test process takes
//! one either. The shared suite and the Spring starter's tests follow the same rule.

use std::net::{Ipv4Addr, TcpListener, UdpSocket};
use std::ops::Range;
use std::sync::Mutex;

const PORTS: Range<u16> = 10_000..30_000;
const BLOCK: u16 = 100;

struct Blocks {
    claims: Vec<UdpSocket>,
    unused: Range<u16>,
}

impl Blocks {
    fn claim_another(&mut self) {
        let claim = |first| Some((first, UdpSocket::bind((Ipv4Addr::LOCALHOST, first)).ok()?));
        let claimed = PORTS.step_by(BLOCK.into()).find_map(claim);
        let (first, socket) = claimed.expect("other tests hold every block of ports");
        self.claims.push(socket);
        self.unused = first..first + BLOCK;
    }
}

/// A port that nothing listens on, and that no other test is given while this process lives.
pub fn free_port() -> u16 {
    static BLOCKS: Mutex<Blocks> = Mutex::new(Blocks {
        claims: Vec::new(),
        unused: 0..0,
    });
    let mut blocks = BLOCKS.lock().expect("no panic");
    loop {
        match blocks.unused.next() {
            Some(port) if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() => return port,
            Some(_) => {}
            None => blocks.claim_another(),
        }
    }
}
