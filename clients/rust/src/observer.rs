//! The hook for an application's metrics and traces.

use std::future::poll_fn;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::pin::pin;

use crate::guard::Core;
use crate::{BoxError, Error};

/// Hears what a guard does. Give one to [`Builder::observer`](crate::Builder::observer).
///
/// Its calls run inside the read, so keep them short. A panic in one goes to `on_error`, and
/// changes no read.
pub trait Observer: Send + Sync + 'static {
    /// Called once for each key that is answered or refused. The key has no prefix.
    fn read(&self, _key: &str, _outcome: Outcome) {}

    /// Called before each call of a loader. The loader runs inside the span that this gives.
    fn load(&self, _keys: &[String]) -> Option<Box<dyn LoadSpan>> {
        None
    }
}

/// One call of a loader. If the load is cancelled, this is dropped with no call of `finish`.
pub trait LoadSpan: Send {
    /// Called each time the loader is polled. Call `poll` while the span is the current one.
    fn in_scope(&self, poll: &mut dyn FnMut());

    /// The loader has ended, perhaps with this error.
    fn finish(self: Box<Self>, error: Option<&BoxError>);
}

/// How the read of one key ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Outcome {
    /// The local level had its value, or knew that it has no row.
    Local,
    /// Redis had a fresh value, at once or after a wait.
    Hit,
    /// Redis knew that it has no row.
    Null,
    /// Its value was stale, or due for a refresh.
    Stale,
    /// This reader loaded it.
    Load,
    /// It was loaded without Redis, which was down or refused writes.
    Fallback,
    /// The server refused to look it up.
    Rejected,
    /// Another reader's load failed, or this reader was shed.
    Failed,
    /// The read's timeout passed.
    Deadline,
}

impl Outcome {
    /// Its name in lower case, as all the libraries spell it.
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Local => "local",
            Self::Hit => "hit",
            Self::Null => "null",
            Self::Stale => "stale",
            Self::Load => "load",
            Self::Fallback => "fallback",
            Self::Rejected => "rejected",
            Self::Failed => "failed",
            Self::Deadline => "deadline",
        }
    }
}

impl Core {
    /// Counts a key's outcome, and tells the observer.
    pub fn record(&self, key: &str, outcome: Outcome) {
        // A local hit is counted by what it found.
        if outcome != Outcome::Local {
            self.counters.add(outcome as usize);
        }
        if let Some(observer) = &self.hooks.observer {
            self.shielded(|| observer.read(key, outcome));
        }
    }

    /// Runs a loader, which must not panic, inside the observer's span.
    pub async fn in_load_span<T>(
        &self,
        keys: &[String],
        load: impl Future<Output = Result<T, BoxError>>,
    ) -> Result<T, BoxError> {
        let observer = self.hooks.observer.as_ref();
        let Some(mut span) = observer.and_then(|it| self.shielded(|| it.load(keys))?) else {
            return load.await;
        };
        let (mut load, entered) = (pin!(load), &mut span);
        let polled = poll_fn(move |context| {
            let mut polled = None;
            let mut poll = || _ = polled.get_or_insert_with(|| load.as_mut().poll(context));
            self.shielded(|| entered.in_scope(&mut poll));
            polled.unwrap_or_else(|| load.as_mut().poll(context))
        });
        let result = polled.await;
        self.shielded(|| span.finish(result.as_ref().err()));
        result
    }

    fn shielded<T>(&self, call: impl FnOnce() -> T) -> Option<T> {
        let report = |_: &_| self.report(Error::Invalid("the observer panicked".into()));
        catch_unwind(AssertUnwindSafe(call))
            .inspect_err(report)
            .ok()
    }
}
