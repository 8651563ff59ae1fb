//! A read or a write of one key.

use std::collections::HashMap;
use std::fmt;
use std::time::Duration;

use futures_util::FutureExt;
use tokio::time::Instant;

use super::options::option_setters;
use super::{Core, check_duration, check_tags, owned_tags};
use crate::read::{Age, Errors, FirstLook, Query, Scope, decode};
use crate::{BoxError, Codec, Error, Options, Outcome, Raw, protocol};

/// One key, with the options to read or write it. [`CacheGuard::entry`] gives one.
///
/// [`CacheGuard::entry`]: crate::CacheGuard::entry
#[must_use = "it does nothing until `get_or_load` or `set` is awaited"]
pub struct Entry<'a, K = Raw> {
    core: &'a Core,
    key: String,
    options: Options,
    age: Option<Duration>,
    tags: Vec<Vec<u8>>,
    codec: K,
}

impl<'a> Entry<'a> {
    pub(crate) fn new(core: &'a Core, key: String) -> Self {
        Self {
            core,
            key,
            options: Options::default(),
            age: None,
            tags: Vec::new(),
            codec: Raw,
        }
    }
}

impl<'a, K> Entry<'a, K> {
    option_setters!();

    /// The key's signature, for a policy with `SIGNED yes`.
    pub fn signature(mut self, signature: impl Into<String>) -> Self {
        let signatures = &mut self.options.signatures;
        signatures.insert(self.key.clone(), signature.into());
        self
    }

    /// Adds tags to store the value with. A loader can add more with [`add_tags`](crate::add_tags).
    pub fn tags(mut self, tags: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        self.tags.extend(owned_tags(tags));
        self
    }

    /// Reads and writes the codec's type in place of bytes.
    pub fn codec<L>(self, codec: L) -> Entry<'a, L> {
        Entry {
            core: self.core,
            key: self.key,
            options: self.options,
            age: self.age,
            tags: self.tags,
            codec,
        }
    }

    /// Reads and writes any of serde's types, as JSON.
    #[cfg(feature = "json")]
    pub fn json(self) -> Entry<'a, crate::Json> {
        self.codec(crate::Json)
    }

    /// Gives the key's value, or `None` if its row is absent, as `loader(key)` does.
    ///
    /// The loader runs in the caller's task. It is `'static` because a guard with
    /// [`background_refresh`](crate::Builder::background_refresh) runs it after this call.
    ///
    /// # Cancelling
    ///
    /// Dropping the future drops its loader, and another reader loads the key.
    pub async fn get_or_load<T, F>(
        self,
        loader: impl Fn(String) -> F + Send + Sync + 'static,
    ) -> Result<Option<T>, Error>
    where
        K: Codec<T>,
        T: Send + 'static,
        F: Future<Output = Result<Option<T>, BoxError>> + Send + 'static,
    {
        let is_plain = self.options.is_plain(&self.key) && Scope::current().is_none();
        if is_plain {
            check_duration("ttl", self.options.ttl)?;
            check_tags(&self.tags)?;
            self.core.check_open()?;
            self.core.share_the_thread().await;
            let decode = |value| decode(&self.codec, value);
            if let Some(value) = self.core.local_hit(&self.key, decode) {
                self.core.record(&self.key, Outcome::Local);
                return Ok(value);
            }
        }
        // Boxed, so that a local hit's future stays small.
        self.get_from_redis(loader, is_plain).boxed().await
    }

    async fn get_from_redis<T, F>(
        self,
        loader: impl Fn(String) -> F + Send + Sync + 'static,
        is_plain: bool,
    ) -> Result<Option<T>, Error>
    where
        K: Codec<T>,
        T: Send + 'static,
        F: Future<Output = Result<Option<T>, BoxError>> + Send + 'static,
    {
        let mut head = None;
        if is_plain {
            match self
                .core
                .first_look(&self.key, &self.codec, &self.options)
                .await?
            {
                FirstLook::Hit(value) => return Ok(value),
                FirstLook::Miss(so_far) => head = so_far,
            }
        }
        let query = Query {
            head,
            keys: vec![self.key.clone()],
            tags: HashMap::from([(self.key, self.tags)]),
            options: self.options,
            age: self.age,
            errors: Errors::EndTheRead,
        };
        let loader = move |mut keys: Vec<String>| {
            let key = keys.remove(0);
            let row = loader(key.clone());
            async { Ok(row.await?.map(|row| (key, Ok(row))).into_iter().collect()) }
        };
        let mut answers = Box::pin(query.read(self.core, self.codec, loader)).await?;
        answers.pop().map_or(Ok(None), |(_, answer)| answer)
    }

    /// Stores a value, or with `None` that the row is absent. A load under way is not stored.
    /// An absent row lives for its policy's `NULLTTL`, whatever the `ttl`.
    ///
    /// With an [`age`](Self::age), a key that was changed in that time is deleted instead.
    pub async fn set<T>(self, value: Option<T>) -> Result<(), Error>
    where
        K: Codec<T>,
    {
        let Self { core, key, .. } = self;
        let outer = Scope::current().and_then(|outer| outer.age);
        let age = Age::of_call(self.age, outer, Instant::now());
        core.check_open()?;
        check_duration("ttl", self.options.ttl)?;
        check_tags(&self.tags)?;
        let mut command;
        match value.map(|value| self.codec.encode(value)) {
            Some(Err(source)) => return Err(Error::Codec { key, source }),
            Some(Ok(bytes)) => {
                command = core.command("CG.SET", &key);
                command.arg(bytes);
                command.arg(self.options.ttl.map(|ttl| ("PX", ttl.as_millis())));
            }
            None => command = core.command("CG.SETNULL", &key),
        }
        command.arg(age.map(|age| age.argument(Instant::now())));
        protocol::add_tags(&mut command, &self.tags);
        let _writing = core.writing_key(&key);
        match core.send(&key, &command, self.options.timeout).await {
            Err(Error::Redis(error)) if error.is_timeout() => Err(Error::Deadline),
            reply => reply.map(drop),
        }
    }
}

impl<K> fmt::Debug for Entry<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut entry = f.debug_struct("Entry");
        entry.field("key", &self.key).finish_non_exhaustive()
    }
}
