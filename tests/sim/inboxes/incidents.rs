//! What happens to the processes and their keys.

use cacheguard::engine::inbox::RequestId;
use cacheguard::node::waiters;

use super::process::{Polling, Stage};
use super::{Inboxes, KEYS, PROCESSES};
use crate::server::{Entry, KeyId};

impl Inboxes {
    pub(super) fn write(&mut self) {
        let (key, exists) = (self.rng.usize(..KEYS), self.rng.u8(..5) > 0);
        self.database.commit(key, exists);
        self.log(format_args!("row {key} is {:?}", self.database.rows[key]));
        match (self.rng.u8(..3), self.database.rows[key].found()) {
            (0, Some(version)) => self.server.set_string(key, Entry::value(version, None)),
            // With no marker there, a plain `DEL` fences nothing.
            (1, _) if self.server.open(key).is_some() => self.server.delete_and_tell(key),
            _ => self.server.invalidate(key, false, 0),
        }
        self.key_changed(key);
    }

    pub(super) fn flush(&mut self) {
        for key in 0..KEYS {
            self.database.commit(key, self.database.rows[key].exists);
            self.key_changed(key);
        }
        self.server.flush(None);
    }

    /// A second loader may start, and tokens that are on their way are void.
    fn key_changed(&mut self, key: KeyId) {
        let requests = self
            .processes
            .iter_mut()
            .flat_map(|it| it.requests.values_mut());
        requests
            .filter(|request| request.key == key)
            .for_each(|request| request.alone = false);
    }

    fn any_request(&mut self) -> Option<(usize, u64)> {
        let process = self.rng.usize(..PROCESSES);
        let numbers = self.processes[process].requests.keys().copied();
        Some((process, self.rng.choice(numbers)?))
    }

    /// A reader is cancelled.
    pub(super) fn leave(&mut self) {
        if let Some((process, number)) = self.any_request() {
            let process = &mut self.processes[process];
            process.requests.remove(&number);
            let inbox = process.inbox;
            self.server.cancel(RequestId { inbox, number });
            self.note("cancelled");
        }
    }

    /// A reply or a fill is lost. The client gives up, or sends the request again.
    pub(super) fn lose_request(&mut self) {
        let Some((process, number)) = self.any_request() else {
            return;
        };
        let requests = &mut self.processes[process].requests;
        match requests[&number].stage {
            Stage::Queued(_) if self.rng.bool() => self.ask(process, number),
            _ => drop(requests.remove(&number)),
        }
    }

    pub(super) fn kill(&mut self) {
        let process = self.rng.usize(..PROCESSES);
        self.disconnect(process);
        self.processes[process] = self.start_process();
        self.note("killed");
    }

    pub(super) fn freeze(&mut self) {
        let (process, until) = (
            self.rng.usize(..PROCESSES),
            self.now() + self.rng.u64(..4000),
        );
        self.processes[process].frozen_until = until;
        self.processes[process].distrust();
    }

    /// The poll fails. The server sees its connection close only now, or after the next one opens.
    pub(super) fn reconnect(&mut self) {
        let (process, connection) = (self.rng.usize(..PROCESSES), self.next_serial());
        let (half_open, old) = (self.rng.bool(), self.processes[process].connection);
        if !half_open {
            self.disconnect(process);
        }
        self.processes[process].distrust();
        self.processes[process].connection = connection;
        self.change_epoch(process, 0);
        self.poll(process, &[]);
        if half_open {
            self.server.close_connection(old);
        }
    }

    pub(super) fn disconnect(&mut self, process: usize) {
        let process = &self.processes[process];
        self.server.close_connection(process.connection);
        if let Polling::Parked { client, .. } = process.polling {
            self.server
                .callback(0, |host| waiters::abandoned(host, client));
        }
    }
}
