//! Lets the shared suite drive this library. clients/suite/README.md describes the protocol.

mod reads;
mod timed;

use std::collections::HashMap;
use std::io::{self, Write};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, SystemTime};

use cacheguard_client::{CacheGuard, Cluster, Error, Topology};
use redis::sentinel::{SentinelClientBuilder, SentinelServerType};
use redis::{Client, ConnectionAddr, ProtocolVersion, RedisResult};
use serde::Deserialize;
use serde_json::{Value, json};

static GUARDS: LazyLock<Mutex<HashMap<String, CacheGuard>>> = LazyLock::new(Mutex::default);

/// The fields of every kind of request.
#[derive(Clone, Default, Deserialize)]
#[serde(default)]
struct Request {
    op: String,
    id: u64,
    guard: String,
    load: Option<u64>,
    call: u64,

    key: String,
    keys: Vec<String>,
    /// A list, or for a page a map of lists.
    tags: Value,
    value: Option<String>,
    signature: Option<String>,
    signatures: HashMap<String, String>,
    timeout_ms: Option<u64>,
    ttl_ms: Option<u64>,
    age_ms: Option<u64>,
    caller: Option<String>,
    codec: Option<String>,
    context: Option<String>,
    soft: bool,
    hold_ms: Option<u64>,
    rows: HashMap<String, Option<String>>,
    failed: Vec<String>,

    count: u64,
    workers: usize,
    plain: bool,
    path: String,
    load_ms: u64,
    duration_ms: Option<u64>,

    mode: String,
    port: u16,
    other_ports: Vec<u16>,
    db: u8,
    protocol: u8,
    prefix: Option<String>,
    replica_reads: bool,
    fallback_loads: Option<usize>,
    breaker_timeout_ms: Option<u64>,
    max_load_ms: Option<u64>,
    wait_connections: Option<usize>,
    background_refresh: bool,
    max_refreshes: Option<usize>,
    local_bytes: Option<usize>,
    local_ttl_ms: Option<u64>,
    username: Option<String>,
    password: Option<String>,
}

fn main() -> io::Result<()> {
    let runtime = tokio::runtime::Runtime::new()?;
    let _entered = runtime.enter();
    emit(&json!({"event": "ready", "blocking": false}));
    for line in io::stdin().lines() {
        let request: Request = serde_json::from_str(&line?)?;
        match (request.op.as_str(), request.load) {
            ("leave", _) => break,
            ("cancel", _) => reads::cancel(request.call),
            (_, Some(load)) => reads::tell_loader(load, request),
            ("get" | "get_many", _) => drop(tokio::spawn(reads::read(request))),
            _ => drop(tokio::spawn(async move {
                reply(request.id, run(request).await);
            })),
        }
    }
    Ok(())
}

async fn run(request: Request) -> Result<Value, Error> {
    if request.op == "open" {
        let guard = open(&request)?;
        timed::remember_url(&request);
        GUARDS.lock().unwrap().insert(request.guard, guard);
        return Ok(Value::Null);
    }
    let (guard, options) = (request.guard(), request.options());
    match request.op.as_str() {
        "set" => {
            let mut entry = guard.entry(request.key).options(options);
            if let Some(ms) = request.age_ms {
                entry = entry.age(Duration::from_millis(ms));
            }
            let value = request.value.as_deref().map(unhex);
            entry.tags(strings(&request.tags)).set(value).await?;
        }
        "invalidate" => {
            let mut call = guard.invalidate(request.keys).tags(strings(&request.tags));
            if request.soft {
                call = call.soft();
            }
            if let Some(ms) = request.hold_ms {
                call = call.hold(Duration::from_millis(ms));
            }
            call.timeout(options.timeout).await?;
        }
        "admit" => guard.admit(request.key).timeout(options.timeout).await?,
        // A redis-rs client has no call for it.
        "select" => return Ok(false.into()),
        "stats" => return Ok(json!(guard.stats())),
        "repeat" => return timed::repeat(request).await,
        "replay" => return timed::replay(request).await,
        "crowd" => return timed::crowd(request).await,
        "watch" => return timed::watch(request).await,
        "drain" => guard.drain().await,
        "close" => guard.close().await,
        op => return Err(Error::Invalid(format!("unknown op {op:?}"))),
    }
    Ok(Value::Null)
}

