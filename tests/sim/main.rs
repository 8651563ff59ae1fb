//! The module on a virtual clock. No test here sleeps or starts a server.
//!
//! `server` hosts the module's own node. `world` plays random clients, loaders and writers against it,
//! `oracle` judges all that they observe, and `seeds` runs the two together. `sabotage` shows that
//! the oracle notices a broken promise. `rules` holds stories too slow to tell on a real server.
//!
//! | variable | effect |
//! | --- | --- |
//! | `CACHEGUARD_SIM_STEPS` | how many steps to run, over as many seeds as that takes |
//! | `CACHEGUARD_SIM_SEED` | run this seed alone and print its events; with the above, start at it |

mod database;
mod layout;
mod oracle;
mod requests;
mod rules;
mod sabotage;
mod seeds;
mod server;
mod world;
