//! What ACL users may do.

use std::io;

use redis_module::raw;

use super::{Context, OwnedStr, Refusal, Str};

/// Commands of `@admin` that hardly any rule names.
const ADMIN_COMMANDS: [&str; 2] = ["pfselftest", "bgrewriteaof"];

impl Context {
    /// Redis 7.0 puts a module's commands in no category, so `+@all -@admin` leaves them allowed.
    /// This refuses `command` there to a user who has it only through `+@all`, and lacks `@admin`.
    pub fn check_admin(&self, command: &Str) -> Result<(), Refusal> {
        // SAFETY: the server sets the pointer once, before anything else of ours runs.
        let has_categories = unsafe { raw::RedisModule_SetCommandACLCategories }.is_some();
        let Some(user) = (!has_categories).then(|| self.user()).flatten() else {
            return Ok(());
        };
        let command = command.bytes().to_ascii_lowercase();
        let may_run = |name: &&str| self.may_run(&user, &[&OwnedStr::new(name)]) != Some(false);
        if ADMIN_COMMANDS.iter().any(may_run) || self.has_by_name(&user, &command) {
            return Ok(());
        }
        let command = command.escape_ascii();
        Err(Refusal::Message(format!(
            "NOPERM this user has no permissions to run the '{command}' command: it needs @admin, \
             or the selector (+{command})"
        )))
    }

    /// `None` for a client with no user, such as a primary or another module.
    fn user(&self) -> Option<OwnedStr> {
        let in_script = self.flags() & raw::REDISMODULE_CTX_FLAGS_LUA != 0;
        // A script's client has no id to look up, and asking for the name of no user crashes. A call
        // that checks permissions says whether there is one.
        let has_user = || {
            self.call(c"PING", c"Cv", &[]).is_some()
                || io::Error::last_os_error().kind() == io::ErrorKind::PermissionDenied
        };
        // SAFETY: the context is live, and each call gives null or a string that is ours to free.
        unsafe {
            OwnedStr::from_raw(match in_script && has_user() {
                true => api!(RedisModule_GetCurrentUserName)(self.0),
                false => api!(RedisModule_GetClientUserNameById)(self.0, self.client_id()),
            })
        }
    }

    /// `None` if the user or the command does not exist.
    pub(super) fn may_run(&self, user: &Str, args: &[&Str]) -> Option<bool> {
        // SAFETY: the name and the arguments are live, `&Str` is the server's pointer, and the server
        // only reads them. The handle is freed once.
        unsafe {
            let handle = api!(RedisModule_GetModuleUserFromUserName)(user.raw());
            if handle.is_null() {
                return None;
            }
            let (argv, argc) = (args.as_ptr().cast_mut().cast(), args.len() as _);
            let allowed =
                api!(RedisModule_ACLCheckCommandPermissions)(handle, argv, argc) == super::OK;
            let unknown = io::Error::last_os_error().kind() == io::ErrorKind::NotFound;
            api!(RedisModule_FreeModuleUser)(handle);
            (allowed || !unknown).then_some(allowed)
        }
    }

    /// Whether one of the user's rules names the command or a subcommand of it. Beside `+@all` the
    /// server keeps no trace of such a rule, but it does in a selector.
    fn has_by_name(&self, user: &Str, command: &[u8]) -> bool {
        let Some(reply) = self.ask(c"ACL", &[b"GETUSER", user.bytes()]) else {
            return true;
        };
        let selectors = reply
            .whole()
            .field("selectors")
            .into_iter()
            .flat_map(|all| all.items());
        let mut rules = (selectors.chain([reply.whole()]))
            .filter_map(|selector| selector.field("commands")?.text())
            .flat_map(|rules| rules.split(|byte| matches!(byte, b' ' | b'|')));
        rules.any(|rule| rule.strip_prefix(b"+") == Some(command))
    }
}
