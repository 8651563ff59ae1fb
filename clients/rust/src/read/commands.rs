//! The commands that a read sends for one key, up to its answer or its lease.

use std::pin::pin;
use std::time::Duration;

use redis::Cmd;
use tokio::time::sleep;

use super::{Call, Response};
use crate::adapters::Role;
use crate::guard::Core;
use crate::inbox::Request;
use crate::local::now;
use crate::protocol::{Reply, Status};
use crate::stats::Count;
use crate::{BoxError, Error, Options};

/// The server refuses a longer `WAIT`, and a reader with more time simply asks again.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);
/// After `busy`. It doubles up to what the server asks for, since a new inbox opens much sooner.
const FIRST_PAUSE: Duration = Duration::from_millis(4);

/// The options of a `CG.GET`.
#[derive(Clone, Copy)]
pub(super) struct Asking<'a> {
    pub within: Option<&'a str>,
    /// The first request of the same query.
    pub load: Option<u64>,
    pub waits: bool,
    pub refreshes: bool,
}

impl Core {
    /// `CG.READ`.
    pub(super) async fn look_up(&self, key: &str, options: &Options, is_nested: bool) -> Response {
        let mut command = self.read_command("CG.READ", key, options);
        let keep = self.keep_option(key, options).filter(|_| !is_nested);
        if let Some(keep) = keep {
            command.arg(("INBOX", self.inbox.name(), keep));
        } else if is_nested {
            command.arg("META");
        }
        // A replica reports no changes. It may also lag, and what a loader reads is stored again.
        let role = if keep.is_some() || is_nested {
            Role::Primary
        } else {
            Role::Any
        };
        self.exchange(key, &command, role, options, keep.is_some())
            .await
    }

    /// Deletes a value that the codec has refused.
    pub(super) async fn delete(&self, key: &str, source: BoxError) -> Result<(), Error> {
        let (_writing, command) = (self.writing_key(key), self.command("CG.DEL", key));
        let deleted = self.send(key, &command, Duration::MAX).await;
        self.count(Count::DecodeErrors);
        self.report(Error::Codec {
            key: key.to_owned(),
            source,
        });
        deleted.map(drop)
    }

    /// `KEEP`, if the key may have a local copy. Only the server can judge a caller or a signature.
    pub(super) fn keep_option(&self, key: &str, options: &Options) -> Option<(&'static str, u64)> {
        let store = self.local.as_ref().filter(|_| options.is_plain(key))?;
        Some(("KEEP", store.ttl_ms))
    }

    /// `CG.READ` or `CG.GET`, with the options that both take.
    fn read_command(&self, name: &str, key: &str, options: &Options) -> Cmd {
        let mut command = self.command(name, key);
        command.arg(options.caller.as_ref().map(|name| ("CALLER", name)));
        command.arg(options.signatures.get(key).map(|sig| ("SIG", sig)));
        command
    }

    async fn exchange(
        &self,
        key: &str,
        command: &Cmd,
        role: Role,
        options: &Options,
        keeps: bool,
    ) -> Response {
        let (stored_key, sent) = (self.stored_key(key), keeps.then(now));
        let reply = pin!(async {
            let reply = self.adapter.send(&stored_key, command, role).await;
            Reply::parse(reply.map_err(Error::from_redis)?)
        });
        let response = self.through_breaker(key, options.timeout, reply).await;
        if let (Response::Reply(reply), Some(sent)) = (&response, sent) {
            if reply.watch.epoch.is_none() {
                self.start_polling(&stored_key);
            } else if matches!(reply.status, Status::Fresh) {
                self.keep(key, &reply.value, &reply.meta.tags, reply.watch, sent);
            }
        }
        response
    }
}

impl Call {
    /// `CG.GET`. One that waits is sent until it has an answer, and gives neither `busy` nor `queued`.
    pub(super) async fn ask(
        &self,
        mut request: Request,
        asking: Asking<'_>,
    ) -> (Response, Request) {
        let (core, options) = (&self.core, &self.options);
        let keep = core
            .keep_option(&request.key, options)
            .filter(|_| self.outer.is_none());
        let (mut has_waited, mut pause) = (false, FIRST_PAUSE);
        loop {
            let wait = asking.waits.then(|| self.time_left().min(LONGEST_WAIT));
            let mut command = core.read_command("CG.GET", &request.key, options);
            command
                .arg(("INBOX", core.inbox.name(), "REQUEST", request.number, keep))
                .arg(wait.map(|wait| ("WAIT", wait.as_millis() as u64)))
                .arg(asking.load.map(|first| ("LOAD", first)))
                .arg(asking.within.map(|token| ("WITHIN", token)))
                .arg(asking.refreshes.then_some("REFRESH"));
            let answer = request.open();
            let (key, keeps) = (&request.key, keep.is_some());
            let response = match core.check_open() {
                Ok(()) => (core.exchange(key, &command, Role::Primary, options, keeps)).await,
                Err(closed) => Response::Failed(closed),
            };
            let Response::Reply(mut reply) = response else {
                // A cancellation would fail too. If there is a lease, the polls will list it.
                request.is_open = false;
                return (response, request);
            };
            request.is_polled = core.inbox.epoch(reply.watch.epoch).is_some();
            if !request.is_polled {
                core.start_polling(&core.stored_key(&request.key));
            }
            core.note_if_found(&reply);
            if matches!(reply.status, Status::Queued) {
                if !std::mem::replace(&mut has_waited, true) {
                    core.count(Count::Waits);
                }
                match request.answer(reply.watch.epoch, answer).await {
                    Some(answer) => reply = answer,
                    None => continue,
                }
            }
            request.hear(&reply);
            match reply.status {
                Status::Busy(hint) if asking.waits => {
                    sleep(pause.min(hint)).await;
                    pause = pause.saturating_mul(2);
                }
                _ => return (Response::Reply(reply), request),
            }
        }
    }
}
