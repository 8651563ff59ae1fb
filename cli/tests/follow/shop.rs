//! A database with a table of products, a cache before it, and rules that join them.

use std::cell::Cell;
use std::fs;
use std::time::{Duration, Instant};

use cacheguard_harness::{Database, Reply, wait_until};
use tempfile::TempDir;

use crate::cache::Cache;
use crate::follower::Follower;
use crate::run::{Tool, tool_at};

pub const RULES: &str = r#"
[[table]]
name = "product"
keys = ["product:{id}", "plain:{id}"]
tags = ["category:{category}"]
admit = ["product:{id}"]
"#;

/// A batch does its tags last, and this one last of all. So once a bell's tag is invalidated, every
/// earlier commit is applied.
const BELL_RULE: &str = "\n[[table]]\nname = 'bell'\ntags = ['bell:{id}']\n";

pub struct Shop {
    pub database: Database,
    pub cache: Cache,
    dir: TempDir,
    bells: Cell<u32>,
}

impl Shop {
    pub fn postgres() -> Self {
        Self::new(crate::postgres::database(&[]))
    }

    pub fn new(database: Database) -> Self {
        Self::on(database, Cache::single())
    }

    /// It has the products 1 to 3, of the categories 10 to 30, and [`RULES`].
    pub fn on(database: Database, cache: Cache) -> Self {
        let whole_rows = match database.url.starts_with("postgres") {
            true => "ALTER TABLE product REPLICA IDENTITY FULL;",
            false => "",
        };
        database.sql(&format!(
            "CREATE TABLE bell (id int PRIMARY KEY);
             CREATE TABLE product (id int PRIMARY KEY, category int, price int); {whole_rows}
             INSERT INTO product VALUES (1, 10, 100), (2, 20, 200), (3, 30, 300);"
        ));
        let shop = Self {
            database,
            cache,
            dir: TempDir::new().unwrap(),
            bells: Cell::new(0),
        };
        shop.set_rules(RULES);
        shop
    }

    pub fn set_rules(&self, rules: &str) {
        fs::write(
            self.dir.path().join("rules.toml"),
            [rules, BELL_RULE].concat(),
        )
        .unwrap();
    }

    /// `cacheguard follow` with the words of `line`.
    pub fn tool(&self, line: &str) -> Tool {
        let tool = tool_at(&self.cache.url(), &format!("follow {line}"));
        tool.arg(self.dir.path().join("rules.toml"))
            .env("CACHEGUARD_DATABASE", &self.database.url)
    }

    pub fn spawn(&self, line: &str) -> Follower {
        Follower::spawn(self.tool(line))
    }

    /// A follower that is ready.
    #[track_caller]
    pub fn follow(&self) -> Follower {
        self.spawn("").ready()
    }

    #[track_caller]
    pub fn sql(&self, statements: &str) -> String {
        self.database.sql(statements).trim().to_owned()
    }

    #[track_caller]
    pub fn redis(&self, line: impl AsRef<str>) -> Reply {
        self.cache.router().call(line)
    }

    #[track_caller]
    pub fn status(&self, key: &str) -> String {
        self.cache.router().status(key)
    }

    /// Waits until the follower has applied every commit so far.
    #[track_caller]
    pub fn catch_up(&self) {
        let (mut redis, first) = (self.cache.router(), self.bells.get() + 1);
        let mut rung: Option<Instant> = None;
        wait_until("the follower has caught up", || {
            // A bell that falls into a gap is never heard.
            if rung.is_none_or(|rung| rung.elapsed() > Duration::from_secs(1)) {
                let bell = self.bells.get() + 1;
                self.bells.set(bell);
                assert_eq!(
                    redis.call(format!("CG.SET bell:{bell} 1 TAGS bell:{bell}")),
                    "OK"
                );
                self.sql(&format!("INSERT INTO bell VALUES ({bell})"));
                rung = Some(Instant::now());
            }
            let mut bells = first..=self.bells.get();
            bells.any(|bell| redis.call(format!("CG.PEEK bell:{bell}")) == Reply::Nil)
        });
    }

    /// Caches a value under each key, or with each tag if the name begins with `#`.
    pub fn fill(&self, names: &[&str]) {
        for name in names {
            let mut command = vec!["CG.SET", name, "old"];
            command.extend(
                name.strip_prefix('#')
                    .into_iter()
                    .flat_map(|tag| ["TAGS", tag]),
            );
            assert_eq!(self.call_args(&command), "OK", "{name}");
        }
    }

    /// Those of the names of [`Self::fill`] that are still hits.
    pub fn hits<'a>(&self, names: &[&'a str]) -> Vec<&'a str> {
        let is_hit = |name: &&str| self.call_args(&["CG.READ", name]) == "old";
        names.iter().copied().filter(is_hit).collect()
    }

    /// A name may have spaces only on a single server.
    fn call_args(&self, words: &[&str]) -> Reply {
        match &self.cache {
            Cache::Single(server) => server.client().call_args(words),
            _ => self.redis(words.join(" ")),
        }
    }

    /// The names are as for [`Self::fill`].
    #[track_caller]
    pub fn assert_invalidates(&self, statements: &str, gone: &[&str], kept: &[&str]) {
        let all = [gone, kept, &["bystander"]].concat();
        self.catch_up();
        self.fill(&all);
        self.sql(statements);
        self.catch_up();
        assert_eq!(self.hits(&all), all[gone.len()..], "{statements}");
    }

    /// The follower must give this reason, leave no value a hit, and go on.
    #[track_caller]
    pub fn assert_gap(&self, follower: &mut Follower, statements: &str, reason: &str) {
        self.catch_up();
        self.fill(&["bystander"]);
        self.sql(statements);
        follower.says(reason);
        wait_until("no value is a hit", || self.hits(&["bystander"]).is_empty());
        self.catch_up();
    }

    /// Waits until the list of products rejects ids that no test has.
    #[track_caller]
    pub fn wait_for_list(&self) {
        let mut redis = self.cache.router();
        wait_until("the list rejects", || {
            let absent = (9_000_000..9_000_020).map(|id| format!("product:{id}"));
            absent.filter(|key| redis.status(key) == "reject").count() >= 18
        });
    }

    /// What the follower keeps in Redis, once it has saved anything.
    pub fn record(&self) -> Option<serde_json::Value> {
        let name = self.database.url.rsplit('/').next().unwrap();
        let record = self.redis(format!("HGET cacheguard:follow:{name} record"));
        (record != Reply::Nil).then(|| serde_json::from_slice(record.bytes()).unwrap())
    }
}
