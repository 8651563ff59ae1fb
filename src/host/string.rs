//! The server's strings.

use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::slice;

use redis_module::raw::RedisModuleString;

use super::{Context, OK, ServerCell};

/// A string that the server holds. Only ever behind a reference, which is the server's pointer, so
/// `&[&Str]` is an `argv`.
#[repr(C)]
pub struct Str(RedisModuleString, PhantomData<*mut ()>);

impl Str {
    /// # Safety
    /// `string` must be a live string of the server's for all of `'a`.
    pub(super) unsafe fn from_raw<'a>(string: *const RedisModuleString) -> &'a Self {
        // SAFETY: `Str` is the same opaque type, and the caller vouches for the lifetime.
        unsafe { &*string.cast() }
    }

    pub(super) fn raw(&self) -> *mut RedisModuleString {
        ptr::from_ref(self).cast_mut().cast()
    }

    #[inline]
    pub fn bytes(&self) -> &[u8] {
        let mut len = 0;
        // SAFETY: the string is live, and the server gives its buffer and length.
        unsafe {
            slice::from_raw_parts(
                api!(RedisModule_StringPtrLen)(self.raw(), &mut len).cast(),
                len,
            )
        }
    }

    /// Keeps an argument beyond its command, without a copy.
    pub fn hold(&self) -> OwnedStr {
        // SAFETY: the string is live. We get a reference count of our own, and no context is needed.
        let string = unsafe { api!(RedisModule_HoldString)(ptr::null_mut(), self.raw()) };
        OwnedStr(NonNull::new(string).expect("the server gave a string"))
    }

    /// The number that this spells, by the server's own rules.
    pub fn integer(&self) -> Option<i64> {
        let mut number = 0;
        // SAFETY: the string is live, and the server writes one number.
        (unsafe { api!(RedisModule_StringToLongLong)(self.raw(), &mut number) } == OK)
            .then_some(number)
    }

    /// As [`Self::integer`]. Never NaN.
    pub fn double(&self) -> Option<f64> {
        let mut number = 0.0;
        // SAFETY: the string is live, and the server writes one number.
        (unsafe { api!(RedisModule_StringToDouble)(self.raw(), &mut number) } == OK)
            .then_some(number)
    }
}

impl AsRef<[u8]> for Str {
    fn as_ref(&self) -> &[u8] {
        self.bytes()
    }
}

/// A string of ours in the server's form.
pub struct OwnedStr(NonNull<RedisModuleString>);

impl OwnedStr {
    pub fn new(bytes: impl AsRef<[u8]>) -> Self {
        let bytes = bytes.as_ref();
        // SAFETY: the server copies that many bytes, and needs no context to do so.
        let string = unsafe {
            api!(RedisModule_CreateString)(ptr::null_mut(), bytes.as_ptr().cast(), bytes.len())
        };
        Self(NonNull::new(string).expect("the server made a string"))
    }

    pub fn number(number: impl itoa::Integer) -> Self {
        Self::new(itoa::Buffer::new().format(number))
    }

    /// # Safety
    /// `string` must be null, or a string that the server has left for us to free.
    pub(super) unsafe fn from_raw(string: *mut RedisModuleString) -> Option<Self> {
        NonNull::new(string).map(Self)
    }

    /// For the calls that take the string over.
    pub(super) fn into_raw(self) -> *mut RedisModuleString {
        std::mem::ManuallyDrop::new(self).raw()
    }
}

impl Deref for OwnedStr {
    type Target = Str;

    fn deref(&self) -> &Str {
        // SAFETY: we hold a reference count until we are dropped.
        unsafe { Str::from_raw(self.0.as_ptr()) }
    }
}

impl Drop for OwnedStr {
    fn drop(&mut self) {
        // SAFETY: gives up the one reference count that we hold.
        unsafe { api!(RedisModule_FreeString)(ptr::null_mut(), self.0.as_ptr()) }
    }
}

/// A constant string, made once and shared by all the commands that it is replicated in.
pub struct Word(&'static str, ServerCell<OwnedStr>);

impl Word {
    pub const fn new(text: &'static str) -> Self {
        Self(text, ServerCell::new())
    }

    pub fn get<'a>(&'static self, ctx: &'a Context) -> &'a Str {
        let string = self.1.borrow_or_init(ctx, || OwnedStr::new(self.0)).raw();
        // SAFETY: the cell is static and never set again, so the string is never freed.
        unsafe { Str::from_raw(string) }
    }
}

/// `word!(ctx, "PXAT")` is that text as a `&Str`, with no allocation after the first use.
macro_rules! word {
    ($ctx:expr, $text:literal) => {{
        static WORD: $crate::host::Word = $crate::host::Word::new($text);
        WORD.get($ctx)
    }};
}
pub(crate) use word;
