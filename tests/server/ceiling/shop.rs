//! An application whose clients load cold keys without pause, and whose database counts queries.

use std::collections::HashMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use cacheguard_harness::{Client, Cluster, Reply, wait_for, wait_until};

use crate::support::*;

/// More than any primary's share of the pool, so that each share is used up.
const CLIENTS_PER_TAG: usize = 10;
const QUERY_TIME: Duration = Duration::from_millis(20);

/// Stops when dropped.
pub struct Shop {
    database: Arc<Database>,
    clients: Vec<JoinHandle<()>>,
}

#[derive(Default)]
struct Database {
    state: Mutex<State>,
    resumed: Condvar,
}

#[derive(Default)]
struct State {
    /// When each client that has a query running began it.
    running: HashMap<usize, Instant>,
    peak: usize,
    finished: usize,
    stalled: bool,
    closed: bool,
}

impl Database {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn query(&self, client: usize) {
        let mut state = self.state();
        state.running.insert(client, Instant::now());
        state.peak = state.peak.max(state.running.len());
        drop(state);
        thread::sleep(QUERY_TIME);
        let stalled = |state: &mut State| state.stalled && !state.closed;
        let mut state = self.resumed.wait_while(self.state(), stalled).unwrap();
        state.running.remove(&client);
        state.finished += 1;
    }
}

impl Shop {
    /// Each client reads new keys that start with one of `prefixes`.
    pub fn open(cluster: &Cluster, prefixes: &[&str]) -> Self {
        let database = Arc::new(Database::default());
        let spawn = |n: usize| {
            let (database, port) = (database.clone(), cluster.nodes[1].port());
            let prefix = format!("{}{n}:", prefixes[n % prefixes.len()]);
            thread::spawn(move || read_cold_keys(port, &prefix, &database, n))
        };
        let clients = (0..prefixes.len() * CLIENTS_PER_TAG).map(spawn).collect();
        Self { database, clients }
    }

    /// Waits until this many more queries have ended, and all that are running now.
    #[track_caller]
    pub fn run_for(&self, queries: usize) {
        let (goal, now) = (self.database.state().finished + queries, Instant::now());
        wait_until("the queries end", || {
            assert!(
                !self.clients.iter().any(JoinHandle::is_finished),
                "a client has failed"
            );
            let state = self.database.state();
            state.finished >= goal && state.running.values().all(|start| *start > now)
        });
    }

    /// Lets no query end while `action` runs.
    pub fn stalled(&self, action: impl FnOnce()) {
        self.database.state().stalled = true;
        action();
        self.database.state().stalled = false;
        self.database.resumed.notify_all();
    }

    /// In a stall: waits until each client is in a query or is parked, and counts the queries.
    #[track_caller]
    pub fn settled_queries(&self, cluster: &Cluster) -> usize {
        let mut nodes: Vec<Client> = cluster.nodes.iter().map(|node| node.client()).collect();
        wait_for("every client waits", || {
            let running = self.database.state().running.len();
            let parked: i64 = nodes.iter_mut().map(|node| stat(node, "waiters")).sum();
            (running + parked as usize == self.clients.len()).then_some(running)
        })
    }

    /// The most queries at once since the last call.
    pub fn take_peak(&self) -> usize {
        let mut state = self.database.state();
        let running = state.running.len();
        std::mem::replace(&mut state.peak, running)
    }
}

impl Drop for Shop {
    fn drop(&mut self) {
        self.database.state().closed = true;
        self.database.resumed.notify_all();
        if !thread::panicking() {
            for client in self.clients.drain(..) {
                client.join().expect("a client has failed");
            }
        }
    }
}

fn read_cold_keys(port: u16, prefix: &str, database: &Database, id: usize) {
    let mut link = Link { port, client: None };
    for n in (0..).take_while(|_| !database.state().closed) {
        let key = format!("{prefix}{n}");
        let reply = link.call(&format!("CG.GET {key} WAIT 600000 BOUND"));
        if status(&reply) == "load" {
            database.query(id);
            link.call(&format!("CG.FILL {key} {} v", token(&reply, "load")))
                .int();
        }
    }
}

/// One connection. A redirection closes it, which frees a `BOUND` place on the node that it leaves.
struct Link {
    port: u16,
    client: Option<Client>,
}

impl Link {
    fn call(&mut self, line: &str) -> Reply {
        let mut asking = false;
        wait_for("the cluster answers", || {
            let mut client = self
                .client
                .take()
                .unwrap_or_else(|| Client::connect(self.port).unwrap());
            if std::mem::take(&mut asking) {
                client.ok("ASKING");
            }
            // A primary that becomes a replica closes the connections of its waiters.
            let reply = client.try_call(line).ok()?;
            let Reply::Error(error) = &reply else {
                self.client = Some(client);
                return Some(reply);
            };
            match error.split(' ').next()? {
                kind @ ("MOVED" | "ASK") => {
                    self.port = error.rsplit(':').next()?.parse().unwrap();
                    asking = kind == "ASK";
                }
                "UNBLOCKED" | "TRYAGAIN" | "CLUSTERDOWN" | "LOADING" => {}
                _ => panic!("{line}: {error}"),
            }
            None
        })
    }
}
