//! How much more a command may allocate.

use std::ffi::CStr;
use std::ptr;

use redis_module::raw;

use super::Context;
use crate::filter::all_filters_bytes;

/// The allocator may round a size up by a quarter.
const ROUNDING: f64 = 1.25;

impl Context {
    /// Whether the command comes from our primary or from the AOF, and so was accepted before.
    pub fn must_obey(&self) -> bool {
        self.flags() & (raw::REDISMODULE_CTX_FLAGS_REPLICATED | raw::REDISMODULE_CTX_FLAGS_LOADING)
            != 0
    }

    /// The largest allocation that `maxmemory` has room for, if it is set. Slow: it reads `INFO`.
    pub fn memory_left(&self) -> Option<u64> {
        // SAFETY: takes no arguments; we hold the lock.
        let used = f64::from(unsafe { api!(RedisModule_GetUsedMemoryRatio)() });
        if used == 0.0 {
            return None;
        }
        let max = self.max_memory() as f64;
        let mut share = (1.0 - used).max(0.0) / ROUNDING;
        // A cache that evicts is always full, and makes room afterwards. Filters should not be
        // evicted, so their memory is left out. Half of the rest may be taken: with more, the cache
        // would have to evict most of its keys.
        if self.flags() & raw::REDISMODULE_CTX_FLAGS_EVICT != 0 && !self.memory_full() {
            let filters = all_filters_bytes() as f64 * ROUNDING / max;
            share = share.max((1.0 - filters) / 2.0);
        }
        Some((share * max) as u64)
    }

    /// Zero if it is not set. Slow: it reads `INFO`.
    pub fn max_memory(&self) -> u64 {
        self.info_number(c"memory", c"maxmemory")
    }

    /// A field of `INFO`, or 0 if there is none.
    pub(super) fn info_number(&self, section: &CStr, name: &CStr) -> u64 {
        // SAFETY: the context is live, the names end in a NUL, and `info` is freed once.
        unsafe {
            let info = api!(RedisModule_GetServerInfo)(self.0, section.as_ptr());
            let field = api!(RedisModule_ServerInfoGetFieldUnsigned);
            let number = field(info, name.as_ptr(), ptr::null_mut());
            api!(RedisModule_FreeServerInfo)(self.0, info);
            number
        }
    }
}

/// [`Context::memory_left`] for the `copy` callback, which gets no context. `None` on a replica and
/// while the AOF loads, where the copy was accepted before.
///
/// # Safety
/// The caller must hold the server's lock.
pub(super) unsafe fn left_for_copy() -> Option<u64> {
    // SAFETY: the caller's promise.
    let ctx = unsafe { Context::shared() };
    (ctx.is_primary() && !ctx.must_obey()).then(|| ctx.memory_left())?
}
