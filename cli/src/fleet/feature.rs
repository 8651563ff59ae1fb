//! What an older module lacks. A command checks every primary first, so that it changes nothing
//! in a fleet that is half upgraded.

use anyhow::{Result, ensure};

use super::{Fleet, Node};

pub struct Feature {
    name: &'static str,
    /// A field of `INFO cacheguard` that was added together with the feature.
    info_field: &'static str,
}

impl Feature {
    pub const EXPIRE_FRESH: Self = Self {
        name: "CG.EXPIRE ... FRESH",
        info_field: "cacheguard_tracking_bytes",
    };
    pub const TAGS: Self = Self {
        name: "tags",
        info_field: "cacheguard_tagged_values",
    };

    pub fn is_on(&self, node: &mut Node) -> Result<bool> {
        Ok(node.info(&["cacheguard"])?.contains_key(self.info_field))
    }
}

impl Fleet {
    /// Fails unless every primary has the feature.
    pub fn require(&mut self, feature: &Feature) -> Result<()> {
        let checked = self.ask_primaries(|node| {
            ensure!(
                feature.is_on(node)?,
                "the cacheguard module on {} is too old for {}; upgrade it. Nothing was changed",
                node.address,
                feature.name
            );
            Ok(())
        });
        checked.map(drop)
    }
}
