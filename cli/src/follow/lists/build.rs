//! Builds one allow-list from its tables, while the log goes on adding new rows to it.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::{Error, Result, anyhow};

use super::named;
use super::plan::{IdPlace, List};
use crate::fleet::Fleet;
use crate::follow::batch::names_of;
use crate::follow::block_on;
use crate::follow::log::{self, Pace};
use crate::follow::rules::Target;
use crate::follow::shared::{GLANCE, Shared};
use crate::follow::source::{Source, Value};
use crate::text::{count, printable};
use crate::warm::{Batcher, Build, Kind};

const RATE: f64 = 0.01;
/// Room for a new table to grow, at 150 kB.
const LEAST_CAPACITY: u64 = 100_000;
/// A query may wait for a lock, but a connection that has died must not stop all builds.
const LONGEST_SILENCE: Duration = Duration::from_secs(120);

/// It fails soon after the lists are discarded for the time after `discards`.
pub fn build<S: Source>(
    shared: &Shared,
    fleet: &mut Fleet,
    list: &List,
    discards: u64,
) -> Result<()> {
    let (rules, setup) = (&shared.follower.rules, &shared.follower.setup);
    let (lists, name) = (named(&list.name)?, printable(&list.name));
    let targets = list.targets.iter();
    let targets = Vec::from_iter(targets.map(|(index, place)| (&rules.targets[*index], *place)));
    let mut tables = Vec::from_iter(targets.iter().map(|(target, _)| target.table));
    tables.sort_unstable();
    tables.dedup();

    let rows = Cell::new(0);
    let building = async {
        let mut expected = 0;
        for (target, _) in &targets {
            expected += S::estimate_rows(setup, target.table).await?;
        }
        let capacity = lists.capacity_of_each(LEAST_CAPACITY.max(expected + expected / 4));
        let mut filler = Filler {
            build: Build::new(fleet, &lists),
            batcher: Batcher::new(&lists),
            key: Vec::new(),
        };
        // From here on the log's ids reach the new list, so each export must begin later.
        filler.build.begin(Kind::Bloom {
            rate: RATE,
            capacity,
        })?;
        for table in tables {
            let own = Vec::from_iter(targets.iter().filter(|(target, _)| target.table == table));
            let columns = own.iter().flat_map(|(target, _)| target.template.columns());
            let mut columns = Vec::from_iter(columns);
            columns.sort_unstable();
            columns.dedup();
            let take = |row: &[Value]| {
                rows.set(rows.get() + 1);
                own.iter()
                    .try_for_each(|(target, place)| filler.add(target, *place, row))
            };
            S::export(setup, table, &columns, take).await?;
        }
        filler.commit()
    };
    block_on(async {
        tokio::select! {
            built = building => built,
            error = supervise(shared, discards, &name, &rows) => Err(error),
        }
    })?;
    log::say(format!(
        "Built the list {name} from {}.",
        count(rows.get(), "row")
    ));
    Ok(())
}

/// Prints the progress, and ends when the build should.
async fn supervise(shared: &Shared, discards: u64, name: &str, rows: &Cell<u64>) -> Error {
    let (mut pace, mut seen, mut seen_at) = (Pace::start(), 0, Instant::now());
    while !shared.has_ended() && shared.state().discards == discards {
        if rows.get() > seen && pace.is_due() {
            (seen, seen_at) = (rows.get(), Instant::now());
            log::say(format!(
                "Building the list {name}: {} read.",
                count(seen, "row")
            ));
        }
        if seen_at.elapsed() > LONGEST_SILENCE {
            return anyhow!("the database has sent no row for {LONGEST_SILENCE:?}");
        }
        tokio::time::sleep(GLANCE).await;
    }
    anyhow!("it was overtaken")
}

struct Filler<'a> {
    build: Build<'a>,
    batcher: Batcher,
    key: Vec<u8>,
}

impl Filler<'_> {
    fn add(&mut self, target: &Target, place: IdPlace, row: &[Value]) -> Result<()> {
        let mut outcome = Ok(());
        names_of(target, row, &mut self.key, &mut |key| {
            let list = self.batcher.list_of(key);
            match place.id_of(key) {
                // A blob would hold it as two ids.
                Some(id) if id.contains(&b'\n') && outcome.is_ok() => {
                    outcome = self.build.add_one(list, id);
                }
                Some(id) => self.batcher.push_to(list, id),
                None => {}
            }
        });
        outcome?;
        match self.batcher.is_full() {
            true => self.build.add(self.batcher.take()),
            false => Ok(()),
        }
    }

    fn commit(mut self) -> Result<()> {
        self.build.add(self.batcher.take())?;
        self.build.check_primaries()?;
        self.build.commit()
    }
}
