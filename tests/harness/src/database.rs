//! Private instances of MariaDB and PostgreSQL.

use std::os::unix::fs::{MetadataExt, PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::{env, fs};

use tempfile::TempDir;

use crate::{free_port, wait_until};

const PASSWORD: &str = "hush-hush";

/// PostgreSQL refuses to run as root, so root's tests run both servers as `nobody`.
const NOBODY: u32 = 65_534;

pub struct Database {
    process: Child,
    server: Command,
    /// The arguments that make it offer TLS, with the files of [`Self::restart_with_tls`].
    tls_arguments: Vec<String>,
    /// The signal that stops this server and its children at once.
    stop: &'static str,
    pub url: String,
    client: Vec<String>,
    dir: DataDir,
}

struct DataDir {
    dir: TempDir,
    as_root: bool,
}

impl DataDir {
    fn new() -> Self {
        let dir = TempDir::with_prefix("cacheguard-").unwrap();
        let as_root = dir.path().metadata().unwrap().uid() == 0;
        if as_root {
            chown(dir.path(), Some(NOBODY), Some(NOBODY)).unwrap();
        }
        Self { dir, as_root }
    }

    fn path(&self, name: &str) -> String {
        self.dir.path().join(name).to_str().unwrap().to_owned()
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(find(program));
        command
            .current_dir(self.dir.path())
            .env("TMPDIR", self.dir.path())
            .stdin(Stdio::null());
        if self.as_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn serve(
        self,
        mut server: Command,
        stop: &'static str,
        tls_arguments: &str,
        url: String,
        client: Vec<String>,
    ) -> Database {
        let tls_arguments = tls_arguments.split(' ');
        let mut instance = Database {
            process: self.spawn(&mut server),
            server,
            tls_arguments: tls_arguments
                .map(|word| word.replace("./", &self.path("")))
                .collect(),
            stop,
            url,
            client,
            dir: self,
        };
        instance.wait_until_ready();
        instance
    }

    fn spawn(&self, server: &mut Command) -> Child {
        let log = fs::File::create(self.path("log")).unwrap();
        server.stdout(Stdio::null()).stderr(log).spawn().unwrap()
    }
}

/// Looks on the `PATH`, then where Debian keeps its database servers.
fn find(program: &str) -> String {
    let postgres = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
    let found = env::split_paths(&env::var_os("PATH").unwrap())
        .chain([PathBuf::from("/usr/sbin")])
        .chain(postgres.map(|version| version.unwrap().path().join("bin")))
        .map(|dir| dir.join(program))
        .find(|path| path.is_file());
    let found = found.unwrap_or_else(|| panic!("no {program}: scripts/test installs it"));
    found.to_str().unwrap().to_owned()
}

fn command_line(program: &str, arguments: &str) -> Vec<String> {
    let arguments = arguments.split(' ').map(str::to_owned);
    [find(program)].into_iter().chain(arguments).collect()
}

#[track_caller]
fn succeed(command: &mut Command) -> String {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
    String::from_utf8(output.stdout).unwrap()
}

impl Database {
    pub const PASSWORD: &str = PASSWORD;

    pub fn mariadb() -> Self {
        let (dir, port) = (DataDir::new(), free_port());
        let common = ["--no-defaults", &format!("--datadir={}", dir.path("data"))];
        succeed(
            dir.command("mariadb-install-db")
                .args(common)
                .arg("--skip-test-db"),
        );
        let init = format!(
            "CREATE DATABASE IF NOT EXISTS shop CHARSET utf8mb4;\nGRANT ALL ON *.* TO 'shop'@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
        );
        fs::write(dir.path("init.sql"), init).unwrap();
        let mut server = dir.command("mariadbd");
        server.args(common).args([
            "--bind-address=127.0.0.1",
            "--skip-name-resolve",
            "--max-connections=16",
            &format!("--port={port}"),
            &format!("--socket={}", dir.path("socket")),
            &format!("--init-file={}", dir.path("init.sql")),
        ]);
        dir.serve(
            server,
            "KILL",
            "--ssl-cert=./cert --ssl-key=./key --ssl-ca=./ca",
            format!("mysql://shop:{PASSWORD}@127.0.0.1:{port}/shop"),
            command_line("mariadb", &format!("--no-defaults --default-character-set=utf8mb4 -h127.0.0.1 -P{port} -ushop -p{PASSWORD} -Dshop -N -e")),
        )
    }

    pub fn postgres() -> Self {
        let (dir, port) = (DataDir::new(), free_port());
        fs::write(dir.path("password"), PASSWORD).unwrap();
        let init =
            "-D data -E UTF8 -U shop --pwfile password --auth scram-sha-256 --no-sync --no-locale";
        succeed(dir.command("initdb").args(init.split(' ')));
        let mut server = dir.command("postgres");
        let options = format!("-D data -h 127.0.0.1 -p {port} -F -N 16");
        server.args(options.split(' ')).args(["-k", ""]);
        let url = format!("postgres://shop:{PASSWORD}@127.0.0.1:{port}/postgres");
        let client = command_line("psql", &format!("-XqAt -d {url} -c"));
        let tls = "--ssl=on --ssl-cert-file=./cert --ssl-key-file=./key --ssl-ca-file=./ca";
        dir.serve(server, "QUIT", tls, url, client)
    }

    /// Makes it offer this certificate, and trust the client certificates of this authority.
    pub fn restart_with_tls(&mut self, cert: &Path, key: &Path, authority: &Path) {
        self.stop();
        for (name, file) in [("cert", cert), ("key", key), ("ca", authority)] {
            let copy = self.path(name);
            fs::copy(file, &copy).unwrap();
            fs::set_permissions(&copy, fs::Permissions::from_mode(0o600)).unwrap();
            chown(&copy, self.dir.as_root.then_some(NOBODY), None).unwrap();
        }
        self.server.args(self.tls_arguments.drain(..));
        self.process = self.dir.spawn(&mut self.server);
        self.wait_until_ready();
    }

    /// The log, unlike the port, cannot belong to somebody else's server.
    fn wait_until_ready(&mut self) {
        wait_until("the database is ready", || {
            let log = fs::read_to_string(self.path("log")).unwrap();
            assert!(self.process.try_wait().unwrap().is_none(), "{log}");
            log.contains("ready for connections") || log.contains("ready to accept connections")
        });
    }

    fn stop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            let kill = format!("kill -{} {}", self.stop, self.process.id());
            succeed(Command::new("sh").args(["-c", &kill]));
            self.process.wait().unwrap();
        }
    }

    /// A path that the server may write to.
    pub fn path(&self, name: &str) -> String {
        self.dir.path(name)
    }

    /// The words that make the database's own client print the rows of a statement, with no header.
    pub fn client(&self, statement: &str) -> Vec<String> {
        [&self.client[..], &[statement.to_owned()]].concat()
    }

    /// Gives what the client prints.
    #[track_caller]
    pub fn sql(&self, statement: &str) -> String {
        let words = self.client(statement);
        succeed(Command::new(&words[0]).args(&words[1..]))
    }
}

impl Drop for Database {
    fn drop(&mut self) {
        self.stop();
    }
}
