//! The `cg-marker` type: a key that is known to be absent, or that is being loaded.
//!
//! The server frees a value without naming its key, so each marker carries its own charge against
//! the budget. Both are packed into the pointer that the server keeps, so there is nothing of ours to
//! allocate or defragment. Only a marker with a very long name or a foreign id needs a box.
//!
//! Format 1 is one unsigned integer: 1 for a null marker, or a loading marker's id times two, plus
//! two. In the AOF and to replicas a marker is the command `CG.MARK`.

use std::ffi::{c_int, c_void};
use std::ptr;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::sync::{Arc, LazyLock};

use redis_module::raw::{
    self, RedisModuleDigest, RedisModuleIO, RedisModuleKeyOptCtx, RedisModuleString,
    RedisModuleType,
};

use super::context::monotonic_time;
use super::guard::guard;
use super::{Context, log_warning, own_keys};
use crate::engine::budget::{ACCOUNTS, Account, Charge, Usage};
use crate::engine::time::Ms;
use crate::engine::{KeyRef, MARKER_ID_MAX, Marker, OWN_MARKER_ID_MAX};

const FORMAT: c_int = 1;
const _: () = assert!(usize::BITS >= 64, "a marker needs a 64-bit pointer");

static DATA_TYPE: AtomicPtr<RedisModuleType> = AtomicPtr::new(ptr::null_mut());
static USAGE: LazyLock<Arc<Usage>> = LazyLock::new(Arc::default);

#[derive(Debug, Clone, Copy, PartialEq)]
struct Charged {
    marker: Held,
    charge: Charge,
}

/// A marker as it is in memory.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Held {
    /// With when it was written or loaded, on the monotonic clock.
    Null(Ms),
    Loading(u64),
}

impl Held {
    fn marker(self) -> Marker {
        match self {
            Self::Null(_) => Marker::Null,
            Self::Loading(id) => Marker::Loading(id),
        }
    }
}

/// The widths of a packed marker's fields, from its lowest bit, which is 1 as in no box's address.
const ACCOUNT_BITS: u32 = ACCOUNTS.ilog2();
const BYTES_BITS: u32 = 13;
const CODE_BITS: u32 = 63 - ACCOUNT_BITS - BYTES_BITS;
const _: () = assert!((OWN_MARKER_ID_MAX << 1) >> CODE_BITS == 0);

impl Charged {
    fn pack(self) -> Option<usize> {
        let code = match self.marker {
            Held::Null(stored_at) => stored_at << 1 | 1,
            Held::Loading(id) => id << 1,
        };
        let bytes = self.charge.bytes;
        let fields =
            (code << BYTES_BITS | bytes) << ACCOUNT_BITS | self.charge.account.number() as u64;
        (code >> CODE_BITS == 0 && bytes >> BYTES_BITS == 0).then_some((fields << 1 | 1) as usize)
    }

    fn unpack(packed: usize) -> Self {
        let rest = (packed >> (1 + ACCOUNT_BITS)) as u64;
        let marker = match rest >> BYTES_BITS {
            code if code % 2 == 1 => Held::Null(code >> 1),
            code => Held::Loading(code >> 1),
        };
        let charge = Charge {
            bytes: rest % (1 << BYTES_BITS),
            ..Charge::of_marker(marker.marker(), Account::new(packed >> 1), 0)
        };
        Self { marker, charge }
    }
}

fn is_packed(value: *const c_void) -> bool {
    value.addr() % 2 == 1
}

const fn code(marker: Marker) -> u64 {
    match marker {
        Marker::Null => 1,
        Marker::Loading(id) => id * 2 + 2,
    }
}

fn from_code(code: u64) -> Option<Marker> {
    let id = (code / 2)
        .checked_sub(1)
        .filter(|id| code.is_multiple_of(2) && *id <= MARKER_ID_MAX);
    if code == 1 {
        Some(Marker::Null)
    } else {
        id.map(Marker::Loading)
    }
}

/// What markers are charged to. The engine must share it.
pub fn usage() -> &'static Arc<Usage> {
    &USAGE
}

/// The server calls `free` on the result exactly once.
pub(super) fn into_raw(marker: Marker, account: Account, name_len: usize) -> *mut c_void {
    let charge = Charge::of_marker(marker, account, name_len);
    usage().add(charge);
    let marker = match marker {
        Marker::Null => Held::Null(monotonic_time()),
        Marker::Loading(id) => Held::Loading(id),
    };
    let charged = Charged { marker, charge };
    match charged.pack() {
        Some(packed) => ptr::without_provenance_mut(packed),
        None => Box::into_raw(Box::new(charged)).cast(),
    }
}

/// # Safety
/// `value` must come from [`into_raw`], and not have been freed.
#[inline]
pub(super) unsafe fn from_raw(value: *const c_void) -> Held {
    if is_packed(value) {
        return Charged::unpack(value.addr()).marker;
    }
    // SAFETY: it is a live box.
    unsafe { (*value.cast::<Charged>()).marker }
}

