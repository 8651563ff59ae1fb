//! The rules of one read, of a key or of a page: events in, actions out, no I/O and no clock.
//!
//! A read looks its keys up, asks for those that are missing, loads those that fall to it, and
//! waits for the rest. It never waits while it holds a lease, so two pages that need each other's
//! keys both go on.

use std::mem;

use crate::protocol::{Inherited, Reply, Status};
use crate::{BoxError, Error, Outcome};

/// How often a reader pauses while another replaces a value that cannot be decoded.
const UNDECODABLE_PAUSES: u32 = 50;

/// What came of a command for one key.
pub(crate) enum Response {
    Reply(Reply),
    Failed(Error),
    /// The key's primary is down, and the guard may load without it.
    Down,
}

/// What the codec made of a reply's value.
pub(super) enum Found {
    Nothing,
    Value,
    Undecodable(BoxError),
}

/// What the driver does next. The numbers are indexes of keys.
#[derive(Debug)]
pub(super) enum Action {
    /// `CG.READ`.
    LookUp(Vec<usize>),
    /// `CG.GET`, as one query.
    Ask(Vec<usize>),
    /// `CG.GET` with `WAIT`, until it has an answer.
    Wait(usize),
    /// Hands these leases back.
    Release(Vec<usize>),
    /// Deletes values that cannot be decoded, and hands their leases back.
    Delete(Vec<(usize, BoxError)>),
    Load(Vec<usize>),
    LoadWithoutRedis(Vec<usize>),
    /// Gives another reader time to replace a value that cannot be decoded.
    Pause,
    Finish,
}

/// What one key's error means for the others.
#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum Errors {
    /// Leases that were won are still used, but nothing is waited for.
    #[default]
    EndTheRead,
    StayWithTheirKey,
}

pub(super) struct Key {
    pub name: String,
    step: Step,
    /// Set while a stale value is kept, to serve if no newer one can be had.
    stale: Option<Inherited>,
    /// Its value cannot be decoded. The reader that wins a refresh deletes it for all.
    pub is_undecodable: bool,
    /// A read deletes such a value only once.
    was_deleted: bool,
    was_looked_up: bool,
}

enum Step {
    LookUp,
    Ask,
    /// Another reader has it.
    Busy,
    Load,
    LoadWithoutRedis,
    Delete(BoxError),
    Done(Answer),
}

pub(super) type Answer = Result<(Outcome, Inherited), Error>;

pub(super) struct Rules {
    pub keys: Vec<Key>,
    errors: Errors,
    /// Whether the keys may be on several primaries, each of which would give a place of its own.
    is_spread: bool,
    /// Whether a key has been asked for alone since the last load or wait.
    one_went: bool,
    /// The key whose token the others are asked `WITHIN`. The driver takes it with the leases.
    pub within: Option<usize>,
    /// The keys that got a lease since the last action, and whether each took a place.
    granted: Vec<(usize, bool)>,
    pauses: u32,
}

impl Rules {
    pub fn new(names: Vec<String>, errors: Errors, is_spread: bool) -> Self {
        let keys = names.into_iter().map(|name| Key {
            name,
            step: Step::LookUp,
            stale: None,
            is_undecodable: false,
            was_deleted: false,
            was_looked_up: false,
        });
        Self {
            keys: keys.collect(),
            errors,
            is_spread,
            one_went: false,
            within: None,
            granted: Vec::new(),
            pauses: 0,
        }
    }

    /// Begins with `CG.GET`, since the keys are probably missing.
    pub fn skip_look_up(&mut self) {
        self.keys.iter_mut().for_each(|key| key.step = Step::Ask);
    }

    pub fn next(&mut self) -> Action {
        let granted = mem::take(&mut self.granted);
        let mut placed = granted.iter().filter(|(_, placed)| *placed);
        if let Some(&(kept, _)) = placed.next() {
            self.within = Some(kept);
            self.ask_busy_keys_again();
            // One query needs one place. Any other lease may share a surplus one, so all are
            // handed back, and asked for within the first.
            if placed.next().is_some() {
                let others = granted.iter().map(|&(index, _)| index);
                let others: Vec<_> = others.filter(|&index| index != kept).collect();
                others.iter().for_each(|&i| self.keys[i].step = Step::Ask);
                return Action::Release(others);
            }
        }
        if let Some(keys) = self.at(|step| matches!(step, Step::LookUp)) {
            return Action::LookUp(keys);
        }
        if let Some(mut keys) = self.at(|step| matches!(step, Step::Ask)) {
            let open = self.keys.iter().filter(|key| key.is_open());
            if open.count() == 1 && !self.has_failed() {
                return Action::Wait(keys[0]);
            }
            // The first goes alone, so that the others can share its place.
            if self.is_spread && self.within.is_none() && !mem::replace(&mut self.one_went, true) {
                keys.truncate(1);
            }
            return Action::Ask(keys);
        }
        self.one_went = false;
        if let Some(keys) = self.at(|step| matches!(step, Step::Delete(_))) {
            let delete = |index: usize| match mem::replace(&mut self.keys[index].step, Step::Ask) {
                Step::Delete(cause) => Some((index, cause)),
                _ => None,
            };
            return Action::Delete(keys.into_iter().filter_map(delete).collect());
        }
        if let Some(keys) = self.at(|step| matches!(step, Step::Load)) {
            self.ask_busy_keys_again();
            return Action::Load(keys);
        }
        if let Some(keys) = self.at(|step| matches!(step, Step::LoadWithoutRedis)) {
            return Action::LoadWithoutRedis(keys);
        }
        let busy = self.at(|step| matches!(step, Step::Busy));
        let Some(&[first, ..]) = busy.as_deref().filter(|_| !self.has_failed()) else {
            return Action::Finish;
        };
        self.ask_busy_keys_again();
        if self.keys[first].is_undecodable {
            self.pauses += 1;
            return Action::Pause;
        }
        Action::Wait(first)
    }

