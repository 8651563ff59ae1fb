//! How keys leave a server and reach another: the replication stream, snapshots and `RESTORE`.

use cacheguard::engine::tags::{Header, Invalidation};
use cacheguard::engine::time::{Clock, Ms};
use cacheguard::engine::{DoubtNews, Marker};
use cacheguard::node::{Host, tags};

use super::{Content, Entry, Fault, KeyId, Server};

/// A key as `DUMP` gives it, with its expiry time.
#[derive(Debug, Clone)]
pub struct Payload {
    entry: Entry,
    /// For a tagged value or null.
    header: Option<Vec<u8>>,
}

#[derive(Debug)]
pub enum Replicated {
    /// `SET`, `CG.MARK`, `CG.SETTAGGED`, `RESTORE` of a tagged value or, with no payload, `UNLINK`.
    Put(KeyId, Option<Payload>),
    Expiry(KeyId, Option<Ms>),
    Rename(KeyId, KeyId),
    MarkTags(Invalidation, Ms),
    Doubt(DoubtNews),
}

impl Server {
    pub fn dump(&self, key: KeyId) -> Option<Payload> {
        let entry = self.keyspace.get(key)?;
        let is_null = entry.content == Content::Null;
        let tags = self.keyspace.tags(key);
        let header = tags.map(|tags| Header::encode(&tags, is_null, self.now.unix));
        Some(Payload { entry, header })
    }

    /// `RESTORE ... REPLACE`, or with no payload `DEL`. Replicas get the same payload.
    pub fn restore(&mut self, key: KeyId, payload: Option<Payload>) {
        let name = self.keyspace.names[key].clone();
        let header = payload.as_ref().and_then(|it| it.header.as_deref());
        let tags = header.map(|header| {
            let mut header = Header::decode(header).expect("the header reads back");
            if self.fault == Some(Fault::TakesPayloadsForNew) {
                header.made_at += 3_600_000;
            }
            self.callback(0, |host| host.engine().tag_payload(name.as_ref(), &header))
        });
        match (&payload, tags) {
            (Some(payload), Some(tags)) => self.keyspace.put_tagged(key, payload.entry, tags),
            _ => (self.keyspace).put(key, payload.as_ref().map(|it| it.entry), None),
        }
        self.replicate(|_| Replicated::Put(key, payload));
    }

    /// Replaces all keys with a snapshot, as at a start or a full synchronisation.
    pub fn load_snapshot(&mut self, snapshot: Vec<Option<Payload>>) {
        self.callback(0, |host| host.engine().set_loading(host.now(), true));
        for (key, payload) in snapshot.into_iter().enumerate() {
            self.restore(key, payload);
        }
        self.callback(0, |host| host.engine().set_loading(host.now(), false));
    }

    pub fn snapshot(&self) -> Vec<Option<Payload>> {
        let keys = 0..self.keyspace.names.len();
        keys.map(|key| self.dump(key)).collect()
    }

    pub(super) fn replicate(&mut self, command: impl FnOnce(&Self) -> Replicated) {
        if let Some(mut stream) = self.stream.take() {
            stream.push_back(command(self));
            self.stream = Some(stream);
        }
    }

    pub(super) fn replicate_key(&mut self, key: KeyId) {
        self.replicate(|server| Replicated::Put(key, server.dump(key)));
    }

    /// Runs a command from its primary.
    pub fn obey(&mut self, command: Replicated) {
        match command {
            Replicated::Put(
                key,
                Some(Payload {
                    entry,
                    header: Some(header),
                }),
            ) => {
                let header = Header::decode(&header).expect("the header reads back");
                let value = entry.version().unwrap_or(0).to_be_bytes();
                self.change(key, |host, name| {
                    tags::set_tagged(host, name, (&header, &value), entry.expires_at, false)
                })
                .expect("a replica takes what its primary sends");
            }
            Replicated::Put(key, Some(Payload { entry, .. })) => match entry.content {
                Content::Value(_) => self.set_string(key, entry),
                Content::Null => self.mark(key, Marker::Null, entry.expires_at),
                Content::Loading(id) => self.mark(key, Marker::Loading(id), entry.expires_at),
                Content::Hash => self.change_silently(key, Some(entry)),
            },
            Replicated::Put(key, None) => self.restore(key, None),
            Replicated::Doubt(news) => self.hear(&news),
            Replicated::Expiry(key, expires_at) => self.keyspace.set_expiry(key, expires_at),
            Replicated::Rename(from, to) => self.keyspace.rename(from, to),
            Replicated::MarkTags(..) if self.fault == Some(Fault::IgnoresReplicatedTags) => {}
            Replicated::MarkTags(invalidation, unix) => {
                self.callback(0, |host| tags::mark_tags(host, &invalidation, unix));
            }
        }
    }
}
