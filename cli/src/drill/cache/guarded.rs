//! Cacheguard's side: the Rust client library, with its default settings.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{error, fmt};

use anyhow::{Result, anyhow};
use cacheguard_client::{BoxError, CacheGuard, Codec, Error, add_tags};

use super::{Answer, Loaded, Rows};

/// The drill has a deadline of its own, which is the same on all sides.
const NO_DEADLINE: Duration = Duration::MAX;

/// What one process of the application has.
#[derive(Clone)]
pub struct Guarded {
    guard: CacheGuard,
    /// The first thing that went wrong in the background, other than the drill's own outage.
    fault: Arc<Mutex<Option<anyhow::Error>>>,
}

/// The failure that the drill makes up, as opposed to a real one.
#[derive(Debug)]
struct Outage;

impl fmt::Display for Outage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the database is down")
    }
}

impl error::Error for Outage {}

struct Text;

impl Codec<String> for Text {
    fn encode(&self, value: String) -> Result<Vec<u8>, BoxError> {
        Ok(value.into_bytes())
    }

    fn decode(&self, bytes: &[u8]) -> Result<String, BoxError> {
        Ok(str::from_utf8(bytes)?.to_owned())
    }
}

impl Guarded {
    pub fn new(client: redis::Client) -> Self {
        let fault = Arc::<Mutex<Option<anyhow::Error>>>::default();
        let first = Arc::clone(&fault);
        let guard = CacheGuard::builder(client).on_error(move |error| {
            if let Err(error) = failed_read(error) {
                first.lock().expect("no panic").get_or_insert(error);
            }
        });
        let guard = guard.build();
        Self { guard, fault }
    }

    pub async fn read<F>(
        &self,
        key: &str,
        load: impl Fn() -> F + Send + Sync + 'static,
    ) -> Result<Answer>
    where
        F: Future<Output = Result<Loaded>> + Send + 'static,
    {
        let loader = move |_| {
            let loading = load();
            async {
                let Loaded { answer, tags } = loading.await?;
                add_tags(tags);
                match answer {
                    Answer::Value(value) => Ok(Some(value)),
                    Answer::Absent => Ok(None),
                    Answer::Failed => Err(Outage.into()),
                }
            }
        };
        let entry = self.guard.entry(key).timeout(NO_DEADLINE).codec(Text);
        match entry.get_or_load(loader).await {
            Ok(row) => Ok(row.into()),
            Err(Error::Rejected { .. }) => Ok(Answer::Absent),
            Err(error) => failed_read(error).map(|()| Answer::Failed),
        }
    }

    pub async fn read_many<F>(
        &self,
        keys: &[String],
        load: impl Fn(Vec<String>) -> F + Send + Sync + 'static,
    ) -> Result<Rows>
    where
        F: Future<Output = Result<Rows>> + Send + 'static,
    {
        let loader = move |missing| {
            let loading = load(missing);
            async { Ok(loading.await?.ok_or(Outage)?) }
        };
        let page = self.guard.page(keys).timeout(NO_DEADLINE).codec(Text);
        let present = |page: HashMap<_, _>| {
            let rows = page.into_iter();
            rows.filter_map(|(key, row)| Option::zip(Some(key), row))
                .collect()
        };
        match page.get_or_load(loader).await {
            Ok(page) => Ok(Some(present(page))),
            Err(Error::Rejected { .. }) => Ok(Some(HashMap::new())),
            Err(error) => failed_read(error).map(|()| None),
        }
    }

    pub async fn invalidate(&self, tag: &str) -> Result<()> {
        let invalidation = self.guard.invalidate_tags([tag]).timeout(NO_DEADLINE);
        invalidation.await.map_err(cause)
    }

    /// Waits for the fills that are under way, and fails if any has.
    pub async fn drain(&self) -> Result<()> {
        self.guard.drain().await;
        let fault = self.fault.lock().expect("no panic").take();
        fault.map_or(Ok(()), Err)
    }

    pub fn stale_answers(&self) -> u64 {
        self.guard.stats().stale
    }
}

/// `Ok` for an error that the table counts. Any other stops the drill.
fn failed_read(error: Error) -> Result<()> {
    match error {
        Error::LoadFailed { .. } => Ok(()),
        Error::Loader(cause) if cause.is::<Outage>() => Ok(()),
        error => Err(cause(error)),
    }
}

fn cause(error: Error) -> anyhow::Error {
    match error {
        Error::Loader(cause) => anyhow!(cause),
        Error::Redis(cause) => cause.into(),
        error => error.into(),
    }
}
