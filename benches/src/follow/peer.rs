//! The database's own reader of its log, which writes what it reads to `/dev/null`.

use std::process::{Command, Stdio};
use std::time::Instant;

use cacheguard_harness::{Database, database_program, wait_until};

use super::{Kind, Shop};

pub struct Peer<'a> {
    shop: &'a Shop,
    /// MySQL's file and offset. PostgreSQL keeps the place in a slot.
    start: Vec<String>,
}

impl<'a> Peer<'a> {
    pub fn mark_start(shop: &'a Shop) -> Self {
        let sql = |statement| shop.database.sql(statement);
        let start = match shop.kind {
            Kind::Postgres => {
                sql("CREATE PUBLICATION peer FOR TABLE product");
                sql("SELECT pg_create_logical_replication_slot('peer', 'pgoutput')")
            }
            Kind::MariaDb => sql("SHOW MASTER STATUS"),
            Kind::MySql => sql("SHOW BINARY LOG STATUS"),
        };
        let start = start.split('\t').map(str::to_owned).collect();
        Self { shop, start }
    }

    /// Reads from the start to the end of the log.
    pub fn drain_seconds(self) -> f64 {
        let database = &self.shop.database;
        let (program, arguments) = match self.shop.kind {
            Kind::Postgres => ("pg_recvlogical", self.postgres_arguments()),
            Kind::MariaDb => ("mariadb-binlog", self.mysql_arguments()),
            Kind::MySql => ("mysqlbinlog", self.mysql_arguments()),
        };
        let mut command = Command::new(database_program(program));
        command.args(arguments.split(' ')).stdout(Stdio::null());
        let start = Instant::now();
        let output = command.output().unwrap();
        let seconds = start.elapsed().as_secs_f64();
        assert!(output.status.success(), "{output:?}");
        if self.shop.kind == Kind::Postgres {
            let active = "SELECT active FROM pg_replication_slots WHERE slot_name = 'peer'";
            wait_until("the slot is free", || database.sql(active) == "f\n");
            database.sql("SELECT pg_drop_replication_slot('peer')");
        }
        seconds
    }

    fn postgres_arguments(&self) -> String {
        let database = &self.shop.database;
        let end = database.sql("SELECT pg_current_wal_lsn()");
        format!(
            "-d {} --slot peer --start --no-loop --endpos {} -f - -o proto_version=1 \
             -o publication_names=peer",
            database.url,
            end.trim()
        )
    }

    fn mysql_arguments(&self) -> String {
        format!(
            "--no-defaults --read-from-remote-server -h127.0.0.1 -P{} -ushop -p{} --to-last-log \
             --start-position={} {}",
            self.shop.database.port,
            Database::PASSWORD,
            self.start[1],
            self.start[0]
        )
    }
}
