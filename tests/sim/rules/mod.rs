//! Rules that take minutes, hours or very many keys to show, each told as a short story.

mod ages;
mod backoff;
mod bounds;
mod budget;
mod ceiling;
mod expiry;
mod hold;
mod lifetimes;
mod nesting;
mod plain;
mod refresh;
mod shedding;
mod tags;
mod tokens;

use cacheguard::engine::time::Ms;
use cacheguard::engine::ttl::Lifetime;
use cacheguard::engine::watch::Event as Counter;
use cacheguard::engine::{Answer, ReadOptions, Settings, Token};
use cacheguard::node::ClientId;

use crate::server::{Event, KeyId, Outcome, Server};

/// A server with these policies, and one key, `k`.
fn start(policies: &str) -> (Server, KeyId) {
    let mut server = Server::new(1, false);
    server.configure(policies, Settings::default());
    let key = server.key(0, "k");
    (server, key)
}

fn within(outer: Token) -> ReadOptions {
    ReadOptions {
        within: Some(outer),
        ..ReadOptions::default()
    }
}

fn px(ttl: Ms) -> Lifetime {
    Lifetime {
        ttl: Some(ttl),
        jitter: None,
    }
}

impl Server {
    /// The keys `prefix0`, `prefix1` and so on.
    fn keys(&mut self, prefix: &str, count: usize) -> Vec<KeyId> {
        let key = |number| self.key(0, &format!("{prefix}{number}"));
        (0..count).map(key).collect()
    }

    fn read(&mut self, key: KeyId) -> Answer {
        self.read_with(key, ReadOptions::default())
    }

    #[track_caller]
    fn read_with(&mut self, key: KeyId, options: ReadOptions) -> Answer {
        match self.get(key, options).outcome {
            Outcome::Answer(answer) => answer,
            other => panic!("expected an answer, got {other:?}"),
        }
    }

    #[track_caller]
    fn lease(&mut self, key: KeyId) -> Token {
        self.lease_with(key, ReadOptions::default())
    }

    #[track_caller]
    fn lease_with(&mut self, key: KeyId, options: ReadOptions) -> Token {
        match self.read_with(key, options) {
            Answer::Load(token) | Answer::Refresh(token) => token,
            other => panic!("expected a lease, got {other:?}"),
        }
    }

    /// Parks a reader for up to a day.
    #[track_caller]
    fn wait(&mut self, key: KeyId) -> ClientId {
        self.wait_with(key, ReadOptions::default())
    }

    #[track_caller]
    fn wait_with(&mut self, key: KeyId, options: ReadOptions) -> ClientId {
        let options = ReadOptions {
            wait: 86_400_000,
            ..options
        };
        match self.get(key, options).outcome {
            Outcome::Parked(waiter) => waiter,
            other => panic!("expected to wait, got {other:?}"),
        }
    }

    /// The waiters answered since the last call.
    fn woken(&mut self) -> Vec<(ClientId, Answer)> {
        self.settle();
        let woken = self.events.drain(..).filter_map(|event| match event {
            Event::Woken { waiter, answer, .. } => Some((waiter, answer)),
            _ => None,
        });
        woken.collect()
    }

    /// Fills with a value and the policy's lifetime.
    fn store(&mut self, key: KeyId, token: Token) -> bool {
        self.fill(key, token, Some(1), Lifetime::default())
    }

    /// Loads the key, which takes `span`.
    #[track_caller]
    fn load(&mut self, key: KeyId, span: Ms) {
        let token = self.lease(key);
        self.pass(span);
        assert!(self.store(key, token));
    }

    /// A counter of `CG.STATS prefix`.
    fn counter(&self, prefix: &str, counter: Counter) -> u64 {
        let report = self.engine().report(prefix.as_bytes());
        report
            .expect("the prefix has a policy")
            .meter
            .event(counter)
    }

    fn is_busy(&mut self, key: KeyId) -> bool {
        matches!(self.read(key), Answer::Busy(_))
    }

    /// `None` for a key that never expires.
    #[track_caller]
    fn pttl(&mut self, key: KeyId) -> Option<Ms> {
        let entry = self.open(key).expect("the key exists");
        entry.expires_at.map(|at| at - self.now.unix)
    }
}
