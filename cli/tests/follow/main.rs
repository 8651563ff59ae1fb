//! `cacheguard follow`, run as a user runs it, against real databases and real Redis servers.

#[allow(dead_code)]
#[path = "../tool/certificates.rs"]
mod certificates;
#[allow(dead_code)]
#[path = "../tool/run.rs"]
mod run;

mod applying;
mod cache;
mod checker;
mod follower;
mod lists;
mod mysql;
mod positions;
mod postgres;
mod refusals;
mod shop;
