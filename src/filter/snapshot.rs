//! The mark on a list that was loaded from a snapshot, and so may lack the ids added after it.
//! What a replica holds when it loses its primary is such a snapshot too.
//!
//! A marked generation keeps all its bits and answers look-ups, but rejects no read. The mark is
//! saved with it, and ends when a build that began later replaces it.

use super::list::Filter;

/// Which of a list's generations are marked, oldest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct SnapshotMarks([bool; 2]);

impl Filter {
    /// Marks each generation that rejects reads or could be committed. If that changes anything,
    /// gives the earlier marks.
    pub fn mark_from_snapshot(&mut self) -> Option<SnapshotMarks> {
        if !self.committed && self.token.is_none() {
            return None;
        }
        let (mut earlier, mut changed) = (SnapshotMarks::default(), false);
        for (generation, marked) in self.generations_mut().zip(&mut earlier.0) {
            *marked = std::mem::replace(&mut generation.from_snapshot, true);
            changed |= !*marked;
        }
        changed.then_some(earlier)
    }

    /// Undoes [`Self::mark_from_snapshot`]. No build may have begun or ended in between.
    pub fn reset_snapshot_marks(&mut self, earlier: SnapshotMarks) {
        for (generation, marked) in self.generations_mut().zip(earlier.0) {
            generation.from_snapshot = marked;
        }
    }
}
