//! Private instances of MariaDB, MySQL and PostgreSQL.

mod mysql;
mod postgres;
mod programs;
mod session;

use std::fs;
use std::net::TcpStream;
use std::os::unix::fs::{PermissionsExt, chown};
use std::path::Path;
use std::process::{Child, Command, Stdio};

use crate::wait_until;
pub use programs::database_program;
use programs::{DataDir, succeed};
pub use session::{Door, Session};

const PASSWORD: &str = "hush-hush";

pub struct Database {
    process: Child,
    server: Command,
    manners: &'static Manners,
    pub url: String,
    pub port: u16,
    /// The database's own client, logged in.
    client: Vec<String>,
    dir: DataDir,
}

/// What differs between the kinds of server, once they are set up.
struct Manners {
    /// The signal that stops the server and its children at once.
    kill: &'static str,
    /// The signal for a clean shutdown, which does not wait for idle clients.
    shut_down: &'static str,
    /// The server's arguments that make it offer TLS, with the files of `restart_with_tls`.
    tls_arguments: &'static str,
    /// The client's option that comes before a statement.
    statement_option: &'static str,
    /// What the server's log says once it takes connections.
    ready: &'static str,
}

fn spawn(server: &mut Command, dir: &DataDir) -> Child {
    let log = fs::File::create(dir.path("log")).unwrap();
    server.stdout(Stdio::null()).stderr(log).spawn().unwrap()
}

impl Database {
    pub const PASSWORD: &str = PASSWORD;

    fn serve(
        dir: DataDir,
        mut server: Command,
        manners: &'static Manners,
        (url, port): (String, u16),
        client: Vec<String>,
    ) -> Self {
        let mut instance = Self {
            process: spawn(&mut server, &dir),
            server,
            manners,
            url,
            port,
            client,
            dir,
        };
        instance.wait_until_ready();
        instance
    }

    /// Makes it offer this certificate, and trust the client certificates of this authority.
    pub fn restart_with_tls(&mut self, cert: &Path, key: &Path, authority: &Path) {
        self.kill();
        for (name, file) in [("cert", cert), ("key", key), ("ca", authority)] {
            let copy = self.path(name);
            fs::copy(file, &copy).unwrap();
            fs::set_permissions(&copy, fs::Permissions::from_mode(0o600)).unwrap();
            chown(&copy, self.dir.owner, None).unwrap();
        }
        let arguments = self.manners.tls_arguments.split(' ');
        let arguments = arguments.map(|word| word.replace("./", &self.dir.path("")));
        self.server.args(arguments);
        self.start_again(&[]);
    }

    /// After `kill` or `shut_down`: with the same data and port, and these arguments as well.
    pub fn start_again(&mut self, arguments: &[&str]) {
        self.process = spawn(self.server.args(arguments), &self.dir);
        self.wait_until_ready();
    }

    /// The log, unlike the port, cannot belong to somebody else's server.
    fn wait_until_ready(&mut self) {
        wait_until("the database is ready", || {
            let log = self.log();
            assert!(self.process.try_wait().unwrap().is_none(), "{log}");
            log.contains(self.manners.ready) && TcpStream::connect(("127.0.0.1", self.port)).is_ok()
        });
    }

    /// Since its last start.
    pub fn log(&self) -> String {
        String::from_utf8_lossy(&fs::read(self.path("log")).unwrap()).into_owned()
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// As a crash would.
    pub fn kill(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            self.thaw();
            self.signal(self.manners.kill);
            self.process.wait().unwrap();
        }
    }

    /// Fails the test if the server never ends.
    pub fn shut_down(&mut self) {
        self.signal(self.manners.shut_down);
        wait_until("the database has shut down", || {
            self.process.try_wait().unwrap().is_some()
        });
    }

    /// Its connections stay open, and nothing answers on them.
    pub fn freeze(&self) {
        self.signal_with_children("STOP");
    }

    pub fn thaw(&self) {
        self.signal_with_children("CONT");
    }

    fn signal(&self, name: &str) {
        let kill = format!("kill -{name} {}", self.pid());
        succeed(Command::new("sh").args(["-c", &kill]));
    }

    /// PostgreSQL has a process for each connection, and any of them may be ending.
    fn signal_with_children(&self, name: &str) {
        self.signal(name);
        let kill = format!("kill -{name} $(pgrep -P {}) || true", self.pid());
        succeed(Command::new("sh").args(["-c", &kill]));
    }

    /// A path that the server may write to.
    pub fn path(&self, name: &str) -> String {
        self.dir.path(name)
    }

    /// The words that make the database's own client print the rows of a statement, with no header.
    pub fn client(&self, statement: &str) -> Vec<String> {
        let last = [self.manners.statement_option, statement].map(str::to_owned);
        [&self.client[..], &last].concat()
    }

    /// Gives what the client prints.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        let words = self.client(statement);
        succeed(Command::new(&words[0]).args(&words[1..]))
    }

    /// A connection that stays open.
    pub fn session(&self) -> Session {
        self.door().session()
    }

    pub fn door(&self) -> Door {
        Door(self.client.clone())
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.kill();
    }
}
