//! The replies of `CG.READ` and `CG.GET`, and the arguments that several commands share.

use std::collections::HashSet;
use std::time::Duration;

use redis::{Cmd, FromRedisValue};

use crate::{Error, Value};

/// What is built from a value with no more freshness than this gets no more either.
pub(crate) const SHORT_LIFE: Duration = Duration::from_secs(1);

/// One more than the server stores, so that it still sees that there are too many.
const MAX_TAGS_SENT: usize = 4097;

#[derive(Clone)]
pub(crate) enum Status {
    /// `hit` or `null`.
    Fresh,
    /// `stale`, or `refresh`, which comes with a token.
    Stale,
    Ask,
    Load,
    Busy(Duration),
    Failed(Duration),
    Rejected(String),
}

/// What a value passes on to one that is built from it.
#[derive(Clone, Default)]
pub(crate) struct Inherited {
    pub tags: Vec<Vec<u8>>,
    pub short_lived: bool,
}

#[derive(Clone)]
pub(crate) struct Reply {
    pub status: Status,
    pub value: Value,
    /// Empty without `META`.
    pub meta: Inherited,
    /// How long it may be used without asking again. Zero without `META`.
    pub fresh_for: Duration,
}

impl Reply {
    pub fn fresh(value: Value) -> Self {
        Self {
            status: Status::Fresh,
            value,
            meta: Inherited::default(),
            fresh_for: Duration::ZERO,
        }
    }

    /// Also gives the token, if there is one.
    pub fn parse(reply: redis::Value) -> Result<(Self, Option<String>), Error> {
        let mut items = match reply {
            redis::Value::Array(items) => items.into_iter(),
            redis::Value::BulkString(hit) => return Ok((Self::fresh(Some(hit)), None)),
            hit => return Ok((Self::fresh(Some(convert(Some(hit))?)), None)),
        };
        let name: String = convert(items.next())?;
        let value = convert(items.next())?;
        let detail: Option<String> = convert(items.next())?;
        let fresh: Option<i64> = convert(items.next())?;
        let meta = Inherited {
            tags: items.next().map_or(Ok(Vec::new()), |tags| {
                let tags = tags.into_sequence().unwrap_or_default().into_iter();
                tags.map(Some).map(convert).collect()
            })?,
            short_lived: fresh.is_some_and(|ms| (0..=SHORT_LIFE.as_millis() as i64).contains(&ms)),
        };
        let ms = detail.as_ref().and_then(|detail| detail.parse().ok());
        let (status, token) = match (name.as_str(), detail, ms.map(Duration::from_millis)) {
            ("hit" | "null", ..) => (Status::Fresh, None),
            ("stale", ..) => (Status::Stale, None),
            ("refresh", token @ Some(_), _) => (Status::Stale, token),
            ("load", token @ Some(_), _) => (Status::Load, token),
            ("ask", ..) => (Status::Ask, None),
            ("busy", _, Some(pause)) => (Status::Busy(pause), None),
            ("failed", _, Some(retry_after)) => (Status::Failed(retry_after), None),
            ("reject", Some(reason), _) => (Status::Rejected(reason), None),
            _ => return Err(Error::Invalid(format!("unknown status {name:?}"))),
        };
        let reply = Self {
            status,
            value,
            meta,
            fresh_for: match fresh {
                Some(-1) => Duration::MAX,
                ms => Duration::from_millis(ms.and_then(|ms| ms.try_into().ok()).unwrap_or(0)),
            },
        };
        Ok((reply, token))
    }
}

fn convert<T: FromRedisValue>(item: Option<redis::Value>) -> Result<T, Error> {
    let item = item.unwrap_or(redis::Value::Nil);
    T::from_redis_value(item).map_err(|error| Error::Redis(error.into()))
}

/// How many ceilings a token is under: it has 32 digits, and 8 more for each.
pub(crate) fn ceilings(token: &str) -> usize {
    token.len().saturating_sub(32) / 8
}

/// Ends a write with its tags, each once.
pub(crate) fn add_tags(command: &mut Cmd, tags: &[Vec<u8>]) {
    if !tags.is_empty() {
        command.arg("TAGS");
    }
    let mut seen = HashSet::new();
    let distinct = tags.iter().filter(|tag| seen.insert(*tag));
    for tag in distinct.take(MAX_TAGS_SENT) {
        command.arg(tag);
    }
}
