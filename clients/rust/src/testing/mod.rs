//! The module's commands, as this library sends them, with no server and no policies.

use std::collections::{HashMap, HashSet};
use std::future::ready;
use std::sync::Mutex;
use std::time::Duration;

use futures_util::FutureExt;
use redis::{Arg, Cmd, RedisResult, Value};
use tokio::time::Instant;

use crate::adapters::Adapter;
use crate::error::server_error;
use crate::lock;

/// The module's defaults.
const TTL: Duration = Duration::from_secs(300);
const NULL_TTL: Duration = Duration::from_secs(30);
const LEASE: Duration = Duration::from_secs(5);
const MAX_TAGS: usize = 4096;
/// It has no inbox, so the readers of a busy key ask again after this long.
const BUSY_PAUSE_MS: &str = "2";

type Bytes = Vec<u8>;

pub(crate) fn adapter() -> Adapter {
    let memory = Mutex::new(Memory::default());
    Adapter::Borrowed(Box::new(move |command| {
        ready(lock(&memory).run(&command)).boxed()
    }))
}

#[derive(Default)]
struct Memory {
    values: HashMap<Bytes, Stored>,
    /// A key has several only after `CG.PASS`.
    flights: HashMap<Bytes, Vec<Flight>>,
    passed_until: HashMap<Bytes, Instant>,
    keys_changed: HashMap<Bytes, Instant>,
    tags_changed: HashMap<Bytes, Instant>,
    tokens_granted: u64,
}

struct Stored {
    value: Option<Bytes>,
    tags: Vec<Bytes>,
    expires: Instant,
    /// That of the write.
    age: Option<Duration>,
}

struct Flight {
    token: Bytes,
    granted: Instant,
    lease_ends: Instant,
    /// The tags that have been invalidated since the token was granted.
    invalidated: HashSet<Bytes>,
}

impl Memory {
    fn run(&mut self, command: &Cmd) -> RedisResult<Value> {
        let words = command.args_iter().filter_map(|word| match word {
            Arg::Simple(word) => Some(word),
            _ => None,
        });
        let words: Vec<&[u8]> = words.collect();
        Ok(match words[..] {
            [b"CG.READ", key, ..] => self.hit(key).map_or(reply("ask", None), Value::Array),
            [b"CG.GET", key, ref options @ ..] => self.get(key, options),
            [b"CG.FILL", key, token, value, ref rest @ ..] => {
                self.fill(key, token, Stored::new(Some(value), rest))
            }
            [b"CG.FILLNULL", key, token, ref rest @ ..] => {
                self.fill(key, token, Stored::new(None, rest))
            }
            [b"CG.FAIL" | b"CG.RELEASE", key, token] => {
                Value::Int(self.end_flight(key, token).is_some().into())
            }
            [b"CG.PASS", key, token] => self.pass(key, token),
            [b"CG.RENEW", key, token, ms] => self.renew(key, token, millis(ms)),
            [b"CG.SET", key, value, ref rest @ ..] => {
                self.change(key, Some(Stored::new(Some(value), rest)))
            }
            [b"CG.SETNULL", key, ref rest @ ..] => self.change(key, Some(Stored::new(None, rest))),
            [b"CG.DEL" | b"CG.ADMIT", key, ..] => self.change(key, None),
            [b"CG.INVALIDATE", ref rest @ ..] => self.invalidate(&tags_of(rest)),
            _ => return Err(server_error("ERR", "unknown command")),
        })
    }

    fn hit(&self, key: &[u8]) -> Option<Vec<Value>> {
        let stored = self.values.get(key)?;
        let fresh = stored.expires.checked_duration_since(Instant::now())?;
        let tags = stored.tags.iter().cloned().map(Value::BulkString);
        Some(vec![
            text(stored.value.as_ref().map_or("null", |_| "hit")),
            stored.value.clone().map_or(Value::Nil, Value::BulkString),
            Value::Nil,
            Value::Int(fresh.as_millis() as i64),
            Value::Array(tags.collect()),
        ])
    }

    fn get(&mut self, key: &[u8], options: &[&[u8]]) -> Value {
        let Some(mut hit) = self.hit(key) else {
            return match self.grant(key) {
                Some(token) => reply("load", Some(&token)),
                None => reply("busy", Some(BUSY_PAUSE_MS)),
            };
        };
        // Its readers cannot decode the value.
        if options.last().is_some_and(|word| word == b"REFRESH")
            && hit[1] != Value::Nil
            && let Some(token) = self.grant(key)
        {
            (hit[0], hit[2]) = (text("refresh"), text(&token));
        }
        Value::Array(hit)
    }

