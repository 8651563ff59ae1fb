//! One server process with its own directory, configuration file and log.

use std::net::{Ipv4Addr, TcpListener};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs, thread};

use tempfile::TempDir;

use crate::module::{module_path, test_hooks_module_path};
use crate::{Client, Reply, wait_for, wait_until};

pub fn server_program() -> PathBuf {
    env::var_os("CACHEGUARD_SERVER").map_or_else(|| "redis-server".into(), PathBuf::from)
}

/// A port that nothing listens on. It lies below the ephemeral range, so that no outgoing
/// connection takes it while a server restarts.
pub fn free_port() -> u16 {
    static NEXT: LazyLock<AtomicU32> = LazyLock::new(|| fastrand::u32(..20_000).into());
    loop {
        let port = 10_000 + (NEXT.fetch_add(1, Ordering::Relaxed) % 20_000) as u16;
        if TcpListener::bind((Ipv4Addr::LOCALHOST, port)).is_ok() {
            return port;
        }
    }
}

#[derive(Clone)]
pub struct Builder {
    command: Vec<PathBuf>,
    lines: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
    module: bool,
    test_hooks: bool,
    sentinel: bool,
}

impl Builder {
    /// Adds a line to the configuration file.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Puts a file, such as `dump.rdb`, in the server's directory before it starts.
    pub fn file(mut self, name: &str, content: impl Into<Vec<u8>>) -> Self {
        self.files.push((name.to_owned(), content.into()));
        self
    }

    /// Runs another server program, or one under a wrapper such as valgrind.
    pub fn command(mut self, words: impl IntoIterator<Item = impl Into<PathBuf>>) -> Self {
        self.command = words.into_iter().map(Into::into).collect();
        self
    }

    pub fn without_module(mut self) -> Self {
        self.module = false;
        self
    }

    /// Loads a module that has `CG.TESTPANIC`. A panic then does not fail the test by itself.
    pub fn with_test_hooks(mut self) -> Self {
        self.test_hooks = true;
        self
    }

    pub fn sentinel(mut self) -> Self {
        self.sentinel = true;
        self.without_module()
    }

    #[track_caller]
    pub fn start(self) -> Server {
        self.try_start()
            .unwrap_or_else(|log| panic!("the server did not start:\n{log}"))
    }

    /// Gives the server's log if it refuses to start.
    pub fn try_start(self) -> Result<Server, String> {
        loop {
            let mut server = self.prepare();
            match server.launch() {
                Ok(()) => return Ok(server),
                Err(log) if log.contains("Address already in use") => {}
                Err(log) => return Err(log),
            }
        }
    }

    fn prepare(&self) -> Server {
        let dir = TempDir::with_prefix("cacheguard-").expect("a temporary directory");
        let port = free_port();
        let mut config = format!("bind 127.0.0.1\nport {port}\ndir {:?}\n", dir.path());
        if !self.sentinel {
            config += "save \"\"\nenable-debug-command yes\nenable-module-command yes\n";
            config += &format!("repl-diskless-sync-delay 0\ncluster-port {}\n", free_port());
        }
        if self.test_hooks {
            config += &format!("loadmodule {:?}\n", test_hooks_module_path());
        } else if self.module {
            config += &format!("loadmodule {:?}\n", module_path());
        }
        config += &self.lines.join("\n");
        fs::write(dir.path().join("redis.conf"), config + "\n").expect("writing redis.conf");
        for (name, content) in &self.files {
            let path = dir.path().join(name);
            fs::create_dir_all(path.parent().expect("a parent")).expect("making a directory");
            fs::write(path, content).expect("writing a file");
        }
        Server {
            builder: self.clone(),
            dir,
            port,
            process: None,
        }
    }
}

/// Dropping it kills the process, and fails the test if the server crashed or the module panicked.
pub struct Server {
    pub(crate) builder: Builder,
    dir: TempDir,
    port: u16,
    process: Option<Child>,
}

