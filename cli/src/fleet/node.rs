//! The connection to one node, and its errors in plain words.

use std::collections::HashMap;

use anyhow::{Context, Error, Result, anyhow};
use redis::{Cmd, Connection, FromRedisValue, RedisError, Value, cmd};

use super::connect::{Address, Connector};
use crate::exit::Fault;
use crate::text::printable;

/// The fields of an `INFO` reply. A repeated field has its last value.
pub type Info = HashMap<String, String>;

pub struct Node {
    pub address: Address,
    connection: Connection,
    /// Set after a failed read or write, when replies can no longer be matched to commands.
    pub(super) broken: bool,
}

impl Node {
    pub(super) fn connect(connector: &Connector, address: &Address) -> Result<Self> {
        let connection = connector.connect(address);
        Ok(Self {
            connection: connection.map_err(|error| unreachable(address, &error))?,
            address: address.clone(),
            broken: false,
        })
    }

    pub fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T> {
        self.send([command])?;
        let reply = self.receive()?;
        decode(&self.address, reply)
    }

    /// Runs a pipeline whose replies have one type.
    pub fn query_all<T: FromRedisValue>(&mut self, commands: &[Cmd]) -> Result<Vec<T>> {
        self.send(commands)?;
        let replies: Result<Vec<Value>> = commands.iter().map(|_| self.receive()).collect();
        let replies = replies?.into_iter();
        replies.map(|reply| decode(&self.address, reply)).collect()
    }

    pub fn info(&mut self, sections: &[&str]) -> Result<Info> {
        let text: String = self.query(cmd("INFO").arg(sections))?;
        let fields = text.lines().filter_map(|line| line.split_once(':'));
        Ok(fields
            .map(|(name, value)| (name.to_owned(), value.to_owned()))
            .collect())
    }

    pub(super) fn require_module(&mut self) -> Result<()> {
        let modules: String = self.query(cmd("INFO").arg("modules"))?;
        if modules.contains("module:name=cacheguard,") {
            return Ok(());
        }
        let node = self.address.to_string();
        Err(Fault::NoModule { node }.into())
    }

    pub(super) fn send<'a>(&mut self, commands: impl IntoIterator<Item = &'a Cmd>) -> Result<()> {
        let mut bytes = Vec::new();
        for command in commands {
            command.write_packed_command(&mut bytes);
        }
        if bytes.is_empty() {
            return Ok(());
        }
        let sent = self.connection.send_packed_command(&bytes);
        sent.map_err(|error| self.mark_broken(&error))
    }

    /// The next reply, which may be an error reply.
    pub(super) fn receive(&mut self) -> Result<Value> {
        let reply = self.connection.recv_response();
        reply.map_err(|error| self.mark_broken(&error))
    }

    fn mark_broken(&mut self, error: &RedisError) -> Error {
        self.broken = true;
        unreachable(&self.address, error)
    }
}

pub(super) fn decode<T: FromRedisValue>(from: &Address, reply: Value) -> Result<T> {
    let Value::ServerError(error) = &reply else {
        return T::from_redis_value(reply)
            .with_context(|| format!("{from} gave an unexpected reply"));
    };
    let detail = error.details().unwrap_or_default();
    Err(match error.code() {
        "NOAUTH" => Fault::Unreachable {
            node: from.to_string(),
            cause: "it needs a password, in the URL or in CACHEGUARD_PASSWORD".to_owned(),
        }
        .into(),
        "ERR" => anyhow!("{from} says: {}", readable(detail)),
        code => anyhow!("{from} says: {}", readable(&format!("{code} {detail}"))),
    })
}

/// Servers escape what they quote, so their backslashes are not doubled again.
fn readable(message: &str) -> String {
    printable(message).replace(r"\\", r"\")
}

fn unreachable(address: &Address, error: &RedisError) -> Error {
    let cause = match error.to_string() {
        _ if error.kind() == redis::ErrorKind::AuthenticationFailed => {
            "it refused the user or the password".to_owned()
        }
        _ if error.is_timeout() => "no answer within --timeout".to_owned(),
        cause if cause.contains("UnknownIssuer") => {
            "its certificate comes from an unknown authority; name that with --ca".to_owned()
        }
        cause => readable(&cause),
    };
    let node = address.to_string();
    Fault::Unreachable { node, cause }.into()
}
