//! The invalidations for which the record has no room, at four bytes each.
//!
//! They are kept in groups. A group has a piece of each tag's hash, and one set of times for all of
//! them, so it errs toward refusing, and almost only for its own tags. When there are too many groups,
//! the first to end is folded into a floor, which stands for every tag.

use super::record::Latest;
use crate::engine::time::Ms;

/// With pieces of 32 bits, a group is wrong about another tag twice in a million.
const GROUP_TAGS: usize = 8192;
const GROUP_BYTES: u64 = 4 * GROUP_TAGS as u64;
/// The fewest and the most, whatever the budget.
const GROUPS: (u64, u64) = (4, 128);

#[derive(Default)]
struct Group {
    /// In order.
    pieces: Vec<u32>,
    latest: Latest,
}

#[derive(Default)]
pub(super) struct Spill {
    /// Only the last takes more tags.
    groups: Vec<Group>,
    most_groups: usize,
    floor: Option<Latest>,
}

impl Spill {
    pub fn set_room(&mut self, bytes: u64) {
        self.most_groups = (bytes / GROUP_BYTES).clamp(GROUPS.0, GROUPS.1) as usize;
    }

    pub fn clear(&mut self) {
        (self.groups, self.floor) = Default::default();
    }

    pub fn len(&self) -> usize {
        self.groups.len() + usize::from(self.floor.is_some())
    }

    #[inline]
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.floor.is_none()
    }

    pub fn add(&mut self, hash: u64, latest: Latest) {
        if (self.groups.last()).is_none_or(|last| last.pieces.len() >= GROUP_TAGS) {
            while self.groups.len() >= self.most_groups {
                let first =
                    (0..self.groups.len()).min_by_key(|at| self.groups[*at].latest.hold_until);
                let folded = self.groups.remove(first.expect("there are groups"));
                self.floor = Some(self.floor().and(folded.latest));
            }
            self.groups.push(Group::default());
        }
        let group = self.groups.last_mut().expect("it has just been made");
        group.latest = group.latest.and(latest);
        if let Err(at) = group.pieces.binary_search(&(hash as u32)) {
            group.pieces.insert(at, hash as u32);
        }
    }

    /// What may be true of any tag.
    pub fn floor(&self) -> Latest {
        self.floor.unwrap_or_default()
    }

    /// What is very likely true of these tags. Only the groups whose times matter are searched.
    pub fn look_up(&self, hashes: &[u64], matters: impl Fn(Latest) -> bool) -> Latest {
        let has_one = |group: &&Group| {
            (hashes.iter()).any(|hash| group.pieces.binary_search(&(*hash as u32)).is_ok())
        };
        let groups = self.groups.iter().filter(|group| matters(group.latest));
        (groups.filter(has_one)).fold(Latest::default(), |all, group| all.and(group.latest))
    }

    /// The first time at which some of it ends.
    pub fn first_end(&self) -> Option<Ms> {
        let all = self
            .groups
            .iter()
            .map(|group| group.latest)
            .chain(self.floor);
        all.map(|latest| latest.hold_until).min()
    }

    /// Gives what the removed ones come to.
    pub fn remove_before(&mut self, end: Ms) -> Option<Latest> {
        let floor = self.floor.take_if(|floor| floor.hold_until < end);
        let groups = self
            .groups
            .extract_if(.., |group| group.latest.hold_until < end);
        groups
            .map(|group| group.latest)
            .chain(floor)
            .reduce(Latest::and)
    }
}
