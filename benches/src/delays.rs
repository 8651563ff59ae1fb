//! How long other clients are held up while the server does some work.

use std::sync::OnceLock;
use std::thread;
use std::time::Instant;

use cacheguard_harness::{Client, Server};

use crate::timing::cpu_seconds;

pub const PING_TITLE: &str = "another client's slowest `PING`";
pub const PASS_TITLE: &str = "most server CPU time in one event-loop pass";

/// How many samples are asked for in advance, so that the server never waits for the sampler.
const SAMPLES_AHEAD: usize = 500;

/// In milliseconds.
pub struct Delays {
    pub longest_ping: f64,
    pub longest_pass: f64,
}

/// Measures until `work` returns, and gives its result too.
pub fn during<T: Send>(server: &Server, work: impl FnOnce() -> T + Send) -> (T, Delays) {
    let [mut observer, mut pinger, mut sampler] = [(); 3].map(|()| server.client());
    (0..SAMPLES_AHEAD).for_each(|_| ask_for_sample(&mut sampler));
    let first_sample = read_sample(&mut sampler);
    let cpu_at_end = OnceLock::new();
    thread::scope(|scope| {
        let worker = scope.spawn(|| {
            let result = work();
            cpu_at_end.get_or_init(|| cpu_seconds(&observer.call("INFO cpu")));
            result
        });
        let going = || !worker.is_finished();
        let delays = thread::scope(|scope| {
            let ping = scope.spawn(|| longest_ping(&mut pinger, going));
            let end = || (!going()).then(|| cpu_at_end.get().copied().unwrap_or(0.0));
            Delays {
                longest_pass: longest_pass(&mut sampler, first_sample, end),
                longest_ping: ping.join().expect("the pings"),
            }
        });
        (worker.join().expect("the measured work"), delays)
    })
}

fn longest_ping(client: &mut Client, going: impl Fn() -> bool) -> f64 {
    let mut longest = 0.0_f64;
    while going() {
        let start = Instant::now();
        assert_eq!(client.call("PING"), "PONG");
        longest = longest.max(start.elapsed().as_secs_f64());
    }
    longest * 1e3
}

/// A `BLPOP` times out in the first event-loop pass after its millisecond, and the `INFO` behind
/// it then runs. So the server samples its own CPU time in every long pass, however little of the
/// machine we get. The gap between two samples is at least a pass, and may be several short ones.
fn ask_for_sample(client: &mut Client) {
    client.send("BLPOP nothing 0.001");
    client.send("INFO cpu");
}

fn read_sample(client: &mut Client) -> f64 {
    client.read();
    cpu_seconds(&client.read())
}

/// `end` gives the server's CPU time when the work ended, once that is known.
fn longest_pass(client: &mut Client, mut previous: f64, end: impl Fn() -> Option<f64>) -> f64 {
    let mut longest = 0.0_f64;
    while end().is_none_or(|end| previous < end) {
        ask_for_sample(client);
        let sample = read_sample(client);
        longest = longest.max(sample - previous);
        previous = sample;
    }
    longest * 1e3
}
