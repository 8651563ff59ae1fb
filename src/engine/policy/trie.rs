//! Longest-prefix look-up, which every read pays for.
//!
//! The trie is rebuilt whenever the policies change, so it can be compact and read-only. A look-up
//! reads only the bytes of the key at which prefixes differ, each with one table look-up, and then
//! compares the key with the one prefix that this leaves.

use super::PolicyId;

pub struct Trie {
    root: Node,
    /// For each policy, its prefix and the policy of the next shorter one.
    prefixes: Vec<(Box<[u8]>, PolicyId)>,
}

struct Node {
    /// How many bytes all the prefixes under this node share. The next byte picks a child.
    depth: usize,
    /// That of the longest prefix which ends here or on the way here.
    policy: PolicyId,
    /// The byte that `slots[0]` stands for.
    lowest: u8,
    /// For each next byte, a position in `children`, or one past their end.
    slots: Box<[u8]>,
    children: Box<[Node]>,
}

impl Trie {
    /// `prefixes` are distinct and sorted, and the first is empty. Each one's position is its policy.
    pub fn new(prefixes: &[&[u8]]) -> Self {
        let mut table = Vec::with_capacity(prefixes.len());
        Self {
            root: Node::build(prefixes, 0, PolicyId::default(), &mut table),
            prefixes: table,
        }
    }

    /// The policy of the longest prefix of `key`.
    #[inline]
    pub fn longest(&self, key: &[u8]) -> PolicyId {
        let mut node = &self.root;
        while let Some(child) = node.child(key) {
            node = child;
        }
        let mut policy = node.policy;
        while policy != PolicyId::default() {
            let (prefix, shorter) = &self.prefixes[policy.0 as usize];
            if key.starts_with(prefix) {
                break;
            }
            policy = *shorter;
        }
        policy
    }
}

impl Node {
    /// `prefixes` share at least `known` bytes, and are the next ones that `table` lacks.
    fn build(
        prefixes: &[&[u8]],
        known: usize,
        mut policy: PolicyId,
        table: &mut Vec<(Box<[u8]>, PolicyId)>,
    ) -> Self {
        let (first, last) = (prefixes[0], prefixes[prefixes.len() - 1]);
        let pairs = first[known..].iter().zip(&last[known..]);
        let depth = known + pairs.take_while(|(a, b)| a == b).count();
        let mut longer = prefixes;
        if first.len() == depth {
            table.push((first.into(), policy));
            (policy, longer) = (PolicyId(table.len() as u32 - 1), &prefixes[1..]);
        }

        let lowest = longer.first().map_or(0, |prefix| prefix[depth]);
        let (mut slots, mut children) = (Vec::new(), Vec::new());
        for branch in longer.chunk_by(|a, b| a[depth] == b[depth]) {
            // With 256 children there is no gap, so `u8::MAX` never stands for two things.
            slots.resize(usize::from(branch[0][depth] - lowest), u8::MAX);
            slots.push(children.len() as u8);
            children.push(Self::build(branch, depth + 1, policy, table));
        }
        Self {
            depth,
            policy,
            lowest,
            slots: slots.into(),
            children: children.into(),
        }
    }

    #[inline]
    fn child(&self, key: &[u8]) -> Option<&Self> {
        let byte = key.get(self.depth)?.wrapping_sub(self.lowest);
        let slot = self.slots.get(usize::from(byte))?;
        self.children.get(usize::from(*slot))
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
