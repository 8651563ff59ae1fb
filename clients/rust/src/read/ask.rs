//! `CG.READ`, and the `CG.GET` that does not wait.

use std::mem;
use std::time::Duration;

use futures_util::FutureExt;
use futures_util::future::join_all;
use redis::Cmd;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use super::{Read, Response, Step};
use crate::lease::Lease;
use crate::load::Call;
use crate::protocol::{Reply, ceilings};
use crate::transport::Role;
use crate::{Error, Value};

/// How long a reply is awaited after its reader has gone, in order to hand its token back. A later
/// one's lease ends with its connection, which by then counts as stalled.
const LATE_REPLY: Duration = Duration::from_secs(10);

impl Call {
    pub(super) async fn look_up(&self, key: &str, role: Role) -> Response {
        let core = &self.core;
        let reply = async {
            let (stored_key, command) = (core.stored_key(key), self.command("CG.READ", key));
            let sent = core.transport.send(&stored_key, &command, role).await;
            let (reply, _) = Reply::parse(sent.map_err(Error::from_redis)?.0)?;
            Ok((reply, None))
        };
        core.through_breaker(key, self.options.timeout, reply).await
    }

    /// `BOUND` frees the lease if the connection drops, so a `CG.GET` can be sent again.
    pub(super) fn get_command(&self, key: &str, within: Option<&str>) -> Cmd {
        let mut command = self.command("CG.GET", key);
        command.arg(("BOUND", within.map(|token| ("WITHIN", token))));
        command
    }

    pub(super) async fn get(&self, key: &str, command: Cmd) -> Response {
        let (core, name) = (self.core.clone(), key.to_owned());
        let exchange = async move {
            let (stored_key, asked) = (core.stored_key(&name), Instant::now());
            let sent = core.transport.send(&stored_key, &command, Role::Primary);
            let (reply, origin) = sent.await.map_err(Error::from_redis)?;
            let (reply, token) = Reply::parse(reply)?;
            let lease = token.map(|token| Lease::new(&core, &name, token, asked, origin));
            Ok((reply, lease))
        };
        let reply = async {
            let (mut sender, receiver) = oneshot::channel();
            // In a task of its own, or dropping the read could lose a token that others wait on.
            self.core.background.spawn(async move {
                tokio::select! {
                    reply = exchange => drop(sender.send(reply)),
                    () = async { sender.closed().await; sleep(LATE_REPLY).await } => {}
                }
            });
            receiver.await.unwrap_or(Err(Error::Closed))
        };
        let limit = self.options.timeout;
        self.core.through_breaker(key, limit, reply).await
    }
}

impl Read<'_> {
    /// Answers the keys that the local level has, and sends `CG.READ` for the others.
    pub(super) async fn look_up(&mut self) {
        let call = &*self.call;
        let is_plain = |key: &str| call.outer.is_none() && call.options.is_plain(key);
        call.core.share_the_thread().await;
        for (index, key) in self.keys.iter_mut().enumerate() {
            let keep = |value: Value| self.values.keep_decoded(index, value.as_deref());
            if is_plain(&key.name) && call.core.local_hit(&key.name, keep).is_some() {
                key.step = Step::Done(Ok(()));
            }
        }
        let indexes = self.indexes(|step| matches!(step, Step::Ask));
        // A replica may lag, and what a loader reads is stored again.
        let role = call.outer.as_ref().map_or(Role::Any, |_| Role::Primary);
        let look_ups = indexes.iter().map(|&index| {
            let key = self.keys[index].name.as_str();
            match is_plain(key) {
                true => call
                    .core
                    .look_up_plain(key, call.options.timeout)
                    .left_future(),
                false => call.look_up(key, role).right_future(),
            }
        });
        let responses = join_all(look_ups).await;
        for (index, response) in indexes.into_iter().zip(responses) {
            self.apply(index, response);
        }
    }

    /// Asks for every key that has no answer and no lease, and keeps one place under each ceiling.
    pub(super) async fn ask(&mut self) {
        let is_open = |step: &Step| matches!(step, Step::Ask | Step::Wait(_) | Step::AskToReplace);
        let mut batch = self.indexes(is_open);
        // The first goes alone, so that the others can share its place.
        if batch.len() > 1 && self.leases().next().is_none() {
            let first = batch.remove(0);
            self.get_all(&[first]).await;
        }
        while !batch.is_empty() {
            let shared = self.within().map_or(0, ceilings);
            self.get_all(&batch).await;
            // Those that took a place of their own. All but one ask again, within that one.
            batch.retain(|&index| match &self.keys[index].step {
                Step::Load(lease) => ceilings(&lease.token) > shared,
                _ => false,
            });
            let Some((_, extra)) = batch.split_first() else {
                return;
            };
            let extra = extra.iter().filter_map(|&index| self.take_lease(index));
            let releases: Vec<_> = extra.map(Lease::release).collect();
            join_all(releases).await;
            batch = self.indexes(is_open);
        }
    }

    /// Deletes the values that this reader is to replace, and says whether there were any.
    pub(super) async fn delete_undecodable(&mut self) -> bool {
        let indexes = self.indexes(|step| matches!(step, Step::Delete(..)));
        let call = self.call.clone();
        let mut deletions = Vec::new();
        for &index in &indexes {
            let key = &mut self.keys[index];
            let Step::Delete(lease, source) = mem::replace(&mut key.step, Step::Ask) else {
                continue;
            };
            key.deleted = true;
            let (core, key) = (&call.core, key.name.clone());
            deletions.push(async move {
                let command = core.command("CG.DEL", &key);
                let writing = core.writing_key(&key);
                let deleted = core.send(&key, &command, Duration::MAX).await;
                drop(writing);
                core.count(|stats| &mut stats.decode_errors);
                core.report(Error::Codec { key, source });
                if let Some(lease) = lease {
                    lease.release().await;
                }
                (index, deleted)
            });
        }
        for (index, deleted) in join_all(deletions).await {
            if let Err(error) = deleted {
                self.apply(index, Some(Err(error)));
            }
        }
        !indexes.is_empty()
    }

    /// The token that is under the most ceilings: the oldest such of this read, or the outer load's.
    pub(super) fn within(&self) -> Option<&str> {
        let own = (self.leases()).min_by_key(|l| (usize::MAX - ceilings(&l.token), l.asked));
        let outer = self.call.enclosing().and_then(|o| o.token.as_deref());
        own.map(|lease| lease.token.as_str()).or(outer)
    }

    pub(super) fn take_lease(&mut self, index: usize) -> Option<Lease> {
        match mem::replace(&mut self.keys[index].step, Step::Ask) {
            Step::Load(lease) => Some(lease),
            _ => None,
        }
    }

    fn leases(&self) -> impl Iterator<Item = &Lease> {
        self.keys.iter().filter_map(|key| match &key.step {
            Step::Load(lease) => Some(lease),
            _ => None,
        })
    }

    async fn get_all(&mut self, indexes: &[usize]) {
        let (call, keys, within) = (&self.call, &self.keys, self.within());
        let gets = indexes.iter().map(|&index| {
            let key = &keys[index];
            let mut command = call.get_command(&key.name, within);
            command.arg(matches!(key.step, Step::AskToReplace).then_some("REFRESH"));
            call.get(&key.name, command)
        });
        let responses = join_all(gets).await;
        for (&index, response) in indexes.iter().zip(responses) {
            self.apply(index, response);
        }
    }
}
