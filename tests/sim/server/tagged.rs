//! Commands with tags or an `AGE`, and the cluster bus.

use cacheguard::engine::cluster::NodeId;
use cacheguard::engine::tags::{Invalidation, TagList, Validity};
use cacheguard::engine::time::Ms;
use cacheguard::engine::{Token, WriteOptions};
use cacheguard::node::{ClientId, TagNames, events, fill, tags, write};

use super::{Entry, Fault, KeyId, Outcome, Replicated, Server, Version};

/// The tags of a write or a reply.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Tags {
    /// A bit for each row. Its tag is one byte, the row's number.
    pub rows: u8,
    /// A null has no bytes that could say which load found it, so one more tag says that.
    pub null: Option<Version>,
}

impl Tags {
    pub fn of_rows(rows: u8) -> Self {
        Self { rows, null: None }
    }

    fn names(self) -> Vec<Box<[u8]>> {
        let rows = (0..8).filter(|row| self.rows & (1 << row) != 0);
        let null = self.null.map(|version| version.to_be_bytes().into());
        rows.map(|row| [row].into()).chain(null).collect()
    }

    pub(super) fn parse(names: TagNames) -> Self {
        let add = |mut tags: Self, name: &[u8]| {
            match name {
                [row] => tags.rows |= 1 << row,
                _ => tags.null = name.try_into().ok().map(Version::from_be_bytes),
            }
            tags
        };
        match names {
            TagNames::Stored(set) => set.names().fold(Self::default(), add),
            TagNames::Listed(list) => list.iter().map(|name| &**name).fold(Self::default(), add),
        }
    }

    fn with_options<T>(self, age: Ms, run: impl FnOnce(&WriteOptions) -> T) -> T {
        let names = self.names();
        run(&WriteOptions {
            age: 1000 * age,
            tags: match names.is_empty() {
                true => TagList::default(),
                false => TagList::new(names.iter().map(|name| &**name)).unwrap(),
            },
            ..WriteOptions::default()
        })
    }
}

impl Server {
    fn age_as_sent(&self, age: Ms) -> Ms {
        match self.fault {
            Some(Fault::IgnoresAge) => 0,
            Some(Fault::ShortensAge) if age > 1 => age - 1,
            Some(Fault::LengthensAge) if age > 0 => age + 1,
            _ => age,
        }
    }

    /// `CG.FILL`, or with no version `CG.FILLNULL`.
    pub fn fill_tagged(
        &mut self,
        key: KeyId,
        token: Token,
        version: Option<Version>,
        tags: Tags,
        age: Ms,
    ) -> bool {
        let age = self.age_as_sent(age);
        let bytes = version.map(Version::to_be_bytes);
        let value = bytes.as_ref().map(|bytes| &bytes[..]);
        self.command(key, |host, name| {
            tags.with_options(age, |options| {
                fill::fill(host, name, token.text().as_ref(), value, options)
            })
        })
        .unwrap()
    }

    /// `CG.SET`.
    pub fn set_tagged(&mut self, key: KeyId, version: Version, tags: Tags, age: Ms) {
        let age = self.age_as_sent(age);
        self.change(key, |host, name| {
            tags.with_options(age, |options| {
                write::set(host, name, &version.to_be_bytes(), options, None)
            })
        });
    }

    /// `CG.INVALIDATE`. Gives the client if it has to wait, and `None` for OK.
    pub fn invalidate_tags(&mut self, rows: u8, soft: bool, hold: Ms) -> Option<ClientId> {
        let tags = Tags::of_rows(rows).names().into();
        self.callback(0, |host| {
            tags::invalidate(host, Invalidation { tags, soft, hold });
            match host.outcome.get() {
                Some(Outcome::Parked(client)) => Some(client),
                _ => None,
            }
        })
    }

    /// A payload arrives over the cluster bus.
    pub fn receive(&mut self, from: NodeId, payload: &[u8]) {
        self.callback(0, |host| events::message_received(host, from, payload));
    }

    /// `RENAME`, of which the module is not told.
    pub fn rename(&mut self, from: KeyId, to: KeyId) {
        if self.open(from).is_some() {
            self.keyspace.rename(from, to);
            self.replicate(|_| Replicated::Rename(from, to));
        }
    }

    /// The version of the value or null that is stored, whether or not it is valid.
    pub fn stored_version(&self, key: KeyId) -> Option<Version> {
        let null = || Tags::parse(TagNames::Stored(&*self.keyspace.tags(key)?)).null;
        self.keyspace.get(key)?.version().or_else(null)
    }

    /// What `DEBUG DIGEST` covers. The time at which a value turned stale is left out.
    pub fn digest(&self, key: KeyId) -> Option<(Entry, Option<(Tags, Validity)>)> {
        let tags = self.keyspace.tags(key).map(|tags| {
            let validity = match tags.validity() {
                Validity::StaleSince(_) => Validity::StaleSince(0),
                other => other,
            };
            (Tags::parse(TagNames::Stored(&tags)), validity)
        });
        Some((self.keyspace.get(key)?, tags))
    }
}
