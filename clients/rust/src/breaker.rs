//! With `fallback_loads`, keeps readers away from a primary that is down.

use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::Error;
use crate::error::timed_out;
use crate::state::Core;

const PROBE_INTERVAL: Duration = Duration::from_millis(250);

impl Core {
    /// Runs a reader's command unless the key's breaker is open, and opens it on an outage.
    /// `None` means that the reader must do without Redis.
    pub async fn through_breaker<T>(
        &self,
        key: &str,
        read_timeout: Duration,
        command: impl Future<Output = Result<T, Error>>,
    ) -> Option<Result<T, Error>> {
        if !self.fallback.is_enabled() {
            return Some(command.await);
        }
        if self.is_down(key) {
            return None;
        }
        let limit = self.settings.breaker_timeout.min(read_timeout / 2);
        let reply = timeout(limit, command).await;
        match reply.unwrap_or_else(|_| Err(timed_out().into())) {
            Err(error) if error.is_outage() => {
                self.open_breaker(key, error);
                None
            }
            reply => Some(reply),
        }
    }

    pub fn is_down(&self, key: &str) -> bool {
        let shard = self.transport.shard(&self.stored_key(key));
        shard.is_down.load(Ordering::Relaxed)
    }

    /// Returns once the key's primary is down. A connection that waits cannot tell by itself.
    pub async fn wait_until_down(&self, key: &str, read_timeout: Duration) {
        if !self.fallback.is_enabled() {
            return std::future::pending().await;
        }
        loop {
            let interval = self.settings.breaker_timeout.min(read_timeout / 4);
            sleep(interval.max(PROBE_INTERVAL)).await;
            let probe = self.through_breaker(key, read_timeout, self.probe(key));
            if probe.await.is_none() {
                return;
            }
        }
    }

    fn open_breaker(&self, key: &str, cause: Error) {
        let shard = self.transport.shard(&self.stored_key(key));
        if shard.is_down.swap(true, Ordering::Relaxed) {
            return;
        }
        let (core, key) = (self.clone(), key.to_owned());
        let closes = shard.marked_up_when_dropped();
        let probes = async move {
            let _closes = closes;
            loop {
                sleep(PROBE_INTERVAL).await;
                if !core.probe(&key).await.is_err_and(|error| error.is_outage()) {
                    break;
                }
            }
            // Or the first readers would get values that this process has tried to invalidate.
            let _ = timeout(core.settings.breaker_timeout, core.retry_once()).await;
        };
        tokio::spawn(self.closed.clone().run_until_cancelled_owned(probes));
        self.report(cause);
    }

    /// `CG.PEEK` follows a failover, and counts in no statistics.
    async fn probe(&self, key: &str) -> Result<redis::Value, Error> {
        let command = self.command("CG.PEEK", key);
        self.send(key, &command, self.settings.breaker_timeout)
            .await
    }
}
