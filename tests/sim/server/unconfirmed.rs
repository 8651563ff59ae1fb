//! The commands and events that make values unconfirmed, or end that.

use cacheguard::engine::time::{Clock, Ms};
use cacheguard::engine::{DoubtNews, LinkDown};
use cacheguard::node::{Host, unconfirmed};

use super::{Fault, Payload, Server};

/// A replica's link to its primary, as it is promoted.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Link {
    Up,
    Down,
    /// The network has cut it, and the replica still takes it to be up.
    Silent,
}

impl Server {
    /// `CG.RECONFIRM`.
    pub fn reconfirm(&mut self, prefix: &str) {
        self.callback(0, |host| unconfirmed::reconfirm(host, prefix.as_bytes()));
    }

    /// `CG.TRUST`.
    pub fn trust(&mut self) {
        self.callback(0, |host| unconfirmed::trust(host));
    }

    /// `CG.MARKUNCONFIRMED`.
    pub(super) fn hear(&mut self, news: &DoubtNews) {
        let ignoring = match news {
            DoubtNews::Began { .. } => Fault::IgnoresBeginningsOfDoubts,
            DoubtNews::Ended { .. } => Fault::IgnoresEndsOfDoubts,
            DoubtNews::ListsLackIds => return,
        };
        if self.fault != Some(ignoring) {
            self.callback(0, |host| unconfirmed::mark(host, news));
        }
    }

    /// The gauge of `CG.STATS`.
    pub fn unconfirmed(&self) -> u64 {
        let mut figures = self.engine().total_report().of_node.into_iter();
        let gauge = figures.find(|(name, _)| *name == "unconfirmed");
        gauge.expect("the totals have it").1
    }

    /// Loads the file that an earlier run has left.
    pub fn start_from(&mut self, snapshot: Vec<Option<Payload>>) {
        self.load_snapshot(snapshot);
        if self.fault != Some(Fault::WithholdsSnapshotEvents) {
            self.callback(0, |host| host.engine().snapshot_loaded(host.mono()));
        }
    }

    /// The link comes up, after a full or a partial synchronisation.
    pub fn connect_to(&mut self, primary: &mut Self) {
        self.callback(0, |host| host.engine().link_came_up());
        if primary.fault != Some(Fault::WithholdsNewReplicas) {
            primary.callback(0, |host| host.engine().data_copied());
        }
    }

    pub fn promote(&mut self, link: Link) {
        const FAILOVER_DELAY: Ms = 15_000;
        let hides = self.fault == Some(Fault::HidesBrokenLinks);
        let link = if hides { Link::Up } else { link };
        self.callback(0, |host| {
            let (mut engine, is_silent) = (host.engine(), link == Link::Silent);
            let silence = if is_silent { FAILOVER_DELAY } else { 0 };
            engine.link_went_down(LinkDown::AsReplica { silence });
            if link != Link::Down {
                engine.link_went_down(LinkDown::ByPromotion);
            }
        });
        self.has_primary = false;
        self.change_role(true);
        self.callback(0, |host| _ = host.engine().promoted(host.mono()));
    }
}
