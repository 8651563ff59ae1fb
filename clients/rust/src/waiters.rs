//! Merges the readers of a busy key: one waits for the server, and the others follow it.

use std::collections::HashMap;
use std::sync::Mutex;

use tokio::sync::watch;
use tokio::time::Instant;

use crate::lock;
use crate::protocol::Reply;

/// A reply, and when the command that led to it was sent.
type Published = Option<(Instant, Reply)>;

#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<String, watch::Sender<Published>>>);

/// Held by the one reader that waits for the server. Dropping it lets a follower take over.
pub(crate) struct Leader<'a> {
    waiters: &'a Waiters,
    key: &'a str,
}

/// Hears the answers that other readers of the key get.
pub(crate) struct Answers(watch::Receiver<Published>);

pub(crate) enum Heard {
    Answer(Reply),
    /// It was asked for before this reader came, so it may lack a write that the reader has seen.
    TooOld,
    LeaderLeft,
}

impl Waiters {
    pub fn join<'a>(&'a self, key: &'a str) -> (Option<Leader<'a>>, Answers) {
        let mut keys = lock(&self.0);
        if let Some(sender) = keys.get(key) {
            return (None, Answers(sender.subscribe()));
        }
        let (sender, receiver) = watch::channel(None);
        keys.insert(key.to_owned(), sender);
        (Some(Leader { waiters: self, key }), Answers(receiver))
    }

    pub fn publish(&self, key: &str, asked: Instant, reply: impl FnOnce() -> Reply) {
        let sender = lock(&self.0).get(key).cloned();
        if let Some(sender) = sender {
            sender.send_replace(Some((asked, reply())));
        }
    }
}

impl Drop for Leader<'_> {
    fn drop(&mut self) {
        lock(&self.waiters.0).remove(self.key);
    }
}

impl Answers {
    pub async fn next(&mut self, arrived: Instant) -> Heard {
        if self.0.changed().await.is_err() {
            return Heard::LeaderLeft;
        }
        match &*self.0.borrow_and_update() {
            Some((asked, reply)) if *asked > arrived => Heard::Answer(reply.clone()),
            _ => Heard::TooOld,
        }
    }
}
