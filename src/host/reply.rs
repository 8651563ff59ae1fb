//! Replies. The server picks RESP2 or RESP3 for each.

use std::ffi::{CStr, c_int, c_long};

use super::context::one_line;
use super::{Context, Str};
use crate::engine;

/// Why a command did nothing. A handler that returns one has not begun its reply.
#[derive(Debug)]
pub enum Refusal {
    Arity,
    WrongType,
    /// The whole text, with its error code.
    Message(String),
}

impl Refusal {
    pub fn new(cause: impl std::fmt::Display) -> Self {
        Self::Message(format!("ERR {cause}"))
    }
}

impl From<engine::Error> for Refusal {
    fn from(error: engine::Error) -> Self {
        Self::new(error)
    }
}

impl Context {
    #[cold]
    pub fn reply_refusal(&self, refusal: &Refusal) {
        let text = match refusal {
            Refusal::Arity => {
                // SAFETY: the context is live.
                unsafe { api!(RedisModule_WrongArity)(self.0) };
                return;
            }
            Refusal::WrongType => {
                "WRONGTYPE Operation against a key holding the wrong kind of value"
            }
            Refusal::Message(text) => text,
        };
        // SAFETY: the context is live, and the text ends in its only NUL.
        unsafe { api!(RedisModule_ReplyWithError)(self.0, one_line(text).as_ptr()) };
    }

    pub fn speaks_resp3(&self) -> bool {
        self.flags() & redis_module::raw::REDISMODULE_CTX_FLAGS_RESP3 != 0
    }

    /// Only constants, since a line break in one would corrupt the protocol.
    pub fn reply_simple(&self, text: &'static CStr) {
        // SAFETY: the context is live, and the text ends in a NUL.
        unsafe { api!(RedisModule_ReplyWithSimpleString)(self.0, text.as_ptr()) };
    }

    pub fn reply_ok(&self) {
        self.reply_simple(c"OK");
    }

    #[inline]
    pub fn reply_bulk(&self, bytes: impl AsRef<[u8]>) {
        let bytes = bytes.as_ref();
        // SAFETY: the context is live, and the server copies that many bytes.
        unsafe {
            api!(RedisModule_ReplyWithStringBuffer)(self.0, bytes.as_ptr().cast(), bytes.len())
        };
    }

    /// Valkey sends a large one without a copy.
    #[inline]
    pub fn reply_string(&self, string: &Str) {
        // SAFETY: the context and the string are live. If the server keeps it, it counts a reference.
        unsafe { api!(RedisModule_ReplyWithString)(self.0, string.raw()) };
    }

    #[inline]
    pub fn reply_nil(&self) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithNull)(self.0) };
    }

    /// `reply` of the value, or nil.
    #[inline]
    pub fn reply_optional<T>(&self, value: Option<T>, reply: impl FnOnce(&Self, T)) {
        match value {
            Some(value) => reply(self, value),
            None => self.reply_nil(),
        }
    }

    #[inline]
    pub fn reply_int(&self, number: u64) {
        // SAFETY: the context is live.
        unsafe {
            api!(RedisModule_ReplyWithLongLong)(self.0, number.try_into().unwrap_or(i64::MAX))
        };
    }

    pub fn reply_signed(&self, number: i64) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithLongLong)(self.0, number) };
    }

    /// A boolean in RESP3, and 1 or 0 in RESP2.
    #[inline]
    pub fn reply_bool(&self, flag: bool) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithBool)(self.0, c_int::from(flag)) };
    }

    pub fn reply_double(&self, number: f64) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithDouble)(self.0, number) };
    }

    /// That many replies must follow.
    #[inline]
    pub fn reply_array(&self, len: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithArray)(self.0, len as c_long) };
    }

    /// Twice that many replies must follow.
    pub fn reply_map(&self, len: usize) {
        // SAFETY: the context is live.
        unsafe { api!(RedisModule_ReplyWithMap)(self.0, len as c_long) };
    }
}
