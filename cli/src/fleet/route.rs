//! Pipelines of keyed commands, each sent to the node that serves its key.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use cacheguard_syntax::slot::slot;
use redis::{Cmd, FromRedisValue, Value, cmd};

use super::node::decode;
use super::{Address, Fleet};
use crate::exit::Interrupt;

/// Commands sent before any reply is read: enough to hide the round trip, and few enough that
/// other clients wait only milliseconds.
const WINDOW: usize = 256;
/// Redirections end after two hops, unless nodes disagree for a moment during a migration.
const HOPS_BEFORE_PAUSING: usize = 3;
const PAUSE: Duration = Duration::from_millis(20);
/// The errors after which the same command may succeed.
const TEMPORARY: [&str; 2] = ["TRYAGAIN", "CLUSTERDOWN"];

static ASKING: LazyLock<Cmd> = LazyLock::new(|| cmd("ASKING"));

pub struct Request {
    slot: u16,
    command: Cmd,
}

impl Request {
    /// A command whose first argument is its key.
    pub fn new(name: &str, key: &[u8]) -> Self {
        let mut command = cmd(name);
        command.arg(key);
        let slot = slot(key) as u16;
        Self { slot, command }
    }

    /// A Lua script that has one key.
    pub fn script(script: &str, key: &[u8]) -> Self {
        Self {
            slot: slot(key) as u16,
            command: cmd("EVAL").arg(script).arg(1).arg(key).take(),
        }
    }

    pub fn arg(mut self, argument: impl redis::ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }
}

/// A request that has no final reply yet.
struct Pending {
    index: usize,
    /// The node that an `ASK` named, for one try.
    ask_target: Option<Address>,
}

impl Fleet {
    /// Runs the requests, all of which must succeed.
    pub fn route<T: FromRedisValue>(&mut self, requests: &[Request]) -> Result<Vec<T>> {
        self.route_each(requests)?.into_iter().collect()
    }

    /// Runs the requests and gives each one's outcome. It follows slots that migrate. It fails on
    /// a lost connection or a failover, since either may have lost writes that were acknowledged.
    pub fn route_each<T: FromRedisValue>(
        &mut self,
        requests: &[Request],
    ) -> Result<Vec<Result<T>>> {
        let mut outcomes = Vec::with_capacity(requests.len());
        for window in requests.chunks(WINDOW) {
            let replies = self.run_window(window).inspect_err(|_| {
                // Unread replies of other nodes would be taken for those of the next command.
                self.nodes.clear();
            })?;
            outcomes.extend(replies.into_values());
        }
        Ok(outcomes)
    }

    /// Runs a command that has no key and is safe to repeat. It is repeated until `--timeout` while
    /// the cluster asks for that.
    pub fn run_on_any_primary(&mut self, command: &Cmd, interrupt: &Interrupt) -> Result<()> {
        let (address, start) = (self.first_primary()?, Instant::now());
        loop {
            let node = self.server(&address)?;
            node.send([command])?;
            let reply = node.receive()?;
            let is_temporary =
                matches!(&reply, Value::ServerError(error) if TEMPORARY.contains(&error.code()));
            if !is_temporary || start.elapsed() >= self.connector.timeout {
                return decode(&address, reply);
            }
            thread::sleep(PAUSE);
            interrupt.check()?;
        }
    }

    fn first_primary(&self) -> Result<Address> {
        let first = self.primaries().into_iter().next();
        first.context("there is no primary")
    }

    fn run_window<T: FromRedisValue>(
        &mut self,
        requests: &[Request],
    ) -> Result<BTreeMap<usize, Result<T>>> {
        let mut outcomes = BTreeMap::new();
        let mut pending: Vec<Pending> = (0..requests.len())
            .map(|index| Pending {
                index,
                ask_target: None,
            })
            .collect();
        let (start, mut hops) = (Instant::now(), 0);
        while !pending.is_empty() {
            hops += 1;
            let is_slow = hops > HOPS_BEFORE_PAUSING;
            if is_slow {
                thread::sleep(PAUSE);
            }
            let may_retry = !is_slow || start.elapsed() < self.connector.timeout;
            for (address, sent) in self.send_pending(requests, std::mem::take(&mut pending))? {
                for Pending { index, ask_target } in sent {
                    let node = self.server(&address)?;
                    if ask_target.is_some() {
                        node.receive()?;
                    }
                    let reply = node.receive()?;
                    match self.redirect(&address, &reply, index, requests[index].slot)? {
                        Some(request) if may_retry => pending.push(request),
                        _ => drop(outcomes.insert(index, decode(&address, reply))),
                    }
                }
            }
            if let Some(address) = self.topology.ask_for_owners.take() {
                self.read_owners(&address)?;
            }
        }
        Ok(outcomes)
    }

