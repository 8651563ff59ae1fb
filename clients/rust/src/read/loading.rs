//! Where a read's load runs: in the reader's task, or for a refresh that the application wants
//! so, in the background.

use std::sync::Arc;

use super::Read;
use super::load::{Loading, Row};
use crate::outage::fallback::LocalKey;
use crate::protocol::Inherited;
use crate::stats::Count;
use crate::{BoxError, Error, Outcome, Value};

impl Read<'_> {
    /// Loads the keys that have a lease.
    pub(super) async fn load(&mut self, indexes: &[usize]) -> Result<(), Error> {
        self.call.check_deadline()?;
        let (leases, within) = (self.take_leases(indexes), self.rules.within.take());
        let within = indexes.iter().position(|&i| Some(i) == within).unwrap_or(0);
        let is_refresh = indexes
            .iter()
            .all(|&i| self.rules.keys[i].has_stale_value());
        // A nested refresh has the outer load's place, which it must not outlast.
        if is_refresh && self.call.core.settings.background_refresh && self.call.outer.is_none() {
            let (call, keys) = (self.call.clone(), leases.iter().map(|it| it.key.clone()));
            let keys = keys.collect();
            // If it is dropped, the leases are handed back.
            let refresh = async move { call.report(keys, call.clone().load(leases, within).await) };
            self.call.core.spawn_refresh(refresh);
            indexes.iter().for_each(|&i| _ = self.rules.serve_stale(i));
            return Ok(());
        }
        if is_refresh {
            self.call.core.count(Count::Refreshes);
        }
        let loading = self.call.clone().load(leases, within).await;
        self.take_rows(indexes, loading, Outcome::Load)
    }

    /// Answers the keys whose server is down or refuses writes.
    pub(super) async fn load_without_redis(&mut self, indexes: Vec<usize>) -> Result<(), Error> {
        let call = self.call.clone();
        let fallback = &call.core.fallback;
        let local = |index: usize| (index, fallback.key(&self.rules.keys[index].name));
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
                let loading = call.clone().load_without_redis(claims, slot).await;
                self.take_rows(&indexes, loading, Outcome::Fallback)?;
            }
        }
    }

    /// An old value hides a failure of the database, but no error that is meant for this caller.
    fn take_rows(
        &mut self,
        indexes: &[usize],
        Loading { rows, is_uncached }: Loading,
        outcome: Outcome,
    ) -> Result<(), Error> {
        // Also after an error, which the outer loader may turn into a value.
        if is_uncached && let Some(outer) = &self.call.outer {
            outer.inherit(Inherited::default().short_lived());
        }
        let serves_stale = |read: &mut Self, index| !is_uncached && read.rules.serve_stale(index);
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
                Row::Bytes(value) => self.answer_with(index, value, loaded.meta, outcome),
                Row::Uncached(value) => {
                    self.values.keep(index, value);
                    self.rules.answer(index, Ok((outcome, loaded.meta)));
                }
                Row::Failed(error) if serves_stale(self, index) => {
                    self.call.core.report(Error::Loader(error));
                }
                Row::Failed(error) => self.rules.answer(index, Err(Error::Loader(error))),
                Row::Unencodable(source) => self.fail_in_codec(index, source),
            }
        }
        Ok(())
    }

    /// Leaves in `open` the keys that still have no answer.
    fn take_shared_answers(&mut self, open: &mut Vec<(usize, Arc<LocalKey>)>) {
        open.retain(|&(index, ref key)| {
            if self.rules.keys[index].is_open()
                && let Some((value, meta)) = key.answer(self.call.arrived)
            {
                self.answer_with(index, value, meta, Outcome::Fallback);
            }
            self.rules.keys[index].is_open()
        });
    }

    fn answer_with(&mut self, index: usize, value: Value, meta: Inherited, outcome: Outcome) {
        match self.values.keep_decoded(index, value) {
            Ok(()) => self.rules.answer(index, Ok((outcome, meta))),
            Err(source) => self.fail_in_codec(index, source),
        }
    }

    fn fail_in_codec(&mut self, index: usize, source: BoxError) {
        let key = self.rules.keys[index].name.clone();
        self.rules.answer(index, Err(Error::Codec { key, source }));
    }
}
