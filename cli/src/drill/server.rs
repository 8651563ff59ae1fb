//! A throwaway server. The drill can reach no other kind: there is no option for an address, and
//! every connection presents a password that only this server has.

use std::cell::RefCell;
use std::env::consts::DLL_SUFFIX;
use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, bail, ensure};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, Client, InfoDict};
use tokio::time::sleep;

use crate::text::printable;

/// Only a server that hangs takes this long to start or to accept a connection.
const TIMEOUT: Duration = Duration::from_secs(60);

/// Clients besides the readers: the run's own, and those of the last run as they close.
const SPARE_CLIENTS: u64 = 32;

/// Dropping it kills the process.
pub struct Server {
    process: RefCell<Child>,
    launch: Launch,
    client: Client,
    /// With the password.
    url: String,
}

/// All that it takes to start the server, the first time or again.
struct Launch {
    program: Option<PathBuf>,
    module: Option<PathBuf>,
    dir: PathBuf,
    config: String,
}

impl Server {
    /// `dir` is made for it.
    pub async fn start(
        program: Option<&Path>,
        module: Option<PathBuf>,
        dir: &Path,
        readers: u64,
    ) -> Result<Self> {
        fs::create_dir(dir)?;
        let port = TcpListener::bind((Ipv4Addr::LOCALHOST, 0))?
            .local_addr()?
            .port();
        let password = format!("{:032x}", fastrand::u128(..));
        let launch = Launch {
            program: program.map(Path::to_owned),
            module,
            dir: dir.to_owned(),
            config: format!(
                "bind 127.0.0.1\nport {port}\nrequirepass {password}\nsave \"\"\nmaxclients {}\n",
                readers + SPARE_CLIENTS
            ),
        };
        let url = format!("redis://:{password}@127.0.0.1:{port}");
        let server = Self {
            client: Client::open(&*url)?,
            url,
            process: launch.spawn(&[])?.into(),
            launch,
        };
        server.wait_until_ready().await?;
        Ok(server)
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// Starts it again from its last snapshot, with the policies that it has now.
    pub async fn kill_and_restart(&self) -> Result<()> {
        let get = redis::cmd("CONFIG")
            .arg(("GET", "cacheguard.policies"))
            .take();
        let settings: Vec<(String, String)> = get.query_async(&mut self.connect().await?).await?;
        self.kill();
        *self.process.borrow_mut() = self.launch.spawn(&settings)?;
        self.wait_until_ready().await
    }

    fn kill(&self) {
        let mut process = self.process.borrow_mut();
        // Ctrl-C may have stopped it already.
        let _ = process.kill();
        let _ = process.wait();
    }

    /// Watches the log, which unlike the port cannot belong to another server.
    async fn wait_until_ready(&self) -> Result<()> {
        let start = Instant::now();
        while !self.log().contains("Ready to accept") {
            ensure!(
                !self.has_exited() && start.elapsed() < TIMEOUT,
                "the server did not start. Its log ends:{}",
                self.log_tail()
            );
            sleep(Duration::from_millis(10)).await;
        }
        Ok(())
    }

    /// If the server has gone, that is the real cause of `error`, and its log is about to go too.
    pub async fn explain(&self, error: anyhow::Error) -> anyhow::Error {
        // A dying process closes its connections before it can be reaped.
        sleep(Duration::from_millis(200)).await;
        if !self.has_exited() {
            return error;
        }
        anyhow!(
            "{error:#}\nthe drill's server stopped. Its log ends:{}",
            self.log_tail()
        )
    }

    fn has_exited(&self) -> bool {
        !matches!(self.process.borrow_mut().try_wait(), Ok(None))
    }

    fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.launch.log()).unwrap_or_default()).into_owned()
    }

    fn log_tail(&self) -> String {
        let log = self.log();
        let skipped = log.lines().count().saturating_sub(5);
        log.lines()
            .skip(skipped)
            .map(|line| format!("\n  {}", printable(line)))
            .collect()
    }

    pub fn client(&self) -> Client {
        self.client.clone()
    }

    pub async fn connect(&self) -> Result<MultiplexedConnection> {
        // Readers have a deadline of their own, and one that waits gets no reply for a long time.
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(Some(TIMEOUT))
            .set_response_timeout(None);
        self.client
            .get_multiplexed_async_connection_with_config(&config)
            .await
            .context("cannot connect to the drill's server")
    }

    pub async fn version(&self) -> Result<String> {
        let info: InfoDict = redis::cmd("INFO")
            .arg("server")
            .query_async(&mut self.connect().await?)
            .await?;
        // Valkey also gives a `redis_version`, so it is asked for first.
        [("Valkey", "valkey_version"), ("Redis", "redis_version")]
            .into_iter()
            .find_map(|(name, field)| Some(format!("{name} {}", info.get::<String>(field)?)))
            .context("the server does not give its version")
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
    }
}

impl Launch {
    fn log(&self) -> PathBuf {
        self.dir.join("server.log")
    }

    fn spawn(&self, settings: &[(String, String)]) -> Result<Child> {
        let usual = [
            PathBuf::from("redis-server"),
            PathBuf::from("valkey-server"),
        ];
        let programs = self
            .program
            .as_ref()
            .map_or(&usual[..], std::slice::from_ref);
        let log = File::create(self.log())?;
        for program in programs {
            let mut command = Command::new(program);
            command.arg("-").arg("--dir").arg(&self.dir);
            if let Some(module) = &self.module {
                command.arg("--loadmodule").arg(module);
            }
            for (name, value) in settings.iter().filter(|(_, value)| !value.is_empty()) {
                command.arg(format!("--{name}")).arg(value);
            }
            let spawned = command
                .stdin(Stdio::piped())
                .stdout(log.try_clone()?)
                .stderr(log.try_clone()?)
                .spawn();
            let mut process = match spawned {
                Err(error) if error.kind() == ErrorKind::NotFound => continue,
                other => other.with_context(|| format!("cannot run {program:?}"))?,
            };
            // On standard input the password stays out of the list of processes.
            if let Some(mut input) = process.stdin.take() {
                // A server that has already exited is reported later, with its log.
                let _ = input.write_all(self.config.as_bytes());
            }
            return Ok(process);
        }
        bail!(
            "cannot find {:?}: install Redis 7.0 or later or Valkey, or name the program with --server",
            programs[0]
        )
    }
}

/// The path is absolute, because the server changes its directory before it loads modules.
pub fn find_module(given: Option<&Path>) -> Result<PathBuf> {
    if let Some(path) = given {
        ensure!(path.is_file(), "--module: {path:?} is not a file");
        return Ok(path.canonicalize()?);
    }
    let name = format!("libcacheguard{DLL_SUFFIX}");
    let path = std::env::current_exe()?.with_file_name(&name);
    path.canonicalize()
        .with_context(|| format!("{name} is not beside this program: name it with --module"))
}
