//! What a guard does while Redis is down: it stops asking, loads by itself, and sends its
//! invalidations later.

mod breaker;
pub(crate) mod fallback;
pub(crate) mod retry;
