//! The server as a replica: it answers `CG.READ`, and its primary's writes arrive.

use cacheguard::engine::Marker;

use super::World;
use crate::server::Entry;

impl World {
    /// Some servers close their parked clients first.
    pub(super) fn demote(&mut self) {
        let closes = self.rng.bool();
        for client in 0..self.clients.len() {
            if closes && self.clients[client].parked.is_some() {
                self.reconnect(client);
            }
        }
        self.server.change_role(false);
        if self.rng.bool() {
            self.server.change_role(true);
        }
    }

    pub(super) fn step_as_replica(&mut self) {
        match self.rng.u8(..40) {
            0 => self.server.change_role(true),
            1 => self.disconnect(),
            2..10 => self.apply_write_of_primary(),
            10..20 => self.advance(),
            _ => {
                let key = self.any_key();
                self.server.asks_for_meta = self.rng.bool();
                self.server.read_only(key);
            }
        }
    }

    fn apply_write_of_primary(&mut self) {
        let key = self.any_key();
        let (row, expires_at) = (self.database.rows[key], self.any_expiry(key));
        match (self.rng.u8(..4), row.found()) {
            (0, _) => self.server.change_silently(key, None),
            (1, _) => {
                let marker = Marker::Loading(self.rng.u64(..1 << 60));
                self.server.mark(key, marker, expires_at);
            }
            (_, Some(version)) => (self.server).set_string(key, Entry::value(version, expires_at)),
            (_, None) => self.server.mark(key, Marker::Null, expires_at),
        }
    }
}
