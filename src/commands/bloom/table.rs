//! The `CG.BF.*` commands, declared once.

use std::ffi::CStr;

use super::{add, build, bulk, dump, read, replay};
use crate::host::{Access, Command, Keys, Param, handler};

const ITEM: Param = Param::text(c"item");
const BLOB: Param = Param::text(c"blob");
const CURSOR: Param = Param::integer(c"cursor");
const RATE: Param = Param::text(c"rate");
const CAPACITY: Param = Param::integer(c"capacity");
const EXPANSION: Param = Param::integer(c"expansion").after(c"EXPANSION").optional();
const NONSCALING: Param = Param::keyword(c"NONSCALING").optional();
const KIND: Param = Param::one_of(
    c"kind",
    &[
        Param::all_of(c"bloom", &[RATE, CAPACITY]),
        Param::keyword(c"BITMAP"),
    ],
);
const FIELD: Param = Param::one_of(
    c"field",
    &[
        Param::keyword(c"CAPACITY"),
        Param::keyword(c"SIZE"),
        Param::keyword(c"FILTERS"),
        Param::keyword(c"ITEMS"),
        Param::keyword(c"EXPANSION"),
    ],
);

const PER_LAYER: &CStr = c"O(L) in the filter's layers";
const PER_ITEM: &CStr = c"O(N*L) for N items and L layers";
const PER_PIECE: &CStr = c"O(N) in the piece's bytes, at most 1 MiB";

/// Those that RedisBloom has too, which `bf-aliases` also registers as `BF.*`.
///
/// Adds run even when memory is full, so that a list can record that it had to refuse an id.
pub const SHARED: &[Command] = &[
    Command {
        name: "cg.bf.reserve",
        entry: handler!(add::reserve),
        access: Access::Grow,
        arity: -4,
        keys: Keys::Write,
        params: &[Param::KEY, RATE, CAPACITY, EXPANSION, NONSCALING],
        summary: c"Creates a Bloom filter.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.bf.add",
        entry: handler!(add::add),
        access: Access::Write,
        arity: 3,
        keys: Keys::ReadWrite,
        params: &[Param::KEY, ITEM],
        summary: c"Adds an item, creating the filter if need be.",
        complexity: PER_LAYER,
    },
    Command {
        name: "cg.bf.madd",
        entry: handler!(add::madd),
        access: Access::Write,
        arity: -3,
        keys: Keys::ReadWrite,
        params: &[Param::KEY, ITEM.repeated()],
        summary: c"Adds items, creating the filter if need be.",
        complexity: PER_ITEM,
    },
    Command {
        name: "cg.bf.insert",
        entry: handler!(add::insert),
        access: Access::Write,
        arity: -4,
        keys: Keys::ReadWrite,
        params: &[
            Param::KEY,
            CAPACITY.after(c"CAPACITY").optional(),
            RATE.after(c"ERROR").optional(),
            EXPANSION,
            Param::keyword(c"NOCREATE").optional(),
            NONSCALING,
            ITEM.after(c"ITEMS").repeated(),
        ],
        summary: c"Adds items, with options for creating the filter.",
        complexity: PER_ITEM,
    },
    Command {
        name: "cg.bf.exists",
        entry: handler!(read::exists),
        access: Access::Read,
        arity: 3,
        keys: Keys::Read,
        params: &[Param::KEY, ITEM],
        summary: c"Says whether an item may have been added.",
        complexity: PER_LAYER,
    },
    Command {
        name: "cg.bf.mexists",
        entry: handler!(read::mexists),
        access: Access::Read,
        arity: -3,
        keys: Keys::Read,
        params: &[Param::KEY, ITEM.repeated()],
        summary: c"Says whether each item may have been added.",
        complexity: PER_ITEM,
    },
    Command {
        name: "cg.bf.info",
        entry: handler!(read::info),
        access: Access::Read,
        arity: -2,
        keys: Keys::Read,
        params: &[Param::KEY, FIELD.optional()],
        summary: c"Describes a filter.",
        complexity: PER_LAYER,
    },
    Command {
        name: "cg.bf.card",
        entry: handler!(read::card),
        access: Access::Read,
        arity: 2,
        keys: Keys::Read,
        params: &[Param::KEY],
        summary: c"Counts the items that were new when added.",
        complexity: PER_LAYER,
    },
    Command {
        name: "cg.bf.scandump",
        entry: handler!(dump::scan_dump),
        access: Access::Read,
        arity: 3,
        keys: Keys::Read,
        params: &[Param::KEY, CURSOR],
        summary: c"Gives the next piece of a filter's dump.",
        complexity: PER_PIECE,
    },
    Command {
        name: "cg.bf.loadchunk",
        entry: handler!(dump::load_chunk),
        access: Access::Grow,
        arity: 4,
        keys: Keys::Write,
        params: &[Param::KEY, CURSOR, Param::text(c"data")],
        summary: c"Loads a piece of a filter's dump.",
        complexity: PER_PIECE,
    },
    Command {
        name: "cg.bf.debug",
        entry: handler!(read::debug),
        access: Access::Read,
        arity: 2,
        keys: Keys::Read,
        params: &[Param::KEY],
        summary: c"Lists a filter's layers, and says whether it rejects reads.",
        complexity: PER_LAYER,
    },
];

pub const OWN: &[Command] = &[
    Command {
        name: "cg.bf.bulkadd",
        entry: handler!(bulk::add),
        access: Access::Write,
        arity: 3,
        keys: Keys::ReadWrite,
        params: &[Param::KEY, BLOB],
        summary: c"Adds the newline-separated items of one argument.",
        complexity: PER_ITEM,
    },
    Command {
        name: "cg.bf.bulkexists",
        entry: handler!(bulk::exists),
        access: Access::Read,
        arity: 3,
        keys: Keys::Read,
        params: &[Param::KEY, BLOB],
        summary: c"Looks up the newline-separated items of one argument.",
        complexity: PER_ITEM,
    },
    Command {
        name: "cg.bf.begin",
        entry: handler!(build::begin),
        access: Access::Grow,
        arity: -3,
        keys: Keys::Write,
        params: &[Param::KEY, KIND],
        summary: c"Starts building a new generation of an allow-list.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.bf.commit",
        entry: handler!(build::commit),
        access: Access::Write,
        arity: 3,
        keys: Keys::Write,
        params: &[Param::KEY, Param::text(c"token")],
        summary: c"Puts a finished generation in force.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.bf.abort",
        entry: handler!(build::abort),
        access: Access::Write,
        arity: 2,
        keys: Keys::Write,
        params: &[Param::KEY],
        summary: c"Drops an unfinished generation.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.bf.replay",
        entry: handler!(replay::replay),
        access: Access::Write,
        arity: -3,
        keys: Keys::Write,
        params: &[
            Param::KEY,
            Param::text(c"write"),
            Param::text(c"argument").repeated().optional(),
        ],
        summary: c"Repeats a write. For replication and the AOF, not for applications.",
        complexity: PER_ITEM,
    },
];
