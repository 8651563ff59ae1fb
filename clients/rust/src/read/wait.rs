//! Waiting for a busy key: in the server if a connection is free, and otherwise in the process.

use std::time::Duration;

use futures_util::future::join;
use tokio::time::{Instant, sleep};

use super::{Read, Response};
use crate::Error;
use crate::lease::Lease;
use crate::load::Call;
use crate::protocol::{Reply, Status};
use crate::transport::{Role, Shard};
use crate::waiters::{Answers, Heard};

/// A queued reader looks its key up after this long, and then at doubling intervals. The queue may
/// be held up by other keys while another process fills this one.
const FIRST_LOOK: Duration = Duration::from_secs(1);
const PAUSE_AFTER_ERROR: Duration = Duration::from_millis(50);
/// The server refuses a longer `WAIT`, and a reader with more time simply sends another.
const LONGEST_WAIT: Duration = Duration::from_secs(24 * 3600);

enum Waited {
    /// A response, and when its command was sent.
    Got(Instant, Response),
    /// Another reader's answer.
    Heard(Reply),
    AskAgainIn(Duration),
}

impl Read<'_> {
    pub(super) async fn wait(&mut self, index: usize, pause: Duration) -> Result<(), Error> {
        let waiter = Waiter {
            call: &self.call,
            key: &self.keys[index].name,
            within: self.within(),
        };
        let closed = &self.call.core.closed;
        let waited = closed.run_until_cancelled(waiter.wait(pause)).await;
        match waited.ok_or(Error::Closed)? {
            Waited::Got(_, response) => self.apply(index, response),
            Waited::Heard(reply) => self.apply(index, Some(Ok((reply, None)))),
            Waited::AskAgainIn(pause) => sleep(pause).await,
        }
        Ok(())
    }
}

struct Waiter<'a> {
    call: &'a Call,
    key: &'a str,
    within: Option<&'a str>,
}

