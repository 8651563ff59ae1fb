//! A read of many keys with one query.

use std::collections::{HashMap, HashSet};
use std::fmt;

use super::options::option_setters;
use super::{Core, owned_tags};
use crate::read::{Errors, Query};
use crate::{BoxError, Codec, Error, Options, Raw};

/// Many keys, with the options to read them. [`CacheGuard::page`] gives one.
///
/// The missing keys are loaded by one call of the loader, which takes one place under the ceiling.
/// A key that an id rule or an allow-list rejects counts as absent.
///
/// [`CacheGuard::page`]: crate::CacheGuard::page
#[must_use = "it does nothing until `get_or_load` is awaited"]
pub struct Page<'a, K = Raw> {
    core: &'a Core,
    query: Query,
    codec: K,
}

impl<'a> Page<'a> {
    pub(crate) fn new(core: &'a Core, keys: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let mut seen = HashSet::new();
        let keys = keys.into_iter().map(|key| key.as_ref().to_owned());
        let query = Query {
            keys: keys.filter(|key| seen.insert(key.clone())).collect(),
            ..Query::default()
        };
        let codec = Raw;
        Self { core, query, codec }
    }
}

impl<'a, K> Page<'a, K> {
    option_setters!(query);

    /// Adds `tags_of(key)` to the tags that each key's value is stored with.
    pub fn tags<I>(mut self, mut tags_of: impl FnMut(&str) -> I) -> Self
    where
        I: IntoIterator<Item: AsRef<[u8]>>,
    {
        for key in &self.query.keys {
            let tags = self.query.tags.entry(key.clone()).or_default();
            tags.extend(owned_tags(tags_of(key)));
        }
        self
    }

    /// Reads the codec's type in place of bytes.
    pub fn codec<L>(self, codec: L) -> Page<'a, L> {
        let Self { core, query, .. } = self;
        Page { core, query, codec }
    }

    /// Reads any of serde's types, as JSON.
    #[cfg(feature = "json")]
    pub fn json(self) -> Page<'a, crate::Json> {
        self.codec(crate::Json)
    }

    /// Gives every key's value, or an error if any key has one. `loader(missing_keys)` leaves
    /// absent rows out.
    ///
    /// It is cancelled as [`Entry::get_or_load`](crate::Entry::get_or_load) is.
    pub async fn get_or_load<T, F>(
        self,
        loader: impl Fn(Vec<String>) -> F + Send + Sync + 'static,
    ) -> Result<HashMap<String, Option<T>>, Error>
    where
        K: Codec<T>,
        T: Send + 'static,
        F: Future<Output = Result<HashMap<String, T>, BoxError>> + Send + 'static,
    {
        let loader = move |keys| {
            let rows = loader(keys);
            async { Ok(rows.await?.into_iter().map(|(k, v)| (k, Ok(v))).collect()) }
        };
        let answers = self.read(loader).await?;
        answers.map(|(key, answer)| Ok((key, answer?))).collect()
    }

    /// As [`get_or_load`](Self::get_or_load), but each key has a result of its own. The loader can
    /// fail single keys, and the others are still cached.
    ///
    /// The whole call fails only if the whole loader does, or the deadline passes.
    pub async fn get_or_load_each<T, F>(
        mut self,
        loader: impl Fn(Vec<String>) -> F + Send + Sync + 'static,
    ) -> Result<HashMap<String, Result<Option<T>, Error>>, Error>
    where
        K: Codec<T>,
        T: Send + 'static,
        F: Future<Output = Result<HashMap<String, Result<T, BoxError>>, BoxError>> + Send + 'static,
    {
        self.query.errors = Errors::StayWithTheirKey;
        Ok(self.read(loader).await?.collect())
    }

    async fn read<T, F>(
        self,
        loader: impl Fn(Vec<String>) -> F + Send + Sync + 'static,
    ) -> Result<impl Iterator<Item = (String, Result<Option<T>, Error>)>, Error>
    where
        K: Codec<T>,
        T: Send + 'static,
        F: Future<Output = Result<HashMap<String, Result<T, BoxError>>, BoxError>> + Send + 'static,
    {
        let answers = self.query.read(self.core, self.codec, loader).await?;
        Ok(answers.into_iter().map(|(key, answer)| match answer {
            Err(error) if error.means_absent() => (key, Ok(None)),
            answer => (key, answer),
        }))
    }
}

impl<K> fmt::Debug for Page<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut page = f.debug_struct("Page");
        page.field("keys", &self.query.keys).finish_non_exhaustive()
    }
}
