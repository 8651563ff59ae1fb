//! The rules: flights, policies, TTLs, gates and statistics.
//!
//! The engine does no I/O. Its caller tells it the time and what a key holds ([`Seen`]), and gets
//! back an answer and perhaps a [`Write`], which it must apply before anything else touches the
//! key. The caller also owes it:
//!
//! - [`Engine::key_changed`] after every string write, and [`Engine::databases_changed`] after a
//!   flush or the like;
//! - [`Engine::expire`], [`Engine::next_answer`] and [`Engine::resume`] whenever
//!   [`Engine::next_wake`] says so;
//! - [`Engine::tick`] a few times a second.

#![forbid(unsafe_code)]

mod answer;
mod backoff;
mod config;
mod error;
mod fill;
mod flight;
pub mod gate;
mod key;
mod notes;
pub mod policy;
mod read;
mod report;
mod scope;
pub mod time;
pub mod ttl;
pub mod watch;
mod write;

pub use answer::{Answer, Rejection, Token};
pub use config::{Config, Settings};
pub use error::{Error, quote};
pub use fill::{Fill, Loaded, Receipt};
pub use flight::{TOKEN_GRACE, WaiterId, Woken};
pub use key::{Key, KeyRef, MARKER_ID_MAX, Seen, Write};
pub use read::{Decision, Outcome, Terms};
pub use report::Report;
pub use write::Condition;

use backoff::Backoffs;
use flight::Flights;
use gate::Signer;
use notes::Horizons;
use scope::Scopes;
use time::{Ms, Now};
use watch::{Bans, HotKeys, Meter, Suspects};

pub struct Engine {
    config: Config,
    cluster: bool,
    scopes: Scopes,
    signer: Signer,
    flights: Flights,
    backoffs: Backoffs,
    /// Until when a key is under `CG.DEL ... HOLD`.
    holds: Horizons,
    /// Until when a value with a short TTL of its own is not refreshed ahead.
    lulls: Horizons,
    hot: HotKeys,
    suspects: Suspects,
    bans: Bans,
    /// The counts of deleted policies, so that the totals never fall.
    retired: Meter,
    window_start: Option<Ms>,
    /// Sets this engine's tokens and markers apart from those of every other run and node.
    nonce: u64,
    rng: fastrand::Rng,
}

impl Engine {
    pub fn new(nonce: u64, seed: u64, cluster: bool) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let config = Config::default();
        Self {
            scopes: Scopes::new(&config.policies),
            config,
            cluster,
            signer: Signer::default(),
            flights: Flights::default(),
            backoffs: Backoffs::default(),
            holds: Horizons::default(),
            lulls: Horizons::default(),
            hot: HotKeys::new(rng.u64(..)),
            suspects: Suspects::new(rng.u64(..)),
            bans: Bans::default(),
            retired: Meter::default(),
            window_start: None,
            nonce,
            rng,
        }
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    /// Whether [`Self::configure`] would accept `config`.
    pub fn check(&self, config: &Config) -> Result<(), Error> {
        config.check(self.cluster)
    }

    /// Puts a whole configuration in force, or none of it. Statistics and flights carry over.
    pub fn configure(&mut self, config: Config) -> Result<(), Error> {
        self.check(&config)?;
        if config.policies != self.config.policies {
            let old = std::mem::replace(&mut self.scopes, Scopes::new(&config.policies));
            for meter in self.scopes.inherit(old) {
                self.retired.absorb(&meter.retire());
            }
            self.reassign_policies();
        }
        self.signer = Signer::new(&config.settings.secret);
        self.config = config;
        Ok(())
    }

    /// Housekeeping. Gives the alerts that are due, as JSON.
    pub fn tick(&mut self, now: Now) -> Vec<String> {
        self.backoffs.forget(now.mono);
        self.holds.forget(now.mono);
        self.lulls.forget(now.mono);
        self.flights.shrink();
        self.hot.tick(now.mono);
        self.bans.tick(now.mono);
        self.close_windows(now)
    }
}
