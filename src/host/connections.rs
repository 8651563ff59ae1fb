//! What the server knows of its clients' connections.

use redis_module::raw;

use super::{Context, OK};
use crate::engine::time::parse_digits;

/// What shows that a connection has sent several commands at once.
pub struct Input {
    pub connection: u64,
    /// Not yet parsed.
    pub buffered_bytes: u64,
    /// The arguments of the running command and, in Redis 8.8, of those parsed behind it.
    pub argument_bytes: u64,
    /// Replies to earlier commands that came in the same packet.
    pub unsent_bytes: u64,
    /// All that it has sent, if this is its first command and the server says so. Valkey 9 shows the
    /// commands that it has parsed ahead nowhere else.
    pub first_bytes: Option<u64>,
}

impl Context {
    /// `None` for a client that may not block. It may be a script's, which has no connection, and
    /// asking about that one crashes Valkey 9.1.
    pub fn client_uses_tracking(&self) -> Option<bool> {
        self.may_block().then_some(())?;
        // SAFETY: the structure holds only integers. The server fills in the version that it is asked
        // for.
        unsafe {
            let mut info = raw::RedisModuleClientInfo {
                version: 1,
                ..std::mem::zeroed()
            };
            let found =
                api!(RedisModule_GetClientInfoById)((&raw mut info).cast(), self.client_id());
            (found == OK)
                .then_some(info.flags & u64::from(raw::REDISMODULE_CLIENTINFO_FLAG_TRACKING) != 0)
        }
    }

    /// From `CLIENT LIST`, so none if that has been renamed.
    pub fn inputs(&self, connections: impl Iterator<Item = u64>) -> Vec<Input> {
        let ids: Vec<String> = connections.map(|id| id.to_string()).collect();
        let words = ["LIST", "ID"]
            .into_iter()
            .chain(ids.iter().map(String::as_str));
        let reply = self.ask(c"CLIENT", &words.map(str::as_bytes).collect::<Vec<_>>());
        let text = reply.as_ref().and_then(|reply| reply.whole().text());
        let input = |line: &[u8]| {
            let number = |name: &[u8]| {
                let mut fields = line.split(|byte| *byte == b' ');
                parse_digits(fields.find_map(|field| field.strip_prefix(name))?)
            };
            Some(Input {
                connection: number(b"id=")?,
                buffered_bytes: number(b"qbuf=")?,
                argument_bytes: number(b"argv-mem=")?,
                unsent_bytes: number(b"obl=")?,
                first_bytes: number(b"tot-net-in=").filter(|_| number(b"tot-cmds=") == Some(0)),
            })
        };
        let lines = text.unwrap_or_default().split(|byte| *byte == b'\n');
        lines.filter_map(input).collect()
    }
}
