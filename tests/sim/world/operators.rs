//! What operators and the machine do to a running server.

use super::{World, rules};
use crate::layout::PREFIXES;

impl World {
    pub(super) fn evict(&mut self) {
        let key = self.any_key();
        if self.server.open(key).is_some() {
            self.server.change_silently(key, None);
        }
    }

    pub(super) fn flush(&mut self) {
        let db = self.rng.choice([None, Some(0), Some(1)]).unwrap();
        self.server.flush(db);
    }

    pub(super) fn drop_loads(&mut self) {
        let prefix = self.rng.choice(PREFIXES).unwrap();
        self.server.drop_loads(prefix);
    }

    /// The allow-list is lost, or is rebuilt with some ids missing.
    pub(super) fn change_list(&mut self) {
        let listed = (0..self.names.len()).filter(|_| self.rng.u8(..3) == 0);
        let ids = listed.map(|key| self.server.row_id(key).to_vec()).collect();
        self.server.allow_list = (self.rng.u8(..4) > 0).then_some(ids);
    }

    pub(super) fn change_policy(&mut self) {
        self.layout.change_one(&mut self.rng);
        self.configure();
    }

    pub(super) fn configure(&mut self) {
        let mut layout = self.layout.clone();
        if let Some(change) = self.sabotage.policies {
            change(&mut layout);
        }
        let (text, settings) = (
            layout.text(),
            self.server.engine().config().settings.clone(),
        );
        if self.verbose {
            println!("keys {:?} under {text}", self.names);
        }
        self.server.configure(&text, settings);
        let rules = rules(&self.layout, &self.names);
        self.oracle.reconfigure(self.server.now.mono, rules);
    }

    /// Outages and full memory come and go, and the wall clock is set forward or back.
    pub(super) fn change_conditions(&mut self) {
        self.database.down = self.rng.u8(..5) == 0;
        self.server.memory_full = self.rng.u8(..5) == 0;
        if self.rng.u8(..4) == 0 {
            let unix = &mut self.server.now.unix;
            *unix = unix.saturating_add_signed(self.rng.i64(-2000..2000));
        }
    }
}
