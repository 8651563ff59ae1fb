//! Everything that an operator sets, and the rules that tie one setting to another.

use super::policy::{Policies, Setting};
use super::time::Ms;
use super::{Error, gate, quote};

#[derive(Clone, Default, PartialEq, Eq)]
pub struct Config {
    pub settings: Settings,
    pub policies: Policies,
}

/// The `cacheguard.*` settings other than the policies. Not `Debug`, to keep the secret unprintable.
#[derive(Clone, PartialEq, Eq)]
pub struct Settings {
    pub max_null_ttl_seconds: u64,
    pub max_null_markers: u64,
    pub max_flights: u64,
    /// Zero leaves it to `maxmemory`.
    pub max_tracking_bytes: u64,
    pub max_filter_bytes: u64,
    pub alert_window_seconds: u64,
    pub secret: Vec<u8>,
    pub bf_aliases: bool,
    pub trust_snapshots: bool,
    pub trust_failovers: bool,
    pub plain_commands: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            max_null_ttl_seconds: 300,
            max_null_markers: 1_000_000,
            max_flights: 100_000,
            max_tracking_bytes: 0,
            max_filter_bytes: 500 << 20,
            alert_window_seconds: 10,
            secret: Vec::new(),
            bf_aliases: false,
            trust_snapshots: false,
            trust_failovers: false,
            plain_commands: true,
        }
    }
}

impl Settings {
    pub(super) fn max_null_ttl(&self) -> Ms {
        self.max_null_ttl_seconds * 1000
    }

    pub(super) fn check_null_ttl(&self, name: &str, ttl: Ms) -> Result<(), Error> {
        if ttl <= self.max_null_ttl() {
            return Ok(());
        }
        let max = self.max_null_ttl_seconds;
        Err(Error(format!(
            "{name} is longer than cacheguard.max-null-ttl ({max} s)"
        )))
    }
}

impl Config {
    /// The same check guards every change and start-up, so a rewritten redis.conf always loads.
    pub(super) fn check(&self, cluster: bool) -> Result<(), Error> {
        let secrets = gate::secrets(&self.settings.secret).count();
        if secrets > gate::MAX_SECRETS {
            return Err(Error(format!(
                "cacheguard.secret holds at most {} secrets",
                gate::MAX_SECRETS
            )));
        }
        for (prefix, setting) in self.policies.settings() {
            let checked = match setting {
                Setting::NullTtl(ttl) => self.settings.check_null_ttl("NULLTTL", *ttl),
                Setting::Signed(true) if secrets == 0 => {
                    Err(Error("SIGNED yes needs cacheguard.secret to be set".into()))
                }
                Setting::Plain(true) if !self.settings.plain_commands => Err(Error(
                    "PLAIN yes needs cacheguard.plain-commands yes".into(),
                )),
                Setting::Allow(Some(list)) if cluster && !list.is_per_slot() => Err(Error(
                    "in a cluster ALLOW must contain {}, as in ids:{}".into(),
                )),
                _ => Ok(()),
            };
            checked.map_err(|error| Error(format!("policy {}: {error}", quote(prefix))))?;
        }
        Ok(())
    }
}
