//! The loop that polls one primary.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use redis::aio::MultiplexedConnection;
use redis::{Value, cmd};
use tokio::time::sleep;

use super::Epoch;
use crate::adapters::{Node, connect};
use crate::error::within;
use crate::guard::{Core, MAX_DURATION};
use crate::local::{Time, after, now};
use crate::protocol::{News, Status};
use crate::{Error, lock};

/// How long the server may hold a poll.
const POLL: Duration = Duration::from_millis(500);
/// A poll fails after this long. Local copies are used for as long after the last poll that was
/// answered was sent.
const SILENCE: Duration = Duration::from_millis(1500);
/// After a failure. It doubles while polls fail.
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_secs(1);
/// The most that one poll takes.
const MAX_CANCELS: usize = 16_384;

struct PollLoop {
    core: Core,
    node: Arc<Node>,
    epoch: Option<(i64, Arc<Epoch>)>,
    /// The connection of the last poll that was answered. Closing it would end the guard's leases,
    /// so it stays open until another has taken the inbox over.
    holder: Option<MultiplexedConnection>,
    /// The requests to cancel with the next poll.
    unknown: Vec<u64>,
    pause: Duration,
}

impl Core {
    /// Starts the poll loop of the key's primary, unless it runs.
    pub fn start_polling(&self, stored_key: &str) {
        let node = self.has_inbox.then(|| self.adapter.primary(stored_key));
        let Some(node) = node.flatten() else { return };
        lock(&node.poll_loop).start(|| {
            let poll_loop = PollLoop {
                core: self.clone(),
                node: node.clone(),
                epoch: None,
                holder: None,
                unknown: Vec::new(),
                pause: SHORTEST_PAUSE,
            };
            (self.closed.clone()).run_until_cancelled_owned(poll_loop.run())
        });
    }
}

impl PollLoop {
    async fn run(mut self) {
        while self.node.is_primary.load(Ordering::Relaxed) {
            let ended = self.poll_on_a_new_connection().await;
            self.end_epoch();
            // Readers meet an outage themselves, and hear of it.
            match ended {
                Err(error) if error.code() == Some("READONLY") => {
                    self.core.adapter.find_primaries().await;
                }
                Err(e) if e.code().is_some() && !e.is_temporary() => self.report_once(&e),
                _ => {}
            }
            sleep(self.pause).await;
            self.pause = LONGEST_PAUSE.min(self.pause * 2);
        }
    }

    /// Returns when a poll fails, or the guard's commands no longer go to this server.
    async fn poll_on_a_new_connection(&mut self) -> Result<(), Error> {
        let client = self.node.link.open().await?.client.clone();
        let mut connection = connect(&client).await?;
        let renew = (self.core.settings.max_load).clamp(Duration::from_millis(1), MAX_DURATION);
        loop {
            let mut command = cmd("CG.POLL");
            command.arg((
                self.core.inbox.name(),
                POLL.as_millis(),
                "RENEW",
                renew.as_millis(),
            ));
            // Any that are left out are listed as running again.
            self.unknown.truncate(MAX_CANCELS);
            if !self.unknown.is_empty() {
                command.arg(("CANCEL", std::mem::take(&mut self.unknown)));
            }
            let sent = now();
            // An error inside an answer is only that reader's.
            let news = match within(SILENCE, connection.send_packed_command(&command)).await? {
                Value::ServerError(error) => return Err(Error::Redis(error.into())),
                reply => News::parse(reply)?,
            };
            (self.holder, self.pause) = (Some(connection.clone()), SHORTEST_PAUSE);
            if !self.node.is_primary.load(Ordering::Relaxed) || self.node.link.has_left(&client) {
                return Ok(());
            }
            self.apply(news, sent);
        }
    }

    fn apply(&mut self, news: News, sent: Time) {
        if self.epoch.as_ref().is_some_and(|(id, _)| *id != news.epoch) {
            self.end_epoch();
        }
        let (core, inbox) = (&self.core, &self.core.inbox);
        let (_, epoch) = self.epoch.get_or_insert_with(|| {
            let epoch = lock(&inbox.epochs).entry(news.epoch).or_default().clone();
            (news.epoch, epoch)
        });
        if let Some(store) = &core.local {
            let keys = news.changed.iter().filter_map(|it| str::from_utf8(it).ok());
            let keys = keys.filter_map(|key| key.strip_prefix(&core.settings.key_prefix));
            keys.for_each(|key| store.drop_key(key));
        }
        epoch
            .live_until
            .store(after(sent, SILENCE), Ordering::SeqCst);

        for (numbers, reply) in news.answers {
            let is_lease = matches!(&reply, Ok(it) if matches!(it.status, Status::Lease { .. }));
            for number in numbers {
                let reader = lock(&inbox.requests).get_mut(&number).map(Option::take);
                match (reader, &reply) {
                    (Some(Some(reader)), Ok(reply)) => drop(reader.send(reply.clone())),
                    (None, _) if is_lease => self.unknown.push(number),
                    // After an error the reader asks again, and its own client follows or reports it.
                    _ => {}
                }
            }
        }
        let (requests, running) = (lock(&inbox.requests), news.running.into_iter());
        self.unknown
            .extend(running.filter(|it| !requests.contains_key(it)));
    }

    /// Its local copies die, and its queued readers ask again.
    fn end_epoch(&mut self) {
        let Some((id, epoch)) = self.epoch.take() else {
            return;
        };
        lock(&self.core.inbox.epochs).remove(&id);
        epoch.live_until.store(0, Ordering::SeqCst);
        epoch.ended.cancel();
        self.core.local.iter().for_each(|it| it.drop_epoch(&epoch));
    }

    fn report_once(&self, error: &Error) {
        if !(self.core.inbox.refusal_was_reported).swap(true, Ordering::Relaxed) {
            self.core.report(Error::Invalid(format!(
                "readers cannot wait in the server and the local level is off while CG.POLL is \
                 refused (an ACL user needs +cg.poll +cg.cancel): {error}"
            )));
        }
    }
}

impl Drop for PollLoop {
    fn drop(&mut self) {
        self.end_epoch();
    }
}
