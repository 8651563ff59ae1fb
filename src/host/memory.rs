//! How much more a command may allocate.

use std::ptr;

use redis_module::raw;

use super::Context;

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
        // The allocator may round a size up by a quarter.
        let mut share = (1.0 - used).max(0.0) / 1.25;
        // A cache that evicts is always full, and makes room afterwards. Past half of its memory it
        // would have to evict most of itself, the new key perhaps included.
        if self.flags() & raw::REDISMODULE_CTX_FLAGS_EVICT != 0 && !self.memory_full() {
            share = share.max(0.5);
        }
        Some((share * self.max_memory() as f64) as u64)
    }

    fn max_memory(&self) -> u64 {
        // SAFETY: the context is live, the names end in a NUL, and `info` is freed once.
        unsafe {
            let info = api!(RedisModule_GetServerInfo)(self.0, c"memory".as_ptr());
            let field = api!(RedisModule_ServerInfoGetFieldUnsigned);
            let bytes = field(info, c"maxmemory".as_ptr(), ptr::null_mut());
            api!(RedisModule_FreeServerInfo)(self.0, info);
            bytes
        }
    }
}
