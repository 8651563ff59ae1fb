//! Commands as data, and their way into the server.

use std::ffi::{CStr, c_int};
use std::{ptr, slice};

use redis_module::raw::{self, RedisModuleCommand, RedisModuleCtx, RedisModuleString};

use super::context::one_line;
use super::guard::guard;
use super::{Context, OK, Param, Refusal, Str, check, param};

pub struct Command {
    /// In lower case; `parent|name` for a subcommand, which must follow its parent.
    pub name: &'static str,
    pub entry: Entry,
    pub access: Access,
    /// As in `COMMAND`: the name counts, and a negative number is a minimum. The server checks it.
    pub arity: c_int,
    pub keys: Keys,
    pub params: &'static [Param],
    pub summary: &'static CStr,
    pub complexity: &'static CStr,
}

/// Decides a command's flags and ACL categories.
#[derive(Clone, Copy)]
pub enum Access {
    Read,
    /// Blocks, and writes nothing.
    Poll,
    /// Runs even when memory is full.
    Write,
    /// Refused when memory is full.
    Grow,
    Admin,
    /// For administrators, and replicated.
    AdminWrite,
    /// As the server's own `GET`, `EXISTS`, `SET` and `DEL`.
    Get,
    Exists,
    Set,
    Del,
}

/// Which arguments are keys, and what is done to them.
#[derive(Clone, Copy)]
pub enum Keys {
    None,
    /// The first argument is read.
    Read,
    /// The first argument is changed, and nothing of it is returned.
    Write,
    ReadWrite,
    /// Every argument.
    ReadWriteAll,
    WriteAll,
}

pub trait Handler {
    /// `args` starts with the command's name.
    fn run(ctx: &Context, args: &[&Str]) -> Result<(), Refusal>;
}

#[derive(Clone, Copy)]
pub struct Entry(raw::RedisModuleCmdFunc);

impl Entry {
    /// For a command that only holds subcommands.
    pub const NONE: Self = Self(None);

    pub const fn of<H: Handler>() -> Self {
        Self(Some(enter::<H>))
    }
}

/// The [`Entry`] of a function. Each has a C function of its own, so there is no dispatch to pay for.
macro_rules! handler {
    ($run:path) => {{
        struct Run;
        impl $crate::host::Handler for Run {
            #[inline(always)]
            fn run(
                ctx: &$crate::host::Context,
                args: &[&$crate::host::Str],
            ) -> Result<(), $crate::host::Refusal> {
                $run(ctx, args)
            }
        }
        $crate::host::Entry::of::<Run>()
    }};
}
pub(crate) use handler;

/// As [`handler`], for a command with [`Access::Admin`] or [`Access::AdminWrite`].
macro_rules! admin_handler {
    ($run:path) => {{
        fn checked(
            ctx: &$crate::host::Context,
            args: &[&$crate::host::Str],
        ) -> Result<(), $crate::host::Refusal> {
            ctx.check_admin(args[0])?;
            $run(ctx, args)
        }
        $crate::host::handler!(checked)
    }};
}
pub(crate) use admin_handler;

unsafe extern "C" fn enter<H: Handler>(
    ctx: *mut RedisModuleCtx,
    argv: *mut *mut RedisModuleString,
    argc: c_int,
) -> c_int {
    let ctx = Context(ctx);
    // SAFETY: `argv` holds `argc` strings that are live during the call, and `&Str` is such a pointer.
    let args = unsafe { slice::from_raw_parts(argv.cast::<&Str>(), argc as usize) };
    ctx.run_command(|| H::run(&ctx, args))
}

impl Context {
    /// Sees that the client gets a reply, whatever happens.
    #[inline(always)]
    pub(super) fn run_command(&self, command: impl FnOnce() -> Result<(), Refusal>) -> c_int {
        let mut replied = false;
        self.callback(|| {
            command().unwrap_or_else(|refusal| self.reply_refusal(&refusal));
            replied = true;
        });
        if !replied {
            guard(|| self.reply_internal_error());
        }
        OK
    }

    #[cold]
    pub(super) fn reply_internal_error(&self) {
        self.reply_refusal(&Refusal::new(
            "internal error in cacheguard: see the server's log",
        ));
    }

