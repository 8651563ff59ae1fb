//! The node's temporary blacklist of callers.

use std::collections::HashMap;

/// At most some five megabytes of names, and a sweep well under a millisecond.
const MAX_BANS: usize = 10_000;

#[derive(Default)]
pub struct Bans {
    ends: HashMap<Box<[u8]>, u64>,
    /// No ban ends before this.
    next_end: u64,
}

impl Bans {
    /// Bans a caller for `ms` from now, in place of any ban that it has.
    pub fn ban(&mut self, now: u64, caller: &[u8], ms: u64) -> Result<(), String> {
        self.tick(now);
        if self.ends.len() >= MAX_BANS && !self.ends.contains_key(caller) {
            return Err(format!("too many bans: a node holds at most {MAX_BANS}"));
        }
        let end = now.saturating_add(ms);
        self.ends.insert(caller.into(), end);
        self.next_end = self.next_end.min(end);
        Ok(())
    }

    /// Whether the caller was banned.
    pub fn unban(&mut self, now: u64, caller: &[u8]) -> bool {
        self.ends.remove(caller).is_some_and(|end| end > now)
    }

    /// If true, nobody is banned: a read need not ask the time.
    #[inline]
    pub fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    pub fn is_banned(&self, now: u64, caller: &[u8]) -> bool {
        self.ends.get(caller).is_some_and(|&end| end > now)
    }

    /// The banned callers in order of name, with the milliseconds that each has left.
    pub fn list(&self, now: u64) -> Vec<(Vec<u8>, u64)> {
        let live = self.ends.iter().filter(|(_, end)| **end > now);
        let mut bans: Vec<_> = live.map(|(name, end)| (name.to_vec(), end - now)).collect();
        bans.sort_unstable();
        bans
    }

    /// Forgets the bans that have ended.
    pub fn tick(&mut self, now: u64) {
        if now >= self.next_end {
            self.ends.retain(|_, end| *end > now);
            self.next_end = self.ends.values().copied().min().unwrap_or(u64::MAX);
        }
        if self.ends.is_empty() {
            self.ends.shrink_to_fit();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_ban_lasts_exactly_its_duration_and_is_then_forgotten() {
        let mut bans = Bans::default();
        bans.ban(1000, b"eve", 500).unwrap();
        assert!(bans.is_banned(1499, b"eve") && !bans.is_banned(1499, b"bob"));
        assert_eq!(bans.list(1200), [(b"eve".to_vec(), 300)]);
        assert!(!bans.is_banned(1500, b"eve") && bans.list(1500).is_empty());
        bans.tick(1500);
        assert!(bans.is_empty());
    }

    #[test]
    fn a_new_ban_replaces_the_old_and_only_a_live_one_can_be_lifted() {
        let mut bans = Bans::default();
        bans.ban(5, b"eve", u64::MAX).unwrap();
        bans.ban(5, b"eve", 10).unwrap();
        assert!(!bans.unban(15, b"eve"));
        bans.ban(20, b"eve", 10).unwrap();
        assert!(bans.unban(29, b"eve") && !bans.is_banned(29, b"eve"));
    }

    #[test]
    fn a_full_list_refuses_new_callers_until_a_ban_ends() {
        let mut bans = Bans::default();
        for n in 0..MAX_BANS as u64 {
            bans.ban(0, &n.to_be_bytes(), 100 + n).unwrap();
        }
        assert!(bans.ban(99, b"eve", 1).unwrap_err().contains("10000"));
        assert_eq!(bans.ban(99, &7_u64.to_be_bytes(), 50), Ok(()));
        assert_eq!(bans.ban(100, b"eve", 1), Ok(()));
    }
}
