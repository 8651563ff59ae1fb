//! Scanning the keyspace, a few keys at a time. For the timer, as it selects databases.

use std::ffi::{c_int, c_void};

use redis_module::raw::{
    self, RedisModuleCtx, RedisModuleKey, RedisModuleScanCursor, RedisModuleString,
};

use super::guard::guard;
use super::key::assert_no_key_is_open;
use super::tagged::{self, Tagged};
use super::{Context, OK, ServerCell, Str, marker};
use crate::engine::KeyRef;

/// Each step visits about one key.
const STEPS_AT_ONCE: usize = 128;

/// The database that is being scanned, and the cursor in it. The cursor is never freed.
type Position = ServerCell<(c_int, *mut RedisModuleScanCursor)>;
/// It is given only the keys that hold a string, a marker or a tagged value.
type Visit<'a> = &'a mut dyn FnMut(KeyRef, Option<&Tagged>);

impl Context {
    /// Goes on with the scan that tells each tagged value its key, to find those that were renamed
    /// or moved. True when it has been through every database; the next call then starts again.
    pub fn scan_tagged_values(&self) -> bool {
        static POSITION: Position = ServerCell::new();
        self.scan(&POSITION, false, &mut |key, tagged| {
            tagged.inspect(|tagged| tagged.tags.found_at(key));
        })
    }

    /// Likewise for all values and markers. `visit` must not call the server.
    pub fn scan_values(&self, restart: bool, visit: &mut dyn FnMut(KeyRef)) -> bool {
        static POSITION: Position = ServerCell::new();
        self.scan(&POSITION, restart, &mut |key, _| visit(key))
    }

    fn scan(&self, position: &Position, restart: bool, mut visit: Visit) -> bool {
        assert_no_key_is_open();
        // SAFETY: takes no arguments.
        let start = || (0, unsafe { api!(RedisModule_ScanCursorCreate)() });
        let (db, cursor) = &mut *position.borrow_or_init(self, start);
        // SAFETY: the context and the cursor are live, and the server checks the number. The private
        // data is what `on_key` expects, and outlives each call.
        unsafe {
            if restart {
                *db = 0;
                api!(RedisModule_ScanCursorRestart)(*cursor);
            }
            for _ in 0..STEPS_AT_ONCE {
                if api!(RedisModule_SelectDb)(self.0, *db) != OK {
                    *db = 0;
                    return true;
                }
                let private = (&raw mut visit).cast();
                if api!(RedisModule_Scan)(self.0, *cursor, Some(on_key), private) == 0 {
                    api!(RedisModule_ScanCursorRestart)(*cursor);
                    *db += 1;
                }
            }
        }
        false
    }
}

unsafe extern "C" fn on_key(
    ctx: *mut RedisModuleCtx,
    name: *mut RedisModuleString,
    handle: *mut RedisModuleKey,
    visit: *mut c_void,
) {
    // SAFETY: the name and the handle are live during the callback, and these calls take a null
    // handle. A value of the tagged type came from `into_raw`, and `visit` from `scan`.
    guard(|| unsafe {
        let data_type = api!(RedisModule_ModuleTypeGetType)(handle);
        let tagged = (data_type == tagged::data_type())
            .then(|| &*api!(RedisModule_ModuleTypeGetValue)(handle).cast::<Tagged>());
        let is_string =
            api!(RedisModule_KeyType)(handle) as isize == raw::REDISMODULE_KEYTYPE_STRING;
        if is_string || tagged.is_some() || data_type == marker::data_type() {
            let (db, name) = (Context(ctx).db(), Str::from_raw(name).bytes());
            (*visit.cast::<Visit>())(KeyRef { db, name }, tagged);
        }
    });
}
