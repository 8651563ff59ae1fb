//! The commands of a client that has an inbox.

use cacheguard::engine::inbox::{Epoch, Mail, Poll, RequestId};
use cacheguard::engine::time::{Clock, Ms};
use cacheguard::engine::{Answer, ReadOptions, Token, WriteOptions};
use cacheguard::node::inbox::{self, Recipient};
use cacheguard::node::read::{self, Form, Request};
use cacheguard::node::{ClientId, Host, events, fill};

use super::keyspace::version;
use super::{Fault, KeyId, Outcome, Server, Version};

/// A reply to a request, from its command or through its inbox.
#[derive(Debug, Clone, Copy)]
pub struct Answered {
    pub answer: Answer,
    pub version: Option<Version>,
    pub fresh: Ms,
    pub epoch: Option<Epoch>,
}

/// The reply to a poll.
#[derive(Debug)]
pub struct Letter {
    pub epoch: Epoch,
    pub answers: Vec<(u64, Answered)>,
    pub changed: Vec<KeyId>,
    pub running: Vec<u64>,
}

impl Server {
    /// `client` is that of a parked poll.
    pub(super) fn post(&mut self, client: Option<ClientId>, mail: &Mail) {
        let answers = mail.answers.iter().flat_map(|delivery| {
            let row = delivery.woken.row.as_ref();
            let answered = Answered {
                answer: delivery.woken.answer,
                version: row.and_then(|row| row.value.as_deref().map(version)),
                fresh: 0,
                epoch: Some(mail.epoch),
            };
            (delivery.requests.iter()).map(move |number| (*number, answered))
        });
        let names = &self.keyspace.names;
        let changed = (0..names.len()).filter(|key| mail.changed.contains(&names[*key].name));
        let letter = Letter {
            epoch: mail.epoch,
            answers: answers.collect(),
            changed: changed.collect(),
            running: mail.running.clone(),
        };
        if client.is_none() || self.fault != Some(Fault::LosesWakeUps) {
            self.letters.push((client, letter));
        }
    }

    /// `CG.POLL`. `Err` is the client that it has parked.
    pub fn poll(&mut self, poll: Poll) -> Result<Letter, ClientId> {
        let poll = match self.fault {
            Some(Fault::IgnoresCancelsInPolls) => Poll {
                cancel: &[],
                ..poll
            },
            Some(Fault::RenewsNothing) => Poll {
                renew_for: 0,
                ..poll
            },
            _ => poll,
        };
        let outcome = self.callback(0, |host| {
            inbox::poll(host, &poll).expect("it is a primary");
            host.outcome.get()
        });
        match outcome {
            Some(Outcome::Parked(client)) => Err(client),
            _ => Ok(self.letters.pop().expect("it has replied").1),
        }
    }

    /// `CG.GET ... INBOX`, from a connection that never closes.
    pub fn request(&mut self, key: KeyId, recipient: Recipient, number: u64, wait: Ms) -> Answered {
        let request = Request {
            form: Form {
                meta: true,
                recipient: Some(recipient),
            },
            ..Request::default()
        };
        self.command(key, |host, name| {
            let options = ReadOptions {
                wait,
                ..ReadOptions::default()
            };
            let options = recipient.number(host, (number, None), u64::MAX, options);
            read::get(host, name, &request, &options).expect("it is a string");
            let (Some(Outcome::Answer(answer)), (version, Some(fresh), _)) =
                (host.outcome.get(), host.value.get())
            else {
                panic!("a request has blocked its connection");
            };
            let epoch = host.engine().epoch(recipient.inbox);
            Answered {
                answer,
                version,
                fresh,
                epoch,
            }
        })
    }

    /// `CG.FILL ... KEEP`, or with no version `CG.FILLNULL`.
    pub fn fill_and_keep(
        &mut self,
        (key, token): (KeyId, Token),
        version: Option<Version>,
        recipient: Recipient,
    ) -> fill::Kept {
        let bytes = version.map(Version::to_be_bytes);
        self.command(key, |host, name| {
            let filling = (
                bytes.as_ref().map(|bytes| &bytes[..]),
                &WriteOptions::default(),
            );
            fill::fill_and_keep(host, name, token.text().as_ref(), filling, recipient).unwrap()
        })
    }

    /// `CG.CANCEL`.
    pub fn cancel(&mut self, request: RequestId) {
        self.callback(0, |host| host.engine().cancel(host.mono(), request));
    }

    /// A plain `DEL`, once the node has asked to hear of those.
    pub fn delete_and_tell(&mut self, key: KeyId) {
        self.change_silently(key, None);
        if self.fault != Some(Fault::WithholdsDeletions) {
            self.command(key, |host, name| events::key_changed(host, name));
        }
    }
}
