//! The parameters of `--database`, and its TLS, against real databases.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use cacheguard_harness::{Database, Server};

use crate::certificates::Certificates;
use crate::run::{Outcome, Tool, tool};

struct Site {
    database: Database,
    server: Server,
    /// Also the home directory of the tool's user.
    files: Certificates,
    /// Gives `secure` under TLS, and otherwise `open`.
    tls_query: &'static str,
}

impl Site {
    fn mariadb() -> Self {
        let query = "SELECT IF(variable_value = '', 'open', 'secure') \
                     FROM information_schema.session_status WHERE variable_name = 'Ssl_cipher'";
        Self::new(Database::mariadb(), query)
    }

    fn postgres() -> Self {
        let query = "SELECT CASE WHEN ssl THEN 'secure' ELSE 'open' END \
                     FROM pg_stat_ssl WHERE pid = pg_backend_pid()";
        Self::new(Database::postgres(), query)
    }

    fn new(database: Database, tls_query: &'static str) -> Self {
        let files = Certificates::new();
        files.request("wrong", "-x509");
        Self {
            database,
            server: Server::start(),
            files,
            tls_query,
        }
    }

    fn serve(&mut self, name: &str) {
        let file = |name: &str| self.files.0.path().join(name);
        let (cert, key) = (file(&format!("{name}.pem")), file(&format!("{name}.key")));
        self.database.restart_with_tls(&cert, &key, &file("ca.pem"));
    }

    /// In `url`, `./` stands for the directory of certificates.
    fn query_at(&self, url: &str, sql: &str) -> Tool {
        let home = self.files.0.path().to_str().unwrap();
        let url = url.replace("./", &format!("{home}/"));
        let warm = tool(&self.server, "warm ids --rate 0.000001 --capacity 9");
        warm.args(["--database", &url, "--query", sql])
            .env("HOME", home)
    }

    fn query(&self, parameters: &str, sql: &str) -> Tool {
        self.query_at(&format!("{}?{parameters}", self.database.url), sql)
    }

    #[track_caller]
    fn assert_gives(&self, query: Tool, row: &str) {
        query.run().ok();
        let mut client = self.server.client();
        assert_eq!(client.call_args(&["CG.BF.EXISTS", "ids", row]), 1, "{row}");
        client.call("DEL ids");
    }

    #[track_caller]
    fn assert_connects(&self, parameters: &str, how: &str) {
        self.assert_gives(self.query(parameters, self.tls_query), how);
    }

    #[track_caller]
    fn refused(&self, parameters: &str) -> Outcome {
        let outcome = self.query(parameters, "SELECT 1").run().exits(1);
        outcome.never_says(Database::PASSWORD)
    }
}

fn certificates_are_checked_as_the_url_says(site: &mut Site) {
    site.assert_connects("", "open");
    site.refused("sslmode=require").says("offers no TLS");
    site.refused("ssl-ca=./ca.pem").says("offers no TLS");

    site.serve("node");
    site.assert_connects("", "secure");
    site.assert_connects("sslmode=disable", "open");
    site.assert_connects("sslMode=VERIFY_IDENTITY&ssl-ca=./ca.pem", "secure");
    for parameters in [
        "sslMode=VERIFY_IDENTITY",
        "tls=true",
        "ssl-ca=./wrong.pem",
        "sslmode=require&sslrootcert=./wrong.pem",
    ] {
        site.refused(parameters).says("unknown authority");
    }
    // The given authority takes the place of the system's.
    let system = site.files.0.path().join("ca.pem");
    let trusting = |parameters| {
        let query = site.query(parameters, site.tls_query);
        query.env("SSL_CERT_FILE", system.to_str().unwrap())
    };
    site.assert_gives(trusting("tls=true"), "secure");
    let outcome = trusting("sslmode=verify-full&sslrootcert=./wrong.pem").run();
    outcome.exits(1).says("unknown authority");

    site.files.issue("other", "subjectAltName=DNS:db.test");
    site.serve("other");
    site.assert_connects("sslmode=verify-ca&sslrootcert=./ca.pem", "secure");
    for given in ["ca", "other"] {
        site.refused(&format!("sslmode=verify-full&sslrootcert=./{given}.pem"))
            .says("not 127.0.0.1")
            .says("sslmode=verify-ca");
    }

    site.files.request("own", "-x509");
    site.serve("own");
    site.assert_connects("sslmode=verify-full&sslrootcert=./own.pem", "secure");
    site.refused("sslrootcert=./ca.pem").says("self-signed");

    // Version 1, or from OpenSSL 3.2 on, version 3 with no subjectAltName.
    site.files.sign("bare", "");
    site.serve("bare");
    site.assert_connects("", "secure");
    site.assert_connects("sslmode=require", "secure");
    site.refused("sslmode=verify-full&sslrootcert=./ca.pem")
        .says("subjectAltName")
        .says("use sslmode=");
}

