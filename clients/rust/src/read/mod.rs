//! The loop of a read: look the keys up, ask for those that are missing, load those that fall to
//! this reader, and wait for the rest. It never waits while it holds a token, so two pages that
//! need each other's keys both go on.

mod ask;
mod hit;
mod loading;
mod values;
mod wait;

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::age::Age;
use crate::lease::Lease;
use crate::load::{Call, Loader};
use crate::options::{check_duration, check_tags};
use crate::protocol::{Inherited, Reply, Status};
use crate::scope::Scope;
use crate::state::Core;
use crate::{BoxError, Codec, Error, Options, Stats, add_tags};
use hit::Head;
pub(crate) use hit::{FirstLook, decode};
use values::{Typed, Values};

/// While another reader replaces a value that cannot be decoded, this one pauses so often.
const UNDECODABLE_PAUSE: Duration = Duration::from_millis(20);
const UNDECODABLE_PAUSES: u32 = 50;

pub(crate) struct Request {
    /// No key is repeated.
    pub keys: Vec<String>,
    pub tags: HashMap<String, Vec<Vec<u8>>>,
    pub options: Options,
    pub age: Option<Duration>,
    pub errors: Errors,
    pub head: Option<Box<Head>>,
}

/// What one key's error means for the others.
#[derive(PartialEq)]
pub(crate) enum Errors {
    /// Tokens that were won are still used, but nothing is waited for.
    EndTheRead,
    StayWithTheirKey,
}

impl Request {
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
        let keys = Read::new(self, core, loader, &mut typed)?.finish().await?;
        let answers = keys.into_iter().zip(typed.values);
        let answers = answers.filter_map(|(key, value)| match key.step {
            Step::Done(result) => Some((key.name, result.map(|()| value))),
            _ => None,
        });
        Ok(answers.collect())
    }
}

/// A reply and the lease that came with it, or `None` if the key's primary is down.
type Response = Option<Result<(Reply, Option<Lease>), Error>>;

struct Key {
    name: String,
    step: Step,
    /// Set while a stale value is kept, to serve if no newer one can be had.
    stale: Option<Inherited>,
    /// A read deletes an undecodable value only once.
    deleted: bool,
}

/// What is to be done next for a key.
enum Step {
    Ask,
    Wait(Duration),
    Load(Lease),
    LoadWithoutRedis,
    /// Its value cannot be decoded. The reader that wins a refresh deletes it for all.
    AskToReplace,
    Delete(Option<Lease>, BoxError),
    Done(Result<(), Error>),
}

struct Read<'a> {
    call: Arc<Call>,
    keys: Vec<Key>,
    values: &'a mut dyn Values,
    errors: Errors,
    undecodable_pauses: u32,
    /// The response to the only key's look-up, if that came before this read was set up.
    first_response: Option<Response>,
}

impl<'a> Read<'a> {
    fn new(
        request: Request,
        core: &Core,
        loader: Loader,
        values: &'a mut dyn Values,
    ) -> Result<Self, Error> {
        core.check_open()?;
        check_duration("ttl", request.options.ttl)?;
        check_tags(request.tags.values().flatten())?;
        let outer = Scope::current();
        let is_loading = |key: &&String| outer.as_ref().is_some_and(|o| o.is_loading(core, key));
        if let Some(key) = request.keys.iter().find(is_loading) {
            return Err(Error::RecursiveLoad { key: key.clone() });
        }
        // Whatever the answer, since the outer value may be built from a rejection or a failure.
        add_tags(request.tags.values().flatten());
        let keys = request.keys.into_iter().map(|name| Key {
            name,
            step: Step::Ask,
            stale: None,
            deleted: false,
        });
        let (arrived, first_response) = match request.head {
            Some(head) => (head.arrived, head.response),
            None => (Instant::now(), None),
        };
        Ok(Self {
            first_response,
            keys: keys.collect(),
            call: Arc::new(Call {
                core: core.clone(),
                loader,
                options: request.options,
                tags: request.tags,
                arrived,
                age: Age::of_call(request.age, outer.as_ref().and_then(|o| o.age), arrived),
                time_in_loader: Mutex::default(),
                outer,
            }),
            values,
            errors: request.errors,
            undecodable_pauses: 0,
        })
    }

    async fn finish(mut self) -> Result<Vec<Key>, Error> {
        match self.run().await {
            Err(Error::Deadline) => {}
            result => return result.map(|()| self.keys),
        }
        for index in 0..self.keys.len() {
            if !self.is_done(index) && !self.serve_stale(index) {
                self.call.core.count(|stats| &mut stats.deadlines);
                return Err(Error::Deadline);
            }
        }
        Ok(self.keys)
    }

