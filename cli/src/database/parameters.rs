//! The parameters of a database's URL, under one name each whatever driver's spelling they have.
//!
//! Code obeys a parameter by taking it. Any that is left at the end is refused, so none is ignored.

use anyhow::{Context, Result, bail, ensure};
use percent_encoding::percent_decode_str;
use url::Url;

use crate::text::printable;

/// Other names for the same thing, in the form that [`normal`] gives.
const ALIASES: [(&str, &str); 17] = [
    ("username", "user"),
    ("database", "dbname"),
    ("sslca", "sslrootcert"),
    ("serversslcert", "sslrootcert"),
    ("unixsocket", "socket"),
    ("socketpath", "socket"),
    ("localsocket", "socket"),
    ("characterencoding", "charset"),
    ("connectioncollation", "collation"),
    ("currentschema", "searchpath"),
    ("schema", "searchpath"),
    ("targetservertype", "targetsessionattrs"),
    ("sslverifyservercert", "sslverifyidentity"),
    ("verifyservercertificate", "sslverifycert"),
    ("appname", "applicationname"),
    ("tz", "timezone"),
    ("sslminprotocolversion", "tlsminversion"),
];

/// The environment variables of libpq. Each is `PG` and the name of a parameter.
const VARIABLES: &str = "PGHOST PGHOSTADDR PGPORT PGDATABASE PGUSER PGPASSWORD PGOPTIONS PGAPPNAME \
    PGCONNECT_TIMEOUT PGCLIENTENCODING PGTZ PGDATESTYLE PGTARGETSESSIONATTRS PGLOADBALANCEHOSTS \
    PGSSLMODE PGREQUIRESSL PGSSLROOTCERT PGSSLCERT PGSSLKEY PGSSLCERTMODE PGSSLCRL PGSSLCRLDIR \
    PGSSLSNI PGSSLCOMPRESSION PGSSLNEGOTIATION PGSSLMINPROTOCOLVERSION PGSSLMAXPROTOCOLVERSION \
    PGCHANNELBINDING PGREQUIREAUTH PGREQUIREPEER PGGSSENCMODE PGGSSLIB PGGSSDELEGATION \
    PGKRBSRVNAME PGSERVICE PGGEQO PGMINPROTOCOLVERSION PGMAXPROTOCOLVERSION";

pub struct Parameter {
    name: String,
    /// As the user wrote it.
    pub spelling: String,
    pub value: String,
    pub is_variable: bool,
    /// Its name may be the rest of a password that has an unescaped `&`.
    follows_password: bool,
}

pub struct Parameters(Vec<Parameter>);

impl Parameter {
    fn new(spelling: &str, value: &str) -> Self {
        Self {
            name: normal(spelling),
            spelling: spelling.to_owned(),
            value: value.to_owned(),
            is_variable: false,
            follows_password: false,
        }
    }

    /// The meaning of its value. A choice may have several spellings, with spaces between.
    pub fn choose<T: Copy>(&self, choices: &[(&str, T)]) -> Result<T> {
        let given = without_marks(&self.value);
        let matches = |spellings: &str| spellings.split(' ').any(|s| without_marks(s) == given);
        let found = choices.iter().find(|(spellings, _)| matches(spellings));
        found.map(|(_, meaning)| *meaning).with_context(|| {
            let first = |(spellings, _): &(&str, T)| spellings.split(' ').take(1).collect();
            let choices: Vec<String> = choices.iter().map(first).collect();
            format!("{self} cannot be obeyed; it can be {}", choices.join(", "))
        })
    }

    pub fn parse<T: std::str::FromStr>(&self, expected: &str) -> Result<T> {
        let parsed = self.value.parse().ok();
        parsed.with_context(|| format!("{self} is not {expected}"))
    }
}

/// Only for parameters that hold no secret.
impl std::fmt::Display for Parameter {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{}={}", self.spelling, printable(&self.value))
    }
}

