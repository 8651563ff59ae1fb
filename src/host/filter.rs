//! The `cg-filter` type: a boxed [`Filter`].
//!
//! In an RDB it is the header and the chunks of its dump, each a string. In a rewritten AOF it is
//! the same pieces as `CG.BF.LOADCHUNK` commands.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};

use redis_module::raw::{
    self, RedisModuleDefragCtx, RedisModuleDigest, RedisModuleIO, RedisModuleString,
    RedisModuleType,
};

use super::guard::guard;
use super::{Context, OpenKey, OwnedStr, Refusal, log_warning, lossy_failovers, memory, snapshot};
use crate::filter::{self, Filter, LoadError, PAGE_BYTES, Relocator};

/// The version that the server stores with each value. The header inside has a version of its own.
const ENCODING: c_int = 1;

/// The server's allocator hands out, and may move, only blocks with at most this alignment.
const MOVABLE_ALIGNMENT: usize = 8;

static DATA_TYPE: AtomicPtr<RedisModuleType> = AtomicPtr::new(ptr::null_mut());

impl OpenKey<'_> {
    fn filter_pointer(&self) -> Result<*mut Filter, Refusal> {
        match self.module_value(DATA_TYPE.load(Ordering::Relaxed)) {
            Some(value) => {
                // SAFETY: the open key holds a filter, and all references to one come from here.
                unsafe { lossy_failovers::mark_if_due(value.cast()) };
                Ok(value.cast())
            }
            None if self.kind() == raw::REDISMODULE_KEYTYPE_EMPTY => Ok(ptr::null_mut()),
            None => Err(Refusal::WrongType),
        }
    }

    /// `None` for a missing key.
    pub fn filter(&self) -> Result<Option<&Filter>, Refusal> {
        // SAFETY: null, or a filter that stays until the key is written or closed. Both need
        // `&mut self`, and no command opens one filter twice.
        Ok(unsafe { self.filter_pointer()?.as_ref() })
    }

    pub fn filter_mut(&mut self) -> Result<Option<&mut Filter>, Refusal> {
        // SAFETY: as for `filter`.
        Ok(unsafe { self.filter_pointer()?.as_mut() })
    }

    pub fn set_filter(&mut self, filter: Filter) {
        let data_type = DATA_TYPE.load(Ordering::Relaxed);
        // SAFETY: the handle is open, and the value is of the type given.
        unsafe {
            api!(RedisModule_ModuleTypeSetValue)(self.writable(), data_type, into_raw(Some(filter)))
        };
    }
}

impl Context {
    pub fn register_filter_type(&self, trust_snapshots: bool) -> Result<(), String> {
        snapshot::set_trusted(trust_snapshots);
        let mut methods = raw::RedisModuleTypeMethods {
            version: 4,
            rdb_load: Some(load),
            rdb_save: Some(save),
            aof_rewrite: Some(rewrite),
            mem_usage: Some(memory_usage),
            digest: Some(digest),
            free: Some(free),
            free_effort: Some(free_effort),
            copy: Some(copy),
            defrag: Some(defrag),
            // SAFETY: every other field is an integer or an optional function, for which zero is none.
            ..unsafe { std::mem::zeroed() }
        };
        let name = c"cg-filter".as_ptr();
        // SAFETY: the context is live, and the server copies the name and the methods.
        let data_type =
            unsafe { api!(RedisModule_CreateDataType)(self.0, name, ENCODING, &mut methods) };
        DATA_TYPE.store(data_type, Ordering::Relaxed);
        if data_type.is_null() {
            return Err("cannot create the type cg-filter".into());
        }
        Ok(())
    }
}

/// Null tells the server that there is none. It calls `free` on anything else exactly once.
fn into_raw(filter: Option<Filter>) -> *mut c_void {
    filter.map_or(ptr::null_mut(), |mut filter| {
        lossy_failovers::exempt(&mut filter);
        Box::into_raw(Box::new(filter)).cast()
    })
}

/// Runs `read` on a callback's value, inside the panic guard.
///
/// # Safety
/// `value` must be the one that the server passed to a callback of this type.
unsafe fn with<T>(value: *const c_void, read: impl FnOnce(&Filter) -> T) -> Option<T> {
    // SAFETY: it came from `into_raw`, and no command runs during a callback.
    guard(|| unsafe {
        lossy_failovers::mark_if_due(value.cast_mut().cast());
        read(&*value.cast())
    })
}

/// Obeys no limit on size: what was accepted once must load wherever it is sent.
unsafe extern "C" fn load(io: *mut RedisModuleIO, encoding: c_int) -> *mut c_void {
    let upgrade = |format: c_int| {
        log_warning(&format!(
            "cannot read a filter of format {format}: upgrade the module"
        ));
    };
    let loaded = guard(|| {
        if encoding != ENCODING {
            upgrade(encoding);
            return None;
        }
        // SAFETY: `io` is live. A read gives a string that is ours to free, or null if it fails.
        let next = || unsafe { OwnedStr::from_raw(api!(RedisModule_LoadString)(io)) }.map(Piece);
        match Filter::from_dump(std::iter::from_fn(next)) {
            Ok(mut filter) => {
                // SAFETY: `io` is this callback's.
                unsafe { snapshot::filter_loaded(io, &mut filter) };
                return Some(filter);
            }
            Err(LoadError::NewerFormat(format)) => upgrade(format.into()),
            Err(LoadError::Refused(cause)) => {
                log_warning(&format!("cannot load a filter: {cause}"))
            }
            Err(LoadError::BadData | LoadError::NoSuchChunk) => {}
        }
        None
    });
    into_raw(loaded.flatten())
}

