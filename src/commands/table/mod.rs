//! Every command, declared once. The filters' are in `bloom`.

mod admin;
mod keys;
mod plain;

use crate::host::{Command, Param};

const VALUE: Param = Param::text(c"value");
const CALLER: Param = Param::text(c"caller");

pub fn commands() -> impl Iterator<Item = &'static Command> {
    keys::COMMANDS
        .iter()
        .chain(plain::COMMANDS)
        .chain(admin::COMMANDS)
}
