//! The options of one call, and the checks that run before anything is sent.

use std::collections::HashMap;
use std::time::Duration;

use crate::Error;

/// Twice the default lease, so that a reader outlasts a loader that has died.
pub(crate) const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);

/// The module's limits.
const MAX_TAG_BYTES: usize = 512;
pub(crate) const MAX_DURATION: Duration = Duration::from_secs(36_500 * 24 * 3600);

/// The options of one call. [`Entry`](crate::Entry) and [`Page`](crate::Page) add tags, an age
/// and a codec.
#[derive(Clone, Debug)]
pub struct Options {
    /// How long the call may wait for Redis and for other readers. The default is 10 s.
    ///
    /// The time in its own loader does not count. To limit that too, put the call in a
    /// [`tokio::time::timeout`].
    pub timeout: Duration,
    /// How long a loaded value is fresh, if not for its policy's `TTL`.
    pub ttl: Option<Duration>,
    /// Who is asking, for suspects and bans.
    pub caller: Option<String>,
    /// By key, for a policy with `SIGNED yes`.
    pub signatures: HashMap<String, String>,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: DEFAULT_TIMEOUT,
            ttl: None,
            caller: None,
            signatures: HashMap::new(),
        }
    }
}

impl Options {
    /// Whether the server has no caller and no signature to judge, and the read has time.
    pub(crate) fn is_plain(&self, key: &str) -> bool {
        self.caller.is_none() && !self.signatures.contains_key(key) && !self.timeout.is_zero()
    }
}

pub(crate) fn check_duration(name: &str, duration: Option<Duration>) -> Result<(), Error> {
    let rule = match duration {
        Some(duration) if duration.as_millis() == 0 => "at least 1 ms",
        Some(duration) if duration > MAX_DURATION => "at most 36,500 days",
        _ => return Ok(()),
    };
    Err(Error::Invalid(format!("{name} must be {rule}")))
}

pub(crate) fn check_tags<'a>(tags: impl IntoIterator<Item = &'a Vec<u8>>) -> Result<(), Error> {
    match tags.into_iter().find(|tag| tag.len() > MAX_TAG_BYTES) {
        Some(tag) => Err(Error::Invalid(format!(
            "a tag has {} bytes, and may have at most {MAX_TAG_BYTES}",
            tag.len()
        ))),
        None => Ok(()),
    }
}

pub(crate) fn owned_tags(
    tags: impl IntoIterator<Item = impl AsRef<[u8]>>,
) -> impl Iterator<Item = Vec<u8>> {
    tags.into_iter().map(|tag| tag.as_ref().to_vec())
}

/// The setters that [`Entry`](crate::Entry) and [`Page`](crate::Page) share, given the field
/// that holds their `options` and `age`, if any does.
macro_rules! option_setters {
    ($($holder:ident)?) => {
        /// Replaces all the [`Options`].
        pub fn options(mut self, options: Options) -> Self {
            self$(.$holder)?.options = options;
            self
        }

        /// Sets [`Options::timeout`].
        pub fn timeout(mut self, timeout: std::time::Duration) -> Self {
            self$(.$holder)?.options.timeout = timeout;
            self
        }

        /// Sets [`Options::ttl`].
        pub fn ttl(mut self, ttl: std::time::Duration) -> Self {
            self$(.$holder)?.options.ttl = Some(ttl);
            self
        }

        /// How long before this call the caller's view of the database began, such as the start of
        /// its transaction. If the key or one of its tags was changed since then, nothing is
        /// stored. Calls inside the loader inherit it.
        pub fn age(mut self, age: std::time::Duration) -> Self {
            self$(.$holder)?.age = Some(age);
            self
        }

        /// Sets [`Options::caller`].
        pub fn caller(mut self, caller: impl Into<String>) -> Self {
            self$(.$holder)?.options.caller = Some(caller.into());
            self
        }
    };
}
pub(crate) use option_setters;
