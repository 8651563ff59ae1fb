//! `cacheguard follow`: invalidates keys and tags from the database's change log.
#![allow(dead_code)]

mod feed;
mod source;
