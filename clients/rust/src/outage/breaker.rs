//! With `fallback_loads`, keeps readers away from a primary that is down.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use tokio::time::{sleep, timeout};

use crate::adapters::Node;
use crate::error::within;
use crate::guard::Core;
use crate::protocol::Reply;
use crate::read::Response;
use crate::{Error, OnDrop};

const PROBE_INTERVAL: Duration = Duration::from_millis(250);

impl Core {
    /// Runs a reader's command unless the key's breaker is open, and opens it on an outage.
    pub async fn through_breaker(
        &self,
        key: &str,
        read_timeout: Duration,
        command: Pin<&mut impl Future<Output = Result<Reply, Error>>>,
    ) -> Response {
        let node = self
            .fallback
            .is_enabled()
            .then(|| self.adapter.primary(&self.stored_key(key)));
        let Some(node) = node.flatten() else {
            return command.await.map_or_else(Response::Failed, Response::Reply);
        };
        if node.is_down.load(Ordering::Relaxed) {
            return Response::Down;
        }
        let limit = self.settings.breaker_timeout.min(read_timeout / 2);
        match within(limit, command).await {
            Err(error) if error.is_outage() => {
                self.open_breaker(node, key, error);
                Response::Down
            }
            reply => reply.map_or_else(Response::Failed, Response::Reply),
        }
    }

    fn open_breaker(&self, node: Arc<Node>, key: &str, cause: Error) {
        if node.is_down.swap(true, Ordering::Relaxed) {
            return;
        }
        let (core, key) = (self.clone(), key.to_owned());
        // However the task ends, as when its runtime stops.
        let closes = OnDrop(move || node.is_down.store(false, Ordering::Relaxed));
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
