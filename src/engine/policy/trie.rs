//! Longest-prefix look-up, which every read pays for.
//!
//! The trie is rebuilt whenever the policies change, so it can be compact and read-only: each
//! branch finds its child with one table look-up, however many children it has.

use super::PolicyId;

pub struct Trie {
    /// The bytes that lead here after the one that chose this child.
    label: Box<[u8]>,
    policy: Option<PolicyId>,
    /// The byte that `slots[0]` stands for.
    lowest: u8,
    /// For each next byte, a position in `children`, or one past their end.
    slots: Box<[u8]>,
    children: Box<[Trie]>,
}

impl Trie {
    /// `prefixes` are distinct, sorted and not none. Each one's position is its policy.
    pub fn new(prefixes: &[&[u8]]) -> Self {
        Self::build(prefixes, 0, 0)
    }

    fn build(prefixes: &[&[u8]], mut id: u32, depth: usize) -> Self {
        let (first, last) = (prefixes[0], prefixes[prefixes.len() - 1]);
        let end = depth
            + first[depth..]
                .iter()
                .zip(&last[depth..])
                .take_while(|(a, b)| a == b)
                .count();
        let policy = (first.len() == end).then_some(PolicyId(id));
        id += u32::from(policy.is_some());
        let longer = &prefixes[usize::from(policy.is_some())..];
        let lowest = longer.first().map_or(0, |prefix| prefix[end]);
        let (mut slots, mut children) = (Vec::new(), Vec::new());
        for branch in longer.chunk_by(|a, b| a[end] == b[end]) {
            // With 256 children there is no gap, so `u8::MAX` never stands for two things.
            slots.resize(usize::from(branch[0][end] - lowest), u8::MAX);
            slots.push(children.len() as u8);
            children.push(Self::build(branch, id, end + 1));
            id += branch.len() as u32;
        }
        Self {
            label: first[depth..end].into(),
            policy,
            lowest,
            slots: slots.into(),
            children: children.into(),
        }
    }

    /// The policy of the longest prefix of `key`, or the first policy if there is none.
    #[inline]
    pub fn longest(&self, mut key: &[u8]) -> PolicyId {
        let (mut node, mut best) = (self, PolicyId::default());
        loop {
            // Labels are a few bytes long, and a call to `memcmp` would cost more than this loop.
            let Some((head, rest)) = key.split_at_checked(node.label.len()) else {
                return best;
            };
            if head.iter().zip(&node.label).any(|(a, b)| a != b) {
                return best;
            }
            best = node.policy.unwrap_or(best);
            let Some((next, rest)) = rest.split_first() else {
                return best;
            };
            let slot = node.slots.get(usize::from(next.wrapping_sub(node.lowest)));
            let Some(child) = slot.and_then(|slot| node.children.get(usize::from(*slot))) else {
                return best;
            };
            (node, key) = (child, rest);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_trie_agrees_with_a_search_of_every_prefix() {
        let mut rng = fastrand::Rng::with_seed(3);
        for round in 0..200 {
            let alphabet: Vec<u8> = if round < 5 {
                (0..=255).collect()
            } else {
                vec![0, b'a', b'c', 255]
            };
            let count = if round < 5 { 3000 } else { 20 };
            let mut word = || -> Vec<u8> {
                (0..rng.usize(..6))
                    .map(|_| *rng.choice(&alphabet).unwrap())
                    .collect()
            };
            let set: BTreeSet<Vec<u8>> = (0..count).map(|_| word()).chain([Vec::new()]).collect();
            let prefixes: Vec<&[u8]> = set.iter().map(Vec::as_slice).collect();
            let trie = Trie::new(&prefixes);
            for key in (0..200).map(|_| word()) {
                let expected = prefixes
                    .iter()
                    .rposition(|prefix| key.starts_with(prefix))
                    .unwrap();
                assert_eq!(trie.longest(&key), PolicyId(expected as u32));
            }
        }
    }
}
