//! Where a read's load runs: in the reader's task, or in the background.

use std::sync::Arc;

use futures_util::FutureExt;

use super::{Read, Step};
use crate::fallback::LocalKey;
use crate::lease::Lease;
use crate::load::Outcome;
use crate::protocol::Inherited;
use crate::{Error, Stats, Value};

type Counter = fn(&mut Stats) -> &mut u64;

impl Read<'_> {
    /// Loads the keys that have a lease, and says whether the reader waited for that.
    pub(super) async fn load(&mut self) -> Result<bool, Error> {
        let indexes = self.indexes(|step| matches!(step, Step::Load(_)));
        if indexes.is_empty() {
            return Ok(false);
        }
        self.check_deadline()?;
        let leases: Vec<_> = indexes.iter().filter_map(|&i| self.take_lease(i)).collect();

        let is_refresh = indexes.iter().all(|&i| self.keys[i].stale.is_some());
        // A nested refresh has the outer load's place, which it must not outlast.
        if is_refresh && self.call.outer.is_none() {
            self.refresh(leases);
            for index in indexes {
                self.serve_stale(index);
            }
            return Ok(false);
        }
        if is_refresh {
            self.call.core.count(|stats| &mut stats.refreshes);
        }
        let load = self.call.clone().load(leases);
        self.run_load(&indexes, load, |stats| &mut stats.loads)
            .await?;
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
            if open.iter().all(|(_, key)| key.is_loading()) {
                first.wait_until_answered_or_free(call.arrived).await;
                continue;
            }
            // A key is claimed only with a slot, so nested reads never wait behind this queue.
            let slot = tokio::select! {
                slot = fallback.slot(), if !has_slot => slot,
                () = first.wait_until_answered(call.arrived), if !has_slot => continue,
                else => None,
            };
            self.take_shared_answers(&mut open);
            self.check_deadline()?;
            let claims = open.iter().filter_map(|(i, key)| Some((*i, key.claim()?)));
            let (indexes, claims): (Vec<_>, Vec<_>) = claims.unzip();
            if !claims.is_empty() {
                let load = call.clone().load_without_redis(claims, slot);
                self.run_load(&indexes, load, |stats| &mut stats.fallbacks)
                    .await?;
            }
        }
    }

    /// After the deadline a load goes on without its reader, and still fills its keys.
    pub(super) fn leave_load_running(&mut self) {
        let Some(load) = self.running.take() else {
            return;
        };
        let (call, turn) = (self.call.clone(), self.turn.take());
        let lender = turn.as_ref().and(call.enclosing());
        let place_ended = lender.map(|outer| outer.ended.clone()).unwrap_or_default();
        self.call.core.spawn_load(async move {
            // On the outer load's place it may run only for as long as that does.
            if let Some(outcome) = place_ended.run_until_cancelled(load).await {
                call.report(outcome);
            }
            drop(turn);
        });
    }

    /// With `max_refreshes` running, the leases are handed back.
    fn refresh(&self, leases: Vec<Lease>) {
        let (call, core) = (self.call.clone(), &self.call.core);
        let Ok(permit) = core.refreshes.clone().try_acquire_owned() else {
            return;
        };
        core.count(|stats| &mut stats.refreshes);
        core.spawn_load(async move {
            let load = call.clone().load(leases);
            let (outcome, _) = call.hold_until_max_load(permit, load).await;
            call.report(outcome);
        });
    }

    async fn run_load(
        &mut self,
        indexes: &[usize],
        load: impl Future<Output = Outcome> + Send + 'static,
        counter: Counter,
    ) -> Result<(), Error> {
        for &index in indexes {
            self.keys[index].step = Step::Loading;
        }
        let outcome = self.running.insert(load.boxed()).await;
        self.running = None;
        match outcome {
            Ok(rows) => {
                for (&index, loaded) in indexes.iter().zip(rows) {
                    match loaded.row.map_err(Error::Loader) {
                        Ok(value) => self.answer_with(index, &value, loaded.meta, counter),
                        Err(error) if self.serve_stale(index) => self.call.core.report(error),
                        Err(error) => self.fail(index, error),
                    }
                }
            }
            Err(error) if indexes.iter().all(|&index| self.serve_stale(index)) => {
                self.call.core.report(Error::Loader(error));
            }
            Err(error) => return Err(Error::Loader(error)),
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
        match (self.keep)(index, value.as_deref()) {
            Ok(()) => self.answer(index, meta, counter),
            Err(source) => {
                let key = self.keys[index].name.clone();
                self.fail(index, Error::Codec { key, source });
            }
        }
    }
}
