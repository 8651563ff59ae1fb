//! How a run ends: the exit codes, and the error message.

use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::{env, fmt};

use anyhow::{Error, Result};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::text::{note, printable};

pub const HELP: &str = "\
Examples:
  cacheguard drill
  cacheguard top --url rediss://ops@cache.internal:6380 --ca ca.pem
  cacheguard warm ids:product ids.txt
  cacheguard forecast product:
  cacheguard help warm

Exit codes:
    0  done, and nothing needs attention
    1  failed: bad input, or a server refused
    2  wrong command line
    3  needs attention: an alert, an avalanche, nodes that differ, users that PLAIN refuses, keys
       that came back after a purge, a target missed in the drill
    4  the module is not loaded on a node
    5  a node cannot be reached, or refused the login
  130  interrupted";

const USAGE: u8 = 2;
const ATTENTION: u8 = 3;

/// The failures that have an exit code of their own.
#[derive(Clone, Debug)]
pub enum Fault {
    NoModule { node: String },
    Unreachable { node: String, cause: String },
    Interrupted,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::NoModule { node } => write!(
                f,
                "the cacheguard module is not loaded on {node}: \
                 add `loadmodule /path/to/libcacheguard.so` to its configuration"
            ),
            Self::Unreachable { node, cause } => write!(f, "cannot talk to {node}: {cause}"),
            Self::Interrupted => f.write_str("interrupted"),
        }
    }
}

impl std::error::Error for Fault {}

/// Prints an error and gives its exit code.
pub fn report(error: &Error) -> ExitCode {
    note(without_logins(format!("cacheguard: {error:#}")));
    ExitCode::from(match error.downcast_ref() {
        None => 1,
        Some(Fault::NoModule { .. }) => 4,
        Some(Fault::Unreachable { .. }) => 5,
        Some(Fault::Interrupted) => 130,
    })
}

pub fn report_usage(usage: &clap::Error) -> ExitCode {
    if !usage.use_stderr() {
        usage.exit();
    }
    note(without_logins(usage.to_string()).trim_end());
    ExitCode::from(USAGE)
}

/// Ends a run that did its work on the nodes that answered. If a node failed, its exit code
/// is used even when something else needs attention.
pub fn conclude(failures: &[Error], needs_attention: bool) -> ExitCode {
    let codes: Vec<ExitCode> = failures.iter().map(report).collect();
    match codes.first() {
        Some(code) => *code,
        None if needs_attention => ExitCode::from(ATTENTION),
        None => ExitCode::SUCCESS,
    }
}

/// Hides passwords: messages about arguments and files repeat a URL typed in the wrong place.
fn without_logins(message: String) -> String {
    env::args_os().fold(message, |message, argument| {
        let argument = argument.to_string_lossy();
        let Some((_, rest)) = argument.split_once("://") else {
            return message;
        };
        let login = rest.rsplit_once('@').map(|(login, _)| ("", login, "@"));
        let parameters = ["pass=", "password="]
            .map(|name| Some((name, rest.split_once(name)?.1.split('&').next()?, "")));
        let secrets = parameters.into_iter().chain([login]).flatten();
        secrets.fold(message, |message, (before, secret, after)| {
            // Messages escape a file's name in one way, and other text in another.
            let quoted = format!("{secret:?}");
            let spellings = [secret, &quoted[1..quoted.len() - 1], &printable(secret)];
            spellings.iter().fold(message, |message, secret| {
                message.replace(
                    &format!("{before}{secret}{after}"),
                    &format!("{before}***{after}"),
                )
            })
        })
    })
}

/// Turns Ctrl-C and `SIGTERM` into a flag, for work that has to clean up. `SIGHUP` is left as it is:
/// a handler would undo `nohup`, and would keep `top` polling a terminal that is gone.
pub struct Interrupt(Arc<AtomicBool>);

impl Interrupt {
    pub fn catch() -> Result<Self> {
        let flag = Arc::default();
        for signal in [SIGINT, SIGTERM] {
            signal_hook::flag::register(signal, Arc::clone(&flag))?;
        }
        Ok(Self(flag))
    }

    /// Adds `SIGHUP`, for short work that a closed terminal must not leave half done.
    pub fn with_hangup(self) -> Result<Self> {
        signal_hook::flag::register(SIGHUP, Arc::clone(&self.0))?;
        Ok(self)
    }

    pub fn check(&self) -> Result<(), Fault> {
        if self.0.load(Ordering::Relaxed) {
            return Err(Fault::Interrupted);
        }
        Ok(())
    }
}
