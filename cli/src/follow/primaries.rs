//! What each primary's replication says: whether its replicas have its writes, and whether it has
//! the writes that an earlier primary confirmed.

use std::collections::HashMap;

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use crate::fleet::Fleet;

/// A point in one primary's history.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Mark {
    pub run_id: String,
    replication_id: String,
    offset: u64,
}

pub struct Primary {
    pub mark: Mark,
    /// The history that it had before its promotion or its start, and where that ended.
    earlier: Option<(String, u64)>,
    /// How far the slowest of its connected replicas is.
    replicated: Option<u64>,
}

impl Primary {
    pub fn read_all(fleet: &mut Fleet) -> Result<Vec<Self>> {
        fleet.ask_primaries(|node| {
            let primary = Self::new(&node.info(&["server", "replication"])?);
            primary.with_context(|| node.address.to_string())
        })
    }

    fn new(info: &HashMap<String, String>) -> Result<Self> {
        let field = |name: &str| {
            info.get(name)
                .with_context(|| format!("INFO has no {name}"))
        };
        ensure!(field("role")? == "master", "it is no longer a primary");
        let acknowledged = |line: &String| {
            let parts = line.split(',').filter_map(|part| part.split_once('='));
            let parts: HashMap<&str, &str> = parts.collect();
            // One that is still loading gets all writes, and a backup tool listens on no port.
            let counts = *parts.get("state")? == "online" && *parts.get("port")? != "0";
            parts.get("offset")?.parse().ok().filter(|_| counts)
        };
        let replicas = (0..).map_while(|n: usize| info.get(&format!("slave{n}")));
        // It is -1 if there is no earlier history.
        let first_new: Option<u64> = field("second_repl_offset")?.parse().ok();
        Ok(Self {
            mark: Mark {
                run_id: field("run_id")?.clone(),
                replication_id: field("master_replid")?.clone(),
                offset: field("master_repl_offset")?.parse()?,
            },
            earlier: Some(field("master_replid2")?.clone()).zip(first_new),
            replicated: replicas.filter_map(acknowledged).min(),
        })
    }

    /// Whether it is the same process, and has been a primary ever since.
    pub fn is_still(&self, mark: &Mark) -> bool {
        // The id also changes when the first replica comes, and an hour after the last one has left.
        self.mark.run_id == mark.run_id
            && (self.mark.replication_id == mark.replication_id || self.earlier.is_none())
    }

    pub fn has_writes_up_to(&self, mark: &Mark) -> bool {
        let covers = |(id, first_new): &(String, u64)| {
            *id == mark.replication_id && mark.offset < *first_new
        };
        self.is_still(mark) || self.earlier.as_ref().is_some_and(covers)
    }

    /// The mark must be one of its own.
    pub fn has_replicated(&self, mark: &Mark) -> bool {
        self.replicated.is_none_or(|offset| offset >= mark.offset)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn primary(fields: &str) -> Primary {
        let usual = "role:master run_id:r master_replid:a master_repl_offset:100 \
                     master_replid2:0 second_repl_offset:-1";
        let fields = usual.split(' ').chain(fields.split_whitespace());
        let fields = fields.filter_map(|field| field.split_once(':'));
        Primary::new(&fields.map(|(a, b)| (a.into(), b.into())).collect()).unwrap()
    }

    #[test]
    fn only_an_unbroken_history_has_the_confirmed_writes() {
        let mark = primary("").mark;
        let promoted = "master_replid:b master_replid2:a second_repl_offset";
        for (now, expected) in [
            ("master_repl_offset:200", true),
            ("master_replid:b", true),
            ("run_id:s master_replid:b", false),
            (&format!("run_id:s {promoted}:101"), true),
            (&format!("run_id:s {promoted}:100"), false),
            (
                "master_replid:c master_replid2:b second_repl_offset:500",
                false,
            ),
        ] {
            assert_eq!(primary(now).has_writes_up_to(&mark), expected, "{now}");
        }
    }

    #[test]
    fn the_slowest_connected_replica_counts() {
        let mark = primary("").mark;
        for (second, expected) in [
            ("port=2,state=online,offset=100", true),
            ("port=2,state=online,offset=99", false),
            ("port=2,state=wait_bgsave,offset=0", true),
            ("port=0,state=online,offset=0", true),
        ] {
            let now = primary(&format!(
                "slave0:port=1,state=online,offset=150 slave1:{second}"
            ));
            assert_eq!(now.has_replicated(&mark), expected, "{second}");
        }
    }
}
