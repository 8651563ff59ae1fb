//! `cacheguard follow` for the drill's table, as a process of its own.

use std::env;
use std::fs::{self, File};
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tempfile::TempDir;
use tokio::time::{Instant, sleep};

use super::item::PRODUCT;
use super::run::Environment;
use crate::database::Kind;
use crate::text::note;

const TIMEOUT: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(20);

/// When dropped, it stops, and removes what it made in the database.
pub struct Follower {
    /// The table's, which is random.
    name: String,
    /// These hold passwords, so they are passed in the environment.
    database_url: String,
    server_url: String,
    dir: TempDir,
    process: Option<Child>,
    has_started: bool,
    has_slot: bool,
}

impl Follower {
    fn new(env: &Environment) -> Result<Self> {
        let database_url = env.database_url.clone();
        let follower = Self {
            name: env.database.table().to_owned(),
            database_url: database_url.context("it needs a database server, so give --database")?,
            server_url: env.server.url().to_owned(),
            dir: TempDir::with_prefix("cacheguard-drill-").context("no temporary directory")?,
            process: None,
            has_started: false,
            has_slot: env.database.kind() == Kind::Postgres.name(),
        };
        let rules = format!(
            "[[table]]\nname = '{}'\nkeys = ['{PRODUCT}{{id}}']\n",
            follower.name
        );
        fs::write(follower.dir.path().join("rules.toml"), rules)?;
        Ok(follower)
    }

    /// What keeps the database from being followed, with its remedy.
    pub async fn obstacle(env: &Environment) -> Result<Option<String>> {
        let mut follower = Self::new(env)?;
        let process = follower
            .process
            .insert(follower.command()?.arg("--check").spawn()?);
        loop {
            match process.try_wait()? {
                Some(status) => return Ok((!status.success()).then(|| follower.output())),
                None => sleep(POLL).await,
            }
        }
    }

    /// Returns once it is ready.
    pub async fn start(env: &Environment) -> Result<Self> {
        let (mut follower, start) = (Self::new(env)?, Instant::now());
        follower.process = Some(follower.command()?.spawn()?);
        follower.has_started = true;
        while !follower.output().contains("following") {
            let exit = follower.process.as_mut().map(Child::try_wait).transpose()?;
            if exit.flatten().is_some() || start.elapsed() > TIMEOUT {
                bail!("the follower did not start:\n{}", follower.output());
            }
            sleep(POLL).await;
        }
        Ok(follower)
    }

    fn command(&self) -> Result<Command> {
        let output = File::create(self.dir.path().join("output"))?;
        let mut command = Command::new(env::current_exe()?);
        // The user's own would be for another server.
        let names = env::vars_os().map(|(name, _)| name);
        for name in names.filter(|name| name.as_encoded_bytes().starts_with(b"CACHEGUARD_")) {
            command.env_remove(name);
        }
        command
            .arg("follow")
            .arg(self.dir.path().join("rules.toml"))
            .args(["--name", &self.name, "--timeout", "30s"])
            .env("CACHEGUARD_DATABASE", &self.database_url)
            .env("CACHEGUARD_URL", &self.server_url)
            .stdin(Stdio::null())
            .stdout(output.try_clone()?)
            .stderr(output);
        Ok(command)
    }

    fn output(&self) -> String {
        let output = fs::read_to_string(self.dir.path().join("output"));
        output.unwrap_or_default().trim_end().to_owned()
    }

    fn remove(&self) -> Result<()> {
        // The lease of the process that was killed would make this wait.
        let server = redis::Client::open(&*self.server_url)?;
        let flushed = server.get_connection_with_timeout(TIMEOUT);
        let _ = flushed.and_then(|mut server| redis::cmd("FLUSHALL").exec(&mut server));
        let status = self.command()?.arg("--drop").status()?;
        // Ctrl-C stops the server too, and then only the database's part is removed.
        let output = self.output();
        ensure!(
            status.success() || !self.has_slot || output.contains("Removed"),
            output
        );
        Ok(())
    }
}

impl Drop for Follower {
    fn drop(&mut self) {
        if let Some(mut process) = self.process.take() {
            let _ = process.kill().and_then(|()| process.wait());
        }
        if let Some(Err(error)) = self.has_started.then(|| self.remove()) {
            note(format!(
                "The replication slot and the publication cacheguard_{} may be left behind, and a \
                 slot fills the disk, so drop them yourself: {error:#}",
                self.name
            ));
        }
    }
}
