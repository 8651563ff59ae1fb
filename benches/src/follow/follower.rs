//! A process of `cacheguard follow`, and what it has used.

use std::fs::{self, File};
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use cacheguard_harness::Server;
use tempfile::TempDir;

use super::Shop;
use crate::setup::Setup;

pub struct Follower {
    words: Vec<String>,
    dir: TempDir,
    process: Option<Child>,
}

impl Follower {
    /// Returns once it is ready. `rule` is what follows the table's name in the rules.
    pub fn start(setup: &Setup, shop: &Shop, redis: &Server, table: &str, rule: &str) -> Self {
        let dir = TempDir::new().unwrap();
        let rules = dir.path().join("rules.toml");
        fs::write(&rules, format!("[[table]]\nname = '{table}'\n{rule}\n")).unwrap();
        let tool = setup.tool.as_ref().expect("scripts/bench builds the tool");
        let (tool, rules) = (tool.to_str().unwrap(), rules.to_str().unwrap());
        let (name, url) = (format!("to_{}", redis.port()), redis.url());
        let database = &shop.database.url;
        let words = [
            tool,
            "follow",
            rules,
            "--name",
            &name,
            "--url",
            &url,
            "--database",
            database,
        ];
        let mut follower = Self {
            words: words.map(str::to_owned).into(),
            dir,
            process: None,
        };
        follower.resume();
        follower.wait_until(|follower| follower.output().contains("following"));
        follower
    }

    fn command(&self) -> Command {
        let output = File::create(self.dir.path().join("output")).unwrap();
        let mut command = Command::new(&self.words[0]);
        command
            .args(&self.words[1..])
            .env("CACHEGUARD_TIMEOUT", "60s");
        command.stdout(output.try_clone().unwrap()).stderr(output);
        command
    }

    pub fn resume(&mut self) {
        self.process = Some(self.command().spawn().unwrap());
    }

    /// It saves its position first.
    pub fn stop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let kill = format!("kill {}", process.id());
            Command::new("sh").args(["-c", &kill]).status().unwrap();
            process.wait().unwrap();
        }
    }

    /// Since its last start.
    pub fn output(&self) -> String {
        fs::read_to_string(self.dir.path().join("output")).unwrap()
    }

    /// With more patience than a test has.
    pub fn wait_until(&mut self, mut condition: impl FnMut(&Self) -> bool) {
        let start = Instant::now();
        while !condition(self) {
            let has_ended = self.process.as_mut().unwrap().try_wait().unwrap().is_some();
            assert!(
                !has_ended && start.elapsed().as_secs() < 1800,
                "{}",
                self.output()
            );
            thread::sleep(Duration::from_millis(5));
        }
    }

    /// A gap or a second try would have left some of the work out, or done it twice.
    pub fn assert_undisturbed(&self) {
        let output = self.output();
        let gaps = output
            .lines()
            .filter(|line| line.contains("gap") && !line.contains("first start"));
        assert!(
            gaps.count() == 0 && !output.contains("try again"),
            "{output}"
        );
    }

    fn process_file(&self, name: &str) -> String {
        let id = self.process.as_ref().unwrap().id();
        fs::read_to_string(format!("/proc/{id}/{name}")).expect("this section needs Linux")
    }

    /// In the kernel too. Linux counts it in hundredths.
    pub fn cpu_seconds(&self) -> f64 {
        let stat = self.process_file("stat");
        let ticks = stat
            .rsplit_once(") ")
            .unwrap()
            .1
            .split(' ')
            .skip(11)
            .take(2);
        ticks
            .map(|ticks| ticks.parse::<f64>().unwrap())
            .sum::<f64>()
            / 100.0
    }

    pub fn peak_megabytes(&self) -> f64 {
        let status = self.process_file("status");
        let peak = status
            .split_once("VmHWM:")
            .unwrap()
            .1
            .split_whitespace()
            .next();
        peak.unwrap().parse::<f64>().unwrap() * 1024.0 / 1e6
    }
}

impl Drop for Follower {
    /// A slot that is left would keep PostgreSQL's log for the later measurements.
    fn drop(&mut self) {
        self.stop();
        let _ = self.command().arg("--drop").status();
    }
}
