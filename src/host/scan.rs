//! Scanning the keyspace for tagged values, to find those that were renamed or moved.

use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString};

use super::guard::guard;
use super::key::assert_no_key_is_open;
use super::tagged::{self, Tagged};
use super::{Context, OK, ServerCell, Str};
use crate::engine::KeyRef;

/// Each step visits about one key.
const STEPS_AT_ONCE: usize = 128;

/// The database that is being scanned, and the cursor in it. The cursor is never freed.
static POSITION: ServerCell<(c_int, *mut RedisModuleScanCursor)> = ServerCell::new();

impl Context {
    /// Goes on with the scan, which tells each tagged value its key. True when it has been through
    /// every database; the next call then starts again. For the timer, as it selects databases.
    pub fn scan_tagged_values(&self) -> bool {
        assert_no_key_is_open();
        // SAFETY: takes no arguments.
        let start = || (0, unsafe { api!(RedisModule_ScanCursorCreate)() });
        let (db, cursor) = &mut *POSITION.borrow_or_init(self, start);
        for _ in 0..STEPS_AT_ONCE {
            // SAFETY: the context and the cursor are live, and the server checks the number.
            unsafe {
                if api!(RedisModule_SelectDb)(self.0, *db) != OK {
                    *db = 0;
                    return true;
                }
                if api!(RedisModule_Scan)(self.0, *cursor, Some(visit), ptr::null_mut()) == 0 {
                    api!(RedisModule_ScanCursorRestart)(*cursor);
                    *db += 1;
                }
            }
        }
        false
    }
}

unsafe extern "C" fn visit(
    ctx: *mut RedisModuleCtx,
    name: *mut RedisModuleString,
    key: *mut RedisModuleKey,
    _: *mut c_void,
) {
    // SAFETY: the name and the handle are live during the callback, and both calls take a null
    // handle. A value of that type came from `into_raw`.
    guard(|| unsafe {
        if api!(RedisModule_ModuleTypeGetType)(key) == tagged::data_type() {
            let value = &*api!(RedisModule_ModuleTypeGetValue)(key).cast::<Tagged>();
            value.tags.found_at(KeyRef {
                db: Context(ctx).db(),
                name: Str::from_raw(name).bytes(),
            });
        }
    });
}
