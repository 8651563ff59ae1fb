use super::security::Mode::*;
use super::*;

/// `variables` is written as a URL's parameters are.
fn parameters(query: &str, variables: &str) -> Result<Parameters> {
    let mut parameters = Parameters::of(&format!("db://app:s3cret@db/shop?{query}").parse()?)?;
    parameters.add_variables(|name| {
        let mut all = url::form_urlencoded::parse(variables.as_bytes());
        all.find_map(|(given, value)| (given == name).then(|| value.into_owned()))
    });
    Ok(parameters)
}

fn server(kind: Kind, query: &str, variables: &str) -> Result<Server> {
    Server::from_parameters(kind, parameters(query, variables)?)
}

#[test]
fn each_drivers_way_to_ask_for_tls_is_obeyed() {
    for (query, variables, mode) in [
        ("", "", Prefer),
        ("sslMode=VERIFY_IDENTITY", "", VerifyFull),
        ("ssl-mode=REQUIRED", "", Require),
        ("tls=true", "", VerifyFull),
        ("tls=skip-verify", "", Require),
        ("ssl=true", "", VerifyFull),
        ("ssl=true&sslmode=require", "", Require),
        ("useSSL=false&requireSSL=false", "", Disable),
        ("useSSL=true&verifyServerCertificate=false", "", Require),
        ("useSSL=true&verifyServerCertificate=true", "", VerifyFull),
        ("ssl-verify-server-cert=1", "", VerifyFull),
        ("sslaccept=strict", "", VerifyFull),
        ("ssl-ca=ca.pem", "", VerifyCa),
        ("sslmode=require&sslrootcert=ca.pem", "", VerifyCa),
        ("sslmode=verify-ca", "", VerifyFull),
        ("sslrootcert=system", "", VerifyFull),
        ("", "PGSSLMODE=require", Require),
        ("", "PGREQUIRESSL=1", Require),
        ("sslmode=require", "PGSSLROOTCERT=ca.pem", VerifyCa),
        ("sslmode=disable", "PGSSLROOTCERT=ca.pem", Disable),
        ("ssl=false", "PGSSLMODE=require", Disable),
    ] {
        let security = Security::take(&mut parameters(query, variables).unwrap(), |_| None);
        assert_eq!(security.unwrap().mode, mode, "{query} {variables}");
    }
}

#[test]
fn libpqs_default_files_are_used_as_it_uses_them() {
    let with_files = |query| {
        let mut parameters = parameters(query, "").unwrap();
        Security::take(&mut parameters, |name| Some(name.into())).unwrap()
    };
    let expected = Security {
        mode: VerifyCa,
        authorities: Some("root.crt".into()),
        identity: Some(("postgresql.crt".into(), "postgresql.key".into())),
    };
    assert_eq!(with_files("sslmode=require"), expected);
    assert_eq!(with_files("").mode, Prefer);
}

#[test]
fn what_cannot_be_obeyed_is_refused_by_name_and_shows_no_secret() {
    use Kind::{MySql, Postgres};
    for (kind, query, variables, cause) in [
        (
            Postgres,
            "channel_binding=require",
            "",
            "sslmode=verify-full",
        ),
        (Postgres, "", "PGCHANNELBINDING=require", "PGCHANNELBINDING"),
        (Postgres, "gssencmode=require", "", "disable, prefer"),
        (
            Postgres,
            "sslcrl=a&sslpassword=s3cret",
            "",
            "sslcrl, sslpassword",
        ),
        (Postgres, "", "PGSERVICE=shop", "variable PGSERVICE"),
        (Postgres, "", "PGSSLMODE=verify-ful", "verify-full"),
        (Postgres, "", "PGPORT=5432,5433", "one port"),
        (Postgres, "host=a,b", "", "one host"),
        (Postgres, "options=-cTimeZone%3DCET", "", "timezone="),
        (Postgres, "", "PGOPTIONS=--datestyle%3DGerman", "datestyle"),
        (Postgres, "password=a&s3cret", "", "%26"),
        (Postgres, "sslcert=a.pem", "", "sslkey"),
        (Postgres, "socket=/run", "", "socket"),
        (MySql, "tls=custom", "", "skip-verify"),
        (MySql, "parseTime=true&loc=UTC", "", "parseTime, loc"),
        (
            MySql,
            "target_session_attrs=any",
            "",
            "target_session_attrs",
        ),
        (MySql, "useSSL=false&sslMode=REQUIRED", "", "contradict"),
        (
            MySql,
            "sslmode=disabled&ssl-ca=ca.pem",
            "",
            "ssl-ca needs TLS",
        ),
        (MySql, "sslmode=required&sslMode=disabled", "", "twice"),
        (MySql, "ssl-ca=no-such.pem", "", "cannot read"),
        (MySql, "timeout=5", "", "timeout=5"),
    ] {
        let error = format!("{:#}", server(kind, query, variables).err().expect(query));
        assert!(
            error.contains(cause) && !error.contains("s3cret"),
            "{error}"
        );
    }
}

#[test]
fn the_server_and_the_timeout_are_those_that_the_drivers_would_use() {
    let named = server(Kind::Postgres, "hostaddr=::1", "PGHOST=x&PGPORT=6432").unwrap();
    assert_eq!(named.address, Address::Host("::1".into()));
    assert_eq!((&*named.host, named.port), ("db", 6432));
    let local = server(Kind::Postgres, "host=/run/pg", "").unwrap();
    assert_eq!(
        local.address,
        Address::Socket("/run/pg/.s.PGSQL.5432".into())
    );
    for query in ["connectTimeout=5000", "connect_timeout=5", "timeout=5s"] {
        let timeout = server(Kind::MySql, query, "").unwrap().session.timeout;
        assert_eq!(timeout, Some(Duration::from_secs(5)), "{query}");
    }
}