    fn grant(&mut self, key: &[u8]) -> Option<String> {
        let now = Instant::now();
        let is_passed = self.passed_until.get(key).is_some_and(|end| *end > now);
        let flights = self.flights.entry(key.to_vec()).or_default();
        flights.retain(|flight| flight.lease_ends > now);
        if !flights.is_empty() && !is_passed {
            return None;
        }
        self.tokens_granted += 1;
        let token = format!("{:032x}", self.tokens_granted);
        let flight = Flight {
            token: token.clone().into(),
            granted: now,
            lease_ends: now + LEASE,
            invalidated: HashSet::new(),
        };
        flights.push(flight);
        Some(token)
    }

    fn renew(&mut self, key: &[u8], token: &[u8], time: Duration) -> Value {
        let mut flights = self.flights.get_mut(key).into_iter().flatten();
        let Some(flight) = flights.find(|flight| flight.token == token) else {
            return Value::Int(0);
        };
        flight.lease_ends = flight.lease_ends.max(Instant::now() + time);
        Value::Int(1)
    }

    fn end_flight(&mut self, key: &[u8], token: &[u8]) -> Option<Flight> {
        let flights = self.flights.get_mut(key)?;
        let index = flights.iter().position(|flight| flight.token == token)?;
        Some(flights.swap_remove(index))
    }

    fn pass(&mut self, key: &[u8], token: &[u8]) -> Value {
        if self.end_flight(key, token).is_none() {
            return Value::Int(0);
        }
        self.passed_until
            .insert(key.to_vec(), Instant::now() + NULL_TTL);
        Value::Int(1)
    }

    /// Whether the key or a tag was changed within the write's `AGE` before `time`.
    fn is_too_old(&self, key: &[u8], stored: &Stored, time: Instant) -> bool {
        let tags = stored
            .tags
            .iter()
            .filter_map(|tag| self.tags_changed.get(tag));
        let latest = tags.chain(self.keys_changed.get(key)).max();
        (latest.zip(stored.age)).is_some_and(|(changed, age)| time - *changed < age)
    }

    fn change(&mut self, key: &[u8], stored: Option<Stored>) -> Value {
        let now = Instant::now();
        let stored = stored.filter(|stored| !self.is_too_old(key, stored, now));
        self.keys_changed.insert(key.to_vec(), now);
        self.write(key, stored)
    }

    fn fill(&mut self, key: &[u8], token: &[u8], stored: Stored) -> Value {
        if self.end_flight(key, token).is_some_and(|flight| {
            !stored.has_any(&flight.invalidated) && !self.is_too_old(key, &stored, flight.granted)
        }) {
            self.write(key, Some(stored));
        } else {
            return Value::Int(0);
        }
        Value::Int(self.values.contains_key(key).into())
    }

    fn write(&mut self, key: &[u8], stored: Option<Stored>) -> Value {
        self.flights.remove(key);
        self.passed_until.remove(key);
        match stored.filter(|stored| stored.tags.len() <= MAX_TAGS) {
            Some(stored) => self.values.insert(key.to_vec(), stored),
            None => self.values.remove(key),
        };
        Value::Okay
    }

    fn invalidate(&mut self, tags: &[Bytes]) -> Value {
        let tags: HashSet<Bytes> = tags.iter().cloned().collect();
        self.values.retain(|_, stored| !stored.has_any(&tags));
        for flight in self.flights.values_mut().flatten() {
            flight.invalidated.extend(tags.iter().cloned());
        }
        let now = Instant::now();
        self.tags_changed
            .extend(tags.into_iter().map(|tag| (tag, now)));
        Value::Okay
    }
}

impl Stored {
    fn new(value: Option<&[u8]>, options: &[&[u8]]) -> Self {
        let ttl = match options {
            [b"PX", ms, ..] => millis(ms),
            _ => value.map_or(NULL_TTL, |_| TTL),
        };
        let before_tags = options.iter().take_while(|word| **word != b"TAGS");
        let age = before_tags.skip_while(|word| **word != b"AGE").nth(1);
        Self {
            age: age.map(|ms| millis(ms)),
            value: value.map(<[u8]>::to_vec),
            tags: tags_of(options),
            expires: Instant::now() + ttl,
        }
    }

    fn has_any(&self, tags: &HashSet<Bytes>) -> bool {
        self.tags.iter().any(|tag| tags.contains(tag))
    }
}

fn tags_of(options: &[&[u8]]) -> Vec<Bytes> {
    let tags = options.iter().skip_while(|word| **word != b"TAGS").skip(1);
    tags.map(|tag| tag.to_vec()).collect()
}

fn millis(digits: &[u8]) -> Duration {
    let millis = String::from_utf8_lossy(digits).parse().unwrap_or(0.0);
    Duration::from_secs_f64(millis / 1000.0)
}

fn text(text: &str) -> Value {
    Value::BulkString(text.into())
}

fn reply(status: &str, detail: Option<&str>) -> Value {
    Value::Array(vec![
        text(status),
        Value::Nil,
        detail.map_or(Value::Nil, text),
    ])
}
