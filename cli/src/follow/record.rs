//! The follower's one key in Redis: a hash that says who follows now, and how far the log is applied.

use std::time::Duration;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::primaries::Mark;
use super::source::Position;
use crate::fleet::{Fleet, Request};

/// Short enough for a standby to take over before the nodes stop trusting the lists.
pub const LEASE: Duration = Duration::from_secs(3);
const VERSION: u32 = 1;

/// Takes or renews the lease, and then stores the record if one is given. It replies with whether it
/// did, the description of the holder, and the record. A lease that ends too far ahead was timed by
/// another node's clock. `renew` fails even after another holder's lease has ended.
const CLAIM: &str = "#!lua flags=allow-oom
local me, about, mode, lease, record = unpack(ARGV)
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local old = redis.call('HMGET', KEYS[1], 'holder', 'until', 'about', 'record')
local left = (tonumber(old[2]) or 0) - now
if old[1] and old[1] ~= me and (mode == 'renew' or (left > 0 and left <= 2 * lease)) then
  return {0, old[3] or '', ''}
end
redis.call('HSET', KEYS[1], 'holder', me, 'until', string.format('%d', now + lease), 'about', about)
if record then redis.call('HSET', KEYS[1], 'record', record) end
return {1, about, mode == 'take' and old[4] or ''}";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
    version: u32,
    /// Their hash.
    pub rules: String,
    pub position: Position,
    /// Every change before the position had been applied by these points.
    pub primaries: Vec<Mark>,
    pub lists: Vec<KeptList>,
}

/// An allow-list that has been given every new row's id.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeptList {
    /// As the policy's `ALLOW` spells it.
    pub name: String,
    /// A hash of where the ids come from.
    pub layout: String,
}

impl Record {
    pub fn new(
        rules: &str,
        position: Position,
        primaries: Vec<Mark>,
        lists: Vec<KeptList>,
    ) -> Self {
        Self {
            version: VERSION,
            rules: rules.to_owned(),
            position,
            primaries,
            lists,
        }
    }

    fn parse(bytes: &[u8]) -> Option<Self> {
        let record: Self = serde_json::from_slice(bytes).ok()?;
        (record.version == VERSION).then_some(record)
    }
}

pub enum Claim {
    /// With the record, if there is one that can be read.
    Taken(Option<Record>),
    /// With the description of the follower that has it.
    Held(String),
}

pub struct Store {
    pub key: String,
    /// Tells this process from every other.
    holder: String,
    /// Two followers that can stand in for each other have the same.
    pub about: String,
}

impl Store {
    pub fn new(name: &str, about: String) -> Self {
        Self {
            key: format!("cacheguard:follow:{name}"),
            holder: format!("{:032x}", fastrand::u128(..)),
            about,
        }
    }

    pub fn take(&self, fleet: &mut Fleet) -> Result<Claim> {
        self.claim(fleet, "take", LEASE, None)
    }

    /// False if another follower has taken over.
    pub fn renew(&self, fleet: &mut Fleet, record: Option<&Record>) -> Result<bool> {
        let claim = self.claim(fleet, "renew", LEASE, record)?;
        Ok(matches!(claim, Claim::Taken(_)))
    }

    /// Lets a standby take over at once.
    pub fn release(&self, fleet: &mut Fleet) -> Result<()> {
        self.claim(fleet, "renew", Duration::ZERO, None).map(drop)
    }

    pub fn remove(&self, fleet: &mut Fleet) -> Result<()> {
        let request = Request::new("UNLINK", self.key.as_bytes());
        fleet.route::<u64>(&[request]).map(drop)
    }

    fn claim(
        &self,
        fleet: &mut Fleet,
        mode: &str,
        lease: Duration,
        record: Option<&Record>,
    ) -> Result<Claim> {
        let request = Request::script(CLAIM, self.key.as_bytes())
            .arg(&[&self.holder, &self.about, mode])
            .arg(lease.as_millis() as u64)
            .arg(record.map(serde_json::to_vec).transpose()?);
        let reply: Option<(bool, String, Vec<u8>)> = fleet.route(&[request])?.pop();
        Ok(match reply.context("the script gave no reply")? {
            (true, _, record) => Claim::Taken(Record::parse(&record)),
            (false, about, _) => Claim::Held(about),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FORMAT_1: &str = include_str!("../../../tests/fixtures/follower-v1.json");

    #[test]
    fn a_record_in_format_1_is_read() {
        let record = Record::parse(FORMAT_1.as_bytes()).unwrap();
        assert_eq!(record.lists[0].name, "ids:product");
        assert_eq!(serde_json::to_string(&record).unwrap(), FORMAT_1.trim());
    }

    #[test]
    fn a_record_in_a_later_format_counts_as_lost() {
        let later = FORMAT_1.replace("\"version\":1", "\"version\":2");
        assert_eq!(Record::parse(later.as_bytes()), None);
    }
}
