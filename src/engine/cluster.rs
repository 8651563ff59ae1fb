//! The nodes of a cluster, as this node sees them.

use std::ops::RangeInclusive;

use bitvec::vec::BitVec;
pub use cacheguard_syntax::slot::slot;

use super::PoolShare;

const SLOTS: usize = 16_384;

/// 40 hex digits.
pub type NodeId = [u8; 40];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct ClusterNode {
    pub id: NodeId,
    pub primary: bool,
    /// For a replica, its primary.
    pub follows: Option<NodeId>,
    /// This node cannot reach it.
    pub suspected: bool,
    /// Most primaries cannot.
    pub failed: bool,
}

/// Whether the text of `CLUSTER NODES` shows this node giving or taking the slot, key by key.
pub fn is_moving(text: &[u8], slot: usize) -> bool {
    let start = format!("[{slot}-");
    (text.split(u8::is_ascii_whitespace)).any(|word| word.starts_with(start.as_bytes()))
}

/// The slots that one node serves.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Slots(BitVec<u64>);

impl Slots {
    /// This node's, from the text of `CLUSTER NODES`.
    pub fn own(text: &[u8]) -> Self {
        let text = String::from_utf8_lossy(text);
        let is_own = |line: &&str| line.split(' ').nth(2).is_some_and(|f| f.contains("myself"));
        let own = text.lines().find(is_own).unwrap_or_default();
        let mut slots = BitVec::repeat(false, SLOTS);
        for range in slot_ranges(own) {
            if let Some(range) = slots.get_mut(range) {
                range.fill(true);
            }
        }
        Self(slots)
    }

    pub fn has_key(&self, name: &[u8]) -> bool {
        self.0[slot(name)]
    }

    pub fn covers(&self, other: &Self) -> bool {
        let mut words = self.0.as_raw_slice().iter().zip(other.0.as_raw_slice());
        words.all(|(ours, theirs)| theirs & !ours == 0)
    }
}

/// The slots on a line of `CLUSTER NODES`. They follow the eighth field, and one in brackets is only
/// being moved.
fn slot_ranges(line: &str) -> impl Iterator<Item = RangeInclusive<usize>> {
    line.split(' ').skip(8).filter_map(|range| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        Some(first.parse().ok()?..=last.parse().ok()?)
    })
}

/// The primaries that serve slots.
pub struct Owners {
    /// In order.
    pub ids: Vec<NodeId>,
    serve_every_slot: bool,
}

impl Owners {
    /// From the text of `CLUSTER NODES`.
    pub fn parse(text: &[u8]) -> Self {
        let (mut ids, mut served) = (Vec::new(), 0);
        for line in String::from_utf8_lossy(text).lines() {
            let slots: usize = slot_ranges(line).map(Iterator::count).sum();
            if let Some(id) = line.as_bytes().first_chunk().filter(|_| slots > 0) {
                ids.push(*id);
                served += slots;
            }
        }
        Self::new(ids, served >= SLOTS)
    }

    /// For a server that does not give that text: the primaries that have not failed.
    pub fn guess(nodes: &[ClusterNode]) -> Self {
        let live = nodes.iter().filter(|node| node.primary && !node.failed);
        Self::new(live.map(|node| node.id).collect(), true)
    }

    fn new(mut ids: Vec<NodeId>, serve_every_slot: bool) -> Self {
        ids.sort_unstable();
        Self {
            ids,
            serve_every_slot,
        }
    }

    /// In a failover, a node may hear that the old primary has stepped down before it hears of the
    /// new one, which is already loading. So slots that nobody seems to serve keep a share. That
    /// shard's rank is not known, so nobody takes the places that do not divide.
    pub fn share_of(&self, node: &NodeId) -> PoolShare {
        let (known, rank) = (self.ids.len(), self.ids.binary_search(node).ok());
        let (primaries, rank) = match self.serve_every_slot {
            true => (known, rank),
            false => (known + 1, rank.and(Some(known))),
        };
        PoolShare {
            primaries: primaries as u64,
            rank: rank.map(|rank| rank as u64),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_owns_the_slots_on_its_line_but_not_one_that_is_arriving() {
        let own = |slots: &str| {
            let lines = "a :1@2 master - 0 0 1 connected 200-300\nb :3@4 myself,master - 0 0 2";
            Slots::own(format!("{lines} connected {slots}\n").as_bytes())
        };
        assert_eq!(own("0-99 101 [100-<-a]").0.count_ones(), 101);
        assert!(own("0-99 101").covers(&own("5-9")) && !own("0-99 101").covers(&own("0-101")));
        assert!(own("12182").has_key(b"foo") && !own("0-12181").has_key(b"foo"));
    }

    #[test]
    fn only_primaries_that_serve_slots_share_a_pool() {
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|digit| digit.repeat(40));
        let text = format!(
            "{c} 127.0.0.1:3@13,host master,fail - 0 0 3 disconnected 0-99 101-16383\n\
             {b} 127.0.0.1:2@12 myself,master - 0 0 2 connected [100-<-{a}]\n\
             {d} :0@0 slave,noaddr {a} 0 0 1 connected\n\
             {a} 127.0.0.1:1@11 master - 0 0 1 connected 100 [100->-{b}]\n"
        );
        let owners = Owners::parse(text.as_bytes());
        assert_eq!(owners.ids, [[b'a'; 40], [b'c'; 40]]);
        assert_eq!(owners.share_of(&[b'c'; 40]).rank, Some(1));
        assert_eq!(owners.share_of(&[b'b'; 40]).rank, None);
        assert!(is_moving(text.as_bytes(), 100) && !is_moving(text.as_bytes(), 10));
    }

    #[test]
    fn a_shard_between_two_primaries_keeps_its_share_of_a_pool() {
        let [a, b, c, d] = ["a", "b", "c", "d"].map(|digit| digit.repeat(40));
        let share = |heir: &str| {
            let text = format!(
                "{a} :1@11 myself,master - 0 0 1 connected 0-5460\n\
                 {b} :2@12 master - 0 0 2 connected 5461 5462-10921\n\
                 {c} :3@13 slave {d} 0 0 3 connected\n\
                 {d} :4@14 {heir}\n"
            );
            let owners = Owners::parse(text.as_bytes());
            let share = owners.share_of(&[b'a'; 40]);
            (share.primaries, share.rank)
        };
        assert_eq!(share(&format!("slave {c} 0 0 3 connected")), (3, Some(2)));
        assert_eq!(share("master - 0 0 4 connected 10922-16383"), (3, Some(0)));
    }
}