    async fn run(&mut self) -> Result<(), Error> {
        if let Some(response) = self.first_response.take() {
            self.apply(0, response);
        } else {
            self.call.clone().in_time(self.look_up()).await?;
        }
        if (0..self.keys.len()).all(|index| self.is_done(index)) {
            return Ok(());
        }
        // Boxed, so that a hit's future stays small.
        Box::pin(self.get_the_rest()).await
    }

    async fn get_the_rest(&mut self) -> Result<(), Error> {
        let call = self.call.clone();
        // Before any token: a read that held one while it waited for its turn could be the very
        // one that the turn's holder waits for.
        let _turn = match call.enclosing().and_then(|outer| outer.turns.as_ref()) {
            Some(turns) => call.in_time(turns.acquire()).await?.ok(),
            None => None,
        };
        loop {
            call.in_time(self.ask()).await?;
            if call.in_time(self.delete_undecodable()).await? {
                continue;
            }
            let loaded = self.load().await?;
            self.load_without_redis().await?;
            let open = self.indexes(|step| !matches!(step, Step::Done(_)));
            let Some(&first) = open.first().filter(|_| !self.has_failed()) else {
                return Ok(());
            };
            match self.keys[first].step {
                _ if loaded => {}
                Step::Wait(pause) => call.in_time(self.wait(first, pause)).await??,
                _ => {
                    self.undecodable_pauses += 1;
                    call.in_time(sleep(UNDECODABLE_PAUSE)).await?;
                }
            }
        }
    }

    /// Decides a key's next step.
    fn apply(&mut self, index: usize, response: Response) {
        let (reply, lease) = match response {
            Some(Ok(reply)) => reply,
            Some(Err(error)) if !error.is_refused_write() => return self.fail(index, error),
            _ => {
                if !self.serve_stale(index) {
                    self.keys[index].step = Step::LoadWithoutRedis;
                }
                return;
            }
        };
        let decoded = self.values.keep_decoded(index, reply.value.as_deref());
        let key = &mut self.keys[index];
        key.stale = (reply.value.is_some() && decoded.is_ok()).then(|| reply.meta.clone());
        let name = || key.name.clone();
        key.step = match (reply.status, decoded, lease) {
            (Status::Ask, ..) => Step::Ask,
            (_, Err(source), _) if key.deleted => {
                let key = name();
                Step::Done(Err(Error::Codec { key, source }))
            }
            (_, Err(_), None) if self.undecodable_pauses < UNDECODABLE_PAUSES => Step::AskToReplace,
            (_, Err(source), lease) => Step::Delete(lease, source),
            // Another reader has replaced it meanwhile, so the refresh is handed back.
            (Status::Stale, _, Some(_)) if matches!(key.step, Step::AskToReplace) => {
                return self.answer(index, reply.meta, |stats| &mut stats.hits);
            }
            (_, _, Some(lease)) => Step::Load(lease),
            (Status::Busy(pause), ..) => Step::Wait(pause),
            (Status::Failed(retry_after), ..) => {
                self.call.core.count(|stats| &mut stats.failed);
                let key = name();
                Step::Done(Err(Error::LoadFailed { key, retry_after }))
            }
            (Status::Rejected(reason), ..) => {
                self.call.core.count(|stats| &mut stats.rejected);
                let key = name();
                Step::Done(Err(Error::Rejected { key, reason }))
            }
            (Status::Fresh, ..) if reply.value.is_some() => {
                return self.answer(index, reply.meta, |stats| &mut stats.hits);
            }
            (Status::Fresh, ..) => return self.answer(index, reply.meta, |stats| &mut stats.nulls),
            (Status::Stale | Status::Load, ..) => {
                self.serve_stale(index);
                return;
            }
        };
    }

    /// Ends a key with the value that was kept last.
    fn answer(&mut self, index: usize, meta: Inherited, counter: fn(&mut Stats) -> &mut u64) {
        self.call.core.count(counter);
        if let Some(outer) = &self.call.outer {
            outer.inherit(meta);
        }
        self.keys[index].step = Step::Done(Ok(()));
    }

    /// Says whether there was a stale value.
    fn serve_stale(&mut self, index: usize) -> bool {
        let Some(mut meta) = self.keys[index].stale.take() else {
            return false;
        };
        meta.short_lived = true;
        self.answer(index, meta, |stats| &mut stats.stale);
        true
    }

    fn fail(&mut self, index: usize, error: Error) {
        self.keys[index].step = Step::Done(Err(error));
    }

    fn is_done(&self, index: usize) -> bool {
        matches!(self.keys[index].step, Step::Done(_))
    }

    fn has_failed(&self) -> bool {
        let failed = |key: &Key| matches!(&key.step, Step::Done(Err(e)) if !e.means_absent());
        self.errors == Errors::EndTheRead && self.keys.iter().any(failed)
    }

    fn indexes(&self, wanted: impl Fn(&Step) -> bool) -> Vec<usize> {
        let indexes = 0..self.keys.len();
        indexes.filter(|&i| wanted(&self.keys[i].step)).collect()
    }
}
