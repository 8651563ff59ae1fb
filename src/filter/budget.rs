//! How much memory one command may take, and why an item is refused.

use std::fmt;

/// Why a filter was not made or did not take an item.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refusal {
    /// A non-scaling filter is at its capacity.
    Full,
    /// The filter would pass its limit in bytes.
    TooLarge,
    /// The server has not that much memory to give.
    NoMemory,
    /// A filter cannot grow while chunks of its dump are missing.
    HalfLoaded,
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::Full => "non scaling filter is full",
            Self::TooLarge => "filter would be larger than cacheguard.max-filter-bytes",
            Self::NoMemory => "filter would not fit in the memory left (see maxmemory)",
            Self::HalfLoaded => "filter is half loaded and cannot grow",
        })
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// The most that one filter's bits may take, both generations together.
    pub filter_bytes: u64,
    /// The most that may be allocated now.
    pub free_bytes: u64,
}

impl Limits {
    pub const NONE: Self = Self::free(u64::MAX);

    /// With the bytes that a command [spent](MemoryBudget::spent), a repeat of it grows and refuses
    /// exactly as it did: any allocation that was refused was larger than all later ones together.
    pub const fn free(free_bytes: u64) -> Self {
        Self {
            filter_bytes: u64::MAX,
            free_bytes,
        }
    }
}

/// How much one command may allocate, and how much it has.
pub struct MemoryBudget<'a> {
    /// Called at most once, and only if memory is needed: finding the limits is slow.
    find_limits: &'a dyn Fn() -> Limits,
    limits: Option<Limits>,
    held: u64,
    spent: u64,
    half_loaded: bool,
}

impl<'a> MemoryBudget<'a> {
    pub fn new(find_limits: &'a dyn Fn() -> Limits) -> Self {
        Self {
            find_limits,
            limits: None,
            held: 0,
            spent: 0,
            half_loaded: false,
        }
    }

    pub fn unlimited() -> Self {
        Self::new(&|| Limits::NONE)
    }

    /// The bytes granted so far.
    pub fn spent(&self) -> u64 {
        self.spent
    }

    /// Says what the filter holds already, and whether its layout is fixed.
    pub(super) fn start(&mut self, held: u64, half_loaded: bool) {
        (self.held, self.half_loaded) = (held, half_loaded);
    }

    /// Runs `allocate` if `bytes` more are within the limits.
    pub(super) fn take<T>(
        &mut self,
        bytes: u64,
        allocate: impl FnOnce() -> Option<T>,
    ) -> Result<T, Refusal> {
        if self.half_loaded {
            return Err(Refusal::HalfLoaded);
        }
        let limits = self.limits.get_or_insert_with(self.find_limits);
        if self.held.saturating_add(bytes) > limits.filter_bytes {
            Err(Refusal::TooLarge)
        } else if self.spent.saturating_add(bytes) > limits.free_bytes {
            Err(Refusal::NoMemory)
        } else if let Some(memory) = allocate() {
            self.held += bytes;
            self.spent += bytes;
            Ok(memory)
        } else {
            // Granting nothing after a failure keeps `Limits::free` true.
            limits.free_bytes = 0;
            Err(Refusal::NoMemory)
        }
    }
}
