//! A token that is renewed while it is held, and handed back if it is dropped.

use std::time::Duration;

use redis::Cmd;
use tokio::runtime::Handle;
use tokio::task::AbortHandle;
use tokio::time::{Instant, sleep};

use crate::Error;
use crate::options::DEFAULT_TIMEOUT;
use crate::state::Core;
use crate::transport::Origin;

/// The policy's `LEASE` is not known here, so the first renewal comes early and names its own time.
const FIRST_RENEWAL: Duration = Duration::from_millis(200);
const RENEWAL_INTERVAL: Duration = Duration::from_secs(1);
const RENEWED_FOR: Duration = Duration::from_secs(3);

pub(crate) struct Lease {
    pub key: String,
    pub token: String,
    /// When the `CG.GET` that won it was sent.
    pub asked: Instant,
    core: Core,
    /// The lease is `BOUND` to this connection. It is `None` once the token has been ended.
    origin: Option<Origin>,
    renewals: AbortHandle,
    /// A future can be dropped outside its runtime.
    runtime: Handle,
}

impl Lease {
    pub fn new(core: &Core, key: &str, token: String, asked: Instant, origin: Origin) -> Self {
        let renewals = tokio::spawn(renew(core.clone(), key.to_owned(), token.clone()));
        Self {
            key: key.to_owned(),
            token,
            asked,
            core: core.clone(),
            origin: Some(origin),
            renewals: renewals.abort_handle(),
            runtime: Handle::current(),
        }
    }

    /// The start of a command that takes this key and token.
    pub fn command(&self, name: &str) -> Cmd {
        let mut command = self.core.command(name, &self.key);
        command.arg(&self.token);
        command
    }

    /// Sends the command that ends the token, and says whether it replied 1. After an error the
    /// token is handed back.
    pub async fn end(mut self, command: &Cmd) -> Result<bool, Error> {
        self.renewals.abort();
        let reply = self.core.send(&self.key, command, DEFAULT_TIMEOUT).await?;
        if let Some(origin) = self.origin.take() {
            origin.reuse();
        }
        Ok(reply == redis::Value::Int(1))
    }

    /// As dropping it, but the place is free when this returns.
    pub async fn release(self) {
        let command = self.command("CG.RELEASE");
        // The next command meets the same error, and its reader hears of it.
        let _ = self.end(&command).await;
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewals.abort();
        let Some(origin) = self.origin.take() else {
            return;
        };
        let (core, command) = (self.core.clone(), self.command("CG.RELEASE"));
        let key = std::mem::take(&mut self.key);
        let release = async move {
            // If this fails, the lease ends with its connection or its time.
            if core.send(&key, &command, DEFAULT_TIMEOUT).await.is_ok() {
                origin.reuse();
            }
        };
        self.core.background.spawn_on(release, &self.runtime);
    }
}

/// It goes on after a reply of 0, since a void token keeps its place only while it is renewed.
async fn renew(core: Core, key: String, token: String) {
    let granted = Instant::now();
    sleep(FIRST_RENEWAL).await;
    loop {
        let left = core.settings.max_load.saturating_sub(granted.elapsed());
        if left.as_millis() == 0 {
            return;
        }
        let mut command = core.command("CG.RENEW", &key);
        command.arg((&token, left.min(RENEWED_FOR).as_millis()));
        // A renewal that fails costs at most a second loader.
        let _ = tokio::join!(
            core.send(&key, &command, RENEWAL_INTERVAL),
            sleep(RENEWAL_INTERVAL)
        );
    }
}
