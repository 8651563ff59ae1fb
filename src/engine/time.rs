//! Time as the engine takes it, and numbers and durations as users write them.

pub use cacheguard_syntax::duration::{
    MAX_DURATION, Ms, format_duration, parse_duration, parse_in_unit, parse_positive_duration,
};
pub use cacheguard_syntax::number::{parse_decimal, parse_digits};

/// The earlier of two times, where `None` is never.
#[inline(always)]
pub fn earlier(one: Option<Ms>, other: Option<Ms>) -> Option<Ms> {
    one.map_or(other, |one| Some(one.min(other.unwrap_or(Ms::MAX))))
}

/// Leases run on a clock that never steps; expiry times are the server's, in Unix time.
#[derive(Debug, Clone, Copy)]
pub struct Now {
    pub mono: Ms,
    pub unix: Ms,
    /// How far the monotonic clock is into its millisecond.
    pub micros: u16,
}

/// A point on the monotonic clock, or a span. `AGE` must tell apart two writes in one millisecond.
pub type Micros = u64;

impl Now {
    #[inline]
    pub fn exact(self) -> Micros {
        self.mono * 1000 + Micros::from(self.micros)
    }
}

/// Time on demand, so that a hit reads only the clock that it needs.
pub trait Clock {
    fn mono(&self) -> Ms;
    fn unix(&self) -> Ms;

    #[inline]
    fn now(&self) -> Now {
        Now {
            mono: self.mono(),
            unix: self.unix(),
            micros: 0,
        }
    }
}

impl Clock for Now {
    fn mono(&self) -> Ms {
        self.mono
    }

    fn unix(&self) -> Ms {
        self.unix
    }
}
