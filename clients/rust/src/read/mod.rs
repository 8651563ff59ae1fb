//! Runs a read: it does what the rules say, and tells them what came of it.

mod age;
mod commands;
mod hit;
mod load;
mod loading;
mod rules;
mod scope;
#[cfg(test)]
mod tests;
mod values;

use std::collections::HashMap;
use std::future::ready;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::join_all;
use futures_util::{FutureExt, TryFutureExt};
use tokio::time::{Instant, sleep, timeout};

use crate::adapters::Adapter;
use crate::guard::{Core, check_duration, check_tags};
use crate::inbox::Request;
use crate::protocol::Inherited;
use crate::stats::Count;
use crate::{BoxError, Codec, Error, Options, Outcome, Value, lock};
pub(crate) use age::Age;
use commands::Asking;
pub(crate) use hit::{FirstLook, Head, decode};
use load::Loader;
use rules::{Action, Found, Rules};
pub(crate) use rules::{Errors, Response};
pub(crate) use scope::Scope;
pub use scope::{add_tags, dont_cache, in_current_load};
use values::{Typed, Values};

/// How long a reader pauses while another replaces a value that cannot be decoded.
const UNDECODABLE_PAUSE: Duration = Duration::from_millis(20);

/// What the application has asked for.
#[derive(Default)]
pub(crate) struct Query {
    /// No key is repeated.
    pub keys: Vec<String>,
    pub tags: HashMap<String, Vec<Vec<u8>>>,
    pub options: Options,
    pub age: Option<Duration>,
    pub errors: Errors,
    pub head: Option<Box<Head>>,
}

/// What one read shares with its loads, of which only a background refresh outlives it.
struct Call {
    core: Core,
    loader: Loader,
    options: Options,
    tags: HashMap<String, Vec<Vec<u8>>>,
    arrived: Instant,
    age: Option<Age>,
    /// The timeout does not count this.
    time_in_loader: Mutex<Duration>,
    /// The load that this read is nested in.
    outer: Option<Arc<Scope>>,
}

struct Read<'a> {
    call: Arc<Call>,
    rules: Rules,
    /// By the index of the key.
    leases: Vec<Option<Request>>,
    values: &'a mut dyn Values,
}

impl Query {
    /// Gives the keys that have an answer, in order: all of them, unless an error ended the read.
    pub async fn read<T: Send + 'static, F>(
        self,
        core: &Core,
        codec: impl Codec<T>,
        loader: impl Fn(Vec<String>) -> F + Send + Sync + 'static,
    ) -> Result<Vec<(String, Result<Option<T>, Error>)>, Error>
    where
        F: Future<Output = Result<HashMap<String, Result<T, BoxError>>, BoxError>> + Send + 'static,
    {
        let mut typed = Typed {
            codec: Arc::new(codec),
            values: self.keys.iter().map(|_| None).collect(),
        };
        let loader = typed.encoding(loader);
        let keys = self.start(core, loader, &mut typed)?.finish().await?;
        let answers = keys.into_iter().zip(typed.values);
        let answers = answers.filter_map(|((key, end), value)| Some((key, end?.map(|()| value))));
        Ok(answers.collect())
    }

    fn start<'a>(
        self,
        core: &Core,
        loader: Loader,
        values: &'a mut dyn Values,
    ) -> Result<Read<'a>, Error> {
        core.check_open()?;
        check_duration("ttl", self.options.ttl)?;
        check_tags(self.tags.values().flatten())?;
        let outer = Scope::current();
        let is_loading = |key: &&String| outer.as_ref().is_some_and(|o| o.is_loading(core, key));
        if let Some(key) = self.keys.iter().find(is_loading) {
            return Err(Error::RecursiveLoad { key: key.clone() });
        }
        // Whatever the answer, since the outer value may be built from a rejection or a failure.
        add_tags(self.tags.values().flatten());
        let arrived = self
            .head
            .as_ref()
            .map_or_else(Instant::now, |head| head.arrived);
        let is_spread = !matches!(core.adapter, Adapter::Server(_));
        let mut read = Read {
            leases: self.keys.iter().map(|_| None).collect(),
            rules: Rules::new(self.keys, self.errors, is_spread),
            call: Arc::new(Call {
                core: core.clone(),
                loader,
                options: self.options,
                tags: self.tags,
                arrived,
                age: Age::of_call(self.age, outer.as_ref().and_then(|o| o.age), arrived),
                time_in_loader: Mutex::default(),
                outer,
            }),
            values,
        };
        match self.head.map(|head| head.response) {
            Some(Some(response)) => read.looked_up(0, response),
            Some(None) => read.rules.skip_look_up(),
            None => {}
        }
        Ok(read)
    }
}

