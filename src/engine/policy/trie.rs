//! Longest-prefix look-up, which every read pays for.
//!
//! The trie is rebuilt whenever the policies change, so it can be compact and read-only. A look-up
//! reads only the bytes of the key at which prefixes differ, each with one table look-up, and then
//! compares the key with the one prefix that this leaves.

use super::PolicyId;

pub struct Trie {
    root: Node,
    /// For each policy.
    prefixes: Vec<Prefix>,
}

struct Prefix {
    bytes: Box<[u8]>,
    /// Its first eight bytes as a number, and the bits of that which it has.
    head: (u64, u64),
    /// The policy of the next shorter prefix.
    shorter: PolicyId,
}

impl Prefix {
    fn new(bytes: &[u8], shorter: PolicyId) -> Self {
        let number = |byte: fn(&u8) -> u8| {
            u64::from_le_bytes(std::array::from_fn(|n| bytes.get(n).map_or(0, byte)))
        };
        Self {
            bytes: bytes.into(),
            head: (number(|byte| *byte), number(|_| u8::MAX)),
            shorter,
        }
    }

    /// Most comparisons are settled by the heads, which costs far less than calling `memcmp`.
    #[inline(always)]
    fn begins(&self, key: &[u8]) -> bool {
        match key.first_chunk() {
            Some(head) if u64::from_le_bytes(*head) & self.head.1 != self.head.0 => false,
            Some(head) if self.bytes.len() <= head.len() => true,
            _ => key.starts_with(&self.bytes),
        }
    }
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
    #[inline(always)]
    pub fn longest(&self, key: &[u8]) -> PolicyId {
        let mut node = &self.root;
        while let Some(child) = node.child(key) {
            node = child;
        }
        let mut policy = node.policy;
        while policy != PolicyId::default() {
            let prefix = &self.prefixes[policy.0 as usize];
            if prefix.begins(key) {
                break;
            }
            policy = prefix.shorter;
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
        table: &mut Vec<Prefix>,
    ) -> Self {
        let (first, last) = (prefixes[0], prefixes[prefixes.len() - 1]);
        let pairs = first[known..].iter().zip(&last[known..]);
        let depth = known + pairs.take_while(|(a, b)| a == b).count();
        let mut longer = prefixes;
        if first.len() == depth {
            table.push(Prefix::new(first, policy));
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