impl Server {
    pub fn builder() -> Builder {
        Builder {
            command: vec![server_program()],
            lines: Vec::new(),
            files: Vec::new(),
            module: true,
            test_hooks: false,
            sentinel: false,
        }
    }

    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    pub fn url(&self) -> String {
        format!("redis://127.0.0.1:{}", self.port)
    }

    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    pub fn pid(&self) -> u32 {
        self.process.as_ref().expect("a running server").id()
    }

    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.dir().join("log")).unwrap_or_default()).into_owned()
    }

    #[track_caller]
    pub fn client(&self) -> Client {
        Client::connect(self.port).expect("connecting to the server")
    }

    #[track_caller]
    pub fn resp3_client(&self) -> Client {
        let mut client = self.client();
        assert_eq!(client.call("HELLO 3").field("proto"), 3);
        client
    }

    /// Starts a replica of this server and waits for its first synchronisation.
    pub fn replica(&self, builder: Builder) -> Self {
        let replica = builder
            .config(format!("replicaof 127.0.0.1 {}", self.port))
            .start();
        self.wait_for_replica(&replica);
        replica
    }

    /// Waits until the replica has applied everything that this server has written so far.
    #[track_caller]
    pub fn wait_for_replica(&self, replica: &Self) {
        let (mut primary, mut replica) = (self.client(), replica.client());
        wait_until("the replica's link is up", || {
            replica
                .info("master_link_status")
                .is_some_and(|status| status == "up")
        });
        let offset = primary.info_int("master_repl_offset");
        wait_until("the replica catches up", || {
            replica.info_int("slave_repl_offset") >= offset
        });
    }

    /// Waits until the replica has this server's digest and the same expiry time for every key
    /// of database 0.
    #[track_caller]
    pub fn assert_mirrored_by(&self, replica: &Self) {
        self.wait_for_replica(replica);
        wait_until("primary and replica hold the same data", || {
            self.content() == replica.content()
        });
    }

    /// The digest, and every key of database 0 with its expiry time.
    pub fn content(&self) -> (Reply, Vec<(Vec<u8>, Reply)>) {
        let mut client = self.client();
        // Lets a cluster replica answer; any other server's refusal does no harm.
        client.call("READONLY");
        let keys = client.call("KEYS *");
        let mut keys: Vec<Vec<u8>> = keys
            .items()
            .iter()
            .map(|key| key.bytes().to_vec())
            .collect();
        keys.sort();
        let mut expiries = Vec::new();
        for batch in keys.chunks(1000) {
            batch
                .iter()
                .for_each(|key| client.send_args(&[b"PEXPIRETIME", &key[..]]));
            expiries.extend(batch.iter().map(|key| (key.clone(), client.read())));
        }
        (client.call("DEBUG DIGEST"), expiries)
    }

    /// `kill -9`.
    pub fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            // It may have exited already.
            let _ = process.kill();
            process.wait().expect("reaping the server");
        }
    }

    /// Kills the server and starts it again with the same directory and port.
    #[track_caller]
    pub fn restart(&mut self) {
        self.try_restart()
            .unwrap_or_else(|log| panic!("the server did not restart:\n{log}"));
    }

    pub fn try_restart(&mut self) -> Result<(), String> {
        self.kill();
        self.launch()
    }

    fn launch(&mut self) -> Result<(), String> {
        let log = fs::File::options()
            .create(true)
            .append(true)
            .open(self.dir().join("log"));
        let log = log.expect("opening the log");
        let earlier = self.log().len();
        let (program, args) = self.builder.command.split_first().expect("a program");
        let process = Command::new(program)
            .args(args)
            .arg(self.dir().join("redis.conf"))
            .args(self.builder.sentinel.then_some("--sentinel"))
            .stdin(Stdio::null())
            .stdout(log.try_clone().expect("sharing the log"))
            .stderr(log)
            .spawn();
        self.process = Some(process.unwrap_or_else(|e| panic!("cannot run {program:?}: {e}")));
        // The log, unlike the port, cannot belong to somebody else's server.
        let ready = if self.builder.sentinel {
            "Sentinel ID is"
        } else {
            "Ready to accept"
        };
        wait_for("the server is ready", || {
            let exited = self
                .process
                .as_mut()?
                .try_wait()
                .expect("polling the server")
                .is_some();
            let log = self.log().split_off(earlier);
            if exited {
                Some(Err(log))
            } else {
                log.contains(ready).then_some(Ok(()))
            }
        })
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.kill();
        let log = self.log();
        if thread::panicking() {
            let tail: Vec<&str> = log.lines().rev().take(25).collect();
            eprintln!("--- the log of port {} ends:", self.port);
            tail.iter().rev().for_each(|line| eprintln!("{line}"));
        } else {
            let harm = ["BUG REPORT", "== CRITICAL =="];
            let panicked = log.contains("panicked") && !self.builder.test_hooks;
            assert!(
                !panicked && !harm.iter().any(|sign| log.contains(sign)),
                "the server came to harm:\n{log}"
            );
        }
    }
}
