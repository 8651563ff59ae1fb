//! cacheguard: a Redis module that keeps a database alive behind its cache.
//!
//! `commands` joins the rules (`engine`, `filter`) and the `node` that carries them out to the
//! server (`host`). The first three are public for the simulation, the benchmarks and the fuzz
//! targets; they are no stable Rust interface.

mod commands;
pub mod engine;
pub mod filter;
mod host;
pub mod node;

host::export_module!(commands::load);
