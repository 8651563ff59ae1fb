//! An application that keeps reading, loading and invalidating while a test changes the servers.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, ErrorKind};
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use cacheguard_harness::{Client, Reply, Server, wait_until};

use crate::support::{status, token};

const WORKERS: u64 = 6;

/// Stops when dropped.
pub struct Traffic {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
}

struct Shared {
    ports: Vec<u16>,
    /// Each key with the version of its row. Every fifth version is a deleted row.
    rows: Vec<(String, AtomicU64)>,
    steps: AtomicU64,
    stop: AtomicBool,
}

impl Traffic {
    /// The servers must stay up until the traffic stops, but may change roles and slots.
    pub fn start<'a>(
        servers: impl IntoIterator<Item = &'a Server>,
        keys: impl IntoIterator<Item = String>,
    ) -> Self {
        let shared = Arc::new(Shared {
            ports: servers.into_iter().map(Server::port).collect(),
            rows: keys.into_iter().map(|key| (key, 1.into())).collect(),
            steps: 0.into(),
            stop: false.into(),
        });
        let spawn = |seed| {
            let worker = Worker {
                shared: shared.clone(),
                rng: fastrand::Rng::with_seed(seed),
                clients: HashMap::new(),
                entry: 0,
            };
            thread::spawn(|| worker.run())
        };
        let workers = (0..WORKERS).map(spawn).collect();
        let traffic = Self { shared, workers };
        traffic.run_for(200);
        traffic
    }

    /// Waits until this many more reads and invalidations have been answered.
    #[track_caller]
    pub fn run_for(&self, steps: u64) {
        let goal = self.shared.steps.load(SeqCst) + steps;
        wait_until("the traffic moves on", || {
            let failed = self.workers.iter().any(JoinHandle::is_finished);
            assert!(!failed, "a client has failed");
            self.shared.steps.load(SeqCst) >= goal
        });
    }

    /// Asserts that every client got its answers, and that no cached value is out of date.
    #[track_caller]
    pub fn finish(mut self, mut call: impl FnMut(String) -> Reply) {
        self.run_for(200);
        self.shared.stop.store(true, SeqCst);
        for worker in self.workers.drain(..) {
            worker.join().expect("a client has failed");
        }
        let mut cached = 0;
        for (key, version) in &self.shared.rows {
            let value = call(format!("CG.PEEK {key}"));
            if value != Reply::Nil {
                assert_eq!(value.text(), version.load(SeqCst).to_string(), "{key}");
                cached += 1;
            }
        }
        assert!(cached > 0, "nothing was cached");
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.stop.store(true, SeqCst);
    }
}

struct Worker {
    shared: Arc<Shared>,
    rng: fastrand::Rng,
    clients: HashMap<u16, Client>,
    /// Which of the servers it asks first.
    entry: usize,
}

impl Worker {
    fn run(mut self) {
        let shared = self.shared.clone();
        while !shared.stop.load(SeqCst) {
            let (key, version) = &shared.rows[self.rng.usize(..shared.rows.len())];
            if self.rng.u8(..4) == 0 {
                version.fetch_add(1, SeqCst);
                self.call(&format!("DEL {key}"));
            } else {
                self.read(key, version);
            }
            shared.steps.fetch_add(1, SeqCst);
        }
    }

    fn read(&mut self, key: &str, version: &AtomicU64) {
        let reply = self.call(&format!("CG.GET {key} WAIT 600000 LEASE 10"));
        if status(&reply) != "load" {
            return;
        }
        let (token, version) = (token(&reply, "load"), version.load(SeqCst));
        // The query.
        thread::sleep(Duration::from_millis(self.rng.u64(..3)));
        match self.rng.u8(..5) {
            // The loader dies.
            0 => return,
            _ if version % 5 == 0 => self.call(&format!("CG.FILLNULL {key} {token} EX 300")),
            _ => self.call(&format!("CG.FILL {key} {token} {version}")),
        };
    }

    /// Follows redirections, and tries the next server when one cannot serve.
    fn call(&mut self, line: &str) -> Reply {
        let mut redirection = None;
        loop {
            let entry = self.shared.ports[self.entry % self.shared.ports.len()];
            let (port, asking) = redirection.take().unwrap_or((entry, false));
            match self.call_at(port, asking, line) {
                Ok(Reply::Error(error)) => match error.split(' ').next().unwrap() {
                    kind @ ("MOVED" | "ASK") => {
                        let port = error.rsplit(':').next().unwrap().parse().unwrap();
                        redirection = Some((port, kind == "ASK"));
                        continue;
                    }
                    "READONLY" | "UNBLOCKED" | "TRYAGAIN" | "CLUSTERDOWN" | "LOADING" => {}
                    _ => panic!("{line}: {error}"),
                },
                Ok(reply) => return reply,
                Err(error) if error.kind() == ErrorKind::WouldBlock => panic!("stranded: {line}"),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => panic!("{error}"),
                Err(_) => drop(self.clients.remove(&port)),
            }
            self.entry += 1;
            thread::sleep(Duration::from_millis(1));
        }
    }

    fn call_at(&mut self, port: u16, asking: bool, line: &str) -> io::Result<Reply> {
        let client = match self.clients.entry(port) {
            Entry::Occupied(client) => client.into_mut(),
            Entry::Vacant(place) => place.insert(Client::connect(port)?),
        };
        if asking {
            client.try_call("ASKING")?;
        }
        client.try_call(line)
    }
}
