//! One server process with its own directory, configuration file and log.

use std::net::SocketAddrV4;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::{fs, thread};

use tempfile::TempDir;

use crate::{Builder, Client, Reply, wait_for, wait_until};

/// Dropping it kills the process, and fails the test if the server crashed or the module panicked.
pub struct Server {
    pub(crate) builder: Builder,
    pub(crate) dir: TempDir,
    pub(crate) address: SocketAddrV4,
    pub(crate) process: Option<Child>,
}

impl Server {
    pub fn builder() -> Builder {
        Builder::new()
    }

    #[track_caller]
    pub fn start() -> Self {
        Self::builder().start()
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn address(&self) -> SocketAddrV4 {
        self.address
    }

    pub fn url(&self) -> String {
        format!("redis://{}", self.address)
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
        Client::connect_to(self.address).expect("connecting to the server")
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
            .config(format!("replicaof {} {}", self.address.ip(), self.port()))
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

    pub(crate) fn launch(&mut self) -> Result<(), String> {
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
            .args(&self.builder.arguments)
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
            eprintln!("--- the log of port {} ends:", self.port());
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
