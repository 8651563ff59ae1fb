//! Setting PostgreSQL up.

use std::fs;
use std::io::Write;
use std::process::Stdio;
use std::sync::LazyLock;

use super::programs::{DataDir, command_line, succeed};
use super::{Database, Manners, PASSWORD};
use crate::free_port;

const MANNERS: Manners = Manners {
    kill: "QUIT",
    shut_down: "INT",
    tls_arguments: "--ssl=on --ssl-cert-file=./cert --ssl-key-file=./key --ssl-ca-file=./ca",
    statement_option: "-c",
    ready: "ready to accept",
};

/// `PASSWORD` with one round of hashing. The usual 4,096 are slow in a debug build of a client.
const VERIFIER: &str = "SCRAM-SHA-256$1:Y2FjaGVndWFyZC10ZXN0cw==$nw51sqT3KRnZnG6zIkfQ8wxSMkwT3bhAmwRfIZzrh7E=:\
    WzYvzhUuTGK4i9Um+rFWL3X5XlW4Y0F+DDMRiFXPUTI=";

/// A new data directory, as an archive. Unpacking it is ten times faster than making another.
static NEW_DATA: LazyLock<Vec<u8>> = LazyLock::new(|| {
    let dir = DataDir::new();
    fs::write(dir.path("password"), PASSWORD).unwrap();
    let init =
        "-D data -E UTF8 -U shop --pwfile password --auth scram-sha-256 --no-sync --no-locale";
    succeed(dir.command("initdb").args(init.split(' ')));
    fs::write(
        dir.path("sql"),
        format!("ALTER ROLE shop PASSWORD '{VERIFIER}'\n"),
    )
    .unwrap();
    let mut alone = dir.command("postgres");
    alone.args("--single -F -D data postgres".split(' '));
    succeed(alone.stdin(fs::File::open(dir.path("sql")).unwrap()));
    succeed(dir.command("tar").args(["cf", "data.tar", "data"]));
    fs::read(dir.path("data.tar")).unwrap()
});

impl Database {
    pub fn postgres() -> Self {
        Self::postgres_with(&[])
    }

    /// With more arguments for the server, such as `--wal_level=logical`.
    pub fn postgres_with(arguments: &[&str]) -> Self {
        let dir = DataDir::new();
        let mut tar = dir.command("tar");
        let mut tar = tar
            .arg("xpf")
            .arg("-")
            .stdin(Stdio::piped())
            .spawn()
            .unwrap();
        tar.stdin.take().unwrap().write_all(&NEW_DATA).unwrap();
        assert!(tar.wait().unwrap().success());
        Self::serve_postgres(dir, arguments)
    }

    /// A standby of PostgreSQL, with these arguments for its server.
    pub fn postgres_replica(&self, arguments: &[&str]) -> Self {
        let dir = DataDir::new();
        let copy = "-D data --write-recovery-conf --checkpoint=fast --no-sync -d";
        succeed(
            dir.command("pg_basebackup")
                .args(copy.split(' '))
                .arg(&self.url),
        );
        Self::serve_postgres(dir, arguments)
    }

    fn serve_postgres(dir: DataDir, arguments: &[&str]) -> Self {
        let (mut server, port) = (dir.command("postgres"), free_port());
        let options = format!("-D data -h 127.0.0.1 -p {port} -F -N 30");
        server
            .args(options.split(' '))
            .args(["-k", ""])
            .args(arguments);
        let url = format!("postgres://shop:{PASSWORD}@127.0.0.1:{port}/postgres");
        let client = command_line("psql", &format!("-XqAt -v ON_ERROR_STOP=1 -d {url}"));
        Self::serve(dir, server, &MANNERS, (url, port), client)
    }
}
