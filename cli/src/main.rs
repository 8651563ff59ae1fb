//! The `cacheguard` tool.

fn main() {}
