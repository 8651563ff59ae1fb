//! Where a read's load runs: in the reader's task, or for a refresh that the application wants
//! so, in the background.

use std::sync::Arc;

use super::{Read, Step};
use crate::fallback::LocalKey;
use crate::lease::Lease;
use crate::load::{Outcome, Row};
use crate::protocol::Inherited;
use crate::{BoxError, Error, Stats, Value};

type Counter = fn(&mut Stats) -> &mut u64;

impl Read<'_> {
    /// Loads the keys that have a lease, and says whether the reader waited for that.
    pub(super) async fn load(&mut self) -> Result<bool, Error> {
        let indexes = self.indexes(|step| matches!(step, Step::Load(_)));
        if indexes.is_empty() {
            return Ok(false);
        }
        self.call.check_deadline()?;
        let leases: Vec<_> = indexes.iter().filter_map(|&i| self.take_lease(i)).collect();

        let is_refresh = indexes.iter().all(|&i| self.keys[i].stale.is_some());
        // A nested refresh has the outer load's place, which it must not outlast.
        if is_refresh && self.call.core.settings.background_refresh && self.call.outer.is_none() {
            self.refresh_in_background(leases);
            for index in indexes {
                self.serve_stale(index);
            }
            return Ok(false);
        }
        if is_refresh {
            self.call.core.count(|stats| &mut stats.refreshes);
        }
        let outcome = self.call.clone().load(leases).await;
        self.take_outcome(&indexes, outcome, |stats| &mut stats.loads)?;
        Ok(true)
    }

    /// Answers the keys whose server is down or refuses writes.
    pub(super) async fn load_without_redis(&mut self) -> Result<(), Error> {
        let call = self.call.clone();
        let fallback = &call.core.fallback;
        let indexes = self.indexes(|step| matches!(step, Step::LoadWithoutRedis));
        let local = |index: usize| (index, fallback.key(&self.keys[index].name));
        let mut open: Vec<_> = indexes.into_iter().map(local).collect();
        let has_slot = call.enclosing().is_some_and(|o| o.has_fallback_slot);
        loop {
            self.take_shared_answers(&mut open);
            let Some((_, first)) = open.first().cloned() else {
                return Ok(());
            };
            if open.iter().all(|(_, key)| key.is_busy()) {
                call.in_time(first.wait_until_answered_or_free(call.arrived))
                    .await?;
                continue;
            }
            // A key is claimed only with a slot, so nested reads never wait behind this queue.
            let slot = tokio::select! {
                slot = call.in_time(fallback.slot()), if !has_slot => slot?,
                () = first.wait_until_answered(call.arrived), if !has_slot => continue,
                else => None,
            };
            self.take_shared_answers(&mut open);
            self.call.check_deadline()?;
            let claims = open.iter().filter_map(|(i, key)| Some((*i, key.claim()?)));
            let (indexes, claims): (Vec<_>, Vec<_>) = claims.unzip();
            if !claims.is_empty() {
                let outcome = call.clone().load_without_redis(claims, slot).await;
                self.take_outcome(&indexes, outcome, |stats| &mut stats.fallbacks)?;
            }
        }
    }

    /// With `max_refreshes` running, the leases are handed back.
    fn refresh_in_background(&self, leases: Vec<Lease>) {
        let (call, core) = (self.call.clone(), &self.call.core);
        let Ok(permit) = core.refreshes.clone().try_acquire_owned() else {
            return;
        };
        core.count(|stats| &mut stats.refreshes);
        core.spawn_refresh(async move {
            let keys = leases.iter().map(|lease| lease.key.clone()).collect();
            let load = call.clone().load(leases);
            let (outcome, _) = call.hold_until_max_load(permit, load).await;
            call.report(keys, outcome);
        });
    }

    /// An old value hides a failure of the database, but no error that is meant for this caller.
    fn take_outcome(
        &mut self,
        indexes: &[usize],
        Outcome { rows, is_uncached }: Outcome,
        counter: Counter,
    ) -> Result<(), Error> {
        // Also after an error, which the outer loader may turn into a value.
        if is_uncached && let Some(outer) = &self.call.outer {
            outer.inherit(Inherited {
                short_lived: true,
                ..Inherited::default()
            });
        }
        let serves_stale = |read: &mut Self, index| !is_uncached && read.serve_stale(index);
        let rows = match rows {
            Ok(rows) => rows,
            Err(error) if indexes.iter().all(|&index| serves_stale(self, index)) => {
                self.call.core.report(Error::Loader(error));
                return Ok(());
            }
            Err(error) => return Err(Error::Loader(error)),
        };
        for (&index, loaded) in indexes.iter().zip(rows) {
            match loaded.row {
                Row::Bytes(value) => self.answer_with(index, &value, loaded.meta, counter),
                Row::Uncached(value) => {
                    self.values.keep(index, value);
                    self.answer(index, loaded.meta, counter);
                }
                Row::Failed(error) if serves_stale(self, index) => {
                    self.call.core.report(Error::Loader(error));
                }
                Row::Failed(error) => self.fail(index, Error::Loader(error)),
                Row::Unencodable(source) => self.fail_in_codec(index, source),
            }
        }
        Ok(())
    }

    /// Leaves in `open` the keys that still have no answer.
    fn take_shared_answers(&mut self, open: &mut Vec<(usize, Arc<LocalKey>)>) {
        open.retain(|&(index, ref key)| {
            if !self.is_done(index)
                && let Some((value, meta)) = key.answer(self.call.arrived)
            {
                self.answer_with(index, &value, meta, |stats| &mut stats.fallbacks);
            }
            !self.is_done(index)
        });
    }

    fn answer_with(&mut self, index: usize, value: &Value, meta: Inherited, counter: Counter) {
        match self.values.keep_decoded(index, value.as_deref()) {
            Ok(()) => self.answer(index, meta, counter),
            Err(source) => self.fail_in_codec(index, source),
        }
    }

    fn fail_in_codec(&mut self, index: usize, source: BoxError) {
        let key = self.keys[index].name.clone();
        self.fail(index, Error::Codec { key, source });
    }
}
