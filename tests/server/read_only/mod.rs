//! `CG.READ`, the hit that needs no write, and `META`.

mod answers;
mod meta;
mod without_writes;
