//! What happens to requests that are under way.

use cacheguard::engine::ReadOptions;

use super::worker::Worker;
use super::{LEVELS, Requests};

impl Requests {
    pub(super) fn disturb(&mut self) {
        let id = self.rng.usize(..self.workers.len());
        let key = self.rng.usize(..LEVELS.len() * self.setup.keys_per_level);
        let node = key % self.servers.len();
        match self.rng.u8(..40) {
            0 | 1 => self.kill(id),
            2..8 => self.end_request(id, "requests cancelled"),
            8 | 9 => (self.servers.iter_mut()).for_each(|server| server.flush(None)),
            10 if self.mistake.is_none() => {
                let options = ReadOptions {
                    lease: Some(3_600_000),
                    ..ReadOptions::default()
                };
                self.servers[node].get(key, options);
                self.mistake = Some((self.now() + self.rng.u64(..300), node));
            }
            11..25 => self.servers[node].change_silently(key, None),
            _ => self.servers[node].invalidate(key, self.rng.bool(), 0),
        }
    }

    /// Its query ends and its connections close, and it hands no token back.
    fn kill(&mut self, id: usize) {
        self.stop_waiting(id);
        for server in &mut self.servers {
            server.close_connection(self.workers[id].connection);
        }
        self.workers[id] = Worker::new(self.connections);
        self.connections += 1;
        self.note("workers killed");
    }

    pub(super) fn drop_loads(&mut self, node: usize) {
        self.servers[node].drop_loads("");
        let nodes = self.servers.len();
        for worker in &mut self.workers {
            if worker.may_have_lease(|key| key % nodes == node) {
                worker.dropped = true;
            }
        }
        self.note("drops");
    }
}
