//! Many readers of one cold key: waiting in the server, or polling the Lua lock.
//!
//! One thread runs all the readers. A thread for each would leave the server too little CPU time.

use std::collections::VecDeque;
use std::thread;
use std::time::{Duration, Instant};

use cacheguard_harness::Client;

use crate::lua_lock::LuaLock;
use crate::setup::Setup;
use crate::table::{Table, whole};
use crate::timing::{cpu_seconds, medians, percentile};
use crate::workload::{self, VALUE_BYTES, is_hit, wait_command};

const RUNS: usize = 5;
const POLL: Duration = Duration::from_millis(100);
const LOAD_TIME: Duration = Duration::from_millis(500);
/// The most readers that ask before their replies are read.
const BURST: usize = 64;

#[derive(Clone, Copy)]
enum Method<'a> {
    Module,
    Lua(&'a LuaLock),
}

pub fn run(setup: &Setup) {
    let program = setup.preferring("Redis 8");
    let server = program.builder().start();
    let mut loader = server.client();
    let lock = LuaLock::load(&mut loader);
    let table = Table::new(
        &format!("one cold key, {}", program.name),
        [
            "readers' commands",
            "server CPU, ms",
            "fill to answer: p50, ms",
            "p99, ms",
        ],
    );
    for count in [100, 5000] {
        let mut readers = workload::connect(&server, count);
        for (name, method) in [
            ("`CG.GET` with `WAIT`", Method::Module),
            ("Lua lock", Method::Lua(&lock)),
        ] {
            let [commands, cpu, p50, p99] =
                medians(RUNS, |_| measure(method, &mut loader, &mut readers));
            let times = [cpu, p50, p99].map(|seconds| format!("{:.1}", seconds * 1e3));
            table.row(
                &format!("{} readers, {name}", whole(count as f64)),
                [whole(commands)].into_iter().chain(times),
            );
        }
    }
}

/// The readers' commands; then, in seconds, the server's CPU time and the p50 and p99 of the time
/// from sending the fill to a reader's having the value.
fn measure(method: Method, loader: &mut Client, readers: &mut [Client]) -> [f64; 4] {
    let value = &workload::value(VALUE_BYTES);
    loader.ok("FLUSHALL");
    let fill = method.lease(loader, value);
    let cpu_before = cpu_seconds(&loader.call("INFO cpu"));
    let (start, count) = (Instant::now(), readers.len());
    // Arrivals are spread over one polling period, so that the fill favours no phase.
    let arrivals = (0..).map(|rank| start + POLL * rank / count as u32);
    let mut due: VecDeque<(Instant, &mut Client)> = arrivals.zip(readers).collect();
    let (mut asking, mut answered, mut commands) = (Vec::new(), Vec::new(), 0);
    let mut filled_at = None;
    while answered.len() < count {
        let fill_due = filled_at.is_none().then_some(start + LOAD_TIME);
        let next = due
            .front()
            .map(|(at, _)| *at)
            .into_iter()
            .chain(fill_due)
            .min();
        sleep_until(next.expect("something to wait for"));
        let now = Instant::now();
        if fill_due.is_some_and(|at| at <= now) {
            filled_at = Some(now);
            assert_eq!(loader.call(&fill), 1);
        }
        let ready = due
            .iter()
            .take(BURST)
            .take_while(|(at, _)| *at <= now)
            .count();
        for (_, reader) in due.drain(..ready) {
            reader.send(method.read_command());
            asking.push(reader);
        }
        commands += ready;
        if matches!(method, Method::Module) && filled_at.is_none() {
            continue;
        }
        for reader in asking.drain(..) {
            let reply = reader.read();
            if is_hit(&reply, value) {
                answered.push(
                    filled_at
                        .expect("a fill before a hit")
                        .elapsed()
                        .as_secs_f64(),
                );
            } else {
                assert_eq!(reply.items()[0], "busy");
                due.push_back((Instant::now() + POLL, reader));
            }
        }
    }
    let cpu = cpu_seconds(&loader.call("INFO cpu")) - cpu_before;
    [
        commands as f64,
        cpu,
        percentile(50, answered.clone()),
        percentile(99, answered),
    ]
}

impl Method<'_> {
    /// Takes the lease, and gives the command that fills the key.
    fn lease(self, loader: &mut Client, value: &str) -> String {
        match self {
            Self::Module => workload::lease(loader, 0, value),
            Self::Lua(lock) => {
                assert_eq!(loader.call(lock.read_command(0)).items()[0], "load");
                lock.fill_command(0, value)
            }
        }
    }

    fn read_command(self) -> String {
        match self {
            Self::Module => wait_command(0),
            Self::Lua(lock) => lock.read_command(0),
        }
    }
}

fn sleep_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}