struct Piece(OwnedStr);

impl AsRef<[u8]> for Piece {
    fn as_ref(&self) -> &[u8] {
        self.0.bytes()
    }
}

unsafe extern "C" fn save(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: `io` and `value` are the server's, and it copies that many bytes.
    unsafe {
        with(value, |filter| {
            for piece in filter.dump() {
                api!(RedisModule_SaveStringBuffer)(io, piece.as_ptr().cast(), piece.len());
            }
        });
    }
}

/// The server follows this with the key's expiry time.
unsafe extern "C" fn rewrite(
    io: *mut RedisModuleIO,
    key: *mut RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: `io`, `key` and `value` are the server's, and the format matches its arguments.
    unsafe {
        with(value, |filter| {
            let (command, format) = (c"CG.BF.LOADCHUNK".as_ptr(), c"slb".as_ptr());
            for (cursor, piece) in (1i64..).zip(filter.dump()) {
                api!(RedisModule_EmitAOF)(
                    io,
                    command,
                    format,
                    key,
                    cursor,
                    piece.as_ptr(),
                    piece.len(),
                );
            }
        });
    }
}

unsafe extern "C" fn memory_usage(value: *const c_void) -> usize {
    // SAFETY: `value` is the server's.
    unsafe { with(value, Filter::memory) }.unwrap_or(0)
}

unsafe extern "C" fn digest(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: `digest` and `value` are the server's, and it only reads that many bytes.
    unsafe {
        with(value, |filter| {
            for piece in filter.contents() {
                api!(RedisModule_DigestAddStringBuffer)(digest, piece.as_ptr().cast(), piece.len());
            }
            api!(RedisModule_DigestEndSequence)(digest);
        });
    }
}

/// May run on a background thread.
unsafe extern "C" fn free(value: *mut c_void) {
    // SAFETY: it came from `into_raw`, the server is done with it, and a filter shares nothing.
    guard(|| drop(unsafe { Box::from_raw(value.cast::<Filter>()) }));
}

unsafe extern "C" fn free_effort(_: *mut RedisModuleString, value: *const c_void) -> usize {
    // SAFETY: `value` is the server's.
    let bytes = unsafe { with(value, Filter::bytes) }.unwrap_or(0);
    // A page costs about as much to free as an element of a list, which is the server's unit. Zero
    // would mean "always in the background".
    (bytes as usize / PAGE_BYTES).max(1)
}

/// The server answers null with "module key failed to copy", so the log gives the cause.
unsafe extern "C" fn copy(
    _: *mut RedisModuleString,
    _: *mut RedisModuleString,
    value: *const c_void,
) -> *mut c_void {
    let copy = |filter: &Filter| {
        // SAFETY: `COPY` runs under the server's lock.
        let left = unsafe { memory::left_for_copy() };
        let fits = left.is_none_or(|left| filter.bytes() <= left);
        let copy = fits.then(|| filter.try_clone()).flatten();
        if copy.is_none() {
            log_warning(&format!(
                "cannot copy a filter: {}",
                filter::Refusal::NoMemory
            ));
        }
        copy
    };
    // SAFETY: `value` is the server's.
    into_raw(unsafe { with(value, copy) }.flatten())
}

struct Defragger(*mut RedisModuleDefragCtx);

impl Defragger {
    /// The block's address from now on.
    ///
    /// # Safety
    /// `block` must be a whole allocation of ours, and not used again at its old address.
    unsafe fn move_block<T>(&self, block: *mut T) -> *mut T {
        assert!(align_of::<T>() <= MOVABLE_ALIGNMENT);
        // SAFETY: at this alignment our allocations are the server's own blocks.
        let moved = unsafe { api!(RedisModule_DefragAlloc)(self.0, block.cast()) };
        if moved.is_null() { block } else { moved.cast() }
    }
}

impl Relocator for Defragger {
    fn relocate<T>(&mut self, allocation: Box<[T]>) -> Box<[T]> {
        if size_of_val(&*allocation) == 0 {
            return allocation;
        }
        let (len, block) = (allocation.len(), Box::into_raw(allocation).cast::<T>());
        // SAFETY: the box is given up and remade where the server leaves its content.
        unsafe { Box::from_raw(ptr::slice_from_raw_parts_mut(self.move_block(block), len)) }
    }
}

/// Done in one go: the server moves only small blocks, and a filter has at most about a thousand.
unsafe extern "C" fn defrag(
    ctx: *mut RedisModuleDefragCtx,
    _: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    // SAFETY: `value` is where the server keeps the only pointer to a boxed filter.
    guard(|| unsafe {
        let mut defragger = Defragger(ctx);
        let filter = defragger.move_block((*value).cast::<Filter>());
        *value = filter.cast();
        (*filter).relocate(&mut defragger);
    });
    0
}
