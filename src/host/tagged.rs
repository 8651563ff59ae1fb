//! The `cg-tagged` type: a value, or a null, with its tags.
//!
//! In an RDB, format 1 is two strings: the [`Header`], and the value's bytes, which are empty for a
//! null and for an invalid value. In the AOF and to replicas it is the command `CG.SETTAGGED`.
//!
//! A tagged value shares state with the engine, so it is only ever dropped on the main thread.

use std::cell::Cell;
use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, AtomicU32, AtomicU64, Ordering::Relaxed};
use std::sync::{LazyLock, Mutex, PoisonError};

use redis_module::raw::{
    self, RedisModuleDefragCtx, RedisModuleDigest, RedisModuleIO, RedisModuleKeyOptCtx,
    RedisModuleString, RedisModuleType,
};

use super::context::monotonic_time;
use super::guard::guard;
use super::{Context, Hooks, OwnedStr, Str, log_warning, own_keys};
use crate::engine::tags::{Header, TagSet, Validity};
use crate::engine::time::{Clock, Ms};

const FORMAT: c_int = 1;
/// How many tags' worth of values that were freed on another thread are dropped at a time.
const DROPPED_AT_ONCE: usize = 128;

static DATA_TYPE: AtomicPtr<RedisModuleType> = AtomicPtr::new(ptr::null_mut());
/// Values that the server has freed on another thread, for the main one to drop.
static FREED: Mutex<Vec<AtomicPtr<Tagged>>> = Mutex::new(Vec::new());
/// The server's process, and its time at the last cron.
static PROCESS: AtomicU32 = AtomicU32::new(0);
static LAST_CRON: AtomicU64 = AtomicU64::new(0);

thread_local! {
    static IS_MAIN_THREAD: Cell<bool> = const { Cell::new(false) };
}

pub struct Tagged {
    /// `None` for a null. It is a string of the server's, which Valkey can send without a copy.
    pub value: Option<OwnedStr>,
    pub tags: TagSet,
    /// For a null: when it was written or loaded, on the monotonic clock.
    pub(super) stored_at: Ms,
}

impl Tagged {
    pub fn new(value: Option<OwnedStr>, tags: TagSet) -> Self {
        let stored_at = if value.is_none() { monotonic_time() } else { 0 };
        Self {
            value,
            tags,
            stored_at,
        }
    }

    /// The server calls `free` on the result exactly once.
    pub(super) fn into_raw(self) -> *mut c_void {
        Box::into_raw(Box::new(self)).cast()
    }

    /// The two strings of its stored form. An invalid value is never written out.
    fn stored_form(&self) -> (Vec<u8>, &[u8]) {
        let value = self.value.as_deref();
        let header = Header::encode(&self.tags, value.is_none(), snapshot_time());
        let value = value.filter(|_| self.tags.validity() != Validity::Invalid);
        (header, value.map_or(b"", Str::bytes))
    }
}

/// A time up to which this process has seen every invalidation. A child has seen none since it was
/// forked, however long it has been writing.
fn snapshot_time() -> Ms {
    if std::process::id() != PROCESS.load(Relaxed) {
        return LAST_CRON.load(Relaxed);
    }
    // SAFETY: the server saves values under its lock.
    unsafe { Context::shared() }.unix()
}

pub(super) fn is_main_thread() -> bool {
    IS_MAIN_THREAD.get()
}

pub(super) fn data_type() -> *mut RedisModuleType {
    DATA_TYPE.load(Relaxed)
}

