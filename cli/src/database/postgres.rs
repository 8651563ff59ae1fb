//! The parameters that only PostgreSQL has.

use std::time::Duration;

use anyhow::{Result, bail, ensure};

use super::parameters::Parameters;
use super::{Session, Wanted};

/// The driver sends these at login, which overrides `options`.
const SET_BY_THE_DRIVER: [&str; 4] = [
    "timezone",
    "datestyle",
    "client_encoding",
    "extra_float_digits",
];

/// Parameters, with the values that say what the tool does anyway.
const USUAL: [(&str, &[&str]); 8] = [
    ("clientencoding", &["UTF8 unicode auto"]),
    ("gssencmode", &["disable", "prefer allow"]),
    ("loadbalancehosts", &["disable false"]),
    ("sslcertmode", &["allow"]),
    ("sslcompression", &["0"]),
    ("sslnegotiation", &["postgres"]),
    ("sslsni", &["1"]),
    ("tlsminversion", &["TLSv1.2 TLSv1.1 TLSv1"]),
];

/// Each kind of server, and the query that gives a row on it. With one host, a preference is `any`.
#[rustfmt::skip]
const KINDS_OF_SERVER: [(&str, Option<&str>); 5] = [
    ("any prefer-standby prefer-primary prefer-secondary prefer-slave", None),
    ("read-write", Some("SELECT 1 WHERE current_setting('transaction_read_only') = 'off'")),
    ("read-only", Some("SELECT 1 WHERE current_setting('transaction_read_only') = 'on'")),
    ("primary master", Some("SELECT 1 WHERE NOT pg_is_in_recovery()")),
    ("standby secondary slave", Some("SELECT 1 WHERE pg_is_in_recovery()")),
];

pub fn take_session(parameters: &mut Parameters) -> Result<Session> {
    for (name, values) in USUAL {
        parameters.take_if_usual(name, values)?;
    }
    if let Some(binding) = parameters.take("channelbinding")
        && binding.choose(&[("disable prefer", false), ("require", true)])?
    {
        bail!(
            "{binding} cannot be obeyed; in its place, check the server with sslmode=verify-full"
        );
    }
    let mut session = Session::default();
    let fallback = parameters.take_text("fallbackapplicationname");
    let name = parameters.take_text("applicationname").or(fallback);
    session.pass_on("application_name", name);
    session.pass_on("options", take_options(parameters)?);
    for name in ["timezone", "datestyle"] {
        if let Some(value) = parameters.take_text(name) {
            let value = value.replace('\\', r"\\").replace('\'', "''");
            session.statements.push(format!("SET {name} = E'{value}'"));
        }
    }
    if let Some(given) = parameters.take("targetsessionattrs") {
        session.wanted = given.choose(&KINDS_OF_SERVER)?.map(|query| Wanted {
            query,
            parameter: given.to_string(),
        });
    }
    if let Some(given) = parameters.take("connecttimeout") {
        let seconds = given.parse("a number of seconds")?;
        session.timeout = Some(Duration::from_secs(seconds));
    }
    Ok(session)
}

/// The server's own options. The driver adds `PGOPTIONS` before them by itself.
fn take_options(parameters: &mut Parameters) -> Result<Option<String>> {
    let mut settings = parameters.take_map("options");
    let path = parameters.take_text("searchpath");
    settings.extend(path.map(|path| ("search_path".to_owned(), path)));
    let setting = |(name, value): &(String, String)| {
        let value = value.replace('\\', r"\\").replace(' ', r"\ ");
        format!("-c {name}={value}")
    };
    let mut words: Vec<String> = settings.iter().map(setting).collect();
    let mut all = words.join(" ");
    if let Some(given) = parameters.take("options") {
        all = format!("{} {all}", given.value);
        if !given.is_variable {
            words.insert(0, given.value);
        }
    }
    let all = all
        .to_ascii_lowercase()
        .replace("--", " ")
        .replace("-c", " ");
    let mut names = all.split_whitespace().filter_map(|w| w.split_once('='));
    let overridden = names.find(|(name, _)| SET_BY_THE_DRIVER.contains(name));
    ensure!(
        overridden.is_none(),
        "options and PGOPTIONS cannot set {}; timezone= and datestyle= can be parameters of their own",
        overridden.unwrap_or_default().0
    );
    Ok(Some(words.join(" ")).filter(|options| !options.is_empty()))
}
