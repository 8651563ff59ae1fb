//! What clients and an observer of the keyspace can see. The oracle is told nothing else.

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Answer, ReadOptions, Token};
use cacheguard::node::ClientId;

use super::{Entry, KeyId, Tags, Version};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Answer(Answer),
    Parked(ClientId),
    WrongType,
}

/// What a read got.
#[derive(Debug, Clone, Copy)]
pub struct Reply {
    pub outcome: Outcome,
    pub version: Option<Version>,
    /// `None` without `META`.
    pub fresh: Option<Ms>,
    pub tags: Tags,
    /// Whether the allow-list has the key's id. `None` if there is no list.
    pub listed: Option<bool>,
}

/// What a plain `GET` got.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Got {
    Value(Version),
    Nil,
    Overloaded,
}

/// A command with a token, and what came of it.
#[derive(Debug, Clone, Copy)]
pub struct TokenUse {
    pub key: KeyId,
    pub token: Token,
    pub accepted: bool,
    pub wrote: bool,
}

#[derive(Debug, Clone, Copy)]
pub enum Event {
    /// A command without a token, or an expiry or eviction, has hit the key. It is `announced` if
    /// the server tells the module so.
    Changed {
        key: KeyId,
        entry: Option<Entry>,
        announced: bool,
    },
    /// The module has written the key for a reader or a token.
    Wrote {
        key: KeyId,
        entry: Option<Entry>,
    },
    Held {
        key: KeyId,
        span: Ms,
    },
    Read {
        key: KeyId,
        options: ReadOptions,
        reply: Reply,
    },
    ReadOnly {
        key: KeyId,
        reply: Reply,
    },
    Woken {
        waiter: ClientId,
        answer: Answer,
        version: Option<Version>,
        fresh: Option<Ms>,
        tags: Tags,
    },
    PlainWoken {
        waiter: ClientId,
        got: Got,
        /// `CG.LOADS` would show a load for it.
        leased: bool,
    },
    /// A `CG.INVALIDATE` that had to wait has got OK, or else `TRYAGAIN`.
    Invalidated {
        client: ClientId,
        confirmed: bool,
    },
    /// The server has ended the wait: the connection closed, or `CLIENT UNBLOCK` `answered` it.
    Left {
        waiter: ClientId,
        answered: bool,
    },
    Filled {
        used: TokenUse,
        /// `None` for `CG.FILLNULL`.
        version: Option<Version>,
        /// Neither `maxmemory` nor `max-null-markers` stood in the way.
        room: bool,
        /// Whether the allow-list had the id, before and after.
        listed: [Option<bool>; 2],
    },
    Failed(TokenUse),
    Released(TokenUse),
    Passed(TokenUse),
    /// `CG.DROPLOADS` has covered the key.
    LoadsDropped(KeyId),
    Renewed {
        used: TokenUse,
        lease: Option<Ms>,
    },
    Closed(u64),
    RoleChanged {
        primary: bool,
    },
    /// The timer has fired during a pause of writes.
    Paused,
    /// The timer has nothing more to do just now.
    Settled,
}
