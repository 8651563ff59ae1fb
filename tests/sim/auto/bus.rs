//! The cluster bus between a pool's primaries. It may delay, reorder, repeat and drop.

use std::collections::BTreeMap;

use cacheguard::engine::time::Micros;
use fastrand::Rng;

use crate::server::{Server, node_id};

pub struct Bus {
    pub longest_delay: Micros,
    /// Of a hundred payloads, how many are dropped, and how many come twice.
    pub drops: u32,
    pub repeats: u32,
    /// Nothing that this node sends arrives.
    pub muted: Option<usize>,
    /// Changes each payload, as a sabotage.
    pub damage: Option<fn(&mut [u8])>,
    pub sent: u64,
    /// By arrival: the sender, the receiver and the payload.
    under_way: BTreeMap<(Micros, u64), (usize, usize, Vec<u8>)>,
    rng: Rng,
}

impl Bus {
    pub fn new(seed: u64) -> Self {
        Self {
            longest_delay: 1000,
            drops: 0,
            repeats: 0,
            muted: None,
            damage: None,
            sent: 0,
            under_way: BTreeMap::new(),
            rng: Rng::with_seed(!seed),
        }
    }

    pub fn next_arrival(&self) -> Micros {
        (self.under_way.keys().next()).map_or(Micros::MAX, |(at, _)| *at)
    }

    /// Delivers what is due, and takes what the servers have sent.
    pub fn carry(&mut self, now: Micros, servers: &mut [Server]) {
        while self.next_arrival() <= now {
            let (_, (from, to, payload)) = self.under_way.pop_first().expect("one is due");
            servers[to].receive(node_id(from), &payload);
        }
        for from in 0..servers.len() {
            for (to, mut payload) in std::mem::take(&mut servers[from].sent) {
                let to = servers.iter().position(|server| server.id == to);
                self.damage.inspect(|damage| damage(&mut payload));
                let is_lost = self.muted == Some(from) || self.rng.u32(..100) < self.drops;
                let copies = 1 + u32::from(self.rng.u32(..100) < self.repeats);
                for _ in 0..if is_lost { 0 } else { copies } {
                    self.sent += 1;
                    let at = now + self.rng.u64(1..=self.longest_delay);
                    let delivery = (from, to.expect("it is a member"), payload.clone());
                    self.under_way.insert((at, self.sent), delivery);
                }
            }
        }
    }
}
