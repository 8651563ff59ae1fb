//! What the module and the tool must read in the same way. It knows nothing of Redis.

#![forbid(unsafe_code)]

pub mod duration;
mod error;
mod list_name;
pub mod number;
pub mod prefix;
pub mod slot;
pub mod text;
pub mod words;

pub use error::{Error, quote};
pub use list_name::ListName;

pub const MAX_TAG_BYTES: usize = 512;
