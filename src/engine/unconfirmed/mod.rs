//! Values that may have missed an invalidation, as after a restart from a snapshot.
//!
//! Dropping them would be an avalanche. So they are served as stale until a write confirms them, and
//! their nulls count as missing.

mod doubts;
mod hashes;
mod link;

pub use doubts::DoubtNews;
pub(super) use doubts::Doubts;
pub(super) use link::Link;
pub use link::LinkDown;

use doubts::Step;

use super::policy::show_prefix;
use super::time::Ms;
use super::{Databases, Engine, KeyRef, Task, quote};

impl Engine {
    /// `CG.RECONFIRM`. The caller must replicate [`Self::take_doubt_news`].
    pub fn reconfirm(&mut self, now: Ms, prefix: &[u8]) {
        self.begin_doubt(now, prefix, "CG.RECONFIRM was called");
        self.inboxes.change_all_epochs();
    }

    /// `CG.TRUST`. The caller must replicate [`Self::take_doubt_news`].
    pub fn trust(&mut self) {
        self.doubts.end_all();
    }

    /// The server has loaded a snapshot that may lack some writes.
    pub fn snapshot_loaded(&mut self, now: Ms) {
        if !self.config.settings.trust_snapshots {
            let why = "they were loaded from a snapshot (see cacheguard.trust-snapshots)";
            self.begin_doubt(now, b"", why);
        }
    }

    /// The link to a primary is up, so this node gets all that its own doubts were about. The
    /// primary repeats the doubts that it has.
    pub fn link_came_up(&mut self) {
        self.doubts.forget_own();
    }

    /// Housekeeping on a replica. `offset` gives how much has come from its primary.
    pub fn watch_link(&mut self, now: Ms, offset: impl FnOnce() -> u64) {
        if !self.primary && self.link.wants_sample(now) {
            self.link.sample(now, offset());
        }
    }

    pub fn link_went_down(&mut self, how: LinkDown) {
        self.link.went_down(how);
    }

    /// A replica has become a primary. It follows [`Self::role_changed`]. True if writes may have
    /// been lost, so that the caller must distrust its allow-lists.
    pub fn promoted(&mut self, now: Ms) -> bool {
        let fault = self.link.take_fault();
        let Some(why) = fault.filter(|_| !self.config.settings.trust_failovers) else {
            return false;
        };
        let lists = "Allow-lists reject nothing until they are rebuilt";
        self.begin_doubt(
            now,
            b"",
            &format!("{why}. {lists} (see cacheguard.trust-failovers)"),
        );
        self.doubts.report_lists();
        true
    }

    fn begin_doubt(&mut self, now: Ms, prefix: &[u8], why: &str) {
        self.doubts.begin(self.rng.u64(..1 << 59), prefix);
        self.prefix_changed(now, prefix);
        self.overflows.lines.push(format!(
            "values under {} are unconfirmed, and guarded reads will load them again: {why}",
            quote(show_prefix(prefix))
        ));
    }

    /// Any row under the prefix may have changed, so no load that began earlier is stored.
    fn prefix_changed(&mut self, now: Ms, prefix: &[u8]) {
        self.changes.note_unknown(now);
        self.plain.databases_changed(Databases::All);
        self.flights.prefix_changed(now, prefix);
    }

    /// A replica or a new AOF has been given the data, which says nothing of the doubts.
    pub fn data_copied(&mut self) {
        self.doubts.repeat_news();
        self.followers.data_copied();
    }

    /// `SWAPDB`.
    pub fn databases_swapped(&mut self) {
        self.doubts.begin_again();
    }

    pub fn take_doubt_news(&mut self) -> Vec<DoubtNews> {
        self.doubts.take_news()
    }

    /// `CG.MARKUNCONFIRMED`.
    pub fn hear_doubt_news(&mut self, news: &DoubtNews) {
        self.doubts.hear(news);
    }

    #[inline(always)]
    pub fn is_unconfirmed(&self, key: KeyRef) -> bool {
        self.doubts.cover(key)
    }

    /// A value or a null has been stored at the key.
    #[inline]
    pub fn confirm(&mut self, key: KeyRef) {
        if self.doubts.any() {
            self.doubts.confirm(key);
        }
    }

    /// A [`Task::FindUnconfirmed`] has come across a value or a null.
    pub fn found_key(&mut self, key: KeyRef) {
        self.doubts.see(key);
    }

    /// A [`Task::FindUnconfirmed`] has reached the end of the keyspace.
    pub fn found_all_keys(&mut self) {
        self.doubts.scan_ended();
    }

    /// When [`Self::poll_doubts`] will next have a task.
    #[inline]
    pub(super) fn doubts_due(&self, writable_at: Ms) -> Option<Ms> {
        if !self.doubts.any() && !self.doubts.has_news() {
            return None;
        }
        let news = self.doubts.has_news().then_some(writable_at);
        super::time::earlier(self.doubts.next_step_due(), news).filter(|_| !self.loading)
    }

    pub(super) fn poll_doubts(&mut self, now: Ms, writable: bool) -> Option<Task> {
        if self.loading {
            return None;
        }
        if writable && self.doubts.has_news() {
            let news = self.doubts.take_news();
            return Some(match self.primary {
                true => Task::ReplicateDoubts(news),
                false => Task::Done,
            });
        }
        Some(match self.doubts.step(now)? {
            Step::Scan { restart } => Task::FindUnconfirmed { restart },
            Step::Pruned => Task::Batch,
        })
    }
}
