//! The `cacheguard` section of `INFO`. The server puts `cacheguard_` before each field's name.

use std::fmt::Display;

use redis_module::raw::RedisModuleInfoCtx;

use super::context::one_line;

pub struct Info(*mut RedisModuleInfoCtx);

impl Info {
    /// The server drops the fields if this section was not asked for.
    ///
    /// # Safety
    /// `info` must be that of the running callback, which the result must not outlive.
    pub(super) unsafe fn open(info: *mut RedisModuleInfoCtx) -> Self {
        // SAFETY: `info` is live during the callback. The empty name stands for the module's.
        unsafe { api!(RedisModule_InfoAddSection)(info, c"".as_ptr()) };
        Self(info)
    }

    pub fn field(&self, name: &str, value: impl Display) {
        let (name, value) = (one_line(name), one_line(&value.to_string()));
        // SAFETY: `info` is live, and the server copies both strings.
        unsafe { api!(RedisModule_InfoAddFieldCString)(self.0, name.as_ptr(), value.as_ptr()) };
    }
}