    fn read_owners(&mut self, from: &Address) -> Result<()> {
        let owners = self.read_shards(from)?.owners;
        let distinct: BTreeSet<&Address> = owners.values().collect();
        distinct
            .into_iter()
            .try_for_each(|owner| self.require_primary(owner))?;
        self.topology.owners = owners;
        Ok(())
    }

    /// Sends to every node before any reply is read, so that the nodes work in parallel.
    fn send_pending(
        &mut self,
        requests: &[Request],
        pending: Vec<Pending>,
    ) -> Result<BTreeMap<Address, Vec<Pending>>> {
        let fallback = self.first_primary()?;
        let mut by_node: BTreeMap<Address, Vec<Pending>> = BTreeMap::new();
        for request in pending {
            let owner = self.topology.owners.get(&requests[request.index].slot);
            let address = request.ask_target.as_ref().or(owner).unwrap_or(&fallback);
            by_node.entry(address.clone()).or_default().push(request);
        }
        for (address, pending) in &by_node {
            let commands = pending.iter().flat_map(|request| {
                let asking = request.ask_target.as_ref().map(|_| &*ASKING);
                asking.into_iter().chain([&requests[request.index].command])
            });
            self.server(address)?.send(commands)?;
        }
        Ok(by_node)
    }

    /// The next try, if the reply asks for one.
    fn redirect(
        &mut self,
        from: &Address,
        reply: &Value,
        index: usize,
        slot: u16,
    ) -> Result<Option<Pending>> {
        let Value::ServerError(error) = reply else {
            return Ok(None);
        };
        let ask_target = match error.code() {
            code if TEMPORARY.contains(&code) => None,
            // A wrong choice is answered with `MOVED`, and then it is made again.
            "ASK" => fastrand::choice(self.destinations(from, error.details())?),
            "MOVED" => {
                match &self.destinations(from, error.details())?[..] {
                    [owner] if has_host(error.details()) => {
                        drop(self.topology.owners.insert(slot, owner.clone()))
                    }
                    _ => self.topology.ask_for_owners = Some(from.clone()),
                }
                None
            }
            _ => return Ok(None),
        };
        Ok(Some(Pending { index, ask_target }))
    }

    /// The primaries that the `slot host:port` of a redirection may mean. There can be several if
    /// it has no host.
    fn destinations(&self, from: &Address, detail: Option<&str>) -> Result<Vec<Address>> {
        let parse = || {
            let (host, port) = detail?.split_once(' ')?.1.rsplit_once(':')?;
            Some((host, port.parse().ok()?))
        };
        let (host, port) =
            parse().with_context(|| format!("{from} gave an unexpected redirection"))?;
        let mut named = self.primaries();
        let is_named = |address: &Address| {
            let mut names = self.topology.names.iter();
            names.any(|(names, named)| named == address && names.include(host, port))
        };
        named.retain(|primary| primary != from && is_named(primary));
        ensure!(!named.is_empty(), became_primary(&Address::tcp(host, port)));
        Ok(named)
    }

    fn require_primary(&self, address: &Address) -> Result<()> {
        ensure!(self.primaries().contains(address), became_primary(address));
        Ok(())
    }
}

/// Without one, a redirection may also mean a replica on the same port that has taken over.
fn has_host(detail: Option<&str>) -> bool {
    detail.is_some_and(|detail| !detail.contains(" :") && !detail.contains(" ?:"))
}

fn became_primary(address: &Address) -> String {
    format!("{address} became a primary meanwhile, and a failover can lose writes; run this again")
}
