//! One reader's claim on one key: its place in the server's queue, and then its lease.

use std::time::Duration;

use redis::Cmd;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::time::timeout;

use crate::guard::{Core, DEFAULT_TIMEOUT};
use crate::protocol::{Reply, Status};
use crate::{Error, lock};

/// How long a reader waits before it asks again, if it is queued in an epoch that it does not know.
const UNKNOWN_EPOCH_PAUSE: Duration = Duration::from_millis(50);

/// Dropping it cancels it. If that is lost, the next polls find a number that nobody knows.
pub(crate) struct Request {
    pub key: String,
    pub number: u64,
    pub token: Option<String>,
    /// Whether its token took a place of its own under a ceiling.
    pub is_placed: bool,
    /// Whether its node was being polled when it replied, and so renews its lease.
    pub is_polled: bool,
    /// Whether the server may have queued it, or given it a lease.
    pub is_open: bool,
    core: Core,
    /// A future can be dropped outside its runtime.
    runtime: Handle,
}

impl Request {
    pub fn new(core: &Core, key: &str, number: u64) -> Self {
        Self {
            key: key.to_owned(),
            number,
            token: None,
            is_placed: false,
            is_polled: false,
            is_open: false,
            core: core.clone(),
            runtime: Handle::current(),
        }
    }

    /// Call it before each `CG.GET`, since the answer can overtake the reply.
    pub fn open(&mut self) -> oneshot::Receiver<Reply> {
        let (sender, answer) = oneshot::channel();
        lock(&self.core.inbox.requests).insert(self.number, Some(sender));
        self.is_open = true;
        answer
    }

    /// Takes note of a reply or an answer.
    pub fn hear(&mut self, reply: &Reply) {
        self.is_open = matches!(reply.status, Status::Queued | Status::Lease { .. });
        if let Status::Lease { token, placed } = &reply.status {
            (self.token, self.is_placed) = (Some(token.clone()), *placed);
        }
    }

    /// Waits for the answer to a `queued` in this epoch. `None` means that it must be asked again.
    pub async fn answer(
        &self,
        epoch: Option<i64>,
        answer: oneshot::Receiver<Reply>,
    ) -> Option<Reply> {
        match self.core.inbox.epoch(epoch) {
            Some(epoch) => epoch.ended.run_until_cancelled(answer).await?.ok(),
            None => timeout(UNKNOWN_EPOCH_PAUSE, answer).await.ok()?.ok(),
        }
    }

    /// The start of a command that takes this key and token.
    pub fn command(&self, name: &str) -> Cmd {
        let mut command = self.core.command(name, &self.key);
        command.arg(&self.token);
        command
    }

    /// Sends the command that ends the token. After an error the token is handed back.
    pub async fn end(&mut self, command: &Cmd) -> Result<redis::Value, Error> {
        let reply = self.core.send(&self.key, command, DEFAULT_TIMEOUT).await?;
        self.is_open = false;
        Ok(reply)
    }

    /// As dropping it, but the place is free when this returns.
    pub async fn release(mut self) {
        // The next command meets the same error, and its reader hears of it.
        let _ = self.end(&self.command("CG.RELEASE")).await;
    }
}

impl Drop for Request {
    fn drop(&mut self) {
        lock(&self.core.inbox.requests).remove(&self.number);
        if !self.is_open {
            return;
        }
        let mut command = self.command(self.token.as_ref().map_or("CG.CANCEL", |_| "CG.RELEASE"));
        if self.token.is_none() {
            command.arg((self.core.inbox.name(), self.number));
        }
        let (core, key) = (self.core.clone(), std::mem::take(&mut self.key));
        let cancel = async move { drop(core.send(&key, &command, DEFAULT_TIMEOUT).await) };
        self.core.background.spawn_on(cancel, &self.runtime);
    }
}
