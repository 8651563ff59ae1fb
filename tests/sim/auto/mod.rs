//! Ceilings against a database that slows down under load: `MAXLOADS auto`, and lending in a pool.
//!
//! With `--nocapture`, each case prints how it compares with the best fixed number.

mod bus;
mod database;
mod finding;
mod harmless;
mod lending;
mod shop;
