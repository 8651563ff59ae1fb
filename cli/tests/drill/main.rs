//! The drill, scaled down and run as a user runs it. The tests assert counts, never times.

mod dashboard;
mod databases;
mod disasters;
mod safety;

use std::io::{BufRead, BufReader, Read};
use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};
use std::{env, fs};

use cacheguard_harness::{module_path, server_program};
use serde_json::Value;
use tempfile::TempDir;

const TOOL: &str = env!("CARGO_BIN_EXE_cacheguard");

/// A drill at 2% of its size, with a directory of its own for temporary files.
struct Drill {
    command: Command,
    temp: TempDir,
}

struct Finished {
    code: Option<i32>,
    stdout: String,
    stderr: String,
}

impl Drill {
    fn new(args: &[&str]) -> Self {
        Self::after_shell(":", args)
    }

    /// Runs a line of shell, such as a `ulimit`, in the drill's process first.
    fn after_shell(line: &str, args: &[&str]) -> Self {
        let temp = TempDir::with_prefix("drill test % ").unwrap();
        let mut command = Command::new("sh");
        command
            .args(["-c", &format!("{line} && exec \"$@\""), "sh", TOOL, "drill"])
            .args(args)
            .env("TMPDIR", temp.path())
            .env("CACHEGUARD_MODULE", module_path())
            .env("CACHEGUARD_SERVER", server_program())
            .env_remove("CACHEGUARD_DRILL_DATABASE");
        if !args.contains(&"--scale") {
            command.args(["--scale", "2"]);
        }
        if !args.contains(&"--policy") {
            // On a loaded machine a plain reader may rightly give up waiting.
            command.args(["--policy", "PLAINWAIT 60s"]);
        }
        Self { command, temp }
    }

    fn run(mut self) -> Finished {
        let output = self.command.output().unwrap();
        self.assert_no_files_left();
        Finished {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr: String::from_utf8(output.stderr).unwrap(),
        }
    }

    /// Once the first disaster has begun, calls `act` with the ids of the drill, which leads its
    /// own process group, and of the server with the module. Checks that no server outlives it.
    fn run_and(mut self, act: impl FnOnce(u32, u32)) -> Finished {
        let command = self.command.process_group(0);
        let mut drill = command
            .stdout(Stdio::piped())
            .stderr(Stdio::piped())
            .spawn()
            .unwrap();
        let mut progress = BufReader::new(drill.stderr.take().unwrap());
        let mut stderr = String::new();
        while !stderr.contains("[1/") {
            assert_ne!(progress.read_line(&mut stderr).unwrap(), 0, "{stderr}");
        }
        let dir = fs::read_dir(self.temp.path())
            .unwrap()
            .next()
            .unwrap()
            .unwrap();
        let servers = ["guarded", "stock"].map(|name| {
            let log = fs::read_to_string(dir.path().join(name).join("server.log")).unwrap();
            log.split(':').next().unwrap().parse().unwrap()
        });
        let is_running = |server: &u32| kill(&format!("-0 {server}"));
        assert!(servers.iter().all(is_running));

        act(drill.id(), servers[0]);
        progress.read_to_string(&mut stderr).unwrap();
        let output = drill.wait_with_output().unwrap();
        assert!(!servers.iter().any(is_running), "a server is still running");
        self.assert_no_files_left();
        Finished {
            code: output.status.code(),
            stdout: String::from_utf8(output.stdout).unwrap(),
            stderr,
        }
    }

    fn assert_no_files_left(&self) {
        let left: Vec<_> = fs::read_dir(self.temp.path()).unwrap().collect();
        assert!(left.is_empty(), "{left:?}");
    }
}

impl Finished {
    #[track_caller]
    fn json(&self) -> Value {
        serde_json::from_str(&self.stdout).unwrap_or_else(|_| panic!("no JSON: {}", self.stderr))
    }

    /// The report of a drill that kept its promises.
    #[track_caller]
    fn kept(&self) -> Value {
        assert_eq!(self.code, Some(0), "{}{}", self.stdout, self.stderr);
        self.json()
    }

    #[track_caller]
    fn assert_refused(&self, cause: &str) {
        assert!(matches!(self.code, Some(1 | 2)), "{}", self.stderr);
        assert!(self.stderr.contains(cause), "{}", self.stderr);
        assert_eq!(self.stdout, "");
    }
}

fn kill(args: &str) -> bool {
    let output = Command::new("sh")
        .args(["-c", &format!("kill {args}")])
        .output();
    output.unwrap().status.success()
}

/// A figure of the first disaster: the stock side's, then the library's.
#[track_caller]
fn both(report: &Value, field: &str) -> (u64, u64) {
    let of = |side: &str| report["disasters"][0][side][field].as_u64().unwrap();
    (of("plain"), of("cacheguard"))
}

/// The same under `PLAIN yes`.
#[track_caller]
fn under_plain(report: &Value, field: &str) -> u64 {
    report["disasters"][0]["plain_policy"][field]
        .as_u64()
        .unwrap()
}