#[test]
fn mariadb_is_checked_as_the_url_says_and_gets_a_client_certificate() {
    let mut site = Site::mariadb();
    certificates_are_checked_as_the_url_says(&mut site);
    site.database.sql("ALTER USER CURRENT_USER REQUIRE X509");
    site.refused("").says("Access denied");
    site.assert_connects("ssl-cert=./bare.pem&ssl-key=./bare.key", "secure");
    site.refused("sslcert=./wrong.pem&sslkey=./wrong.key");
}

#[test]
fn postgresql_is_checked_as_the_url_says_and_gets_a_client_certificate() {
    let mut site = Site::postgres();
    certificates_are_checked_as_the_url_says(&mut site);
    let rule = "hostssl all all all scram-sha-256 clientcert=verify-ca";
    fs::write(site.database.path("data/pg_hba.conf"), rule).unwrap();
    site.serve("other");
    site.refused("").says("client certificate");
    site.assert_connects(
        "sslmode=allow&sslcert=./bare.pem&sslkey=./bare.key",
        "secure",
    );
    let by_address = "host=db.test&hostaddr=127.0.0.1&sslmode=verify-full&sslrootcert=./ca.pem";
    site.assert_connects(
        &format!("{by_address}&sslcert=./bare.pem&sslkey=./bare.key"),
        "secure",
    );
    site.refused("sslcert=./wrong.pem&sslkey=./wrong.key");
    let wrong = site.files.0.path().join("wrong.pem");
    let outcome = site
        .query("", "SELECT 1")
        .env("PGSSLROOTCERT", wrong.to_str().unwrap())
        .run();
    outcome.exits(1).says("unknown authority");
}

#[test]
fn mariadb_gets_the_parameters_of_a_jdbc_url() {
    let site = Site::mariadb();
    let (_, place) = site.database.url.split_once('@').unwrap();
    let url = format!(
        "jdbc:mysql://{place}?user=shop&password={}&useSSL=false&useUnicode=true\
         &characterEncoding=UTF-8&connectionCollation=utf8_bin&time_zone=%27%2B08:00%27",
        Database::PASSWORD
    );
    let query = site.query_at(&url, "SELECT CONCAT(@@collation_connection, @@time_zone)");
    site.assert_gives(query, "utf8mb4_bin+08:00");
    site.refused("parseTime=true").says("cannot obey parseTime");
    site.refused("socket=./none").says("cannot connect");
}

#[test]
fn postgresql_gets_the_parameters_and_the_environment_of_libpq() {
    let site = Site::postgres();
    for (parameters, setting, value) in [
        ("ApplicationName=my%20warm", "application_name", "my warm"),
        ("currentSchema=a,%20b", "search_path", "a, b"),
        ("options=-c%20work_mem%3D5MB", "work_mem", "5MB"),
        ("options[work_mem]=6MB", "work_mem", "6MB"),
        ("TimeZone=Asia/Tokyo", "timezone", "Asia/Tokyo"),
        ("target_session_attrs=read-write", "timezone", "UTC"),
        ("targetServerType=primary", "timezone", "UTC"),
    ] {
        site.assert_gives(site.query(parameters, &format!("SHOW {setting}")), value);
    }
    let show = |setting: &str| site.query("", &format!("SHOW {setting}"));
    site.assert_gives(show("timezone").env("PGTZ", "CET"), "CET");
    site.assert_gives(show("work_mem").env("PGOPTIONS", "-c work_mem=7MB"), "7MB");
    site.refused("target_session_attrs=standby")
        .says("not the server that target_session_attrs=standby asks for");
    site.refused("channel_binding=require").says("verify-full");

    let url = site.database.url.replace(Database::PASSWORD, "");
    let without_password = || site.query_at(&url, "SELECT 1");
    without_password().run().exits(1);
    site.assert_gives(
        without_password().env("PGPASSWORD", Database::PASSWORD),
        "1",
    );
    let file = site.files.0.path().join(".pgpass");
    let (_, port) = url.trim_end_matches("/postgres").rsplit_once(':').unwrap();
    fs::write(
        &file,
        format!("127.0.0.1:{port}:*:shop:{}", Database::PASSWORD),
    )
    .unwrap();
    fs::set_permissions(file, fs::Permissions::from_mode(0o600)).unwrap();
    site.assert_gives(without_password(), "1");
}
