//! The connection to one node, and its errors in plain words.

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read};

use anyhow::{Context, Error, Result, anyhow};
use redis::{Cmd, FromRedisValue, Parser, Value, cmd};

use super::Address;
use super::connect::{self, Connector, Stream};
use crate::exit::Fault;
use crate::text::printable;

/// The fields of an `INFO` reply. A repeated field has its last value.
pub type Info = HashMap<String, String>;

pub struct Node {
    pub address: Address,
    stream: Box<dyn Stream>,
    parser: Parser,
    /// Until the first reply: what a closed connection probably means.
    hint: Option<&'static str>,
    /// Set after a failed read or write, when replies can no longer be matched to commands.
    pub(super) broken: bool,
}

impl Node {
    pub(super) fn connect(connector: &Connector, address: &Address) -> Result<Self> {
        let stream = connector.open(address);
        let mut node = Self {
            stream: stream.map_err(|error| unreachable(address, format!("{error:#}")))?,
            parser: Parser::new(),
            hint: Some(match connector.uses_tls() {
                true => "it may need a client certificate that it trusts, in --cert",
                false => {
                    "if that port has TLS, use rediss://, or for a node that announces it, \
                          give its plain port with --map"
                }
            }),
            address: address.clone(),
            broken: false,
        };
        connector
            .login
            .run(&mut node, *address == connector.first_node)?;
        if let Some(port) = connector.expected_plain_port(address)
            && node.info(&["server"])?.get("tcp_port") != Some(&port.to_string())
        {
            return Err(node.unreachable(format!(
                "it is not the node that announces {}; give that node's TLS port with --map",
                address.with_port(port)
            )));
        }
        Ok(node)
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
        let sent = self
            .stream
            .write_all(&bytes)
            .and_then(|()| self.stream.flush());
        sent.map_err(|error| self.mark_broken(&error))
    }

    /// The next reply, which may be an error reply.
    pub(super) fn receive(&mut self) -> Result<Value> {
        let mut reader = ErrorKeeper {
            stream: &mut *self.stream,
            error: None,
        };
        let reply = self.parser.parse_value(&mut reader);
        let error = reader.error;
        let reply = reply.map_err(|_| {
            self.mark_broken(&error.unwrap_or_else(|| io::Error::other("it is not a Redis server")))
        })?;
        self.hint = None;
        Ok(reply)
    }

    fn mark_broken(&mut self, error: &io::Error) -> Error {
        self.broken = true;
        let cause = connect::explain(error);
        match self.hint.filter(|_| connect::is_closed(error)) {
            Some(hint) => self.unreachable(format!("{cause}; {hint}")),
            None => self.unreachable(cause),
        }
    }

    pub(super) fn unreachable(&self, cause: impl Into<String>) -> Error {
        unreachable(&self.address, cause.into())
    }
}

/// Keeps the error of a failed read, which the parser would turn into text.
struct ErrorKeeper<'a> {
    stream: &'a mut dyn Stream,
    error: Option<io::Error>,
}

impl Read for ErrorKeeper<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let error = loop {
            match self.stream.read(buffer) {
                Ok(0) => break ErrorKind::UnexpectedEof.into(),
                Ok(length) => return Ok(length),
                // A socket with a timeout does not restart a read after a signal.
                Err(error) if error.kind() == ErrorKind::Interrupted => {}
                Err(error) => break error,
            }
        };
        Err(self.error.insert(error).kind().into())
    }
}

pub(super) fn decode<T: FromRedisValue>(from: &Address, reply: Value) -> Result<T> {
    let Value::ServerError(error) = &reply else {
        return T::from_redis_value(reply)
            .with_context(|| format!("{from} gave an unexpected reply"));
    };
    let detail = error.details().unwrap_or_default();
    Err(match error.code() {
        "NOAUTH" => unreachable(
            from,
            "it needs a password, in the URL or in CACHEGUARD_PASSWORD \
             (for a Sentinel, CACHEGUARD_SENTINEL_PASSWORD)"
                .to_owned(),
        ),
        "ERR" => anyhow!("{from} says: {}", readable(detail)),
        code => anyhow!("{from} says: {}", readable(&format!("{code} {detail}"))),
    })
}

/// Servers escape what they quote, so their backslashes are not doubled again.
fn readable(message: &str) -> String {
    printable(message).replace(r"\\", r"\")
}

fn unreachable(address: &Address, cause: String) -> Error {
    let node = address.to_string();
    Fault::Unreachable { node, cause }.into()
}
