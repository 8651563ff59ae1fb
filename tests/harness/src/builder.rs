//! How a server is configured before it starts.

use std::net::{Ipv4Addr, SocketAddrV4};
use std::path::PathBuf;
use std::{env, fs};

use tempfile::TempDir;

use crate::Server;
use crate::module::{module_path, test_hooks_module_path};
use crate::ports::free_port;

pub fn server_program() -> PathBuf {
    env::var_os("CACHEGUARD_SERVER").map_or_else(|| "redis-server".into(), PathBuf::from)
}

#[derive(Clone)]
pub struct Builder {
    pub(crate) command: Vec<PathBuf>,
    pub(crate) arguments: Vec<String>,
    address: Option<SocketAddrV4>,
    lines: Vec<String>,
    files: Vec<(String, Vec<u8>)>,
    module: bool,
    pub(crate) test_hooks: bool,
    pub(crate) sentinel: bool,
}

impl Builder {
    pub(crate) fn new() -> Self {
        Self {
            command: vec![server_program()],
            arguments: Vec::new(),
            address: None,
            lines: Vec::new(),
            files: Vec::new(),
            module: true,
            test_hooks: false,
            sentinel: false,
        }
    }

    /// Adds a line to the configuration file.
    pub fn config(mut self, line: impl Into<String>) -> Self {
        self.lines.push(line.into());
        self
    }

    /// Adds a word to the command line, after the configuration file.
    pub fn argument(mut self, word: impl Into<String>) -> Self {
        self.arguments.push(word.into());
        self
    }

    /// Listens on 127.0.0.`host` and on the port of another server, as if on a machine of its own.
    pub fn beside(mut self, other: &Server, host: u8) -> Self {
        let ip = Ipv4Addr::new(127, 0, 0, host);
        self.address = Some(SocketAddrV4::new(ip, other.port()));
        self.config(format!(
            "replica-announce-ip {ip}\ncluster-announce-ip {ip}"
        ))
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
        let mut tries = 0..100;
        loop {
            let mut server = self.prepare();
            match server.launch() {
                Ok(()) => return Ok(server),
                Err(log) if log.contains("Address already in use") && tries.next().is_some() => {}
                Err(log) => return Err(log),
            }
        }
    }

    fn prepare(&self) -> Server {
        let dir = TempDir::with_prefix("cacheguard-").expect("a temporary directory");
        let address =
            (self.address).unwrap_or_else(|| SocketAddrV4::new(Ipv4Addr::LOCALHOST, free_port()));
        let (ip, port) = (address.ip(), address.port());
        let mut config = format!("bind {ip}\nport {port}\ndir {:?}\n", dir.path());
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
            address,
            process: None,
        }
    }
}
