//! Keeps `MODULE LOADEX` with an unknown setting from crashing Valkey.
//!
//! If a name is left over once the module has loaded, Valkey unloads the module. It cannot unload
//! one that has data types, and writes the reason through a null pointer. A module cannot see the
//! names, so it cannot refuse to load. But Valkey forgets them all when `LoadConfigs` fails. So
//! after the real call we make a second one, in which the first setter fails and changes nothing.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};

use redis_module::raw;

use super::Context;
use crate::engine::Error;

/// The server logs it after "Issue attempting to set default value of configuration ...".
const EXPLANATION: &str = "no fault, and the setting is unchanged. cacheguard makes Valkey ignore \
    unknown names in MODULE LOADEX, which would crash it. Check yours with CONFIG GET cacheguard.*";

static SECOND_CALL: AtomicBool = AtomicBool::new(false);

/// The setter of the first setting that is registered must fail with this error, if there is one.
pub(super) fn check_setter() -> Result<(), Error> {
    if SECOND_CALL.load(Ordering::Relaxed) {
        return Err(Error(EXPLANATION.into()));
    }
    Ok(())
}

impl Context {
    /// Only for Valkey, while the module loads and after its settings have.
    pub(super) fn discard_unknown_settings(&self) {
        let starting = raw::REDISMODULE_CTX_FLAGS_SERVER_STARTUP;
        // SAFETY: takes no arguments.
        let known = unsafe { api!(RedisModule_GetContextFlagsAll)() } & starting as c_int != 0;
        // At start-up the names left over may be other modules', and the server checks them safely.
        if !known || self.flags() & starting != 0 {
            return;
        }
        SECOND_CALL.store(true, Ordering::Relaxed);
        // SAFETY: the context is that of the module's loading.
        unsafe { api!(RedisModule_LoadConfigs)(self.0) };
        SECOND_CALL.store(false, Ordering::Relaxed);
    }
}
