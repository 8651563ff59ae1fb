//! The commands that the filter puts in place of the server's own.

use super::VALUE;
use crate::commands::plain;
use crate::host::{Access, Command, Keys, Param, handler};

pub const COMMANDS: &[Command] = &[
    Command {
        name: "cg.plainget",
        entry: handler!(plain::get),
        access: Access::Get,
        arity: 2,
        keys: Keys::Read,
        params: &[Param::KEY],
        summary: c"What a guarded GET runs as. Applications send GET.",
        complexity: c"As GET",
    },
    Command {
        name: "cg.plainexists",
        entry: handler!(plain::exists),
        access: Access::Exists,
        arity: 2,
        keys: Keys::Read,
        params: &[Param::KEY],
        summary: c"What a guarded EXISTS runs as. Applications send EXISTS.",
        complexity: c"As EXISTS",
    },
    Command {
        name: "cg.plainset",
        entry: handler!(plain::set),
        access: Access::Set,
        arity: -3,
        keys: Keys::Write,
        params: &[
            Param::KEY,
            VALUE,
            Param::text(c"option").optional().repeated(),
        ],
        summary: c"What a guarded SET runs as. Applications send SET.",
        complexity: c"As SET",
    },
    Command {
        name: "cg.plainsetex",
        entry: handler!(plain::setex),
        access: Access::Set,
        arity: 4,
        keys: Keys::Write,
        params: &[Param::KEY, Param::integer(c"seconds"), VALUE],
        summary: c"What a guarded SETEX runs as. Applications send SETEX.",
        complexity: c"As SETEX",
    },
    Command {
        name: "cg.plainpsetex",
        entry: handler!(plain::psetex),
        access: Access::Set,
        arity: 4,
        keys: Keys::Write,
        params: &[Param::KEY, Param::integer(c"milliseconds"), VALUE],
        summary: c"What a guarded PSETEX runs as. Applications send PSETEX.",
        complexity: c"As PSETEX",
    },
    Command {
        name: "cg.plaindel",
        entry: handler!(plain::del),
        access: Access::Del,
        arity: -2,
        keys: Keys::WriteAll,
        params: &[Param::KEY.repeated()],
        summary: c"What a guarded DEL runs as. Applications send DEL.",
        complexity: c"As DEL",
    },
    Command {
        name: "cg.plainunlink",
        entry: handler!(plain::unlink),
        access: Access::Del,
        arity: -2,
        keys: Keys::WriteAll,
        params: &[Param::KEY.repeated()],
        summary: c"What a guarded UNLINK runs as. Applications send UNLINK.",
        complexity: c"As UNLINK",
    },
];