impl Context {
    pub fn register_tagged_type(&self) -> Result<(), String> {
        IS_MAIN_THREAD.set(true);
        self.note_time();
        let mut methods = raw::RedisModuleTypeMethods {
            version: 4,
            rdb_load: Some(load),
            rdb_save: Some(save),
            aof_rewrite: Some(rewrite),
            mem_usage: Some(memory_usage),
            digest: Some(digest),
            free: Some(free),
            copy2: Some(copy),
            unlink2: Some(own_keys::unlink),
            defrag: Some(defrag),
            // SAFETY: every other field is an integer or an optional function, for which zero is none.
            ..unsafe { std::mem::zeroed() }
        };
        // SAFETY: the context is live, and the server copies the name and the methods.
        let data_type = unsafe {
            api!(RedisModule_CreateDataType)(self.0, c"cg-tagged".as_ptr(), FORMAT, &mut methods)
        };
        DATA_TYPE.store(data_type, Relaxed);
        if data_type.is_null() {
            return Err("cannot create the type cg-tagged".into());
        }
        Ok(())
    }

    /// For [`snapshot_time`], at each cron.
    pub(super) fn note_time(&self) {
        PROCESS.store(std::process::id(), Relaxed);
        LAST_CRON.store(self.unix(), Relaxed);
    }

    pub fn has_freed_values(&self) -> bool {
        !freed().is_empty()
    }

    /// Drops some of the values that were freed on another thread.
    pub fn drop_freed_values(&self) {
        let mut work = 0;
        while work < DROPPED_AT_ONCE {
            let Some(value) = ({ freed().pop() }) else {
                return freed().shrink_to_fit();
            };
            // SAFETY: it came from `into_raw`, the server is done with it, and we hold the lock.
            let value = unsafe { Box::from_raw(value.into_inner()) };
            work += 1 + value.tags.names().len();
        }
    }
}

fn freed() -> std::sync::MutexGuard<'static, Vec<AtomicPtr<Tagged>>> {
    FREED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Runs `read` on a callback's value, inside the panic guard.
///
/// # Safety
/// `value` must be the one that the server passed to a callback of this type, under its lock.
unsafe fn with<T>(value: *const c_void, read: impl FnOnce(&Tagged) -> T) -> Option<T> {
    // SAFETY: it came from `into_raw`, and no command runs during a callback.
    guard(|| read(unsafe { &*value.cast() }))
}

unsafe extern "C" fn load(io: *mut RedisModuleIO, format: c_int) -> *mut c_void {
    let read = |ctx: &Context| {
        if format != FORMAT {
            log_warning(&format!(
                "cannot read a tagged value of format {format}: upgrade the module"
            ));
            return None;
        }
        // SAFETY: `io` is live. A read gives a string that is ours to free, or null if it fails.
        let next = || unsafe { OwnedStr::from_raw(api!(RedisModule_LoadString)(io)) };
        let (header, value) = (next()?, next()?);
        let header = Header::decode(header.bytes())?;
        // SAFETY: `io` is this callback's.
        let key = unsafe { own_keys::add_loaded(io) };
        let value = (!header.is_null).then_some(value);
        // No timer runs during a load, and the data that it replaces must not stay beside it.
        ctx.drop_freed_values();
        let tags = ctx.on_tagged_load(key, &header);
        Some(Tagged::new(value, tags))
    };
    let loaded = guard(|| {
        // SAFETY: the server loads values under its lock.
        let ctx = &unsafe { Context::shared() };
        ctx.callback(|| read(ctx))?
    });
    own_keys::loaded(loaded.flatten().map_or(ptr::null_mut(), Tagged::into_raw))
}

