//! Noticing a failover or a restart during a run, since either can lose acknowledged writes.

use anyhow::{Result, ensure};

use super::Fleet;

/// Each primary's role and replication id, which a failover or a restart changes.
#[derive(Default, PartialEq)]
pub struct ReplicationIds(Vec<String>);

impl ReplicationIds {
    pub fn read(fleet: &mut Fleet) -> Result<Self> {
        let ids = fleet.ask_primaries(|node| {
            let mut info = node.info(&["replication"])?;
            let fields = ["role", "master_replid"].map(|name| info.remove(name));
            Ok(fields.into_iter().flatten().collect())
        });
        ids.map(Self)
    }

    /// Fails if any has changed since it was read.
    pub fn check(&self, fleet: &mut Fleet) -> Result<()> {
        ensure!(
            Self::read(fleet)? == *self,
            "replication changed meanwhile, and a failover can lose writes; run this again"
        );
        Ok(())
    }
}