fn open(request: &Request) -> RedisResult<CacheGuard> {
    let name = request.guard.clone();
    let report = move |error: Error| {
        emit(&json!({"event": "error", "guard": name, "message": error.to_string()}));
    };
    if request.mode == "memory" {
        return Ok(CacheGuard::in_memory().on_error(report));
    }
    let mut builder = CacheGuard::builder(topology(request)?)
        .key_prefix(request.prefix.clone().unwrap_or_default())
        .fallback_loads(request.fallback_loads.unwrap_or(0))
        .local_bytes(request.local_bytes.unwrap_or(0))
        .background_refresh(request.background_refresh)
        .propagate(&reads::CONTEXT)
        .on_error(report);
    if let Some(ms) = request.breaker_timeout_ms {
        builder = builder.breaker_timeout(Duration::from_millis(ms));
    }
    if let Some(ms) = request.max_load_ms {
        builder = builder.max_load(Duration::from_millis(ms));
    }
    if let Some(connections) = request.wait_connections {
        builder = builder.wait_connections(connections);
    }
    if let Some(refreshes) = request.max_refreshes {
        builder = builder.max_refreshes(refreshes);
    }
    if let Some(ms) = request.local_ttl_ms {
        builder = builder.local_ttl(Duration::from_millis(ms));
    }
    Ok(builder.build())
}

fn topology(request: &Request) -> RedisResult<Topology> {
    let ports = || request.other_ports.iter().copied().chain([request.port]);
    let urls = ports().map(|port| request.url(port));
    let client = |port| Client::open(request.url(port));
    Ok(match (request.mode.as_str(), &request.other_ports[..]) {
        ("cluster", _) if request.replica_reads => Cluster::new(urls)?.read_from_replicas().into(),
        ("cluster", _) => Cluster::new(urls)?.into(),
        ("sentinel", _) => {
            let sentinels = ports().map(|port| ConnectionAddr::Tcp("127.0.0.1".into(), port));
            SentinelClientBuilder::new(sentinels, "cache", SentinelServerType::Master)?
                .set_client_to_redis_protocol(match request.protocol {
                    2 => ProtocolVersion::RESP2,
                    _ => ProtocolVersion::RESP3,
                })
                .build()?
                .into()
        }
        (_, &[replica]) => Topology::with_replica(client(request.port)?, client(replica)?),
        _ => client(request.port)?.into(),
    })
}

impl Request {
    fn url(&self, port: u16) -> String {
        let user = self.username.as_deref().unwrap_or_default();
        let login = self.password.as_ref().map(|word| format!("{user}:{word}@"));
        let (login, db, protocol) = (login.unwrap_or_default(), self.db, self.protocol);
        format!("redis://{login}127.0.0.1:{port}/{db}?protocol={protocol}")
    }

    fn guard(&self) -> CacheGuard {
        GUARDS.lock().unwrap()[&self.guard].clone()
    }

    fn options(&self) -> cacheguard_client::Options {
        let mut options = cacheguard_client::Options {
            ttl: self.ttl_ms.map(Duration::from_millis),
            caller: self.caller.clone(),
            signatures: self.signatures.clone(),
            ..Default::default()
        };
        if let Some(ms) = self.timeout_ms {
            options.timeout = Duration::from_millis(ms);
        }
        options
    }
}

fn strings(list: &Value) -> Vec<String> {
    Vec::deserialize(list).unwrap_or_default()
}

fn unhex(text: &str) -> Vec<u8> {
    hex::decode(text).expect("values are hex")
}

fn reply(id: u64, result: Result<Value, Error>) {
    let mut line = match result {
        Ok(value) => json!({"ok": value}),
        Err(error) => {
            let mut line = describe(&error);
            line["message"] = error.to_string().into();
            line
        }
    };
    (line["id"], line["at"]) = (id.into(), unix_micros().into());
    emit(&line);
}

fn unix_micros() -> u64 {
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default();
    now.as_micros() as u64
}

fn describe(error: &Error) -> Value {
    match error {
        Error::Rejected { reason, .. } => json!({"error": "rejected", "reason": reason}),
        Error::LoadFailed { retry_after, .. } => {
            json!({"error": "load_failed", "retry_after_ms": retry_after.as_millis() as u64})
        }
        Error::Deadline => json!({"error": "deadline"}),
        Error::Loader(cause) if cause.is::<reads::Thrown>() => json!({"error": "loader"}),
        Error::RecursiveLoad { .. } => json!({"error": "recursive"}),
        Error::UnsupportedServer => json!({"error": "unsupported"}),
        _ => json!({"error": "other"}),
    }
}

fn emit(line: &Value) {
    // The suite may have gone.
    let _ = io::stdout().write_all(format!("{line}\n").as_bytes());
}
