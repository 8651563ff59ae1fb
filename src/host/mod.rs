//! The only code that talks to the server: safe wrappers over the module API.
//!
//! It uses redis-module's raw bindings alone. The crate's safe layer allocates on every call, and
//! turns a NUL in a reply or a `%s` in a log line into a crash.
//!
//! Two facts carry most of the `unsafe` here. The server runs a module's callbacks one at a time,
//! under its global lock (freeing a value is the exception). And a pointer that it passes to a
//! callback stays valid until that callback returns, which the lifetimes of the wrappers express.
//!
//! What an open key lends out stays valid because no second key can be opened meanwhile, and no
//! event raised. That is checked at run time, as a `RefCell` checks its borrows.

/// A function that every supported server has.
macro_rules! api {
    ($name:ident) => {
        // The server sets these pointers once, before anything else of ours runs.
        redis_module::raw::$name.expect(concat!("the server lacks ", stringify!($name)))
    };
}

mod acl;
mod alloc;
mod blocking;
mod call;
mod callback;
mod cell;
mod cluster;
mod command;
mod command_filter;
mod config;
mod connections;
mod context;
mod events;
mod filter;
mod guard;
mod info;
mod key;
mod key_changes;
mod loadex;
mod lossy_failovers;
mod marker;
mod memory;
mod module;
mod own_keys;
mod param;
mod reply;
mod scan;
mod snapshot;
mod string;
mod tagged;

pub use blocking::{Parked, WaitHooks};
pub use callback::Callbacks;
pub use cell::ServerCell;
pub use command::{Access, Command, Entry, Handler, Keys};
pub(crate) use command::{admin_handler, handler};
pub use command_filter::{Filtered, Filtering, Renaming};
pub use config::{Flag, Number, Text};
pub use connections::Input;
pub use context::{Context, EventClass, ShortArgs, log_warning};
pub use events::Hooks;
pub use guard::panics;
pub use info::Info;
pub use key::OpenKey;
pub use lossy_failovers::distrust_lists;
pub use marker::usage;
pub(crate) use module::export_module;
pub use module::{RawContext, RawString, on_load};
pub use param::Param;
pub use reply::Refusal;
pub(crate) use string::word;
pub use string::{OwnedStr, Str, Word};
pub use tagged::Tagged;

use std::ffi::c_int;

const OK: c_int = redis_module::raw::REDISMODULE_OK as c_int;
const ERR: c_int = redis_module::raw::REDISMODULE_ERR as c_int;

/// For the API's calls that only say whether they worked.
fn check(status: c_int, failure: impl FnOnce() -> String) -> Result<(), String> {
    if status == OK { Ok(()) } else { Err(failure()) }
}
