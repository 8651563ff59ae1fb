//! The module against a real server. Each file is one concern.

mod reading;
mod support;