impl Call {
    fn time_left(&self) -> Duration {
        let waited = (self.arrived.elapsed()).saturating_sub(*lock(&self.time_in_loader));
        self.options.timeout.saturating_sub(waited)
    }

    /// Bounds a wait for Redis or for another reader. An `async fn` would hold `wait` twice.
    fn in_time<F: Future>(&self, wait: F) -> impl Future<Output = Result<F::Output, Error>> {
        match self.check_deadline() {
            Ok(limit) => timeout(limit, wait)
                .map_err(|_| Error::Deadline)
                .left_future(),
            Err(late) => ready(Err(late)).right_future(),
        }
    }

    /// Gives the time that is left, if there is any.
    fn check_deadline(&self) -> Result<Duration, Error> {
        Some(self.time_left())
            .filter(|left| !left.is_zero())
            .ok_or(Error::Deadline)
    }

    /// The nearest load around this read that belongs to the same guard.
    fn enclosing(&self) -> Option<&Scope> {
        self.outer.as_ref()?.nearest_of(&self.core)
    }
}

impl Read<'_> {
    /// Runs the read, counts each key's outcome, and passes its tags on to the load around it.
    async fn finish(mut self) -> Result<Vec<(String, Option<Result<(), Error>>)>, Error> {
        let ended = match self.run().await {
            Err(Error::Deadline) if self.rules.time_out() => Ok(()),
            ended => ended,
        };
        let (core, is_late) = (&self.call.core, matches!(ended, Err(Error::Deadline)));
        if is_late {
            core.count(Count::Deadlines);
        }
        let keys = self.rules.keys.into_iter().map(|key| {
            let (key, answer) = key.finish();
            let outcome = match &answer {
                Some(Ok((outcome, _))) => Some(*outcome),
                Some(Err(Error::Rejected { .. })) => Some(Outcome::Rejected),
                Some(Err(Error::LoadFailed { .. })) => Some(Outcome::Failed),
                Some(Err(_)) => None,
                None => is_late.then_some(Outcome::Deadline),
            };
            outcome.inspect(|&outcome| core.record(&key, outcome));
            let pass_on = |(_, meta)| {
                if let Some(outer) = &self.call.outer {
                    outer.inherit(meta);
                }
            };
            (key, answer.map(|answer| answer.map(pass_on)))
        });
        let keys = keys.collect();
        ended.map(|()| keys)
    }

    async fn run(&mut self) -> Result<(), Error> {
        let call = self.call.clone();
        let mut turns = call.enclosing().and_then(|outer| outer.turns.as_ref());
        let mut _turn = None;
        loop {
            let action = self.rules.next();
            // Before any lease: a read that held one while it waited for its turn could be the
            // very one that the turn's holder waits for.
            if !matches!(action, Action::LookUp(_) | Action::Finish)
                && let Some(turns) = turns.take()
            {
                _turn = Some(call.in_time(turns.acquire()).await?);
            }
            match action {
                Action::LookUp(keys) => call.in_time(self.look_up(keys)).await?,
                Action::Ask(keys) => call.in_time(self.ask(&keys, false)).await?,
                Action::Wait(key) => call.in_time(self.ask(&[key], true)).await?,
                Action::Release(keys) => call.in_time(self.release(&keys)).await?,
                Action::Delete(keys) => call.in_time(self.delete(keys)).await?,
                // Boxed, since every waiting reader would otherwise hold the memory for a load.
                Action::Load(keys) => self.load(&keys).boxed().await?,
                Action::LoadWithoutRedis(keys) => self.load_without_redis(keys).boxed().await?,
                Action::Pause => call.in_time(sleep(UNDECODABLE_PAUSE)).await?,
                Action::Finish => return Ok(()),
            }
        }
    }

    /// Answers the keys that the local level has, and sends `CG.READ` for the others.
    async fn look_up(&mut self, mut indexes: Vec<usize>) {
        let call = self.call.clone();
        let (core, is_nested) = (&call.core, call.outer.is_some());
        core.share_the_thread().await;
        indexes.retain(|&index| {
            let key = &self.rules.keys[index].name;
            let keep = |value: Value| self.values.keep_decoded(index, value);
            let is_plain = !is_nested && call.options.is_plain(key);
            let is_local = is_plain && core.local_hit(key, keep).is_some();
            if is_local {
                self.rules
                    .answer(index, Ok((Outcome::Local, Inherited::default())));
            }
            !is_local
        });
        let keys = indexes.iter().map(|&index| &self.rules.keys[index].name);
        let responses = join_all(keys.map(|key| core.look_up(key, &call.options, is_nested))).await;
        for (index, response) in indexes.into_iter().zip(responses) {
            self.looked_up(index, response);
        }
    }

    fn looked_up(&mut self, index: usize, mut response: Response) {
        let found = self.decode(index, &mut response);
        self.rules.looked_up(index, response, found);
    }

    async fn ask(&mut self, indexes: &[usize], waits: bool) {
        let call = &self.call;
        let own = self
            .rules
            .within
            .and_then(|index| self.leases[index].as_ref());
        let outer = call.enclosing().map(|outer| &outer.token);
        let within = own.map(|it| &it.token).or(outer).and_then(Option::as_deref);
        let first = call.core.inbox.take_numbers(indexes.len());
        let asks = indexes.iter().zip(first..).map(|(&index, number)| {
            let key = &self.rules.keys[index];
            let asking = Asking {
                within,
                load: (indexes.len() > 1).then_some(first),
                waits,
                refreshes: key.is_undecodable,
            };
            call.ask(Request::new(&call.core, &key.name, number), asking)
        });
        let responses = join_all(asks).await;
        for (&index, (mut response, request)) in indexes.iter().zip(responses) {
            let found = self.decode(index, &mut response);
            self.rules.heard(index, response, found);
            if request.token.is_some() && self.rules.keys[index].is_open() {
                self.leases[index] = Some(request);
            }
        }
    }

    async fn release(&mut self, indexes: &[usize]) {
        join_all(self.take_leases(indexes).into_iter().map(Request::release)).await;
    }

    async fn delete(&mut self, keys: Vec<(usize, BoxError)>) {
        let (indexes, causes): (Vec<_>, Vec<_>) = keys.into_iter().unzip();
        let names = indexes.iter().map(|&index| &self.rules.keys[index].name);
        let deletions = names
            .zip(causes)
            .map(|(key, cause)| self.call.core.delete(key, cause));
        let deleted = join_all(deletions).await;
        self.release(&indexes).await;
        for (index, deleted) in indexes.into_iter().zip(deleted) {
            if let Err(error) = deleted {
                self.rules
                    .heard(index, Response::Failed(error), Found::Nothing);
            }
        }
    }

    /// Keeps a reply's value as the key's own, in place of any earlier one.
    fn decode(&mut self, index: usize, response: &mut Response) -> Found {
        let Response::Reply(reply) = response else {
            return Found::Nothing;
        };
        let found = reply
            .value
            .as_ref()
            .map_or(Found::Nothing, |_| Found::Value);
        let decoded = self.values.keep_decoded(index, reply.value.take());
        decoded.map_or_else(Found::Undecodable, |()| found)
    }

    fn take_leases(&mut self, indexes: &[usize]) -> Vec<Request> {
        indexes
            .iter()
            .filter_map(|&i| self.leases[i].take())
            .collect()
    }
}
