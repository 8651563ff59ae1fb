//! cacheguard: a Redis module that keeps a database alive behind its cache.
//!
//! `commands` joins the rules (`engine`, `filter`) to the server (`host`). The rules are public
//! for the simulation, the benchmarks and the fuzz targets; they are no stable Rust interface.

mod commands;
pub mod engine;
pub mod filter;
mod host;

host::export_module!(commands::load);
