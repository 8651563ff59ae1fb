//! The command filter, which sees each command before the server looks it up.
//!
//! It runs before `AUTH` and the ACL check, and also as a command is queued in `MULTI`. So it only
//! ever changes a command's name, and no state.

use std::ffi::c_int;
use std::ptr;

use redis_module::raw::{self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx};

use super::guard::guard;
use super::{Context, OwnedStr, ServerCell, Str};

static FILTER: ServerCell<*mut RedisModuleCommandFilter> = ServerCell::new();

/// `commands` implements it for [`Context`].
pub trait Renaming {
    /// The command to run in place of this one, with the same arguments.
    fn new_name(&self, command: &Filtered) -> Option<&'static str>;
}

pub struct Filtered(*mut RedisModuleCommandFilterCtx);

impl Filtered {
    /// The command's name is the first.
    #[inline(always)]
    pub fn word(&self, position: usize) -> Option<&[u8]> {
        // SAFETY: the filter's context is live, and gives null or a string that is live while we are
        // borrowed.
        unsafe {
            let word = api!(RedisModule_CommandFilterArgGet)(self.0, position as c_int);
            (!word.is_null()).then(|| Str::from_raw(word).bytes())
        }
    }
}

impl Context {
    /// While any filter is registered, every command takes longer.
    pub fn set_filtering(&self, wanted: bool) {
        let filter = &mut *FILTER.borrow_or_init(self, ptr::null_mut);
        // SAFETY: the context is live and belongs to the module. The handle came from the server, and
        // no filter is running, since a filter runs no command.
        unsafe {
            if wanted && filter.is_null() {
                let flags = raw::REDISMODULE_CMDFILTER_NOSELF as c_int;
                *filter = api!(RedisModule_RegisterCommandFilter)(self.0, Some(on_command), flags);
            } else if !wanted && !filter.is_null() {
                api!(RedisModule_UnregisterCommandFilter)(self.0, *filter);
                *filter = ptr::null_mut();
            }
        }
    }
}

unsafe extern "C" fn on_command(filter: *mut RedisModuleCommandFilterCtx) {
    // SAFETY: the server holds its lock, and the filter's context is live. It takes the new string
    // over.
    guard(|| unsafe {
        if let Some(name) = Context::shared().new_name(&Filtered(filter)) {
            api!(RedisModule_CommandFilterArgReplace)(filter, 0, OwnedStr::new(name).into_raw());
        }
    });
}
