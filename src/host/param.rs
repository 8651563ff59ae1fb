//! A command's arguments, as `COMMAND DOCS` describes them and redis-cli hints them.

use std::ffi::{CStr, c_int};
use std::ptr;

use redis_module::raw::{self, RedisModuleCommandArg, RedisModuleCommandArgType};

#[derive(Clone, Copy)]
pub struct Param {
    name: &'static CStr,
    kind: RedisModuleCommandArgType,
    token: Option<&'static CStr>,
    flags: u32,
    parts: &'static [Param],
}

impl Param {
    pub const KEY: Self = Self::new(
        c"key",
        raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_KEY,
    );

    const fn new(name: &'static CStr, kind: RedisModuleCommandArgType) -> Self {
        Self {
            name,
            kind,
            token: None,
            flags: 0,
            parts: &[],
        }
    }

    pub const fn text(name: &'static CStr) -> Self {
        Self::new(
            name,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_STRING,
        )
    }

    pub const fn integer(name: &'static CStr) -> Self {
        Self::new(
            name,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_INTEGER,
        )
    }

    /// A keyword that stands alone.
    pub const fn keyword(token: &'static CStr) -> Self {
        Self::new(
            token,
            raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_PURE_TOKEN,
        )
        .after(token)
    }

    pub const fn one_of(name: &'static CStr, parts: &'static [Self]) -> Self {
        Self {
            parts,
            ..Self::new(
                name,
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_ONEOF,
            )
        }
    }

    pub const fn all_of(name: &'static CStr, parts: &'static [Self]) -> Self {
        Self {
            parts,
            ..Self::new(
                name,
                raw::RedisModuleCommandArgType_REDISMODULE_ARG_TYPE_BLOCK,
            )
        }
    }

    /// Introduced by a keyword.
    pub const fn after(self, token: &'static CStr) -> Self {
        Self {
            token: Some(token),
            ..self
        }
    }

    pub const fn optional(self) -> Self {
        Self {
            flags: self.flags | raw::REDISMODULE_CMD_ARG_OPTIONAL,
            ..self
        }
    }

    pub const fn repeated(self) -> Self {
        Self {
            flags: self.flags | raw::REDISMODULE_CMD_ARG_MULTIPLE,
            ..self
        }
    }
}

/// The API's form of `params`: an array that ends in zeros, or null for none. `arena` keeps it and
/// its nested arrays alive.
pub(super) fn describe(
    params: &[Param],
    arena: &mut Vec<Vec<RedisModuleCommandArg>>,
) -> *mut RedisModuleCommandArg {
    if params.is_empty() {
        return ptr::null_mut();
    }
    // SAFETY: the structure holds only integers and raw pointers.
    let blank: RedisModuleCommandArg = unsafe { std::mem::zeroed() };
    let described = params.iter().map(|param| RedisModuleCommandArg {
        name: param.name.as_ptr(),
        type_: param.kind,
        key_spec_index: if param.kind == Param::KEY.kind { 0 } else { -1 },
        token: param.token.map_or(ptr::null(), CStr::as_ptr),
        flags: param.flags as c_int,
        subargs: describe(param.parts, arena),
        ..blank
    });
    let mut array: Vec<RedisModuleCommandArg> = described.chain([blank]).collect();
    let start = array.as_mut_ptr();
    arena.push(array);
    start
}
