//! Writers change rows only in SQL, while library readers and plain readers race them and things
//! fail. Once the follower has caught up, no hit may differ from its row, and no row be rejected.
//!
//! A later write to a row would mend its key. So each fault has a round of its own, in which most
//! rows are written once or never, and the cache is judged after each.

mod faults;
mod traffic;

use std::collections::BTreeMap;
use std::sync::Arc;

use cacheguard_harness::{Database, Reply};

use crate::follower::Follower;
use crate::shop::Shop;
pub use faults::Fault;
use traffic::{CATEGORIES, FIRST_ROWS, Traffic};

pub struct Checker {
    shop: Shop,
    /// The one that the loaders read, if it is not the primary.
    replica: Option<Database>,
    is_sabotaged: bool,
    follower: Option<Follower>,
    traffic: Arc<Traffic>,
}

impl Checker {
    pub fn new(shop: Shop) -> Self {
        let rows = (4..=FIRST_ROWS).map(|id| format!("({id}, {}, 0)", id % CATEGORIES));
        shop.sql(&format!(
            "INSERT INTO product VALUES {}",
            Vec::from_iter(rows).join(", ")
        ));
        Self {
            shop,
            replica: None,
            is_sabotaged: false,
            follower: None,
            traffic: Arc::default(),
        }
    }

    pub fn with_loaders_on(mut self, replica: Database) -> Self {
        self.replica = Some(replica);
        self
    }

    /// Fails the test unless the cache is right after a calm round, and after each fault.
    pub fn assert_survives(&mut self, faults: &[Fault]) {
        self.start_follower(false);
        for fault in [Fault::None].iter().chain(faults) {
            assert_eq!(self.round(*fault), [""; 0], "after {fault:?}");
            self.shop.wait_for_list();
            assert_eq!(self.judge(), [""; 0], "after {fault:?} and a build");
        }
    }

    /// Fails the test unless the checker notices a follower that does not wait for visibility.
    /// Commits must stay invisible to the loaders for some milliseconds.
    pub fn assert_notices_sabotage(&mut self) {
        self.start_follower(true);
        let is_noticed = (0..20).any(|_| !self.round(Fault::None).is_empty());
        assert!(is_noticed, "no value was wrong");
    }

    fn start_follower(&mut self, is_sabotaged: bool) {
        self.follower.take().into_iter().for_each(Follower::stop);
        self.is_sabotaged = is_sabotaged;
        self.follower = Some(self.spawn_follower().ready());
    }

    fn spawn_follower(&self) -> Follower {
        let replica = self
            .replica
            .iter()
            .flat_map(|replica| ["--database-replica", &replica.url]);
        let tool = self.shop.tool("").args(replica);
        Follower::spawn(match self.is_sabotaged {
            true => tool.env("CACHEGUARD_SABOTAGE", "visibility"),
            false => tool,
        })
    }

    /// Gives what is wrong afterwards.
    fn round(&mut self, fault: Fault) -> Vec<String> {
        let loaders = self.replica.as_ref().unwrap_or(&self.shop.database);
        let mut race = self
            .traffic
            .start(&self.shop.cache, &self.shop.database, loaders);
        self.traffic.wait_for_writes();
        self.inflict(fault);
        race.stop_writers();
        self.shop.catch_up();
        race.stop_readers();
        self.judge()
    }

    fn judge(&self) -> Vec<String> {
        let rows = self
            .shop
            .sql("SELECT CONCAT(id, ' ', category, ' ', price) FROM product");
        let numbers = |row: &str| Vec::from_iter(row.split(' ').map(|n| n.parse::<u32>().unwrap()));
        let rows = BTreeMap::from_iter(
            rows.lines()
                .map(numbers)
                .map(|row| (row[0], (row[1], row[2]))),
        );
        let mut expected = Vec::new();
        for id in 1..=self.traffic.last_id() {
            let price = rows.get(&id).map(|(_, price)| price.to_string());
            expected.push((
                format!("plain:{id}"),
                price.clone().or(Some("absent".into())),
            ));
            expected.push((format!("product:{id}"), price));
        }
        for category in 0..CATEGORIES {
            let prices = rows
                .values()
                .filter(|row| row.0 == category)
                .map(|row| row.1);
            let listing = format!("{}/{}", prices.clone().count(), prices.sum::<u32>());
            expected.push((format!("listing:{category}"), Some(listing)));
        }
        let (mut redis, mut wrong, mut hits) = (self.shop.cache.router(), Vec::new(), 0);
        for (key, row) in expected {
            let cached = match redis.call(format!("CG.READ {key}")) {
                value @ Reply::Bulk(_) => Some(value.text()),
                _ if key.starts_with("product:")
                    && ["null", "reject"].contains(&&*redis.status(&key)) =>
                {
                    None
                }
                _ => continue,
            };
            hits += 1;
            if cached != row {
                wrong.push(format!(
                    "{key} is {cached:?} in the cache and {row:?} in the database"
                ));
            }
        }
        assert!(hits > 0, "nothing was cached, so nothing was checked");
        wrong
    }
}
