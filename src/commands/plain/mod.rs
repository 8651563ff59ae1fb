//! Plain commands: which ones the filter hands to the module, and the commands that stand for them.

mod set;
pub mod users;

pub use set::{psetex, set, setex};

use std::ffi::CStr;

use super::read::reply_content;
use super::state::state;
use crate::engine::plain::Waiting;
use crate::host::{Context, Filtered, Input, Refusal, Renaming, Str};
use crate::node::{PlainReply, plain};

const GET: &str = "cg.plainget";
/// The server's other commands, and ours that stand for them.
const OTHERS: [(&str, &str); 6] = [
    ("exists", "cg.plainexists"),
    ("set", "cg.plainset"),
    ("del", "cg.plaindel"),
    ("setex", "cg.plainsetex"),
    ("psetex", "cg.plainpsetex"),
    ("unlink", "cg.plainunlink"),
];

/// Every command of every client pays for this.
impl Renaming for Context {
    #[inline(always)]
    fn new_name(&self, command: &Filtered) -> Option<&'static str> {
        let name = command.word(0)?;
        if !matches!(name, [b'G' | b'g', b'E' | b'e', b'T' | b't']) {
            return new_name_of_other(self, name, command);
        }
        let key = command.word(1)?;
        let is_ours = state(self).node.guards_plain(key) || self.own_keys().has(key);
        (is_ours && command.word(2).is_none()).then_some(GET)
    }
}

/// A command with too few arguments keeps its name, for the error that it gets.
#[inline(always)]
fn new_name_of_other(ctx: &Context, name: &[u8], command: &Filtered) -> Option<&'static str> {
    let node = &state(ctx).node;
    if !node.guards_plain_writes() {
        return None;
    }
    let is_named = |(own, _): &&(&str, &str)| name.eq_ignore_ascii_case(own.as_bytes());
    let (name, ours) = *OTHERS.iter().find(is_named)?;
    let mut words = (1..).map_while(|position| command.word(position));
    let is_guarded = match name {
        "del" | "unlink" => words.any(|key| node.guards_plain(key)),
        "exists" => node.guards_plain(words.next()?) && words.next().is_none(),
        "set" => node.guards_plain(words.next()?) && words.next().is_some(),
        _ => node.guards_plain(words.next()?) && words.count() == 2,
    };
    is_guarded.then_some(ours)
}

#[inline(always)]
pub fn get(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    Ok(plain::get(ctx, args[1])?)
}

pub fn exists(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    ctx.reply_int(plain::exists(ctx, args[1]).into());
    Ok(())
}

pub fn reply(ctx: &Context, reply: PlainReply<Str>) {
    match reply {
        PlainReply::Value(value) => reply_content(ctx, value),
        PlainReply::Nil => ctx.reply_nil(),
        PlainReply::Shed(ms) => ctx.reply_refusal(&Refusal::Message(format!(
            "OVERLOADED the database has no place free for this load: try again in {ms} ms"
        ))),
    }
}

pub fn senders(ctx: &Context, mut waiting: Vec<Waiting>) -> Vec<Waiting> {
    let inputs = ctx.inputs(waiting.iter().map(|waiting| waiting.connection));
    waiting.retain(|waiting| {
        let is_sender = |input: &Input| {
            // The server counts them as they arrived.
            let arguments = "GET".len() + waiting.key_len;
            let sent =
                format!("*2\r\n$3\r\nGET\r\n${}\r\n\r\n", waiting.key_len).len() + waiting.key_len;
            input.buffered_bytes + input.unsent_bytes > 0
                || input.argument_bytes > arguments as u64
                || input.first_bytes > Some(sent as u64)
        };
        (inputs.iter()).any(|input| input.connection == waiting.connection && is_sender(input))
    });
    waiting
}

pub fn del(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    delete(ctx, c"del", &args[1..])
}

pub fn unlink(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    delete(ctx, c"unlink", &args[1..])
}

fn delete(ctx: &Context, command: &CStr, keys: &[&Str]) -> Result<(), Refusal> {
    ctx.check_original(&command.to_string_lossy(), keys)?;
    keys.iter().for_each(|key| plain::deleted(ctx, *key));
    ctx.run_and_reply(command, keys);
    Ok(())
}
