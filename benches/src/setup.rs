//! What `scripts/bench` asks to have measured.

use std::env;
use std::path::{Path, PathBuf, absolute};
use std::process::Command;

use cacheguard_harness::{Builder, Server};

pub struct Setup {
    pub programs: Vec<Program>,
    /// A RedisBloom module.
    pub peer: Option<PathBuf>,
    /// Another build of our module.
    pub baseline: Option<PathBuf>,
    /// Where to keep callgrind's profiles.
    pub profiles: Option<PathBuf>,
    /// The `cacheguard` program, if a section needs it.
    pub tool: Option<PathBuf>,
    /// How much of its full size the section `follow` has.
    pub percent: usize,
}

impl Setup {
    pub fn from_environment() -> Option<Self> {
        let path = |name| absolute(env::var_os(name)?).ok();
        Some(Self {
            programs: env::split_paths(&env::var_os("BENCH_SERVERS")?)
                .map(Program::new)
                .collect(),
            peer: path("BENCH_PEER"),
            baseline: path("BENCH_BASELINE"),
            profiles: path("BENCH_PROFILES"),
            tool: path("BENCH_TOOL"),
            percent: env::var("BENCH_PERCENT").ok()?.parse().ok()?,
        })
    }

    /// For what is measured on one server: this kind if it was asked for, or else the first.
    pub fn preferring(&self, kind: &str) -> &Program {
        let found = self
            .programs
            .iter()
            .find(|program| program.name.starts_with(kind));
        found.unwrap_or(&self.programs[0])
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.programs.iter().map(|program| program.name.as_str())
    }
}

/// A server program.
pub struct Program {
    pub path: PathBuf,
    /// Such as `Redis 7.0.15`.
    pub name: String,
}

impl Program {
    fn new(path: PathBuf) -> Self {
        let output = Command::new(&path).arg("--version").output();
        let output = output.unwrap_or_else(|error| panic!("cannot run {path:?}: {error}"));
        let version = String::from_utf8_lossy(&output.stdout).replace(" server v=", " ");
        let words: Vec<&str> = version.split(' ').take(2).collect();
        Self {
            name: words.join(" "),
            path,
        }
    }

    pub fn builder(&self) -> Builder {
        Server::builder().command([&self.path])
    }

    /// With this module in place of the build that is being measured.
    pub fn with(&self, module: &Path) -> Builder {
        let builder = self.builder().without_module();
        builder.config(format!("loadmodule {module:?}"))
    }
}
