//! What clients and an observer of the keyspace can see. The oracle is told nothing else.

use cacheguard::engine::time::Ms;
use cacheguard::engine::{Answer, Outcome, Receipt, Terms, Token, WaiterId};

use super::{Entry, KeyId, Version};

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
        terms: Terms,
        outcome: Outcome,
    },
    Woken {
        waiter: WaiterId,
        answer: Answer,
        version: Option<Version>,
    },
    /// The server has ended the wait: the connection closed, or `CLIENT UNBLOCK`.
    Left(WaiterId),
    Filled {
        key: KeyId,
        token: Token,
        /// `None` for `CG.FILLNULL`.
        version: Option<Version>,
        /// Neither `maxmemory` nor `max-null-markers` stood in the way.
        room: bool,
        receipt: Receipt,
    },
    Failed {
        key: KeyId,
        token: Token,
        receipt: Receipt,
    },
    Renewed {
        key: KeyId,
        token: Token,
        lease: Option<Ms>,
        accepted: bool,
    },
    Closed(u64),
    RoleChanged,
    /// The timer has nothing more to do just now.
    Settled,
}
