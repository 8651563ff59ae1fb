//! A set of keys' hashes, at six bytes each.
//!
//! The highest bits of a hash pick one of many sorted lists, so that an insertion moves little. A
//! list holds 47 more bits of it, and one bit that says which scan last saw the key.

pub(super) const LISTS: usize = 1 << 10;

type Entry = [u8; 6];

#[derive(Default)]
pub(super) struct Hashes {
    /// Empty until the first insertion.
    lists: Vec<Vec<Entry>>,
    len: usize,
}

fn list_of(hash: u64) -> usize {
    (hash >> (u64::BITS - LISTS.ilog2())) as usize
}

fn entry(hash: u64, mark: bool) -> Entry {
    let [low @ .., _, _] = (hash << 1 | u64::from(mark)).to_le_bytes();
    low
}

fn number([a, b, c, d, e, f]: Entry) -> u64 {
    u64::from_le_bytes([a, b, c, d, e, f, 0, 0])
}

fn search(list: &[Entry], hash: u64) -> Result<usize, usize> {
    list.binary_search_by_key(&(number(entry(hash, false)) >> 1), |own| number(*own) >> 1)
}

/// A list keeps at most a quarter to spare, where a `Vec` would keep up to as much again.
fn trim(list: &mut Vec<Entry>) {
    if list.capacity() > list.len() + list.len() / 4 + 1 {
        list.shrink_to_fit();
    }
}

impl Hashes {
    pub fn len(&self) -> usize {
        self.len
    }

    pub fn contains(&self, hash: u64) -> bool {
        (self.lists.get(list_of(hash))).is_some_and(|list| search(list, hash).is_ok())
    }

    /// Adds the hash, or changes its mark.
    pub fn insert(&mut self, hash: u64, mark: bool) {
        self.lists.resize_with(LISTS, Vec::new);
        let list = &mut self.lists[list_of(hash)];
        match search(list, hash) {
            Ok(position) => list[position] = entry(hash, mark),
            Err(position) => {
                if list.len() == list.capacity() {
                    list.reserve_exact(list.len() / 16 + 1);
                }
                list.insert(position, entry(hash, mark));
                self.len += 1;
            }
        }
    }

    pub fn remove(&mut self, hash: u64) {
        if let Some(list) = self.lists.get_mut(list_of(hash))
            && let Ok(position) = search(list, hash)
        {
            list.remove(position);
            self.len -= 1;
            trim(list);
        }
    }

    /// Keeps only the hashes with this mark in one of the [`LISTS`]. Gives how many it looked at.
    pub fn keep_marked(&mut self, list: usize, mark: bool) -> usize {
        let Some(list) = self.lists.get_mut(list) else {
            return 0;
        };
        let before = list.len();
        list.retain(|own| own[0] & 1 == u8::from(mark));
        self.len -= before - list.len();
        trim(list);
        before
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_holds_what_was_added_in_under_eight_bytes_each() {
        let (mut set, mut rng) = (Hashes::default(), fastrand::Rng::with_seed(1));
        let hashes: Vec<u64> = (0..200_000).map(|_| rng.u64(..)).collect();
        let bytes = |set: &Hashes| {
            set.lists
                .iter()
                .map(|list| 6 * list.capacity())
                .sum::<usize>()
        };
        for (position, hash) in hashes.iter().enumerate() {
            set.insert(*hash, position % 2 == 0);
        }
        assert!(bytes(&set) < 7 * hashes.len() && !set.contains(rng.u64(..)));
        hashes[..100_000].iter().for_each(|hash| set.remove(*hash));
        assert!(bytes(&set) < 8 * set.len());
        let seen: usize = (0..LISTS).map(|list| set.keep_marked(list, true)).sum();
        assert_eq!(seen, 100_000);
        for (position, hash) in hashes.iter().enumerate() {
            assert_eq!(
                set.contains(*hash),
                position >= 100_000 && position % 2 == 0
            );
        }
        assert_eq!(set.len(), 50_000);
    }
}