impl Waiter<'_> {
    async fn wait(self, pause: Duration) -> Waited {
        let waiters = &self.call.core.waiters;
        let mut took_over = false;
        loop {
            let (leader, mut answers) = waiters.join(self.key);
            if leader.is_some() {
                let waited = self.lead(&mut answers, pause, took_over).await;
                // A rejection or an error may be this caller's alone.
                if let Waited::Got(asked, Some(Ok((reply, None)))) = &waited
                    && matches!(
                        reply.status,
                        Status::Fresh | Status::Stale | Status::Failed(_)
                    )
                {
                    waiters.publish(self.key, *asked, || reply.clone());
                }
                return waited;
            }
            // The leader may be waiting for the very place that this read's outer load has.
            if self.is_nested() {
                self.pause(&mut answers, pause).await;
                return Waited::AskAgainIn(Duration::ZERO);
            }
            loop {
                match answers.next(self.call.arrived).await {
                    Heard::Answer(reply) => return Waited::Heard(reply),
                    Heard::TooOld => {}
                    Heard::LeaderLeft => break,
                }
            }
            took_over = true;
        }
    }

    async fn lead(&self, answers: &mut Answers, pause: Duration, took_over: bool) -> Waited {
        let core = &self.call.core;
        let shard = core.transport.shard(&core.stored_key(self.key));
        let Some(connections) = &shard.wait_connections else {
            let pause = if took_over { Duration::ZERO } else { pause };
            return self.poll(answers, pause).await;
        };
        let (_permit, queued_at) = match connections.try_acquire() {
            Ok(permit) => (Some(permit), None),
            Err(_) if self.is_nested() => {
                self.pause(answers, pause).await;
                return Waited::AskAgainIn(Duration::ZERO);
            }
            Err(_) => {
                let queued_at = Instant::now();
                tokio::select! {
                    biased;
                    permit = connections.acquire() => (permit.ok(), Some(queued_at)),
                    waited = self.answered_meanwhile(answers, took_over) => return waited,
                }
            }
        };
        if core.is_down(self.key) {
            return Waited::AskAgainIn(Duration::ZERO);
        }
        tokio::select! {
            waited = self.wait_in_server(&shard, queued_at) => waited.unwrap_or_else(|error| {
                if error.is_temporary() {
                    Waited::AskAgainIn(PAUSE_AFTER_ERROR)
                } else {
                    Waited::Got(Instant::now(), Some(Err(error)))
                }
            }),
            () = core.wait_until_down(self.key, self.call.options.timeout) => {
                Waited::AskAgainIn(Duration::ZERO)
            }
        }
    }

    /// For a reader in the queue: returns if its key is answered without a wait of its own.
    async fn answered_meanwhile(&self, answers: &mut Answers, look_at_once: bool) -> Waited {
        let mut interval = FIRST_LOOK;
        let mut pause = if look_at_once {
            Duration::ZERO
        } else {
            interval
        };
        loop {
            if let Some(reply) = self.pause(answers, pause).await {
                return Waited::Heard(reply);
            }
            // `CG.READ` wins no lease, so it overtakes nobody.
            let asked = Instant::now();
            match self.call.look_up(self.key, Role::Primary).await {
                Some(Ok((reply, _))) if matches!(reply.status, Status::Ask) => {}
                response => return Waited::Got(asked, response),
            }
            interval = interval.saturating_mul(2);
            pause = interval;
        }
    }

    /// Dropping this closes its connection, which ends the wait and frees any lease just won.
    async fn wait_in_server(
        &self,
        shard: &Shard,
        queued_at: Option<Instant>,
    ) -> Result<Waited, Error> {
        let core = &self.call.core;
        let stored_key = core.stored_key(self.key);
        let opened = join(
            shard.wait_order.lock(),
            core.transport.dedicated(&stored_key),
        );
        let (turn, connection) = opened.await;
        // If the server is down, asking again finds that out. If it is full, the reader polls.
        let Ok(mut connection) = connection else {
            return Ok(Waited::AskAgainIn(PAUSE_AFTER_ERROR));
        };
        // One long wait, since a second would go to the back of the server's queue.
        let wait = self.call.time_left().min(LONGEST_WAIT);
        let mut command = self.call.get_command(self.key, self.within);
        command.arg(("WAIT", wait.as_millis()));
        command.arg(queued_at.map(|at| ("WAITED", at.elapsed().as_millis())));
        core.count(|stats| &mut stats.waits);
        let asked = Instant::now();
        let (reply, ()) = join(connection.send(&command), async { drop(turn) }).await;
        let (reply, token) = Reply::parse(reply?)?;
        let origin = connection.into_origin();
        let lease = match token {
            Some(token) => Some(Lease::new(core, self.key, token, asked, origin)),
            None => {
                origin.reuse();
                None
            }
        };
        Ok(match reply.status {
            Status::Busy(pause) => Waited::AskAgainIn(pause),
            _ => Waited::Got(asked, Some(Ok((reply, lease)))),
        })
    }

    /// For a guard that has no connections of its own.
    async fn poll(&self, answers: &mut Answers, mut pause: Duration) -> Waited {
        loop {
            if let Some(reply) = self.pause(answers, pause).await {
                return Waited::Heard(reply);
            }
            let (asked, command) = (Instant::now(), self.call.get_command(self.key, self.within));
            let response = self.call.get(self.key, command).await;
            match response.as_ref().and_then(|r| r.as_ref().ok()) {
                Some((
                    Reply {
                        status: Status::Busy(hint),
                        ..
                    },
                    _,
                )) => pause = *hint,
                _ => return Waited::Got(asked, response),
            }
        }
    }

    /// Ends early if another reader of the key has news. A nested read must ask for itself, in
    /// order to get the value's tags.
    async fn pause(&self, answers: &mut Answers, pause: Duration) -> Option<Reply> {
        if pause.is_zero() {
            return None;
        }
        match tokio::time::timeout(pause, answers.next(self.call.arrived)).await {
            Ok(Heard::Answer(reply)) if !self.is_nested() => Some(reply),
            _ => None,
        }
    }

    fn is_nested(&self) -> bool {
        self.call.outer.is_some()
    }
}
