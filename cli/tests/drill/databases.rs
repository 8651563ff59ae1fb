//! `--database`, against private instances of MariaDB and PostgreSQL.

use std::os::unix::fs::{MetadataExt, chown};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::{env, fs, io};

use cacheguard_harness::{free_port, wait_until};
use sqlx::{AnyConnection, Connection, Executor, Row};
use tempfile::TempDir;

use crate::{Drill, both, kill};

const PASSWORD: &str = "hush-hush";

/// PostgreSQL refuses to run as root, so root's tests run both servers as `nobody`.
const NOBODY: u32 = 65_534;

struct Instance {
    process: Child,
    /// The signal that stops this server and its children at once.
    stop: &'static str,
    url: String,
    _dir: DataDir,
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

    /// Looks on the `PATH`, then where Debian keeps its database servers.
    fn command(&self, program: &str) -> Command {
        let postgres = fs::read_dir("/usr/lib/postgresql").into_iter().flatten();
        let found = env::split_paths(&env::var_os("PATH").unwrap())
            .chain([PathBuf::from("/usr/sbin")])
            .chain(postgres.map(|version| version.unwrap().path().join("bin")))
            .map(|dir| dir.join(program))
            .find(|path| path.is_file());
        let found = found.unwrap_or_else(|| panic!("no {program}: scripts/test installs it"));
        let mut command = Command::new(found);
        command
            .current_dir(self.dir.path())
            .env("TMPDIR", self.dir.path())
            .stdin(Stdio::null());
        if self.as_root {
            command.uid(NOBODY).gid(NOBODY);
        }
        command
    }

    fn serve(self, mut server: Command, stop: &'static str, url: String) -> Instance {
        let log = self.path("log");
        server
            .stdout(Stdio::null())
            .stderr(fs::File::create(&log).unwrap());
        let mut instance = Instance {
            process: server.spawn().unwrap(),
            stop,
            url,
            _dir: self,
        };
        // The log, unlike the port, cannot belong to somebody else's server.
        wait_until("the database is ready", || {
            let log = fs::read_to_string(&log).unwrap();
            assert!(instance.process.try_wait().unwrap().is_none(), "{log}");
            log.contains("ready for connections") || log.contains("ready to accept connections")
        });
        instance
    }
}

fn succeed(command: &mut Command) {
    let output = command.output().unwrap();
    assert!(output.status.success(), "{output:?}");
}

impl Instance {
    fn mariadb() -> Self {
        let (dir, port) = (DataDir::new(), free_port());
        let common = ["--no-defaults", &format!("--datadir={}", dir.path("data"))];
        succeed(
            dir.command("mariadb-install-db")
                .args(common)
                .arg("--skip-test-db"),
        );
        let init = format!(
            "CREATE DATABASE shop;\nGRANT ALL ON shop.* TO 'shop'@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';\n"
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
            format!("mysql://shop:{PASSWORD}@127.0.0.1:{port}/shop"),
        )
    }

    fn postgres() -> Self {
        let (dir, port) = (DataDir::new(), free_port());
        fs::write(dir.path("password"), PASSWORD).unwrap();
        let init = "-D data -U shop --pwfile password --auth scram-sha-256 --no-sync --no-locale";
        succeed(dir.command("initdb").args(init.split(' ')));
        let mut server = dir.command("postgres");
        let options = format!("-D data -h 127.0.0.1 -p {port} -F -N 16");
        server.args(options.split(' ')).args(["-k", ""]);
        dir.serve(
            server,
            "QUIT",
            format!("postgres://shop:{PASSWORD}@127.0.0.1:{port}/postgres"),
        )
    }

    /// A drill with a small pool: logging in is slow in a debug build.
    fn drill(&self, args: &[&str]) -> Drill {
        Drill::new(&[&["--database", &self.url, "--pool", "4"], args].concat())
    }

    /// Gives the first column of each row, which must be an integer.
    fn sql(&self, statement: &str) -> Vec<i64> {
        sqlx::any::install_default_drivers();
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build();
        runtime.unwrap().block_on(async {
            let mut connection = AnyConnection::connect(&self.url).await.unwrap();
            let rows = connection.fetch_all(statement).await.unwrap();
            rows.iter().map(|row| row.get(0)).collect()
        })
    }

    fn drill_tables(&self) -> i64 {
        self.sql(
            "SELECT count(*) FROM information_schema.tables WHERE table_name LIKE 'cacheguard%'",
        )[0]
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        if self.process.try_wait().unwrap().is_none() {
            kill(&format!("-{} {}", self.stop, self.process.id()));
            self.process.wait().unwrap();
        }
    }
}

fn runs_in_a_table_of_its_own(database: &Instance, kind: &str) {
    let url = database.url.as_str();
    // Somebody's data, under the name that the drill would most likely collide with.
    database.sql("CREATE TABLE cacheguard_drill (id BIGINT)");
    database.sql("INSERT INTO cacheguard_drill VALUES (7)");

    let report = database
        .drill(&[
            "--json",
            "--only",
            "race,cold-start,composed-pages,price-change",
        ])
        .run()
        .kept();
    assert_eq!(report["setup"]["database"], kind);
    assert_eq!(both(&report, "wrong_answers"), (20, 0));
    database
        .drill(&["--json", "--only", "penetration", "--delay", "0"])
        .run()
        .kept();
    assert_eq!(database.drill_tables(), 1);

    let interrupted = database.drill(&[]).run_and(|drill, _| {
        assert_eq!(database.drill_tables(), 2);
        assert!(kill(&format!("-INT -{drill}")));
    });
    assert_eq!(interrupted.code, Some(130), "{}", interrupted.stderr);
    assert!(!interrupted.stderr.contains(PASSWORD));

    // Nobody reads the progress, as after `2>&1 | head -1`.
    let mut unread = database.drill(&["--json", "--only", "breakdown"]);
    unread.command.stderr(io::pipe().unwrap().1);
    unread.run().kept();

    let refused = Drill::new(&["--database", &url.replace(PASSWORD, "mistaken")]).run();
    refused.assert_refused(&format!("cannot connect to {kind}"));
    assert!(!refused.stderr.contains("mistaken"), "{}", refused.stderr);
    Drill::new(&["--database", url, "--pool", "32"])
        .run()
        .assert_refused("lower --pool");

    assert_eq!(database.drill_tables(), 1);
    assert_eq!(database.sql("SELECT id FROM cacheguard_drill"), [7]);
}

#[test]
fn the_drill_runs_on_mariadb_in_a_table_of_its_own() {
    runs_in_a_table_of_its_own(&Instance::mariadb(), "MySQL");
}

#[test]
fn the_drill_runs_on_postgresql_in_a_table_of_its_own() {
    runs_in_a_table_of_its_own(&Instance::postgres(), "PostgreSQL");
}

#[test]
fn a_table_that_cannot_be_dropped_is_named() {
    let database = Instance::postgres();
    database
        .drill(&[])
        .run_and(|_, _| drop(database))
        .assert_refused("run `DROP TABLE cacheguard_drill_");
}
