//! The measurements behind docs/performance.md, one section to a file. Run them with
//! `scripts/bench`, which checks the options and builds what they need.
//!
//! Tables go to standard output as Markdown, and progress to standard error. Every reply is
//! checked, so that a figure is never that of an error.

mod callgrind;
mod ceiling;
mod cluster;
mod crowd;
mod delays;
mod filters;
mod follow;
mod hashing;
mod instructions;
mod lua_lock;
mod memory;
mod pauses;
mod round_trips;
mod scale;
mod setup;
mod stall;
mod sweep;
mod table;
mod tag_memory;
mod timing;
mod workload;

use std::process::ExitCode;
use std::time::Instant;

use setup::Setup;

type Section = fn(&Setup);

const SECTIONS: &[(&str, Section)] = &[
    ("instructions", instructions::run),
    ("round-trips", round_trips::run),
    ("filters", filters::run),
    ("hashing", hashing::run),
    ("crowd", crowd::run),
    ("ceiling", ceiling::run),
    ("stall", stall::run),
    ("pauses", pauses::run),
    ("scale", scale::run),
    ("memory", memory::run),
    ("tag-memory", tag_memory::run),
    ("sweep", sweep::run),
    ("cluster", cluster::run),
    ("follow", follow::run),
];

fn main() -> ExitCode {
    let Some(setup) = Setup::from_environment() else {
        eprintln!("error: run this through scripts/bench");
        return ExitCode::FAILURE;
    };
    for name in std::env::args().skip(1) {
        let Some((_, section)) = SECTIONS.iter().find(|(known, _)| *known == name) else {
            eprintln!("error: no such section: {name}");
            return ExitCode::FAILURE;
        };
        eprintln!("==> Measuring {name}");
        let start = Instant::now();
        section(&setup);
        eprintln!("==> That took {} s", start.elapsed().as_secs());
    }
    ExitCode::SUCCESS
}
