//! When a position may be saved, and when the database may forget the log before it.
//!
//! Nothing waits for a replica. The primaries' offsets are noted once a position is applied, and the
//! position is saved when the replicas have acknowledged those offsets. So a slow replica holds the
//! position back, but no invalidation.

use super::primaries::{Mark, Primary};
use super::source::Position;

#[derive(Default)]
pub struct Checkpoints {
    waiting: Option<(Position, Vec<Mark>)>,
    /// The position that was saved before `waiting` was noted.
    saved: Option<Position>,
}

pub struct Checkpoint {
    /// To be saved before the next call.
    pub position: Position,
    pub marks: Vec<Mark>,
    /// An earlier position, whose record the replicas have too. So a failover does not bring back a
    /// record from before what the database has forgotten.
    pub safe: Option<Position>,
}

impl Checkpoints {
    /// `primaries` must have been read after `applied`, and be the same ones in every call.
    pub fn next(&mut self, applied: Option<Position>, primaries: &[Primary]) -> Option<Checkpoint> {
        if self.waiting.is_none() {
            let marks = primaries.iter().map(|primary| primary.mark.clone());
            self.waiting = Some((applied?, marks.collect()));
        }
        let (position, marks) = self.waiting.take_if(|(_, marks)| {
            let mut pairs = primaries.iter().zip(marks);
            pairs.all(|(primary, mark)| primary.has_replicated(mark))
        })?;
        Some(Checkpoint {
            safe: self.saved.replace(position.clone()),
            position,
            marks,
        })
    }
}
