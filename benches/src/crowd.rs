//! Many readers of one cold key: parked by the module, or polling the Lua lock.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Barrier, OnceLock};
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

#[derive(Clone, Copy)]
enum Guard<'a> {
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
        for (name, guard) in [
            ("`CG.GET` with `WAIT`", Guard::Module),
            ("Lua lock", Guard::Lua(&lock)),
        ] {
            let [commands, cpu, p50, p99] =
                medians(RUNS, |_| stampede(guard, &mut loader, &mut readers));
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
fn stampede(guard: Guard, loader: &mut Client, readers: &mut [Client]) -> [f64; 4] {
    let value = &workload::value(VALUE_BYTES);
    loader.ok("FLUSHALL");
    let fill = guard.lease(loader, value);
    let count = readers.len();
    let (start, done) = (&OnceLock::<Instant>::new(), &Barrier::new(count + 1));
    thread::scope(|scope| {
        let threads: Vec<_> = (0..)
            .zip(readers)
            .map(|(rank, reader)| {
                scope.spawn(move || {
                    // Arrivals are spread over one polling period, so that the fill favours no phase.
                    sleep_until(*start.wait() + POLL * rank / count as u32);
                    let commands = catch_unwind(AssertUnwindSafe(|| guard.read(reader, value)));
                    let answered_at = Instant::now();
                    // A thread that exited now would take the CPU from the readers behind it.
                    done.wait();
                    (commands.expect("an answer"), answered_at)
                })
            })
            .collect();
        let cpu_before = cpu_seconds(&loader.call("INFO cpu"));
        sleep_until(*start.get_or_init(|| Instant::now() + POLL) + LOAD_TIME);
        let filled_at = Instant::now();
        loader.send(fill);
        done.wait();
        assert_eq!(loader.read(), 1);
        let cpu = cpu_seconds(&loader.call("INFO cpu")) - cpu_before;
        let results: Vec<_> = threads
            .into_iter()
            .map(|thread| thread.join().expect("a reader"))
            .collect();
        let waits = || {
            results
                .iter()
                .map(|(_, at)| (*at - filled_at).as_secs_f64())
        };
        let commands: usize = results.iter().map(|(commands, _)| commands).sum();
        [
            commands as f64,
            cpu,
            percentile(50, waits()),
            percentile(99, waits()),
        ]
    })
}

impl Guard<'_> {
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

    /// Reads until it has the value, and gives the number of commands that took.
    fn read(self, reader: &mut Client, value: &str) -> usize {
        let mut commands = 0;
        loop {
            commands += 1;
            let reply = reader.call(match self {
                Self::Module => wait_command(0),
                Self::Lua(lock) => lock.read_command(0),
            });
            if is_hit(&reply, value) {
                return commands;
            }
            assert_eq!(reply.items()[0], "busy");
            thread::sleep(POLL);
        }
    }
}

fn sleep_until(moment: Instant) {
    thread::sleep(moment.saturating_duration_since(Instant::now()));
}
