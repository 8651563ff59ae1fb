//! What a database's URL asks of TLS, in the spellings of libpq, mysql, JDBC, Go and Node.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::{Result, bail, ensure};
use rustls::ClientConfig;

use super::parameters::{Parameter, Parameters};
use crate::tls::{self, Check, NameCheck, Remedies};

pub const REMEDIES: Remedies = Remedies {
    authority: "sslrootcert=FILE",
    client_certificate: "sslcert",
    client_key: "sslkey",
    skip_name: "use sslmode=verify-ca with sslrootcert=FILE",
    use_other_name: "use that name as the host",
    skip_checks: "use sslmode=require with no sslrootcert, which checks nothing",
    skip_tls: "to connect without TLS, use sslmode=disable",
};

/// From the least safe to the safest.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Eq, Ord)]
pub enum Mode {
    Disable,
    /// TLS only if the server refuses the login without it.
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}
use Mode::*;

const YES: &str = "true yes on 1";
const NO: &str = "false no off 0";

/// What the values of each parameter ask for. `None` asks for nothing.
type Choices = &'static [(&'static str, Option<Mode>)];

#[rustfmt::skip]
const MODES: [(&str, Choices); 8] = [
    ("sslmode", &[
        ("disable disabled", Some(Disable)),
        ("allow", Some(Allow)),
        ("prefer preferred", Some(Prefer)),
        ("require required trust no-verify", Some(Require)),
        ("verify-ca", Some(VerifyCa)),
        ("verify-full verify-identity", Some(VerifyFull)),
    ]),
    ("tls", &[
        (YES, Some(VerifyFull)),
        (NO, Some(Disable)),
        ("skip-verify", Some(Require)),
        ("preferred", Some(Prefer)),
    ]),
    ("ssl", &[(YES, Some(Require)), (NO, Some(Disable))]),
    ("usessl", &[(YES, Some(Require)), (NO, Some(Disable))]),
    ("requiressl", &[(YES, Some(Require)), (NO, None)]),
    ("sslverifycert", &[(YES, Some(VerifyCa)), (NO, None)]),
    ("sslverifyidentity", &[(YES, Some(VerifyFull)), (NO, None)]),
    ("sslaccept", &[("strict", Some(VerifyFull)), ("accept_invalid_certs", Some(Require))]),
];

#[derive(Debug, PartialEq)]
pub struct Security {
    pub mode: Mode,
    /// `None` for the system's authorities.
    pub authorities: Option<PathBuf>,
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Security {
    /// `default_file` finds one of the files that libpq uses when none is named.
    pub fn take(
        parameters: &mut Parameters,
        default_file: impl Fn(&str) -> Option<PathBuf>,
    ) -> Result<Self> {
        let mode = take_mode(parameters)?;
        let files = ["sslrootcert", "sslcert", "sslkey"];
        let files = files.map(|name| parameters.take(name).filter(|file| !file.value.is_empty()));
        if mode == Disable {
            if let Some(file) = files.iter().flatten().find(|file| !file.is_variable) {
                bail!("{} needs TLS, which is turned off", file.spelling);
            }
            return Ok(Self {
                mode,
                authorities: None,
                identity: None,
            });
        }
        let [authorities, cert, key] = files.map(|file| Some(PathBuf::from(file?.value)));
        let authorities =
            authorities.or_else(|| default_file("root.crt").filter(|_| mode >= Require));
        let cert = cert.or_else(|| default_file("postgresql.crt"));
        let key = key.or_else(|| cert.as_ref().and(default_file("postgresql.key")));
        ensure!(
            cert.is_some() == key.is_some(),
            "give both sslcert and sslkey"
        );
        let (mode, authorities) = match authorities {
            Some(file) if file == Path::new("system") => (VerifyFull, None),
            Some(file) => (mode.max(VerifyCa), Some(file)),
            // The system's authorities give anybody a certificate for some name.
            None if mode == VerifyCa => (VerifyFull, None),
            None => (mode, None),
        };
        Ok(Self {
            mode,
            authorities,
            identity: cert.zip(key),
        })
    }

    /// Reads the files.
    pub fn client_config(&self) -> Result<Arc<ClientConfig>> {
        let check = (self.mode >= VerifyCa).then_some(Check {
            authorities: self.authorities.as_deref(),
            name: match self.mode {
                VerifyFull => NameCheck::UnlessGivenAndNameless,
                _ => NameCheck::Never,
            },
        });
        let identity = self.identity.as_ref();
        tls::client_config(check, identity.map(|(cert, key)| (&**cert, &**key)))
    }
}

/// The safest that any parameter asks for. The URL overrides the environment.
fn take_mode(parameters: &mut Parameters) -> Result<Mode> {
    let mut asked: Vec<(Mode, &str, Parameter)> = Vec::new();
    for (name, choices) in MODES {
        if let Some(given) = parameters.take(name) {
            asked.extend(given.choose(choices)?.map(|mode| (mode, name, given)));
        }
    }
    if asked.iter().any(|(.., given)| !given.is_variable) {
        asked.retain(|(.., given)| !given.is_variable);
    }
    asked.sort_by_key(|(mode, ..)| *mode);
    match &asked[..] {
        [] => Ok(Prefer),
        // Alone, `ssl=true` checks the certificate in JDBC and Node, though not in libpq.
        [(Require, "ssl", _)] => Ok(VerifyFull),
        [(Disable, _, off), .., (mode, _, on)] if *mode != Disable => {
            bail!("{off} and {on} contradict each other")
        }
        [.., (mode, ..)] => Ok(*mode),
    }
}
