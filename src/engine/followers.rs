//! The heartbeats of `cacheguard follow`. A follower adds new rows to its allow-lists, so a list whose
//! follower is behind may lack real ids, and must reject nothing.

use std::collections::BTreeMap;

use serde::Serialize;

use super::gate::Reader;
use super::time::Ms;
use super::watch::{Level, json_line};
use super::{Engine, Error};

pub const MAX_FOLLOWER_NAME_BYTES: usize = 128;
pub const MAX_FOLLOWED_LISTS: usize = 256;
const MAX_FOLLOWERS: usize = 64;
/// A follower with a longer lag is behind.
const LONGEST_LAG: Ms = 10_000;

/// `CG.HEARTBEAT`.
#[derive(Debug, Clone, Default)]
pub struct Heartbeat {
    pub name: Box<[u8]>,
    /// Every commit that is older than this has been applied.
    pub lag: Ms,
    pub changes: u64,
    pub gaps: u64,
    /// As `ALLOW` spells them.
    pub lists: Vec<Box<[u8]>>,
}

pub struct FollowerReport {
    pub figures: [(&'static str, u64); 5],
    /// The name of the one with the longest lag.
    pub slowest: Option<Box<[u8]>>,
}

struct Follower {
    last: Heartbeat,
    heard_at: Ms,
    /// Whether the last alert about it said that it is behind.
    alerted: bool,
}

impl Follower {
    fn lag(&self, now: Ms) -> Ms {
        self.last.lag + (now - self.heard_at)
    }

    fn is_behind(&self, now: Ms) -> bool {
        self.lag(now) > LONGEST_LAG
    }
}

#[derive(Serialize)]
struct FollowerAlert<'a> {
    prefix: &'static str,
    level: &'static str,
    previous: &'static str,
    follower: &'a str,
    lag_ms: Ms,
}

#[derive(Default)]
pub(super) struct Followers {
    by_name: BTreeMap<Box<[u8]>, Follower>,
    /// A new replica or AOF lacks the heartbeats, and a follower that has stopped sends no more.
    must_repeat: bool,
}

impl Followers {
    /// The node may lack some of what they have applied, so all are behind until they are heard again.
    pub fn distrust(&mut self) {
        for follower in self.by_name.values_mut() {
            follower.last.lag = follower.last.lag.max(LONGEST_LAG + 1);
        }
    }

    pub fn data_copied(&mut self) {
        self.must_repeat = !self.by_name.is_empty();
    }

    pub fn report(&self, now: Ms) -> FollowerReport {
        let all = || self.by_name.values();
        let sum = |figure: fn(&Heartbeat) -> u64| {
            all().fold(0, |sum: u64, it| sum.saturating_add(figure(&it.last)))
        };
        let slowest = all().max_by_key(|it| it.lag(now));
        let figures = [
            ("followers", all().count() as u64),
            (
                "followers_behind",
                all().filter(|it| it.is_behind(now)).count() as u64,
            ),
            ("follow_lag_ms", slowest.map_or(0, |it| it.lag(now))),
            ("follow_changes", sum(|it| it.changes)),
            ("follow_gaps", sum(|it| it.gaps)),
        ];
        let slowest = slowest.map(|it| it.last.name.clone());
        FollowerReport { figures, slowest }
    }

    /// One, as JSON, for each follower that has fallen behind or caught up.
    pub fn alerts(&mut self, now: Ms) -> impl Iterator<Item = String> {
        let level = |behind| {
            if behind {
                Level::Investigate
            } else {
                Level::Normal
            }
        };
        self.by_name.values_mut().filter_map(move |follower| {
            let behind = follower.is_behind(now);
            (std::mem::replace(&mut follower.alerted, behind) != behind).then(|| {
                json_line(&FollowerAlert {
                    prefix: "*",
                    level: level(behind).name(),
                    previous: level(!behind).name(),
                    follower: &String::from_utf8_lossy(&follower.last.name),
                    lag_ms: follower.lag(now),
                })
            })
        })
    }
}

impl Engine {
    /// A heartbeat from a primary or the AOF is not `limited`.
    pub fn hear_heartbeat(&mut self, now: Ms, last: Heartbeat, limited: bool) -> Result<(), Error> {
        let followers = &mut self.followers.by_name;
        let earlier = followers.get(&last.name);
        if limited && earlier.is_none() && followers.len() >= MAX_FOLLOWERS {
            return Err(Error(format!(
                "a node knows at most {MAX_FOLLOWERS} followers"
            )));
        }
        let follower = Follower {
            alerted: earlier.is_some_and(|earlier| earlier.alerted),
            heard_at: now,
            last,
        };
        followers.insert(follower.last.name.clone(), follower);
        Ok(())
    }

    /// False if there was no such follower.
    pub fn forget_follower(&mut self, name: &[u8]) -> bool {
        self.followers.by_name.remove(name).is_some()
    }

    pub fn has_heartbeats_to_repeat(&self) -> bool {
        self.followers.must_repeat
    }

    /// The heartbeats that a primary must replicate again, with their lags as of now.
    pub fn heartbeats_to_repeat(&mut self, now: Ms) -> Vec<Heartbeat> {
        let is_due = std::mem::take(&mut self.followers.must_repeat) && self.primary;
        let followers = self.followers.by_name.values().filter(|_| is_due);
        let repeat = |it: &Follower| Heartbeat {
            lag: it.lag(now),
            ..it.last.clone()
        };
        followers.map(repeat).collect()
    }

    /// Whether the reader's allow-list is kept by a follower that is behind.
    pub fn is_list_behind(&self, now: Ms, reader: &Reader) -> bool {
        let list = self.policies[reader.policy].policy.allow.as_ref();
        let keeps = |it: &Follower| {
            list.is_some_and(|list| it.last.lists.iter().any(|name| **name == *list.text()))
        };
        (self.followers.by_name.values()).any(|it| it.is_behind(now) && keeps(it))
    }
}
