//! A running `cacheguard follow`, and what it has printed.

use std::io::{BufRead, BufReader, Read};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;

use cacheguard_harness::wait_for;

use crate::run::{Running, Tool};

/// Killed when it is dropped.
pub struct Follower {
    process: Running,
    output: Arc<Mutex<String>>,
    /// The bytes of the output that a wait has passed.
    seen: usize,
}

pub fn signal(pid: u32, name: &str) {
    let kill = format!("kill -{name} {pid}");
    let sent = Command::new("sh").args(["-c", &kill]).status();
    assert!(sent.unwrap().success());
}

impl Follower {
    pub fn spawn(tool: Tool) -> Self {
        let (mut process, output) = (tool.spawn(), Arc::<Mutex<String>>::default());
        let child = process.child();
        let (out, err) = (child.stdout.take().unwrap(), child.stderr.take().unwrap());
        for stream in [Box::new(out) as Box<dyn Read + Send>, Box::new(err)] {
            let output = Arc::clone(&output);
            thread::spawn(move || {
                for line in BufReader::new(stream).lines() {
                    *output.lock().unwrap() += &(line.unwrap() + "\n");
                }
            });
        }
        Self {
            process,
            output,
            seen: 0,
        }
    }

    pub fn output(&self) -> String {
        self.output.lock().unwrap().clone()
    }

    /// Waits for these words, after those of the last wait.
    #[track_caller]
    pub fn says(&mut self, words: &str) -> &mut Self {
        let what = format!("the follower says {words:?}");
        self.seen += words.len() + wait_for(&what, || self.output()[self.seen..].find(words));
        self
    }

    #[track_caller]
    pub fn ready(mut self) -> Self {
        self.says("following");
        self
    }

    pub fn gaps(&self) -> usize {
        self.output().matches("A gap: ").count()
    }

    pub fn pid(&mut self) -> u32 {
        self.process.child().id()
    }

    pub fn signal(&mut self, name: &str) {
        signal(self.pid(), name);
    }

    /// As a service manager would.
    #[track_caller]
    pub fn stop(mut self) {
        self.signal("TERM");
        let status = wait_for("it stops", || self.process.child().try_wait().unwrap());
        assert!(status.success(), "{status}");
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if thread::panicking() {
            eprintln!("--- the follower said:\n{}", self.output());
        }
    }
}
