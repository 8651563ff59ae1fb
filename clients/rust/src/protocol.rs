//! The module's replies, and the arguments that several commands share.

use std::collections::HashSet;
use std::time::Duration;

use redis::{Cmd, FromRedisValue};

use crate::{Error, Value};

/// What is built from a value with no more freshness than this gets no more either.
pub(crate) const SHORT_LIFE: Duration = Duration::from_secs(1);

/// One more than the server stores, so that it still sees that there are too many.
const MAX_TAGS_SENT: usize = 4097;

#[derive(Clone, Default)]
pub(crate) enum Status {
    /// `hit` or `null`.
    #[default]
    Fresh,
    Stale,
    Ask,
    /// `load` or `refresh`. `placed` says that the token took a place of its own under a ceiling.
    Lease {
        token: String,
        placed: bool,
    },
    Queued,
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

impl Inherited {
    pub fn short_lived(mut self) -> Self {
        self.short_lived = true;
        self
    }
}

/// The time for which the server will report a key's next change, and the epoch in which it will.
#[derive(Clone, Copy, Default)]
pub(crate) struct Watch {
    pub lasts: Duration,
    pub epoch: Option<i64>,
}

/// Of `CG.READ` or `CG.GET`.
#[derive(Clone, Default)]
pub(crate) struct Reply {
    pub status: Status,
    pub value: Value,
    /// Empty without `META` or `INBOX`.
    pub meta: Inherited,
    pub watch: Watch,
}

impl Reply {
    pub fn parse(reply: redis::Value) -> Result<Self, Error> {
        if let redis::Value::BulkString(hit) = reply {
            let value = Some(hit);
            return Ok(Self {
                value,
                ..Self::default()
            });
        }
        let mut items = Items::of(reply);
        let (name, value, detail): (String, _, Option<String>) =
            (items.next()?, items.next()?, items.next()?);
        let fresh: Option<i64> = items.next()?;
        let meta = Inherited {
            tags: items.list().map(convert).collect::<Result<_, _>>()?,
            short_lived: fresh.is_some_and(|ms| (0..=SHORT_LIFE.as_millis() as i64).contains(&ms)),
        };
        let watch = Watch::new(fresh, items.next()?);
        let placed = items.next::<Option<i64>>()? == Some(1);
        let ms = detail.as_ref().and_then(|detail| detail.parse().ok());
        let status = match (name.as_str(), detail, ms.map(Duration::from_millis)) {
            ("hit" | "null", ..) => Status::Fresh,
            ("stale", ..) => Status::Stale,
            ("load" | "refresh", Some(token), _) => Status::Lease { token, placed },
            ("ask", ..) => Status::Ask,
            ("queued", ..) => Status::Queued,
            ("busy", _, Some(pause)) => Status::Busy(pause),
            ("failed", _, Some(retry_after)) => Status::Failed(retry_after),
            ("reject", Some(reason), _) => Status::Rejected(reason),
            _ => return Err(Error::Invalid(format!("unknown status {name:?}"))),
        };
        Ok(Self {
            status,
            value,
            meta,
            watch,
        })
    }
}

impl Watch {
    fn new(fresh: Option<i64>, epoch: Option<i64>) -> Self {
        let lasts = Duration::from_millis(fresh.and_then(|ms| ms.try_into().ok()).unwrap_or(0));
        // A poll's 0 stands for no epoch, so nothing may count on it.
        let epoch = epoch.filter(|epoch| *epoch != 0);
        Self { lasts, epoch }
    }
}

/// The reply of a fill: whether it was stored, and with `KEEP` for how long it may be kept.
pub(crate) fn parse_fill(reply: redis::Value) -> Result<(bool, Watch), Error> {
    let mut items = Items::of(reply);
    Ok((items.next()?, Watch::new(items.next()?, items.next()?)))
}

/// The reply of `CG.POLL`.
pub(crate) struct News {
    pub epoch: i64,
    /// Request numbers, and the reply that they all get, which may be an error.
    pub answers: Vec<(Vec<u64>, Result<Reply, Error>)>,
    pub changed: Vec<Vec<u8>>,
    pub running: Vec<u64>,
}

impl News {
    pub fn parse(reply: redis::Value) -> Result<Self, Error> {
        let answer = |pair| {
            let mut pair = Items::of(pair);
            Ok((pair.next()?, Reply::parse(pair.take())))
        };
        let mut items = Items::of(reply);
        Ok(Self {
            epoch: items.next()?,
            answers: items.list().map(answer).collect::<Result<_, Error>>()?,
            changed: items.list().map(convert).collect::<Result<_, _>>()?,
            running: items.next()?,
        })
    }
}

/// The items of an array, or a lone value, and then nils.
struct Items(std::vec::IntoIter<redis::Value>);

impl Items {
    fn of(reply: redis::Value) -> Self {
        Self(
            reply
                .into_sequence()
                .unwrap_or_else(|lone| vec![lone])
                .into_iter(),
        )
    }

    fn take(&mut self) -> redis::Value {
        self.0.next().unwrap_or(redis::Value::Nil)
    }

    fn next<T: FromRedisValue>(&mut self) -> Result<T, Error> {
        convert(self.take())
    }

    fn list(&mut self) -> std::vec::IntoIter<redis::Value> {
        Self::of(self.take()).0
    }
}

fn convert<T: FromRedisValue>(item: redis::Value) -> Result<T, Error> {
    T::from_redis_value(item).map_err(|error| Error::Redis(error.into()))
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
