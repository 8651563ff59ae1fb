//! What ACL users may do.

use std::io;

use redis_module::raw;

use super::call::Part;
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

    /// Refuses a command that stands for `original`, unless the client could have run that one.
    pub fn check_original(&self, original: &str, args: &[&Str]) -> Result<(), Refusal> {
        let Some(user) = self.user() else {
            return Ok(());
        };
        let name = OwnedStr::new(original);
        match self.may_run(&user, &[&[&*name], args].concat()) {
            Some(true) => Ok(()),
            Some(false) => Err(Refusal::Message(format!(
                "NOPERM this user has no permissions to run the '{original}' command"
            ))),
            None => Err(Refusal::new(format!("unknown command '{original}'"))),
        }
    }

    /// None if `ACL` has been renamed.
    pub fn user_names(&self) -> Vec<Vec<u8>> {
        let reply = self.ask(c"ACL", &[b"USERS"]);
        let names = reply.iter().flat_map(|reply| reply.whole().items());
        names
            .filter_map(|name| name.text().map(Vec::from))
            .collect()
    }

    /// On Redis 7.0 this takes about a millisecond.
    pub fn key_patterns(&self, user: &[u8]) -> Vec<Vec<u8>> {
        let reply = self.ask(c"ACL", &[b"GETUSER", user]);
        let keys = reply.iter().flat_map(|reply| rules(reply.whole(), "keys"));
        let words = keys.flat_map(|keys| keys.split(|byte| *byte == b' '));
        let patterns = words.filter_map(|word| word.splitn(2, |byte| *byte == b'~').nth(1));
        patterns.map(Vec::from).collect()
    }

    /// The user of the calling connection. `None` in a script, whose client has no id to look up.
    pub fn connection_user(&self) -> Option<OwnedStr> {
        // SAFETY: the context is live, and the call gives null or a string that is ours to free.
        unsafe {
            OwnedStr::from_raw(api!(RedisModule_GetClientUserNameById)(
                self.0,
                self.client_id(),
            ))
        }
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
        if !(in_script && has_user()) {
            return self.connection_user();
        }
        // SAFETY: the context is live and has a user, and the call gives a string that is ours to free.
        unsafe { OwnedStr::from_raw(api!(RedisModule_GetCurrentUserName)(self.0)) }
    }

    /// `None` if the user or the command does not exist.
    pub fn may_run(&self, user: &Str, args: &[&Str]) -> Option<bool> {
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
        let mut words = rules(reply.whole(), "commands")
            .flat_map(|rules| rules.split(|byte| matches!(byte, b' ' | b'|')));
        words.any(|word| word.strip_prefix(b"+") == Some(command))
    }
}

/// One field of a reply to `ACL GETUSER`, for the user and for each of its selectors.
fn rules<'a>(user: Part<'a>, field: &'static str) -> impl Iterator<Item = &'a [u8]> {
    let selectors = user.field("selectors").into_iter().flat_map(Part::items);
    (selectors.chain([user])).filter_map(move |selector| selector.field(field)?.text())
}
