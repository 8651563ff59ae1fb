//! A cold cache in front of PostgreSQL: no ceiling, fixed ones, and `MAXLOADS auto`.
//!
//! Each reader has a thread and its own connections, and loads one cold key after another.

use std::thread;
use std::time::{Duration, Instant};

use cacheguard_harness::{Client, Database, Session};

use crate::setup::{Program, Setup};
use crate::table::{Table, whole};
use crate::timing::percentile;

const READERS: usize = 300;
const RUN: Duration = Duration::from_secs(30);
/// The best fixed number is the lowest of these that comes near the most, in a shorter run of each.
const CANDIDATES: [u64; 6] = [5, 10, 15, 20, 30, 50];
const NEAR: f64 = 0.95;
const TRIAL: Duration = Duration::from_secs(5);
/// It computes, and waits as for a disk. An error does not end the session, and prints no row.
/// A timeout that comes just too late cancels the next statement, so an empty one follows.
const QUERY: &str = r"SET LOCAL statement_timeout = '1s' \;
    SELECT (SELECT max(md5(n::text)) FROM generate_series(1, 50000) n), pg_sleep(0.06);
    SELECT 1 WHERE false";

#[derive(Default)]
struct Outcome {
    completed: u64,
    failed: u64,
    /// Of every query, in seconds.
    times: Vec<f64>,
    places: Vec<f64>,
}

pub fn run(setup: &Setup) {
    let program = setup.preferring("Redis 8");
    let database = Database::postgres_with(&[&format!("--max_connections={}", READERS + 10)]);
    let open = |_| {
        let mut session = database.session();
        session.sql("\\set ON_ERROR_STOP off\nSET jit = off");
        session
    };
    let mut sessions: Vec<Session> = (0..READERS).map(open).collect();
    let mut measure = |max_loads: &str, span| measure(program, &mut sessions, max_loads, span);

    let trials = CANDIDATES.map(|number| (number, measure(&number.to_string(), TRIAL).completed));
    eprintln!("loads completed under each number: {trials:?}");
    let most = trials.iter().map(|(_, completed)| *completed).max();
    let enough = NEAR * most.expect("there are candidates") as f64;
    let is_near = |(_, completed): &(u64, u64)| *completed as f64 >= enough;
    let (best, _) = trials.into_iter().find(is_near).expect("the most is near");

    let table = Table::new(
        "`MAXLOADS`",
        [
            "loads a second",
            "queries that timed out",
            "query time: p50, ms",
            "p99, ms",
            "places: median",
        ],
    );
    for (max_loads, note) in [
        ("0".to_owned(), ", no ceiling"),
        ((5 * best).to_string(), ", five times too high"),
        (best.to_string(), ", the best"),
        ((best / 5).to_string(), ", five times too low"),
        ("auto".to_owned(), ""),
    ] {
        let outcome = measure(&max_loads, RUN);
        let time = |percent| percentile(percent, outcome.times.clone()) * 1e3;
        let figures = [
            outcome.completed as f64 / RUN.as_secs_f64(),
            outcome.failed as f64,
            time(50),
            time(99),
            percentile(50, outcome.places.clone()),
        ];
        table.row(&format!("`{max_loads}`{note}"), figures.map(whole));
    }
}

/// Each run has a new server, so that `auto` starts with nothing learned.
fn measure(
    program: &Program,
    sessions: &mut [Session],
    max_loads: &str,
    span: Duration,
) -> Outcome {
    let server = program.builder().start();
    let mut observer = server.client();
    observer.ok(format!("CG.POLICY SET * MAXLOADS {max_loads}"));
    let clients: Vec<Client> = sessions.iter().map(|_| server.client()).collect();
    let (end, mut total) = (Instant::now() + span, Outcome::default());
    thread::scope(|scope| {
        let start = |(id, (client, session))| scope.spawn(move || read(id, client, session, end));
        let readers = clients.into_iter().zip(sessions).enumerate();
        let readers: Vec<_> = readers.map(start).collect();
        while Instant::now() < end {
            let places = observer.call("CG.STATS").field("max_places").int();
            total.places.push(places as f64);
            thread::sleep(Duration::from_millis(100));
        }
        for reader in readers {
            let outcome = reader.join().expect("a reader has failed");
            total.completed += outcome.completed;
            total.failed += outcome.failed;
            total.times.extend(outcome.times);
        }
    });
    total
}

fn read(id: usize, mut client: Client, session: &mut Session, end: Instant) -> Outcome {
    let mut outcome = Outcome::default();
    for number in 0.. {
        let key = format!("product:{id}:{number}");
        let wait = end.saturating_duration_since(Instant::now()).min(TRIAL);
        let reply = client.call(format!("CG.GET {key} WAIT {} BOUND", wait.as_millis()));
        let start = Instant::now();
        if start >= end {
            break;
        }
        let [status, _, token] = [0, 1, 2].map(|at| &reply.items()[at]);
        if *status == "busy" {
            continue;
        }
        assert_eq!(*status, "load");
        let (row, token) = (session.sql(QUERY), token.text());
        let succeeded = !row.is_empty();
        client
            .call(match succeeded {
                true => format!("CG.FILL {key} {token} {row}"),
                false => format!("CG.FAIL {key} {token}"),
            })
            .int();
        if Instant::now() < end {
            outcome.times.push(start.elapsed().as_secs_f64());
            outcome.completed += u64::from(succeeded);
            outcome.failed += u64::from(!succeeded);
        }
    }
    outcome
}
