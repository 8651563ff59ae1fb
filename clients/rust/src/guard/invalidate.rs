//! What an application awaits after it has written to the database.

use std::fmt;
use std::pin::Pin;
use std::time::Duration;

use super::{Core, DEFAULT_TIMEOUT, check_duration, check_tags, owned_tags};
use crate::Error;
use crate::outage::retry::{Invalidation, Target};

/// The most that one `CG.INVALIDATE` takes.
const TAGS_PER_COMMAND: usize = 10_000;

type Sending<'a> = Pin<Box<dyn Future<Output = Result<(), Error>> + Send + 'a>>;

/// An invalidation of keys and tags, which is sent when it is awaited.
///
/// If it fails for a reason that may pass, it gives the error and is also retried until it lands.
/// Once started, it is sent even if its future is dropped.
#[must_use = "it does nothing until it is awaited"]
pub struct Invalidate<'a> {
    core: &'a Core,
    keys: Vec<Target>,
    tags: Vec<Vec<u8>>,
    soft: bool,
    hold: Option<Duration>,
    timeout: Duration,
}

impl<'a> Invalidate<'a> {
    pub(crate) fn new(core: &'a Core) -> Self {
        Self {
            core,
            keys: Vec::new(),
            tags: Vec::new(),
            soft: false,
            hold: None,
            timeout: DEFAULT_TIMEOUT,
        }
    }

    /// Adds keys.
    pub fn keys(mut self, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let keys = keys.into_iter().map(|key| key.as_ref().to_owned());
        self.keys.extend(keys.map(Target::Key));
        self
    }

    /// Adds tags.
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.tags.extend(owned_tags(tags));
        self
    }

    /// Only makes the values stale, where their policy has a `STALE` window.
    pub fn soft(mut self) -> Self {
        self.soft = true;
        self
    }

    /// What is loaded in the next `hold` is fresh only until that ends. This covers the lag of a
    /// database replica.
    pub fn hold(mut self, hold: Duration) -> Self {
        self.hold = Some(hold);
        self
    }

    /// How long to wait for Redis. The default is 10 s.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.timeout = timeout;
        self
    }

    async fn send(self) -> Result<(), Error> {
        self.core.check_open()?;
        let hold = self.hold.filter(|hold| !hold.is_zero());
        check_duration("hold", hold)?;
        check_tags(&self.tags)?;
        let tags = self.tags.chunks(TAGS_PER_COMMAND);
        let tags = tags.map(|tags| Target::Tags(tags.into()));
        let (targets, soft) = (self.keys.into_iter().chain(tags), self.soft);
        let all = targets.map(|target| Invalidation { target, soft, hold });
        let sending = self.core.clone().invalidate(all.collect(), self.timeout);
        let sending = self.core.background.spawn(sending);
        sending.await.unwrap_or(Err(Error::Closed))
    }
}

impl<'a> IntoFuture for Invalidate<'a> {
    type Output = Result<(), Error>;
    type IntoFuture = Sending<'a>;

    fn into_future(self) -> Sending<'a> {
        Box::pin(self.send())
    }
}

impl fmt::Debug for Invalidate<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Invalidate").finish_non_exhaustive()
    }
}

/// The news of an inserted row. It is sent and retried as an [`Invalidate`] is.
#[derive(Debug)]
#[must_use = "it does nothing until it is awaited"]
pub struct Admit<'a>(Invalidate<'a>);

impl<'a> Admit<'a> {
    pub(crate) fn new(core: &'a Core, key: String) -> Self {
        Self(Invalidate {
            keys: vec![Target::NewRow(key)],
            ..Invalidate::new(core)
        })
    }

    /// How long to wait for Redis. The default is 10 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self(self.0.timeout(timeout))
    }
}

impl<'a> IntoFuture for Admit<'a> {
    type Output = Result<(), Error>;
    type IntoFuture = Sending<'a>;

    fn into_future(self) -> Sending<'a> {
        self.0.into_future()
    }
}
