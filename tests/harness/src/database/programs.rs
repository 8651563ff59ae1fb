//! Finding a database's programs, and running them in a directory of their own.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

/// PostgreSQL refuses to run as root, so root's tests run it as `nobody`.
const NOBODY: u32 = 65_534;

pub struct DataDir {
    dir: TempDir,
    /// Who runs the server, if that is another user.
    pub owner: Option<u32>,
}

impl DataDir {
    pub fn new() -> Self {
        let mut new = Self::of_this_user();
        if new.is_roots() {
            chown(new.dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
            new.owner = Some(NOBODY);
        }
        new
    }

    pub fn of_this_user() -> Self {
        let dir = TempDir::with_prefix("cacheguard-").unwrap();
        Self { dir, owner: None }
    }

    pub fn is_roots(&self) -> bool {
        self.dir.path().metadata().unwrap().uid() == 0
    }

    pub fn path(&self, name: &str) -> String {
        self.dir.path().join(name).to_str().unwrap().to_owned()
    }

    pub fn command(&self, program: &str) -> Command {
        let mut command = Command::new(database_program(program));
        command
            .current_dir(self.dir.path())
            .env("TMPDIR", self.dir.path())
            .stdin(Stdio::null());
        if let Some(owner) = self.owner {
            command.uid(owner).gid(owner);
        }
        command
    }
}

/// Looks on the `PATH`, then where Debian keeps its database servers. MariaDB also answers to the
/// names of MySQL's programs, so those are taken only from MySQL's own directory.
pub fn database_program(program: &str) -> String {
    let postgres = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let dirs: Vec<PathBuf> = match program.starts_with("mysql") {
        true => vec![mysql_dir().join("bin")],
        false => env::split_paths(&env::var_os("PATH").unwrap())
            .chain([PathBuf::from("/usr/sbin")])
            .chain(postgres.map(|version| version.unwrap().path().join("bin")))
            .collect(),
    };
    let mut paths = dirs.iter().map(|dir| dir.join(program));
    let found = paths.find(|path| path.is_file());
    let found = found.unwrap_or_else(|| panic!("no {program}: scripts/test installs it"));
    found.to_str().unwrap().to_owned()
}

fn mysql_dir() -> PathBuf {
    let named = |name| env::var_os(name).map(PathBuf::from);
    named("CACHEGUARD_MYSQL").unwrap_or_else(|| {
        let cache =
            named("XDG_CACHE_HOME").unwrap_or_else(|| env::home_dir().unwrap().join(".cache"));
        cache.join("cacheguard/mysql")
    })
}

pub fn command_line(program: &str, arguments: &str) -> Vec<String> {
    let arguments = arguments.split(' ').map(str::to_owned);
    let program = database_program(program);
    [program].into_iter().chain(arguments).collect()
}

#[track_caller]
pub fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}
