//! What people use without the module: a lock kept in a hash beside the value, by two scripts.
//! A hit makes 2 calls, taking the lock 4, and a fill 5.

use std::time::{SystemTime, UNIX_EPOCH};

use cacheguard_harness::Client;

use crate::workload::{Ids, batches, each, is_hit, key};

/// Arguments: the time, the end of the lease, and a name for the caller.
const READ: &str = "
local value = redis.call('HGET', KEYS[1], 'value')
local deadline = redis.call('HGET', KEYS[1], 'deadline')
if value and not deadline then return {'hit', value} end
if deadline and tonumber(deadline) > tonumber(ARGV[1]) then return {'busy', value} end
redis.call('HSET', KEYS[1], 'deadline', ARGV[2])
redis.call('HSET', KEYS[1], 'holder', ARGV[3])
return {'load', value}";

/// Arguments: the caller's name, the value, and its TTL.
const FILL: &str = "
if redis.call('HGET', KEYS[1], 'holder') ~= ARGV[1] then return 0 end
redis.call('HSET', KEYS[1], 'value', ARGV[2])
redis.call('HDEL', KEYS[1], 'deadline')
redis.call('HDEL', KEYS[1], 'holder')
redis.call('EXPIRE', KEYS[1], ARGV[3])
return 1";

const LEASE_SECONDS: u64 = 60;

/// The digests of the scripts, once a server has loaded them.
pub struct LuaLock {
    read: String,
    fill: String,
}

impl LuaLock {
    pub fn load(client: &mut Client) -> Self {
        let mut load = |script| client.call_args(&["SCRIPT", "LOAD", script]).text();
        Self {
            read: load(READ),
            fill: load(FILL),
        }
    }

    pub fn read_command(&self, id: usize) -> String {
        let now = SystemTime::now().duration_since(UNIX_EPOCH);
        let now = now.expect("a clock past 1970").as_secs();
        let deadline = now + LEASE_SECONDS;
        format!(
            "EVALSHA {} 1 {} {now} {deadline} holder-{id}",
            self.read,
            key(id)
        )
    }

    pub fn fill_command(&self, id: usize, value: &str) -> String {
        format!(
            "EVALSHA {} 1 {} holder-{id} {value} 3600",
            self.fill,
            key(id)
        )
    }

    pub fn hit(&self, client: &mut Client, ids: Ids, value: &str) -> usize {
        each(
            client,
            ids,
            |id| self.read_command(id),
            |reply| is_hit(reply, value),
        )
    }

    pub fn miss_and_fill(&self, client: &mut Client, ids: Ids, value: &str) -> usize {
        for batch in batches(ids.clone()) {
            each(
                client,
                batch.clone(),
                |id| self.read_command(id),
                |reply| reply.items()[0] == "load",
            );
            each(
                client,
                batch,
                |id| self.fill_command(id, value),
                |reply| *reply == 1,
            );
        }
        ids.len()
    }
}
