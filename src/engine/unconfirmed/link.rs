//! Whether a replica that is promoted may lack its primary's last writes.

use crate::engine::time::Ms;

/// A link that the network has cut looks like an idle one until `repl-timeout`. But by default an idle
/// primary pings every ten seconds.
const SUSPECT_SILENCE: Ms = 11_000;
/// For a link that carried writes all the time until it fell silent.
const SUSPECT_SUDDEN_SILENCE: Ms = 3000;
const SAMPLE_INTERVAL: Ms = 490;
/// A link is busy if something came in this many samples in a row.
const BUSY_SAMPLES: u32 = 4;

/// What the server says as its link to a primary goes down.
#[derive(Debug, Clone, Copy)]
pub enum LinkDown {
    /// It is still a replica, and had heard nothing for this long. A promotion begins so too.
    AsReplica { silence: Ms },
    /// The link was up until the promotion closed it.
    ByPromotion,
}

#[derive(Default)]
pub(in crate::engine) struct Link {
    silence: Ms,
    closed_by_promotion: bool,
    next_sample: Ms,
    offset: u64,
    /// In how many samples in a row the offset has moved: now, and when it last did.
    moving: u32,
    last_moving: u32,
}

impl Link {
    pub fn wants_sample(&self, now: Ms) -> bool {
        now >= self.next_sample
    }

    /// `offset` is how much has come from the primary.
    pub fn sample(&mut self, now: Ms, offset: u64) {
        self.next_sample = now + SAMPLE_INTERVAL;
        if std::mem::replace(&mut self.offset, offset) == offset {
            self.moving = 0;
        } else {
            self.moving = self.moving.saturating_add(1);
            self.last_moving = self.moving;
        }
    }

    pub fn went_down(&mut self, how: LinkDown) {
        self.closed_by_promotion = matches!(how, LinkDown::ByPromotion);
        if let LinkDown::AsReplica { silence } = how {
            self.silence = silence;
        }
    }

    /// At a promotion: what was wrong with the link, if anything.
    pub fn take_fault(&mut self) -> Option<&'static str> {
        let link = std::mem::take(self);
        if !link.closed_by_promotion {
            return Some("this node was promoted while its link to the primary was down");
        }
        let was_busy = link.last_moving >= BUSY_SAMPLES;
        (link.silence
            >= if was_busy {
                SUSPECT_SUDDEN_SILENCE
            } else {
                SUSPECT_SILENCE
            })
        .then_some("this node was promoted after its primary had been silent for some seconds")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn silence_is_suspect_sooner_on_a_link_that_was_busy() {
        for (writes, silence, suspect) in [
            (1, 10_000, false),
            (1, 11_000, true),
            (9, 2000, false),
            (9, 3000, true),
        ] {
            let mut link = Link::default();
            (1..20).for_each(|n| link.sample(500 * n, n.min(writes)));
            link.went_down(LinkDown::AsReplica { silence });
            link.went_down(LinkDown::ByPromotion);
            assert_eq!(link.take_fault().is_some(), suspect, "{writes} {silence}");
        }
    }
}