unsafe extern "C" fn save(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: `io` and `value` are the server's, and it copies that many bytes.
    unsafe {
        with(value, |tagged| {
            let (header, value) = tagged.stored_form();
            for piece in [&header[..], value] {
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
        with(value, |tagged| {
            let (header, value) = tagged.stored_form();
            api!(RedisModule_EmitAOF)(
                io,
                c"CG.SETTAGGED".as_ptr(),
                c"sbb".as_ptr(),
                key,
                header.as_ptr(),
                header.len(),
                value.as_ptr(),
                value.len(),
            );
        });
    }
}

unsafe extern "C" fn memory_usage(value: *const c_void) -> usize {
    let size = |tagged: &Tagged| {
        let value = tagged
            .value
            .as_ref()
            .map_or(0, |value| 24 + value.bytes().len());
        size_of::<Tagged>() + value + tagged.tags.bytes()
    };
    // SAFETY: `value` is the server's.
    unsafe { with(value, size) }.unwrap_or(0)
}

/// Leaves out the times, in which a replica may differ.
unsafe extern "C" fn digest(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: `digest` and `value` are the server's, and it only reads that many bytes.
    unsafe {
        with(value, |tagged| {
            let validity = tagged.tags.validity();
            if validity != Validity::Invalid {
                let value = tagged.value.as_deref().map(Str::bytes);
                let kind = [value.is_some().into(), (validity == Validity::Valid).into()];
                for piece in [&kind[..]]
                    .into_iter()
                    .chain(value)
                    .chain(tagged.tags.names())
                {
                    api!(RedisModule_DigestAddStringBuffer)(
                        digest,
                        piece.as_ptr().cast(),
                        piece.len(),
                    );
                }
            }
            api!(RedisModule_DigestEndSequence)(digest);
        });
    }
}

/// May run on a background thread. On the main one it frees at once, because eviction goes on until
/// it sees the memory come back.
unsafe extern "C" fn free(value: *mut c_void) {
    guard(|| {
        own_keys::freed(value);
        if is_main_thread() {
            // SAFETY: it came from `into_raw`, the server is done with it, and the main thread
            // holds the lock whenever it runs a callback.
            let (value, ctx) =
                unsafe { (Box::from_raw(value.cast::<Tagged>()), Context::shared()) };
            ctx.callback(|| ctx.on_tagged_free(value.tags));
        } else {
            freed().push(AtomicPtr::new(value.cast()));
        }
    });
}

unsafe extern "C" fn copy(keys: *mut RedisModuleKeyOptCtx, value: *const c_void) -> *mut c_void {
    // SAFETY: `keys` and `value` are the server's, and it holds its lock.
    let copied = unsafe {
        with(value, |tagged| {
            let to = own_keys::add_copied(keys);
            let ctx = Context::shared();
            ctx.callback(|| Tagged {
                value: tagged
                    .value
                    .as_ref()
                    .map(|value| OwnedStr::new(value.bytes())),
                tags: ctx.on_tagged_copy(to, &tagged.tags),
                stored_at: tagged.stored_at,
            })
        })
    };
    copied.flatten().map_or(ptr::null_mut(), Tagged::into_raw)
}

type DefragString = unsafe extern "C" fn(
    *mut RedisModuleDefragCtx,
    *mut RedisModuleString,
) -> *mut RedisModuleString;

/// Valkey has this one call under another name.
static DEFRAG_STRING: LazyLock<Option<DefragString>> = LazyLock::new(|| {
    // SAFETY: the name ends in a NUL. `GetApi` writes a function of this type there, or nothing.
    unsafe {
        let mut function = raw::RedisModule_DefragRedisModuleString;
        let name = c"ValkeyModule_DefragValkeyModuleString";
        api!(RedisModule_GetApi)(name.as_ptr(), (&raw mut function).cast());
        function
    }
});

/// Moves the box and the value's bytes. The index's small records are shared, and stay.
unsafe extern "C" fn defrag(
    ctx: *mut RedisModuleDefragCtx,
    _: *mut RedisModuleString,
    value: *mut *mut c_void,
) -> c_int {
    const _: () = assert!(
        align_of::<Tagged>() <= 8,
        "else the box is no block of the server's"
    );
    // SAFETY: `value` is where the server keeps the only pointer to the box. Each call gives a
    // block's new address, or null if it stays; a string that a reply shares always stays.
    guard(|| unsafe {
        let moved = api!(RedisModule_DefragAlloc)(ctx, *value);
        if !moved.is_null() {
            *value = moved;
        }
        let string = &mut (*(*value).cast::<Tagged>()).value;
        if let (Some(string), Some(defrag_string)) = (string, *DEFRAG_STRING) {
            let moved = defrag_string(ctx, string.raw());
            if let Some(moved) = OwnedStr::from_raw(moved) {
                std::mem::forget(std::mem::replace(string, moved));
            }
        }
    });
    0
}
