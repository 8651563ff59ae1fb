//! Setting PostgreSQL up.

use std::fs;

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

impl Database {
    pub fn postgres() -> Self {
        Self::postgres_with(&[])
    }

    /// With more arguments for the server, such as `--wal_level=logical`.
    pub fn postgres_with(arguments: &[&str]) -> Self {
        let dir = DataDir::new();
        fs::write(dir.path("password"), PASSWORD).unwrap();
        let init =
            "-D data -E UTF8 -U shop --pwfile password --auth scram-sha-256 --no-sync --no-locale";
        succeed(dir.command("initdb").args(init.split(' ')));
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