    /// Takes the response to a key's `CG.READ`.
    pub fn looked_up(&mut self, index: usize, response: Response, found: Found) {
        self.keys[index].was_looked_up = true;
        self.heard(index, response, found);
    }

    /// Takes the response to any command for a key.
    pub fn heard(&mut self, index: usize, response: Response, found: Found) {
        match response {
            Response::Reply(reply) => self.replied(index, reply, found),
            Response::Failed(Error::Closed) => self.answer(index, Err(Error::Closed)),
            // `CG.READ` works where `CG.GET` does not, as on a replica or while writes are refused.
            _ if !self.keys[index].was_looked_up => self.keys[index].step = Step::LookUp,
            Response::Failed(error) if !error.is_refused_write() => self.answer(index, Err(error)),
            _ if self.serve_stale(index) => {}
            _ => self.keys[index].step = Step::LoadWithoutRedis,
        }
    }

    fn replied(&mut self, index: usize, reply: Reply, found: Found) {
        let Reply { status, meta, .. } = reply;
        let key = &mut self.keys[index];
        key.stale = matches!(found, Found::Value).then(|| meta.clone());
        let is_undecodable = matches!(found, Found::Undecodable(_));
        let was_undecodable = mem::replace(&mut key.is_undecodable, is_undecodable);
        let name = || key.name.clone();
        key.step = match (status, found) {
            (Status::Ask, _) => Step::Ask,
            (_, Found::Undecodable(source)) if key.was_deleted => Step::Done(Err(Error::Codec {
                key: name(),
                source,
            })),
            (status, Found::Undecodable(cause))
                if matches!(status, Status::Lease { .. }) || self.pauses >= UNDECODABLE_PAUSES =>
            {
                (key.was_deleted, key.is_undecodable) = (true, false);
                Step::Delete(cause)
            }
            (_, Found::Undecodable(_)) if was_undecodable => Step::Busy,
            (_, Found::Undecodable(_)) => Step::Ask,
            // Another reader has replaced it meanwhile, so the refresh is handed back.
            (Status::Lease { .. }, Found::Value) if was_undecodable => {
                Step::Done(Ok((Outcome::Hit, meta)))
            }
            (Status::Lease { placed, .. }, _) => {
                self.granted.push((index, placed));
                self.within.get_or_insert(index);
                Step::Load
            }
            (Status::Busy(_) | Status::Queued, _) => Step::Busy,
            (Status::Failed(retry_after), _) => Step::Done(Err(Error::LoadFailed {
                key: name(),
                retry_after,
            })),
            (Status::Rejected(reason), _) => Step::Done(Err(Error::Rejected {
                key: name(),
                reason,
            })),
            (_, Found::Nothing) => Step::Done(Ok((Outcome::Null, meta))),
            (Status::Fresh, _) => Step::Done(Ok((Outcome::Hit, meta))),
            (Status::Stale, _) => Step::Done(Ok((Outcome::Stale, meta.short_lived()))),
        };
    }

    /// Ends a key, as when it has been loaded.
    pub fn answer(&mut self, index: usize, answer: Answer) {
        self.keys[index].step = Step::Done(answer);
    }

    /// Ends a key with its stale value, and says whether it had one.
    pub fn serve_stale(&mut self, index: usize) -> bool {
        let stale = self.keys[index].stale.take();
        let answer = stale.map(|meta| Ok((Outcome::Stale, meta.short_lived())));
        answer.map(|answer| self.answer(index, answer)).is_some()
    }

    /// The deadline has passed. Says whether stale values have answered all the open keys.
    pub fn time_out(&mut self) -> bool {
        (0..self.keys.len()).all(|index| !self.keys[index].is_open() || self.serve_stale(index))
    }

    fn ask_busy_keys_again(&mut self) {
        let busy = self
            .keys
            .iter_mut()
            .filter(|key| matches!(key.step, Step::Busy));
        busy.for_each(|key| key.step = Step::Ask);
    }

    fn has_failed(&self) -> bool {
        let failed = |key: &Key| matches!(&key.step, Step::Done(Err(e)) if !e.means_absent());
        self.errors == Errors::EndTheRead && self.keys.iter().any(failed)
    }

    /// The keys that are at such a step, if there are any.
    fn at(&self, wanted: impl Fn(&Step) -> bool) -> Option<Vec<usize>> {
        let indexes = (0..self.keys.len()).filter(|&index| wanted(&self.keys[index].step));
        Some(indexes.collect::<Vec<_>>()).filter(|indexes| !indexes.is_empty())
    }
}

impl Key {
    pub fn is_open(&self) -> bool {
        !matches!(self.step, Step::Done(_))
    }

    pub fn has_stale_value(&self) -> bool {
        self.stale.is_some()
    }

    /// Gives its name, and its answer if it has one.
    pub fn finish(self) -> (String, Option<Answer>) {
        match self.step {
            Step::Done(answer) => (self.name, Some(answer)),
            _ => (self.name, None),
        }
    }
}
