//! A new generation of every list, from `BEGIN` to `COMMIT`. Dropping it aborts what is unfinished.

use anyhow::{Context, Result};
use redis::Value;

use super::lists::{Batch, Lists};
use crate::fleet::{Fleet, ReplicationIds, Request};
use crate::text::note;

#[derive(Clone, Copy)]
pub enum Kind {
    Bloom { rate: f64, capacity: u64 },
    Bitmap,
}

impl Kind {
    pub fn name(self) -> &'static str {
        match self {
            Self::Bloom { .. } => "Bloom filter",
            Self::Bitmap => "bitmap",
        }
    }
}

/// About how many ids the lists hold now.
pub fn count_ids(fleet: &mut Fleet, lists: &Lists) -> Result<u64> {
    let names = lists.names().iter();
    let requests: Vec<Request> = names.map(|name| Request::new("CG.BF.CARD", name)).collect();
    let counts: Vec<u64> = fleet.route(&requests)?;
    Ok(counts.iter().sum::<u64>() / lists.copies())
}

pub struct Build<'a> {
    fleet: &'a mut Fleet,
    names: &'a [Vec<u8>],
    /// The lists that are begun and not yet committed, with their tokens.
    begun: Vec<(&'a [u8], Vec<u8>)>,
    replication_ids: ReplicationIds,
}

impl<'a> Build<'a> {
    pub fn new(fleet: &'a mut Fleet, lists: &'a Lists) -> Self {
        Self {
            fleet,
            names: lists.names(),
            begun: Vec::new(),
            replication_ids: ReplicationIds::default(),
        }
    }

    pub fn begin(&mut self, kind: Kind) -> Result<()> {
        self.replication_ids = ReplicationIds::read(self.fleet)?;
        let request = |name: &Vec<u8>| {
            let request = Request::new("CG.BF.BEGIN", name);
            match kind {
                Kind::Bloom { rate, capacity } => request.arg(rate).arg(capacity),
                Kind::Bitmap => request.arg("BITMAP"),
            }
        };
        let requests: Vec<Request> = self.names.iter().map(request).collect();
        let mut refusal = Ok(());
        for (name, token) in self.names.iter().zip(self.fleet.route_each(&requests)?) {
            match token {
                Ok(token) => self.begun.push((name, token)),
                Err(error) => refusal = refusal.and(Err(error)),
            }
        }
        refusal
    }

    pub fn add(&mut self, batches: Vec<Batch>) -> Result<()> {
        let request =
            |batch: Batch| Request::new("CG.BF.BULKADD", &self.names[batch.list]).arg(batch.blob);
        let requests: Vec<Request> = batches.into_iter().map(request).collect();
        self.fleet.route::<u64>(&requests).map(drop)
    }

    /// For an id that a blob cannot hold.
    pub fn add_one(&mut self, list: usize, id: &[u8]) -> Result<()> {
        let request = Request::new("CG.BF.ADD", &self.names[list]).arg(id);
        self.fleet.route::<Value>(&[request]).map(drop)
    }

    /// A token survives a failover, but the last ids before it may not.
    pub fn check_primaries(&mut self) -> Result<()> {
        self.replication_ids.check(self.fleet)
    }

    pub fn commit(mut self) -> Result<()> {
        let request =
            |(name, token): &(&[u8], Vec<u8>)| Request::new("CG.BF.COMMIT", name).arg(token);
        let requests: Vec<Request> = self.begun.iter().map(request).collect();
        let outcomes = self.fleet.route_each::<Value>(&requests);
        let outcomes = outcomes.context("the commit was cut off; run this again")?;
        // Do not abort a build whose commit was refused: it may now belong to another run.
        self.begun.clear();
        let mut refusals = outcomes.into_iter().filter_map(Result::err);
        let Some(first) = refusals.next() else {
            return Ok(());
        };
        let (refused, all) = (1 + refusals.count(), self.names.len());
        Err(first.context(if refused == all {
            "nothing was committed".to_owned()
        } else {
            format!("{refused} of {all} lists were not committed; run this again")
        }))
    }
}

impl Drop for Build<'_> {
    fn drop(&mut self) {
        let names = self.begun.iter().map(|(name, _)| name);
        let requests: Vec<Request> = names
            .map(|name| Request::new("CG.BF.ABORT", name))
            .collect();
        if self.fleet.route::<Value>(&requests).is_err() {
            note(
                "cacheguard: note: the unfinished build could not be dropped; it rejects nothing, \
                 and the next run replaces it",
            );
        }
    }
}
