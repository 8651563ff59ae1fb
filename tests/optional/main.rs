//! Stories that need what only some servers have. The standard runner cannot skip a test once it
//! is compiled, so this one asks the server first, and reports what it cannot run as ignored.

mod acl_categories;
mod atomic_migration;
mod conditional_writes;
mod defragmentation;
mod needs;

#[allow(dead_code, reason = "tests/server uses the other steps")]
#[path = "../server"]
mod shared {
    pub mod other_types;
    pub mod sharding;
    pub mod support;
    pub mod tag_traffic;
    pub mod topology;
    pub mod traffic;
}

use std::process::ExitCode;

use libtest_mimic::Arguments;
use shared::*;

fn main() -> ExitCode {
    let arguments = Arguments::from_args();
    let tests = [
        acl_categories::tests(),
        atomic_migration::tests(),
        conditional_writes::tests(),
        defragmentation::tests(),
    ];
    libtest_mimic::run(&arguments, tests.into_iter().flatten().collect()).exit_code()
}
