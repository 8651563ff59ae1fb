//! The command filter, which sees each command before the server looks it up.
//!
//! It runs before `AUTH` and the ACL check, and also as a command is queued in `MULTI`. So it only
//! ever changes a command's name, and no state.

use std::ffi::c_int;
use std::ptr;

use redis_module::raw::{self, RedisModuleCommandFilter, RedisModuleCommandFilterCtx};

use super::guard::guard;
use super::{Context, OwnedStr, ServerCell, Str};

/// While any filter is registered, every command takes longer. So ours is there only when it may have
/// something to do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Filtering {
    Never,
    /// While some key holds a marker or a tagged value.
    ForOwnKeys,
    Always,
}

static FILTER: ServerCell<(Filtering, *mut RedisModuleCommandFilter)> = ServerCell::new();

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
    pub fn set_filtering(&self, when: Filtering) {
        FILTER.borrow_or_init(self, || (when, ptr::null_mut())).0 = when;
        self.update_filter();
    }

    pub fn is_filtering(&self) -> bool {
        !FILTER.borrow(self).1.is_null()
    }

    pub(super) fn update_filter(&self) {
        let (when, filter) = &mut *FILTER.borrow(self);
        let wanted = *when == Filtering::Always
            || (*when == Filtering::ForOwnKeys && !self.own_keys().is_empty());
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
