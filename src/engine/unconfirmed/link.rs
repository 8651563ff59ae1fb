//! Whether a replica that is promoted may lack its primary's last writes.

use crate::engine::time::Ms;

/// A link that the network has cut looks like an idle one until `repl-timeout`. Sentinel and a
/// cluster usually wait five seconds or more before they replace a primary.
const SUSPECT_SILENCE: Ms = 4000;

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
}

impl Link {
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
        (link.silence >= SUSPECT_SILENCE)
            .then_some("this node was promoted after its primary had been silent for some seconds")
    }
}