    /// Registers `command` under `name`, which is its own or an alias.
    pub fn register_command(&self, name: &str, command: &Command) -> Result<(), String> {
        let (flags, categories) = match command.access {
            Access::Read => (c"readonly fast", c"read fast"),
            Access::Poll => (c"blocking deny-script", c"read slow"),
            Access::Write => (c"write fast", c"write fast"),
            Access::Grow => (c"write deny-oom", c"write slow"),
            Access::Admin => (c"admin allow-stale allow-loading", c"admin dangerous slow"),
            Access::Get => (c"readonly fast", c"read string fast"),
            Access::Exists => (c"readonly fast", c"keyspace read fast"),
            Access::Set => (c"write deny-oom", c"write string slow"),
            Access::Del => (c"write", c"keyspace write slow"),
            Access::AdminWrite => (c"admin write", c"admin dangerous slow"),
        };
        let (first, last) = match command.keys {
            Keys::None => (0, 0),
            Keys::ReadWriteAll | Keys::WriteAll => (1, -1),
            _ => (1, 1),
        };
        let entry = command.entry.0;
        // SAFETY: the context is that of the module's loading, and the server copies the strings.
        let status = unsafe {
            match name.split_once('|') {
                Some((parent, name)) => api!(RedisModule_CreateSubcommand)(
                    self.command(parent)?,
                    one_line(name).as_ptr(),
                    entry,
                    flags.as_ptr(),
                    first,
                    last,
                    first,
                ),
                None => api!(RedisModule_CreateCommand)(
                    self.0,
                    one_line(name).as_ptr(),
                    entry,
                    flags.as_ptr(),
                    first,
                    last,
                    first,
                ),
            }
        };
        check(status, || {
            format!("cannot create the command {name}: the name is taken")
        })?;
        let handle = self.command(name)?;
        // SAFETY: the handle is live. Redis 7.0 lacks this call, and has no categories for modules.
        if let Some(status) = unsafe {
            raw::RedisModule_SetCommandACLCategories.map(|set| set(handle, categories.as_ptr()))
        } {
            check(status, || {
                format!("cannot set the ACL categories of {name}")
            })?;
        }
        check(document(handle, command), || {
            format!("cannot describe the command {name}")
        })
    }

    fn command(&self, name: &str) -> Result<*mut RedisModuleCommand, String> {
        // SAFETY: the context is live, and the name ends in a NUL.
        let handle = unsafe { api!(RedisModule_GetCommand)(self.0, one_line(name).as_ptr()) };
        if handle.is_null() {
            Err(format!("there is no command {name}"))
        } else {
            Ok(handle)
        }
    }
}

fn document(handle: *mut RedisModuleCommand, command: &Command) -> c_int {
    static VERSION: raw::RedisModuleCommandInfoVersion = raw::RedisModuleCommandInfoVersion {
        version: 1,
        sizeof_historyentry: size_of::<raw::RedisModuleCommandHistoryEntry>(),
        sizeof_keyspec: size_of::<raw::RedisModuleCommandKeySpec>(),
        sizeof_arg: size_of::<raw::RedisModuleCommandArg>(),
    };
    let (read, write) = (
        raw::REDISMODULE_CMD_KEY_ACCESS,
        raw::REDISMODULE_CMD_KEY_RW | raw::REDISMODULE_CMD_KEY_UPDATE,
    );
    let spec = match command.keys {
        Keys::None => None,
        Keys::Read => Some((raw::REDISMODULE_CMD_KEY_RO | read, 0)),
        Keys::Write => Some((write, 0)),
        Keys::ReadWrite => Some((write | read, 0)),
        Keys::ReadWriteAll => Some((write | read, -1)),
        Keys::WriteAll => Some((write, -1)),
    };
    // SAFETY: the structure holds only integers and raw pointers. Zeros end the array.
    let mut specs: [raw::RedisModuleCommandKeySpec; 2] = unsafe { std::mem::zeroed() };
    if let Some((flags, last)) = spec {
        specs[0].flags = flags.into();
        specs[0].begin_search_type =
            raw::RedisModuleKeySpecBeginSearchType_REDISMODULE_KSPEC_BS_INDEX;
        specs[0].bs.index.pos = 1;
        specs[0].find_keys_type = raw::RedisModuleKeySpecFindKeysType_REDISMODULE_KSPEC_FK_RANGE;
        specs[0].fk.range.lastkey = last;
        specs[0].fk.range.keystep = 1;
    }
    let mut arena = Vec::new();
    let info = raw::RedisModuleCommandInfo {
        version: &VERSION,
        summary: command.summary.as_ptr(),
        complexity: command.complexity.as_ptr(),
        since: c"0.1.0".as_ptr(),
        history: ptr::null_mut(),
        tips: ptr::null(),
        arity: command.arity,
        key_specs: if spec.is_some() {
            specs.as_mut_ptr()
        } else {
            ptr::null_mut()
        },
        args: param::describe(command.params, &mut arena),
    };
    // SAFETY: everything that `info` points to outlives the call, and the server copies it.
    unsafe { api!(RedisModule_SetCommandInfo)(handle, &info) }
}
