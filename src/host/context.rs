//! What a callback can ask of the server and tell it.

use std::ffi::{CStr, CString, c_int};
use std::sync::Once;
use std::sync::atomic::{AtomicPtr, Ordering};
use std::{io, ptr};

use redis_module::raw::{self, RedisModuleCtx};

use super::key::assert_no_key_is_open;
use super::{OK, OpenKey, OwnedStr, Str};
use crate::engine::time::{Clock, Micros, Ms, Now};

/// With an evicting policy the server makes room before each command, and may fall a little behind.
/// Beyond this share of `maxmemory` it is not keeping up.
const EVICTION_LAG: f32 = 1.05;

static SHARED: AtomicPtr<RedisModuleCtx> = AtomicPtr::new(ptr::null_mut());

/// The server's context for one callback, and the proof that we hold its lock. It is never null,
/// and always has a client.
pub struct Context(pub(super) *mut RedisModuleCtx);

/// The class that `notify-keyspace-events` must include for an event to be published.
#[derive(Clone, Copy)]
pub enum EventClass {
    Generic = raw::REDISMODULE_NOTIFY_GENERIC as isize,
    String = raw::REDISMODULE_NOTIFY_STRING as isize,
}

/// What follows the key in [`Context::replicate_short`]. Numbers are below 2^63.
pub enum ShortArgs<'a> {
    Numbers(u64, u64),
    StringsAndNumber(&'a Str, &'a Str, u64),
}

impl Context {
    /// Makes the context that [`Self::shared`] gives.
    pub(super) fn make_shared(&self) {
        // SAFETY: the context is live. The new one is never freed, as the module is never unloaded.
        let shared = unsafe { api!(RedisModule_GetDetachedThreadSafeContext)(self.0) };
        SHARED.store(shared, Ordering::Relaxed);
    }

    /// For the callbacks that get no context, or one without a client. It has a client of its own.
    ///
    /// # Safety
    /// The caller must hold the server's lock for as long as it keeps the result.
    pub(super) unsafe fn shared() -> Self {
        let shared = SHARED.load(Ordering::Relaxed);
        assert!(!shared.is_null(), "made before any callback is registered");
        Self(shared)
    }

