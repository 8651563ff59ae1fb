//! Reads, and the loader that obeys the suite.

use std::collections::HashMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{LazyLock, Mutex};
use std::time::Duration;

use cacheguard_client::{BoxError, Codec, Error, add_tags, dont_cache, in_current_load};
use futures_util::FutureExt;
use futures_util::future::{AbortHandle, BoxFuture, abortable};
use serde_json::{Value, json};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::{Request, emit, reply, strings, unhex};

tokio::task_local! {
    pub static CONTEXT: Option<String>;
}

static CALLS: LazyLock<Mutex<HashMap<u64, AbortHandle>>> = LazyLock::new(Mutex::default);
static LOADS: LazyLock<Mutex<HashMap<u64, UnboundedSender<Request>>>> =
    LazyLock::new(Mutex::default);
static LOADS_STARTED: AtomicU64 = AtomicU64::new(0);

type Rows = HashMap<String, Result<Vec<u8>, BoxError>>;

#[derive(Debug, thiserror::Error)]
#[error("the suite made the loader throw")]
pub struct Thrown;

struct Bytes {
    picky: bool,
}

impl Codec<Vec<u8>> for Bytes {
    fn encode(&self, value: Vec<u8>) -> Result<Vec<u8>, BoxError> {
        Ok(value)
    }

    fn decode(&self, bytes: &[u8]) -> Result<Vec<u8>, BoxError> {
        if self.picky && bytes.starts_with(b"bad") {
            return Err("cannot decode it".into());
        }
        Ok(bytes.to_vec())
    }
}

pub fn cancel(call: u64) {
    if let Some(call) = CALLS.lock().unwrap().get(&call) {
        call.abort();
    }
}

pub fn tell_loader(load: u64, request: Request) {
    if let Some(loader) = LOADS.lock().unwrap().get(&load) {
        // It may have been cancelled.
        let _ = loader.send(request);
    }
}

/// The read can be cancelled from when this returns.
pub fn read(request: Request) -> BoxFuture<'static, ()> {
    let id = request.id;
    let outer = CONTEXT.try_with(Clone::clone).ok().flatten();
    let context = request.context.clone().or(outer);
    let (read, handle) = abortable(CONTEXT.scope(context, get(request)));
    CALLS.lock().unwrap().insert(id, handle);
    async move {
        // The read's future is dropped by the end of this statement.
        let result = read.await;
        match result {
            Ok(result) => reply(id, result),
            Err(_) => emit(&json!({"id": id, "error": "cancelled", "message": "cancelled"})),
        }
        CALLS.lock().unwrap().remove(&id);
    }
    .boxed()
}

async fn get(request: Request) -> Result<Value, Error> {
    let (guard, id) = (request.guard(), request.id);
    let codec = Bytes {
        picky: request.codec.is_some(),
    };
    let age = request.age_ms.map(Duration::from_millis);
    if request.op == "get_many" {
        let mut page = guard.page(&request.keys).options(request.options());
        if let Some(age) = age {
            page = page.age(age);
        }
        let page = page.tags(|key| strings(&request.tags[key])).codec(codec);
        let mut page = page.get_or_load_each(move |keys| load(id, keys)).await?;
        let answers = request.keys.iter().filter_map(|key| page.remove_entry(key));
        return answers
            .map(|(key, value)| Ok((key, json!(value?.map(hex::encode)))))
            .collect();
    }
    let mut entry = guard.entry(&request.key).options(request.options());
    if let Some(age) = age {
        entry = entry.age(age);
    }
    if let Some(signature) = request.signature {
        entry = entry.signature(signature);
    }
    let loader = move |key: String| async move {
        let mut rows = load(id, vec![key.clone()]).await?;
        rows.remove(&key).transpose()
    };
    let entry = entry.tags(strings(&request.tags)).codec(codec);
    Ok(json!(entry.get_or_load(loader).await?.map(hex::encode)))
}

async fn load(call: u64, keys: Vec<String>) -> Result<Rows, BoxError> {
    let number = LOADS_STARTED.fetch_add(1, Ordering::Relaxed);
    let (sender, mut requests) = unbounded_channel();
    LOADS.lock().unwrap().insert(number, sender);
    let context = CONTEXT.try_with(Clone::clone).ok().flatten();
    emit(&json!({"event": "load", "load": number, "call": call, "keys": keys, "context": context}));
    let last = loop {
        let request = requests.recv().await.ok_or(Thrown)?;
        match request.op.as_str() {
            "get" | "get_many" => drop(tokio::spawn(in_current_load(read(request)))),
            "add_tags" => add_tags(strings(&request.tags)),
            "dont_cache" => dont_cache(),
            _ => break request,
        }
    };
    LOADS.lock().unwrap().remove(&number);
    if last.op == "throw" {
        return Err(Thrown.into());
    }
    let rows = last.rows.into_iter();
    let rows = rows.filter_map(|(key, row)| Some((key, Ok(unhex(&row?)))));
    let failed = last.failed.into_iter().map(|key| (key, Err(Thrown.into())));
    Ok(rows.chain(failed).collect())
}
