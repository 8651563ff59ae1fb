//! Running the server's own commands.

use std::ffi::{CStr, c_int};
use std::marker::PhantomData;
use std::ptr::NonNull;
use std::slice;

use redis_module::raw::{self, RedisModuleCallReply};

use super::key::assert_no_key_is_open;
use super::{Context, OwnedStr, Str};

/// A command's reply. Freed when dropped.
pub struct Called<'a>(Part<'a>);

/// A reply, or one of its elements.
#[derive(Clone, Copy)]
pub struct Part<'a>(NonNull<RedisModuleCallReply>, PhantomData<&'a Context>);

impl Context {
    /// Runs a command that changes nothing. `None` if it is unknown, as after `rename-command`.
    pub(super) fn ask(&self, command: &CStr, args: &[&[u8]]) -> Option<Called<'_>> {
        let args: Vec<OwnedStr> = args.iter().map(OwnedStr::new).collect();
        let args: Vec<&Str> = args.iter().map(|arg| &**arg).collect();
        self.call(command, c"v", &args)
    }

    /// Runs a write as if the client had sent it, but for the ACL check, and passes its reply on.
    pub fn run_and_reply(&self, command: &CStr, args: &[&Str]) {
        // Replicate it, give errors as replies, and speak the client's protocol.
        match self.call(command, c"!E0v", args) {
            // SAFETY: the context and the reply are live.
            Some(reply) => unsafe {
                api!(RedisModule_ReplyWithCallReply)(self.0, reply.0.0.as_ptr());
            },
            None => self.reply_internal_error(),
        }
    }

    /// `format` is the server's letters for options, and then `v`. With `None`, `errno` says why.
    pub(super) fn call(&self, command: &CStr, format: &CStr, args: &[&Str]) -> Option<Called<'_>> {
        assert_no_key_is_open();
        // SAFETY: the context is live, and `v` takes an array of strings and its length.
        let reply = unsafe {
            let (command, format) = (command.as_ptr(), format.as_ptr());
            api!(RedisModule_Call)(self.0, command, format, args.as_ptr(), args.len())
        };
        Some(Called(Part(NonNull::new(reply)?, PhantomData)))
    }
}

impl Called<'_> {
    pub(super) fn whole(&self) -> Part<'_> {
        self.0
    }
}

impl Drop for Called<'_> {
    fn drop(&mut self) {
        // SAFETY: the reply is live, and no part of it outlives this.
        unsafe { api!(RedisModule_FreeCallReply)(self.0.0.as_ptr()) };
    }
}

impl<'a> Part<'a> {
    fn is(self, kind: isize) -> bool {
        // SAFETY: the reply is live for `'a`.
        unsafe { api!(RedisModule_CallReplyType)(self.0.as_ptr()) == kind as c_int }
    }

    /// `None` unless it is a string.
    pub(super) fn text(self) -> Option<&'a [u8]> {
        let mut len = 0;
        // SAFETY: the reply is live for `'a`, and so are a string's bytes.
        self.is(raw::REDISMODULE_REPLY_STRING).then(|| unsafe {
            let start = api!(RedisModule_CallReplyStringPtr)(self.0.as_ptr(), &mut len);
            slice::from_raw_parts(start.cast(), len)
        })
    }

    /// The elements of an array. Anything else has none.
    pub(super) fn items(self) -> impl Iterator<Item = Self> {
        (0..).map_while(move |index| {
            // SAFETY: the reply is live for `'a` with its elements. Past them the call gives null.
            let item = unsafe { api!(RedisModule_CallReplyArrayElement)(self.0.as_ptr(), index) };
            Some(Self(NonNull::new(item)?, PhantomData))
        })
    }

    /// A value in an array that stands for a map.
    pub(super) fn field(self, name: &str) -> Option<Self> {
        let mut items = self.items();
        loop {
            let (key, value) = (items.next()?, items.next()?);
            if key.text() == Some(name.as_bytes()) {
                return Some(value);
            }
        }
    }
}
