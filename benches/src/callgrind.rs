//! Counting the instructions that a server runs, in all its threads but not in the kernel.

use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{fs, thread};

use cacheguard_harness::{Builder, Client, Server};
use tempfile::TempDir;

use crate::setup::{Program, Setup};

/// Callgrind writes out and resets its counts whenever the server enters this function.
const DUMP_AT: &str = "--dump-before=echoCommand";

/// A server under callgrind.
pub struct CountedServer<'a> {
    pub client: Client,
    _server: Server,
    dumps_dir: TempDir,
    program: &'a Program,
    keep_in: Option<&'a Path>,
    dumps: usize,
}

/// Per command.
#[derive(Clone, Copy)]
pub struct Cost {
    pub instructions: f64,
    /// Those that the module asks for, and not what the server allocates on its behalf.
    pub allocations: f64,
}

impl<'a> CountedServer<'a> {
    pub fn start(setup: &'a Setup, program: &'a Program, builder: Builder) -> Self {
        let dumps_dir = TempDir::with_prefix("cacheguard-").expect("a temporary directory");
        let out_file = format!(
            "--callgrind-out-file={}/profile",
            dumps_dir.path().display()
        );
        let wrapper = [
            "valgrind",
            "--tool=callgrind",
            "--compress-strings=no",
            DUMP_AT,
            &out_file,
        ];
        let words = wrapper.into_iter().map(PathBuf::from);
        let server = builder
            .command(words.chain([program.path.clone()]))
            .config("slowlog-log-slower-than 10000000")
            .start();
        let mut client = server.client();
        // Housekeeping goes by the clock, and callgrind makes a command last 50 times as long.
        client.ok("DEBUG PAUSE-CRON 1");
        client.ok("DEBUG SET-ACTIVE-EXPIRE 0");
        Self {
            client,
            _server: server,
            dumps_dir,
            program,
            keep_in: setup.profiles.as_deref(),
            dumps: 0,
        }
    }

    /// Runs `work`, which gives the number of commands that share the cost. `label` names the
    /// profile.
    pub fn count(&mut self, label: &str, work: impl FnOnce(&mut Client) -> usize) -> Cost {
        self.dump();
        let commands = work(&mut self.client) as f64;
        let profile = self.dump();
        if let Some(directory) = self.keep_in {
            let server = self.program.name.to_lowercase().replace(' ', "-");
            fs::write(directory.join(format!("{server}.{label}")), &profile)
                .expect("keeping a profile");
        }
        Cost {
            instructions: instructions(&profile) as f64 / commands,
            allocations: allocations(&profile) as f64 / commands,
        }
    }

    /// Counts the second of two passes, when buffers have grown and tables have settled.
    pub fn count_warm(&mut self, label: &str, work: impl Fn(&mut Client) -> usize) -> Cost {
        work(&mut self.client);
        self.count(label, work)
    }

    /// The cost of a second's housekeeping, which the other counts leave out.
    pub fn count_idle(&mut self, label: &str) -> Cost {
        const SECONDS: u64 = 3;
        self.client.ok("DEBUG PAUSE-CRON 0");
        // What has been put off is done first.
        thread::sleep(Duration::from_secs(1));
        let cost = self.count(label, |_| {
            thread::sleep(Duration::from_secs(SECONDS));
            SECONDS as usize
        });
        self.client.ok("DEBUG PAUSE-CRON 1");
        cost
    }

    fn dump(&mut self) -> String {
        assert_eq!(self.client.call("ECHO dump"), "dump");
        self.dumps += 1;
        let path = self
            .dumps_dir
            .path()
            .join(format!("profile.{}", self.dumps));
        fs::read_to_string(path).expect("callgrind wrote no profile: has the server no symbols?")
    }
}

fn instructions(profile: &str) -> u64 {
    let total = profile
        .lines()
        .find_map(|line| line.strip_prefix("totals: "));
    total
        .and_then(|total| total.parse().ok())
        .expect("a profile's total")
}

/// Calls to the allocators of the module API, whose prefix is `RM_` or, in Valkey, `VM_`.
fn allocations(profile: &str) -> u64 {
    let allocates = |line: &str| {
        let name = line.strip_prefix("cfn=").and_then(|name| name.get(1..));
        name.is_some_and(|name| name.starts_with("M_") && name.to_lowercase().ends_with("alloc"))
    };
    let pairs = profile.lines().zip(profile.lines().skip(1));
    pairs
        .filter(|(callee, _)| allocates(callee))
        .map(|(_, calls)| {
            let count = calls
                .strip_prefix("calls=")
                .and_then(|rest| rest.split(' ').next());
            count
                .and_then(|count| count.parse::<u64>().ok())
                .expect("a count of calls")
        })
        .sum()
}
