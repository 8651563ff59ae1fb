//! What writers, operators and the network do meanwhile.

use super::policy::Policy;
use super::{PlainWorld, Scheduled};
use crate::server::Link;

impl PlainWorld {
    /// Changes a row, and deletes its key.
    pub(super) fn write(&mut self) {
        if !self.server.primary {
            return;
        }
        let key = self.any_real_key();
        self.database.commit(key, self.rng.u8(..8) > 0);
        self.log(format_args!(
            "DEL {key} after {:?}",
            self.database.rows[key]
        ));
        if self.policy.plain && self.rng.u8(..4) > 0 {
            self.server.plain_delete(key);
        } else {
            self.server.invalidate(key, self.rng.u8(..4) == 0, 0);
        }
        self.deleted(key);
    }

    pub(super) fn cause_incident(&mut self) {
        let (key, process) = (self.any_real_key(), self.rng.usize(..self.processes.len()));
        let kind = match self.rng.u8(..16) {
            0..4 => {
                self.reconnect(process);
                self.run_queue(process);
                "broken connections"
            }
            4 => {
                self.unblock(process);
                "CLIENT UNBLOCK"
            }
            5 | 6 => {
                self.policy = Policy::random(&mut self.rng);
                self.policy.plain = self.rng.u8(..8) > 0;
                self.configure();
                "changes of policy"
            }
            _ if !self.server.primary => return,
            7..10 => {
                self.server.change_silently(key, None);
                self.disturb(key);
                "evictions"
            }
            10 | 11 => {
                self.change_all_rows();
                self.server.flush(None);
                "flushes"
            }
            12 => {
                self.change_all_rows();
                self.server.reconfirm("k:");
                self.oracle.may_be_unconfirmed = true;
                "CG.RECONFIRM"
            }
            13 => {
                self.server.change_role(false);
                self.change_all_rows();
                self.schedule_in(100, Scheduled::Promotion);
                "changes of role"
            }
            14 => {
                self.paused_until = self.now() + self.rng.u64(1..300);
                self.schedule_at(self.paused_until, Scheduled::EndOfPause);
                self.disturb_all();
                "pauses"
            }
            _ => {
                self.server.drop_loads("k:");
                self.oracle.forget_places();
                self.disturb_all();
                "CG.DROPLOADS"
            }
        };
        self.log(format_args!("({kind})"));
        self.note(kind);
    }

    pub(super) fn promote(&mut self) {
        let link = self.rng.choice([Link::Up, Link::Down]).unwrap();
        self.log(format_args!("promoted with the link {link:?}"));
        self.server.promote(link);
        self.oracle.may_be_unconfirmed |= link == Link::Down;
        self.change_all_rows();
    }

    /// For an incident that counts as a delete of every key.
    fn change_all_rows(&mut self) {
        for key in 0..self.database.rows.len() {
            self.database.commit(key, self.database.rows[key].exists);
            self.deleted(key);
        }
        self.disturb_all();
    }

    fn unblock(&mut self, process: usize) {
        if let Some(&(_, waiter, get)) = self.processes[process].waiting.first() {
            self.disturb(get.key);
            let got = self.server.interrupt_plain(waiter);
            self.end_wait(waiter, got, false);
            self.check_nils_are_counted();
            self.run_queue(process);
        }
    }
}
