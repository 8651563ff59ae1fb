//! Logging in, and choosing the database.

use std::env;

use anyhow::{Context, Result};
use redis::{Cmd, Value, cmd};

use super::Node;
use super::node::decode;
use super::url::ServerUrl;

#[derive(Clone)]
pub struct Login {
    /// `AUTH` commands, of which one must succeed.
    attempts: Vec<Cmd>,
    /// Tried on the URL's node if they do not log in.
    for_sentinel: Option<Cmd>,
    database: u32,
}

impl Login {
    pub fn new(url: &ServerUrl) -> Self {
        let variable =
            |name| Some(env::var_os(name)?.into_encoded_bytes()).filter(|v| !v.is_empty());
        let password = url.password.clone().or(variable("CACHEGUARD_PASSWORD"));
        let auth =
            |user: Option<&[u8]>, password: &[u8]| cmd("AUTH").arg(user).arg(password).take();
        Self {
            attempts: match (url.user.as_deref(), password) {
                (None, None) => Vec::new(),
                (user, Some(password)) => vec![auth(user, &password)],
                // redis-cli reads `word@` as a password, and other clients as a `nopass` user. In
                // this order a right password is never sent as a name, which servers log.
                (Some(word), None) => vec![auth(None, word), auth(Some(word), b"")],
            },
            for_sentinel: variable("CACHEGUARD_SENTINEL_PASSWORD").map(|word| auth(None, &word)),
            database: url.database.unwrap_or(0),
        }
    }

    /// `is_first` for the URL's node, which may be a Sentinel. The URL's login and database are
    /// then meant for the servers, and the Sentinel may refuse them.
    pub fn run(&self, node: &mut Node, is_first: bool) -> Result<()> {
        let outcome = authenticate(node, &self.attempts).and_then(|()| self.select(node));
        if !is_first || node.broken {
            return outcome;
        }
        if outcome.is_err() || self.attempts.is_empty() {
            // A refusal shows as `NOAUTH` later, unless the node needs no password.
            let _ = authenticate(node, self.for_sentinel.as_slice());
        }
        if outcome.is_err() && !node.broken && is_sentinel(node) {
            return Ok(());
        }
        outcome
    }

    fn select(&self, node: &mut Node) -> Result<()> {
        if self.database == 0 {
            return Ok(());
        }
        let selected = node.query(cmd("SELECT").arg(self.database));
        selected.with_context(|| format!("cannot use database {}", self.database))
    }
}

fn authenticate(node: &mut Node, attempts: &[Cmd]) -> Result<()> {
    let mut outcome = Ok(());
    for attempt in attempts {
        node.send([attempt])?;
        let reply = node.receive()?;
        let Value::ServerError(error) = &reply else {
            return Ok(());
        };
        // These two come before the server reads anything. Other errors may quote the password.
        let is_full = error
            .details()
            .is_some_and(|text| text.starts_with("max number"));
        if is_full || error.code() == "DENIED" {
            return decode(&node.address, reply);
        }
        outcome = Err(node.unreachable("it refused the user or the password"));
    }
    outcome
}

fn is_sentinel(node: &mut Node) -> bool {
    let info = node.info(&["sentinel"]);
    info.is_ok_and(|info| info.contains_key("sentinel_masters"))
}
