//! Pipelines of keyed commands, each sent to the node that serves its key.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use redis::{Cmd, FromRedisValue, Value, cmd};

use super::node::decode;
use super::{Address, Fleet, Role, slot};

/// Commands in flight at once: enough to hide the round trip, few enough that other clients get
/// their turn within milliseconds.
const WINDOW: usize = 256;
/// Redirections settle in two hops, unless nodes disagree for a moment during a migration.
const HOPS_BEFORE_PAUSING: usize = 3;
const PAUSE: Duration = Duration::from_millis(20);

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
        Self::for_key(key, command)
    }

    /// A Lua script with one key.
    pub fn script(source: &str, key: &[u8]) -> Self {
        Self::for_key(key, cmd("EVAL").arg(source).arg(1).arg(key).take())
    }

    fn for_key(key: &[u8], command: Cmd) -> Self {
        let slot = slot::of(key);
        Self { slot, command }
    }

    pub fn arg(mut self, argument: impl redis::ToRedisArgs) -> Self {
        self.command.arg(argument);
        self
    }
}

/// A request that has no final reply yet.
struct Errand {
    index: usize,
    /// The node that an `ASK` named, for one try.
    detour: Option<Address>,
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
            let replies = self.settle(window).inspect_err(|_| {
                // Other nodes may have replies on their way that nobody will read.
                self.nodes.clear();
            })?;
            outcomes.extend(replies.into_values());
        }
        Ok(outcomes)
    }

    fn settle<T: FromRedisValue>(
        &mut self,
        requests: &[Request],
    ) -> Result<BTreeMap<usize, Result<T>>> {
        let mut outcomes = BTreeMap::new();
        let mut errands: Vec<Errand> = (0..requests.len())
            .map(|index| Errand {
                index,
                detour: None,
            })
            .collect();
        let (start, mut hops) = (Instant::now(), 0);
        while !errands.is_empty() {
            hops += 1;
            let is_lingering = hops > HOPS_BEFORE_PAUSING;
            if is_lingering {
                thread::sleep(PAUSE);
            }
            let may_retry = !is_lingering || start.elapsed() < self.dialer.timeout;
            for (address, sent) in self.dispatch(requests, std::mem::take(&mut errands))? {
                for Errand { index, detour } in sent {
                    let node = self.server(&address)?;
                    if detour.is_some() {
                        node.receive()?;
                    }
                    let reply = node.receive()?;
                    match self.redirect(&address, &reply, index, requests[index].slot)? {
                        Some(errand) if may_retry => errands.push(errand),
                        _ => drop(outcomes.insert(index, decode(&address, reply))),
                    }
                }
            }
        }
        Ok(outcomes)
    }

    /// Sends to every node before any reply is read, so that the nodes work side by side.
    fn dispatch(
        &mut self,
        requests: &[Request],
        errands: Vec<Errand>,
    ) -> Result<BTreeMap<Address, Vec<Errand>>> {
        let fallback = self.primaries().into_iter().next();
        let fallback = fallback.context("there is no primary")?;
        let mut rounds: BTreeMap<Address, Vec<Errand>> = BTreeMap::new();
        for errand in errands {
            let owner = self.topology.owners.get(&requests[errand.index].slot);
            let address = errand.detour.as_ref().or(owner).unwrap_or(&fallback);
            rounds.entry(address.clone()).or_default().push(errand);
        }
        for (address, errands) in &rounds {
            let commands = errands.iter().flat_map(|errand| {
                let asking = errand.detour.as_ref().map(|_| &*ASKING);
                asking.into_iter().chain([&requests[errand.index].command])
            });
            self.server(address)?.send(commands)?;
        }
        Ok(rounds)
    }

    /// The next try, if the reply calls for one.
    fn redirect(
        &mut self,
        from: &Address,
        reply: &Value,
        index: usize,
        slot: u16,
    ) -> Result<Option<Errand>> {
        let Value::ServerError(error) = reply else {
            return Ok(None);
        };
        let detour = match error.code() {
            "TRYAGAIN" | "CLUSTERDOWN" => None,
            "ASK" => Some(self.destination(from, error.details())?),
            "MOVED" => {
                let owner = self.destination(from, error.details())?;
                self.topology.owners.insert(slot, owner);
                None
            }
            _ => return Ok(None),
        };
        Ok(Some(Errand { index, detour }))
    }

    /// Reads the `slot host:port` of a redirection.
    fn destination(&self, from: &Address, detail: Option<&str>) -> Result<Address> {
        let parse = || {
            let (host, port) = detail?.split_once(' ')?.1.rsplit_once(':')?;
            Some(from.neighbour(host, port.parse().ok()?))
        };
        let address = parse().with_context(|| format!("{from} gave an odd redirection"))?;
        let member = self.members().iter().find(|m| m.address == address);
        ensure!(
            member.is_some_and(|member| member.role == Role::Primary),
            "{address} became a primary meanwhile, and a failover can lose writes; run this again"
        );
        Ok(address)
    }
}