impl Parameters {
    /// As in libpq, a parameter overrides the part of the URL that has its name, and an empty one
    /// is not set.
    pub fn of(url: &Url) -> Result<Self> {
        let mut all = Self(Vec::new());
        let mut follows_password = false;
        for (spelling, value) in url.query_pairs() {
            let parameter = Parameter {
                follows_password,
                ..Parameter::new(&spelling, &value)
            };
            follows_password = parameter.name == "password";
            match all.0.iter().find(|other| other.name == parameter.name) {
                Some(other) => ensure!(
                    other.value == value,
                    "{} is given twice, with different values",
                    printable(&*spelling)
                ),
                None => all.0.push(parameter),
            }
        }
        let port = url.port().map(|port| port.to_string());
        for (name, part) in [
            ("host", url.host_str().map(|h| h.trim_matches(['[', ']']))),
            ("port", port.as_deref()),
            ("user", Some(url.username())),
            ("password", url.password()),
            ("dbname", Some(url.path().trim_start_matches('/'))),
        ] {
            let part = percent_decode_str(part.unwrap_or_default()).decode_utf8();
            let part = part.with_context(|| format!("the {name} is not UTF-8"))?;
            all.add_default(Parameter::new(name, &part));
        }
        Ok(all)
    }

    /// Adds what libpq would read from the environment, where the URL does not say it.
    pub fn add_variables(&mut self, variable: impl Fn(&str) -> Option<String>) {
        for name in VARIABLES.split_whitespace() {
            self.add_default(Parameter {
                name: normal(&name[2..]),
                is_variable: true,
                ..Parameter::new(name, &variable(name).unwrap_or_default())
            });
        }
    }

    fn add_default(&mut self, parameter: Parameter) {
        if !parameter.value.is_empty() && self.0.iter().all(|other| other.name != parameter.name) {
            self.0.push(parameter);
        }
    }

    pub fn take(&mut self, name: &str) -> Option<Parameter> {
        let index = self.0.iter().position(|given| given.name == name)?;
        Some(self.0.remove(index))
    }

    pub fn take_text(&mut self, name: &str) -> Option<String> {
        Some(self.take(name)?.value).filter(|value| !value.is_empty())
    }

    /// Takes those of the form `name[key]=value`.
    pub fn take_map(&mut self, name: &str) -> Vec<(String, String)> {
        let key = |given: &Parameter| {
            let key = given.spelling.strip_prefix(name)?.strip_prefix('[')?;
            Some(key.strip_suffix(']')?.to_owned())
        };
        let taken = self.0.extract_if(.., |given| key(given).is_some());
        taken
            .filter_map(|given| Some((key(&given)?, given.value)))
            .collect()
    }

    /// Takes a parameter whose value must be one of those that say what the tool does anyway.
    pub fn take_if_usual(&mut self, name: &str, values: &[&str]) -> Result<()> {
        let choices: Vec<(&str, ())> = values.iter().map(|value| (*value, ())).collect();
        self.take(name)
            .map_or(Ok(()), |given| given.choose(&choices))
    }

    pub fn refuse_the_rest(self) -> Result<()> {
        if self.0.is_empty() {
            return Ok(());
        }
        let describe = |given: &Parameter| match given {
            _ if given.is_variable => format!("the environment variable {}", given.spelling),
            _ if given.follows_password => {
                "the parameter after the password (write & in a password as %26)".to_owned()
            }
            _ => printable(&given.spelling),
        };
        let names: Vec<String> = self.0.iter().map(describe).collect();
        bail!(
            "the tool cannot obey {}; remove what this connection does not need",
            names.join(", ")
        )
    }
}

fn without_marks(text: &str) -> String {
    text.to_ascii_lowercase().replace(['-', '_'], "")
}

/// `sslMode`, `ssl-mode` and `ssl_mode` are one name.
fn normal(spelling: &str) -> String {
    let name = without_marks(spelling);
    let alias = ALIASES.iter().find(|(alias, _)| *alias == name);
    alias.map_or(name, |(_, name)| (*name).to_owned())
}