    #[inline]
    pub fn db(&self) -> i32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetSelectedDb)(self.0) }
    }

    /// For timers. In a command it would move the caller's connection too.
    pub fn select_db(&self, db: i32) {
        // SAFETY: the context is live, and the server checks the number.
        unsafe { api!(RedisModule_SelectDb)(self.0, db) };
    }

    pub fn client_id(&self) -> u64 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetClientId)(self.0) }
    }

    /// Redis 8 may make system calls to answer this, so it is never asked per item or on a hit.
    pub(super) fn flags(&self) -> u32 {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_GetContextFlags)(self.0) as u32 }
    }

    pub fn may_block(&self) -> bool {
        self.flags()
            & (raw::REDISMODULE_CTX_FLAGS_DENY_BLOCKING
                | raw::REDISMODULE_CTX_FLAGS_LUA
                | raw::REDISMODULE_CTX_FLAGS_MULTI)
            == 0
    }

    pub fn in_cluster(&self) -> bool {
        self.flags() & raw::REDISMODULE_CTX_FLAGS_CLUSTER != 0
    }

    pub fn is_primary(&self) -> bool {
        self.flags() & raw::REDISMODULE_CTX_FLAGS_MASTER != 0
    }

    /// During `CLIENT PAUSE` or `FAILOVER`, when replicating anything crashes the server.
    pub fn writes_paused(&self) -> bool {
        // SAFETY: takes no arguments; we hold the lock.
        unsafe { api!(RedisModule_AvoidReplicaTraffic)() != 0 }
    }

    /// Whether the server would refuse a plain `SET` for want of memory.
    pub fn memory_full(&self) -> bool {
        // SAFETY: takes no arguments; we hold the lock.
        let used = unsafe { api!(RedisModule_GetUsedMemoryRatio)() };
        used >= 1.0 && {
            let flags = self.flags();
            let evicts = flags & raw::REDISMODULE_CTX_FLAGS_EVICT != 0;
            flags & raw::REDISMODULE_CTX_FLAGS_OOM != 0 && (!evicts || used > EVICTION_LAG)
        }
    }

    /// False if `rename-command` has taken this name away.
    pub fn has_command(&self, name: &str) -> bool {
        let (name, mut keys) = (OwnedStr::new(name), 0);
        // SAFETY: the context is live, and `argv` is one live string. A name alone has no keys,
        // so there is no result to free.
        unsafe { api!(RedisModule_GetCommandKeys)(self.0, &mut name.raw(), 1, &mut keys) };
        io::Error::last_os_error().kind() != io::ErrorKind::NotFound
    }

    /// Sends a command to the replicas and the AOF.
    pub fn replicate(&self, command: &CStr, args: &[&Str]) {
        // SAFETY: the format `v` takes an array of strings and its length, which `args` is.
        let status = unsafe {
            api!(RedisModule_Replicate)(
                self.0,
                command.as_ptr(),
                c"v".as_ptr(),
                args.as_ptr(),
                args.len(),
            )
        };
        check_replicated(command, status);
    }

    /// As [`Self::replicate`], for the commands that every miss and fill send. Their arguments are
    /// passed one by one, which spares the server from growing its array of them.
    pub fn replicate_short(&self, command: &CStr, name: &Str, rest: ShortArgs) {
        let (ctx, command_name, name) = (self.0, command.as_ptr(), name.raw());
        // SAFETY: each format matches its arguments: `s` takes a string and `l` a `long long`.
        let status = unsafe {
            let send = api!(RedisModule_Replicate);
            match rest {
                ShortArgs::Numbers(one, two) => send(
                    ctx,
                    command_name,
                    c"sll".as_ptr(),
                    name,
                    one as i64,
                    two as i64,
                ),
                ShortArgs::StringsAndNumber(one, two, number) => {
                    let (one, two) = (one.raw(), two.raw());
                    send(
                        ctx,
                        command_name,
                        c"sssl".as_ptr(),
                        name,
                        one,
                        two,
                        number as i64,
                    )
                }
            }
        };
        check_replicated(command, status);
    }

    /// Trips `WATCH` and client-side caching, and raises keyspace events. The key must be closed,
    /// as a subscriber may write to it.
    pub fn announce(&self, key: &Str, events: &[(EventClass, &CStr)]) {
        // SAFETY: the context and the key's name are live.
        unsafe { api!(RedisModule_SignalModifiedKey)(self.0, key.raw()) };
        self.notify(key, events);
    }

    /// Closes a key that has been written, and [announces](Self::announce) it. The server is left
    /// to signal the key as it closes, which spares Redis 8 from looking it up again.
    pub fn close_and_announce(&self, key: OpenKey, name: &Str, events: &[(EventClass, &CStr)]) {
        self.signal_on_close(true);
        drop(key);
        self.signal_on_close(false);
        self.notify(name, events);
    }

    fn notify(&self, key: &Str, events: &[(EventClass, &CStr)]) {
        assert_no_key_is_open();
        for (class, event) in events {
            // SAFETY: the context and the key's name are live, and event names end in a NUL.
            unsafe {
                api!(RedisModule_NotifyKeyspaceEvent)(
                    self.0,
                    *class as c_int,
                    event.as_ptr(),
                    key.raw(),
                )
            };
        }
    }

    pub fn publish(&self, channel: &str, message: &str) {
        let (channel, message) = (OwnedStr::new(channel), OwnedStr::new(message));
        // SAFETY: the context and both strings are live.
        unsafe { api!(RedisModule_PublishMessage)(self.0, channel.raw(), message.raw()) };
    }
}

impl Clock for Context {
    #[inline]
    fn mono(&self) -> Ms {
        monotonic_time()
    }

    #[inline]
    fn now(&self) -> Now {
        let exact = monotonic_micros();
        Now {
            mono: exact / 1000,
            unix: self.unix(),
            micros: (exact % 1000) as u16,
        }
    }

    /// The time by which the server judges expiry. From 7.2 it stands still during a script.
    #[inline]
    fn unix(&self) -> Ms {
        // SAFETY: neither takes arguments; we hold the lock.
        unsafe {
            match raw::RedisModule_CachedMicroseconds {
                Some(cached) => cached() as Ms / 1000,
                None => api!(RedisModule_Milliseconds)() as Ms,
            }
        }
    }
}

#[inline]
pub(super) fn monotonic_time() -> Ms {
    monotonic_micros() / 1000
}

#[inline]
fn monotonic_micros() -> Micros {
    // SAFETY: takes no arguments, and needs no lock.
    unsafe { api!(RedisModule_MonotonicMicroseconds)() }
}

#[inline]
fn check_replicated(command: &CStr, status: c_int) {
    static WARNED: Once = Once::new();
    if status != OK {
        WARNED.call_once(|| {
            log_warning(&format!(
                "writes are not being replicated: {command:?} has been renamed"
            ))
        });
    }
}

pub fn log_warning(message: &str) {
    let line = one_line(&format!("cacheguard: {message}"));
    // SAFETY: logging needs no context, and the line is an argument, never the format.
    unsafe {
        if let Some(log) = raw::RedisModule_Log {
            log(
                ptr::null_mut(),
                c"warning".as_ptr(),
                c"%s".as_ptr(),
                line.as_ptr(),
            );
        }
    }
}

/// Text that can break neither a C string, nor the protocol, nor a log.
pub(super) fn one_line(text: &str) -> CString {
    CString::new(text.replace(char::is_control, " ")).expect("NUL is a control character")
}
