//! `CG.POLL`, and what a reply says to a reader that has an inbox.

use super::waiters::{self, Wait};
use super::{Host, InboxMeta};
use crate::engine::inbox::{InboxId, Mail, NotPrimary, Poll, RequestId};
use crate::engine::time::Ms;
use crate::engine::{Answer, KeyRef, ReadOptions};

/// `INBOX` and `KEEP`.
#[derive(Debug, Clone, Copy)]
pub struct Recipient {
    pub inbox: InboxId,
    pub keep: Option<Ms>,
}

impl Recipient {
    /// Makes a read the request `number`, which is one query with those from `first` on. Until the
    /// inbox is polled, only the connection that asks can show that the client has gone.
    pub fn number(
        &self,
        host: &impl Host,
        (number, first): (u64, Option<u64>),
        connection: u64,
        options: ReadOptions,
    ) -> ReadOptions {
        let (engine, inbox) = (&host.node().engine, self.inbox);
        let request = RequestId { inbox, number };
        let sibling = first.and_then(|first| engine.token_of_same_load(request, first));
        let unpolled = engine.epoch(inbox).is_none();
        ReadOptions {
            request: Some(request),
            wants_copy: self.keep.is_some(),
            within: sibling.or(options.within),
            connection: options.connection.or(unpolled.then_some(connection)),
            ..options
        }
    }

    /// With `KEEP`, the server promises to report the key's next change, and `fresh` is cut to the
    /// time for which it does.
    #[inline(never)]
    pub(super) fn meta(
        &self,
        host: &impl Host,
        key: KeyRef,
        answer: Answer,
        fresh: Ms,
    ) -> (Ms, InboxMeta) {
        // None of this gives the timer work.
        let engine = &mut host.node().engine;
        let fresh = self.keep.map_or(fresh, |keep| {
            engine.keep_copy(host.mono(), key, self.inbox, keep.min(fresh))
        });
        let meta = InboxMeta {
            epoch: engine.epoch(self.inbox),
            placed: engine.took_place(answer),
        };
        (fresh, meta)
    }
}

/// Replies, or parks the client.
pub fn poll(host: &impl Host, poll: &Poll) -> Result<(), NotPrimary> {
    let may_wait = poll.wait > 0 && host.may_block();
    let wait = if may_wait { poll.wait } else { 0 };
    let polled = (host.engine()).poll_inbox(host.mono(), &Poll { wait, ..*poll })?;
    if let Some(earlier) = polled.displaced {
        waiters::send_mail(host, earlier, Mail::default());
    }
    match polled.mail {
        Ok(mail) => host.reply_mail(&mail),
        Err(waiter) => waiters::park(host, waiter, Wait::Poll(poll.inbox)),
    }
    Ok(())
}
