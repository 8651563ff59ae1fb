//! The nodes of a cluster, as this node sees them.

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
        for range in own.split(' ').skip(8) {
            let (first, last) = range.split_once('-').unwrap_or((range, range));
            if let (Ok(first), Ok(last)) = (first.parse::<usize>(), last.parse())
                && let Some(range) = slots.get_mut(first..=last)
            {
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

/// The primaries that serve slots, from the text of `CLUSTER NODES`.
pub fn slot_owners(text: &[u8]) -> Vec<NodeId> {
    let owner = |line: &[u8]| {
        let mut fields = line.trim_ascii().split(|byte| *byte == b' ');
        let id = fields.next()?.try_into().ok()?;
        // Slots follow the eighth field. One in brackets is only being moved.
        let mut slots = fields.skip(7);
        (slots.any(|slot| slot.first().is_some_and(u8::is_ascii_digit))).then_some(id)
    };
    text.split(|b| *b == b'\n').filter_map(owner).collect()
}

impl PoolShare {
    /// `owners` are in order.
    pub fn among(owners: &[NodeId], myself: &NodeId) -> Self {
        Self {
            primaries: owners.len() as u64,
            rank: owners.binary_search(myself).ok().map(|rank| rank as u64),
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
            "{c} 127.0.0.1:3@13,host master,fail - 0 0 3 disconnected 0-99 101\n\
             {b} 127.0.0.1:2@12 myself,master - 0 0 2 connected [100-<-{a}]\n\
             {d} :0@0 slave,noaddr {a} 0 0 1 connected\n\
             {a} 127.0.0.1:1@11 master - 0 0 1 connected 100 [100->-{b}]\n"
        );
        let mut owners = slot_owners(text.as_bytes());
        owners.sort_unstable();
        assert_eq!(owners, [[b'a'; 40], [b'c'; 40]]);
        assert_eq!(PoolShare::among(&owners, &[b'c'; 40]).rank, Some(1));
        assert_eq!(PoolShare::among(&owners, &[b'b'; 40]).rank, None);
        assert!(is_moving(text.as_bytes(), 100) && !is_moving(text.as_bytes(), 10));
    }
}
