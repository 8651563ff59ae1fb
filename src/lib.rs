//! cacheguard: a Redis module that keeps a database alive behind its cache.

pub mod engine;
pub mod filter;