/// For a marker that comes with no command of ours, and so with no policy.
fn into_raw_for(marker: Marker, key: KeyRef) -> *mut c_void {
    into_raw(marker, Account::of_key(key.name), key.name.len())
}

pub(super) fn data_type() -> *mut RedisModuleType {
    DATA_TYPE.load(Ordering::Relaxed)
}

impl Context {
    pub fn register_marker_type(&self) -> Result<(), String> {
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
            // SAFETY: every other field is an integer or an optional function, for which zero is none.
            ..unsafe { std::mem::zeroed() }
        };
        // SAFETY: the context is live, and the server copies the name and the methods.
        let data_type = unsafe {
            api!(RedisModule_CreateDataType)(self.0, c"cg-marker".as_ptr(), FORMAT, &mut methods)
        };
        DATA_TYPE.store(data_type, Ordering::Relaxed);
        if data_type.is_null() {
            Err("cannot create the type cg-marker".into())
        } else {
            Ok(())
        }
    }
}

unsafe extern "C" fn load(io: *mut RedisModuleIO, format: c_int) -> *mut c_void {
    let marker = guard(|| {
        if format != FORMAT {
            log_warning(&format!(
                "cannot read a marker of format {format}: upgrade the module"
            ));
            return None;
        }
        // SAFETY: `io` is live, and so is its key's name. A failed read gives 0, which is no marker.
        unsafe {
            let marker = from_code(api!(RedisModule_LoadUnsigned)(io))?;
            Some(into_raw_for(marker, own_keys::add_loaded(io)))
        }
    });
    own_keys::loaded(marker.flatten().unwrap_or(ptr::null_mut()))
}

unsafe extern "C" fn save(io: *mut RedisModuleIO, value: *mut c_void) {
    // SAFETY: `io` and `value` are the server's.
    guard(|| unsafe { api!(RedisModule_SaveUnsigned)(io, code(from_raw(value).marker())) });
}

/// The server follows this with the key's expiry time.
unsafe extern "C" fn rewrite(
    io: *mut RedisModuleIO,
    key: *mut RedisModuleString,
    value: *mut c_void,
) {
    // SAFETY: `io`, `key` and `value` are the server's, and each format matches its arguments.
    guard(|| unsafe {
        let (emit, command) = (api!(RedisModule_EmitAOF), c"CG.MARK".as_ptr());
        match from_raw(value).marker() {
            Marker::Null => emit(io, command, c"sc".as_ptr(), key, c"NULL".as_ptr()),
            Marker::Loading(id) => emit(io, command, c"sl".as_ptr(), key, id as i64),
        }
    });
}

unsafe extern "C" fn memory_usage(value: *const c_void) -> usize {
    // What the server allocates to pair any module value with its type.
    let pair = 2 * size_of::<usize>();
    pair + usize::from(!is_packed(value)) * size_of::<Charged>()
}

unsafe extern "C" fn digest(digest: *mut RedisModuleDigest, value: *mut c_void) {
    // SAFETY: `digest` and `value` are the server's.
    guard(|| unsafe {
        api!(RedisModule_DigestAddLongLong)(digest, code(from_raw(value).marker()) as i64);
        api!(RedisModule_DigestEndSequence)(digest);
    });
}

/// May run on a background thread.
unsafe extern "C" fn free(value: *mut c_void) {
    guard(|| {
        own_keys::freed(value);
        let charged = match is_packed(value) {
            true => Charged::unpack(value.addr()),
            // SAFETY: it is a box, and the server is done with it.
            false => *unsafe { Box::from_raw(value.cast::<Charged>()) },
        };
        usage().remove(charged.charge);
    });
}

unsafe extern "C" fn copy(keys: *mut RedisModuleKeyOptCtx, value: *const c_void) -> *mut c_void {
    // SAFETY: `keys` and `value` are the server's.
    guard(|| unsafe { into_raw_for(from_raw(value).marker(), own_keys::add_copied(keys)) })
        .unwrap_or(ptr::null_mut())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_marker_is_packed_whole_or_not_at_all() {
        for (marker, name_len, packs) in [
            (Held::Null(1 << 37), 0, true),
            (Held::Loading(0), 6000, true),
            (Held::Loading(OWN_MARKER_ID_MAX), 10, true),
            (Held::Loading(MARKER_ID_MAX), 10, false),
            (Held::Null(1 << 38), 0, false),
            (Held::Null(0), 7000, false),
        ] {
            let charge = Charge::of_marker(marker.marker(), Account::new(ACCOUNTS - 1), name_len);
            let charged = Charged { marker, charge };
            assert_eq!(
                charged.pack().map(Charged::unpack),
                packs.then_some(charged)
            );
        }
    }
}
