//! Choosing what happens in a step.

use fastrand::Rng;

pub type Action<W> = fn(&mut W);

/// What a world of one seed does, with the running totals of the weights.
pub struct Actions<W>(Vec<(Action<W>, u32)>);

impl<W> Actions<W> {
    /// Each comes with its greatest weight. A seed draws its own weights. It leaves some actions out,
    /// though none of the first `kept`, since a rare fault needs a long run of steps that nothing
    /// else disturbs.
    pub fn random(rng: &mut Rng, all: &[(Action<W>, u32)], kept: usize) -> Self {
        let mut total = 0;
        let weigh = |(index, &(action, most)): (usize, &(Action<W>, u32))| {
            if index < kept || rng.u8(..4) > 0 {
                total += rng.u32(most / 4..=most);
            }
            (action, total)
        };
        Self(all.iter().enumerate().map(weigh).collect())
    }

    pub fn draw(&self, rng: &mut Rng) -> Action<W> {
        let (_, total) = self.0.last().expect("a world has actions");
        let draw = rng.u32(..*total);
        self.0[self.0.partition_point(|(_, total)| *total <= draw)].0
    }
}
