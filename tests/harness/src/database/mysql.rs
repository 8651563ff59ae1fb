//! Setting MySQL and MariaDB up, and their replicas.

use std::fs;
use std::process::Command;

use super::programs::{DataDir, command_line, succeed};
use super::{Database, Manners, PASSWORD};
use crate::free_port;

const MANNERS: Manners = Manners {
    kill: "KILL",
    shut_down: "TERM",
    tls_arguments: "--ssl-cert=./cert --ssl-key=./key --ssl-ca=./ca",
    statement_option: "-e",
    ready: "ready for connections",
};

/// A killed process loses nothing that it wrote, so no test needs to wait for the disk.
const MYSQL_SMALL: &str = "--innodb-flush-method=nosync --innodb-doublewrite=OFF --sync-binlog=0 \
    --innodb-redo-log-capacity=64M --innodb-use-native-aio=OFF --performance-schema=OFF";

impl Database {
    /// What `cacheguard follow` needs of MariaDB.
    pub const MARIADB_LOG: [&str; 3] = [
        "--log-bin=binlog",
        "--binlog-format=ROW",
        "--binlog-row-metadata=FULL",
    ];
    /// What `cacheguard follow` needs of MySQL.
    pub const MYSQL_LOG: [&str; 3] = [
        "--gtid-mode=ON",
        "--enforce-gtid-consistency=ON",
        "--binlog-row-metadata=FULL",
    ];

    pub fn mariadb() -> Self {
        Self::mariadb_with(&[])
    }

    pub fn mariadb_with_log() -> Self {
        Self::mariadb_with(&Self::MARIADB_LOG)
    }

    pub fn mariadb_with(arguments: &[&str]) -> Self {
        let dir = DataDir::new();
        succeed(command(&dir, "mariadb-install-db").arg("--skip-test-db"));
        let mut server = command(&dir, "mariadbd");
        server.arg("--innodb-flush-log-at-trx-commit=2");
        Self::serve_mysql(dir, server, "mariadb", arguments)
    }

    pub fn mysql() -> Self {
        Self::mysql_with(&[])
    }

    pub fn mysql_with_log() -> Self {
        Self::mysql_with(&Self::MYSQL_LOG)
    }

    pub fn mysql_with(arguments: &[&str]) -> Self {
        // No other user may enter the home directory that it is installed in.
        let dir = DataDir::of_this_user();
        let mysqld = || {
            let mut mysqld = command(&dir, "mysqld");
            mysqld.args(MYSQL_SMALL.split(' '));
            mysqld.args(dir.is_roots().then_some("--user=root"));
            mysqld
        };
        succeed(mysqld().arg("--initialize-insecure"));
        let mut server = mysqld();
        server.args([
            "--mysqlx=OFF",
            &format!("--secure-file-priv={}", dir.path("")),
        ]);
        Self::serve_mysql(dir, server, "mysql", arguments)
    }

    fn serve_mysql(dir: DataDir, mut server: Command, client: &str, arguments: &[&str]) -> Self {
        // It runs at each start, and on replicas too, so it stays out of the log.
        let init = format!(
            "SET sql_log_bin = 0;
             CREATE DATABASE IF NOT EXISTS shop CHARSET utf8mb4;
             CREATE USER IF NOT EXISTS 'shop'@'127.0.0.1' IDENTIFIED BY '{PASSWORD}';
             GRANT ALL ON *.* TO 'shop'@'127.0.0.1' WITH GRANT OPTION;\n"
        );
        fs::write(dir.path("init.sql"), init).unwrap();
        let port = free_port();
        server.args([
            "--bind-address=127.0.0.1",
            "--skip-name-resolve",
            "--max-connections=16",
            &format!("--port={port}"),
            &format!("--server-id={port}"),
            &format!("--socket={}", dir.path("socket")),
            &format!("--init-file={}", dir.path("init.sql")),
        ]);
        server.args(arguments);
        let url = format!("mysql://shop:{PASSWORD}@127.0.0.1:{port}/shop");
        let login = format!(
            "--no-defaults --default-character-set=utf8mb4 -h127.0.0.1 -P{port} -ushop \
             -p{PASSWORD} -Dshop -N --unbuffered"
        );
        Self::serve(
            dir,
            server,
            &MANNERS,
            (url, port),
            command_line(client, &login),
        )
    }

    pub fn is_mariadb(&self) -> bool {
        self.client[0].ends_with("mariadb")
    }

    /// A replica of MySQL or MariaDB that has a log of its own, and so can take its place.
    pub fn mysql_replica(&self) -> Self {
        let replica = match self.is_mariadb() {
            true => {
                Self::mariadb_with(&[&Self::MARIADB_LOG[..], &["--log-slave-updates"]].concat())
            }
            false => Self::mysql_with_log(),
        };
        let (change, side) = match self.is_mariadb() {
            true => ("MASTER TO MASTER_USE_GTID = slave_pos", "MASTER"),
            false => (
                "REPLICATION SOURCE TO SOURCE_AUTO_POSITION = 1, SOURCE_SSL = 1",
                "SOURCE",
            ),
        };
        let login = format!(
            "{side}_HOST = '127.0.0.1', {side}_PORT = {}, {side}_USER = 'shop', \
             {side}_PASSWORD = '{PASSWORD}', {side}_CONNECT_RETRY = 1",
            self.port
        );
        replica.sql(&format!("CHANGE {change}, {login}; START REPLICA"));
        replica
    }
}

fn command(dir: &DataDir, program: &str) -> Command {
    let mut command = dir.command(program);
    command.args(["--no-defaults", &format!("--datadir={}", dir.path("data"))]);
    command
}
