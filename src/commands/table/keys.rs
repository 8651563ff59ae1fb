//! The commands that applications send.

use super::{CALLER, VALUE};
use crate::commands::{fill, followers, gate, inbox, read, tags, unconfirmed, write};
use crate::host::{Access, Command, Keys, Param, handler};

const TOKEN: Param = Param::text(c"token");
const MILLISECONDS: Param = Param::integer(c"milliseconds");
const EXPIRY: Param = Param::one_of(
    c"expiry",
    &[
        Param::integer(c"seconds").after(c"EX"),
        MILLISECONDS.after(c"PX"),
    ],
);
const JITTER: Param = Param::text(c"jitter").after(c"JITTER").optional();
const AGE: Param = Param::text(c"age-milliseconds").after(c"AGE").optional();
const FENCE: Param = Param::text(c"fence-tag").after(c"FENCE").optional();
const LOADED: Param = Param::keyword(c"LOADED").optional();
const TAG: Param = Param::text(c"tag").repeated();
const TAGS: Param = TAG.after(c"TAGS").optional();
const UNIX_TIME: Param = Param::integer(c"unix-time-milliseconds");
const CONDITION: Param = Param::one_of(
    c"condition",
    &[Param::keyword(c"NX"), Param::keyword(c"XX")],
)
.optional();
const MARKER: Param = Param::one_of(c"marker", &[Param::keyword(c"NULL"), Param::integer(c"id")]);
const SIGNATURE: Param = Param::text(c"signature").after(c"SIG").optional();
const INBOX: Param = Param::text(c"inbox");
const KEEP: Param = Param::integer(c"keep-milliseconds")
    .after(c"KEEP")
    .optional();
const REQUEST: Param = Param::integer(c"request");
const META: Param = Param::keyword(c"META").optional();

pub const COMMANDS: &[Command] = &[
    Command {
        name: "cg.get",
        entry: handler!(read::get),
        access: Access::Write,
        arity: -2,
        keys: Keys::ReadWrite,
        params: &[
            Param::KEY,
            MILLISECONDS.after(c"WAIT").optional(),
            Param::integer(c"lease-milliseconds")
                .after(c"LEASE")
                .optional(),
            Param::keyword(c"BOUND").optional(),
            Param::keyword(c"REFRESH").optional(),
            CALLER.after(c"CALLER").optional(),
            SIGNATURE,
            TOKEN.after(c"WITHIN").optional(),
            Param::integer(c"waited-milliseconds")
                .after(c"WAITED")
                .optional(),
            META,
            INBOX.after(c"INBOX").optional(),
            REQUEST.after(c"REQUEST").optional(),
            Param::integer(c"first-request").after(c"LOAD").optional(),
            KEEP,
        ],
        summary: c"Reads a key, or says who is to load it.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.read",
        entry: handler!(read::read),
        access: Access::Read,
        arity: -2,
        keys: Keys::Read,
        params: &[
            Param::KEY,
            CALLER.after(c"CALLER").optional(),
            SIGNATURE,
            META,
            INBOX.after(c"INBOX").optional(),
            KEEP,
        ],
        summary: c"Reads a key without writing, or says to ask CG.GET.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.poll",
        entry: handler!(inbox::poll),
        access: Access::Poll,
        arity: -2,
        keys: Keys::None,
        params: &[
            INBOX,
            MILLISECONDS.optional(),
            Param::integer(c"renew-milliseconds")
                .after(c"RENEW")
                .optional(),
            REQUEST.repeated().after(c"CANCEL").optional(),
        ],
        summary: c"Collects the answers and changes that have come to an inbox.",
        complexity: c"O(N) in the number of answers and changes",
    },
    Command {
        name: "cg.cancel",
        entry: handler!(inbox::cancel),
        access: Access::Write,
        arity: 4,
        keys: Keys::Write,
        params: &[Param::KEY, INBOX, REQUEST],
        summary: c"Ends the wait or the lease of a request whose reader has gone.",
        complexity: c"O(log N) in the number of requests",
    },
    Command {
        name: "cg.mget",
        entry: handler!(read::mget),
        access: Access::Write,
        arity: -2,
        keys: Keys::ReadWriteAll,
        params: &[Param::KEY.repeated()],
        summary: c"CG.GET for each key, never blocking.",
        complexity: c"O(N) in the number of keys",
    },
    Command {
        name: "cg.peek",
        entry: handler!(read::peek),
        access: Access::Read,
        arity: 2,
        keys: Keys::Read,
        params: &[Param::KEY],
        summary: c"Reads a key without taking a lease. Markers read as nil.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.fill",
        entry: handler!(fill::fill),
        access: Access::Write,
        arity: -4,
        keys: Keys::Write,
        params: &[
            Param::KEY,
            TOKEN,
            VALUE,
            EXPIRY.optional(),
            JITTER,
            AGE,
            FENCE,
            INBOX.after(c"INBOX").optional(),
            KEEP,
            TAGS,
        ],
        summary: c"Stores a loaded value unless the key has changed, and answers its waiters.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.fillnull",
        entry: handler!(fill::fill_null),
        access: Access::Write,
        arity: -3,
        keys: Keys::Write,
        params: &[
            Param::KEY,
            TOKEN,
            EXPIRY.optional(),
            JITTER,
            AGE,
            FENCE,
            INBOX.after(c"INBOX").optional(),
            KEEP,
            TAGS,
        ],
        summary: c"Records that a load found no row, and answers its waiters.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.fail",
        entry: handler!(fill::fail),
        access: Access::Write,
        arity: 3,
        keys: Keys::Write,
        params: &[Param::KEY, TOKEN],
        summary: c"Gives up a token after a failed load, and starts the backoff.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.release",
        entry: handler!(fill::release),
        access: Access::Write,
        arity: 3,
        keys: Keys::Write,
        params: &[Param::KEY, TOKEN],
        summary: c"Hands a token back without a backoff, so that another reader loads.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.pass",
        entry: handler!(fill::pass),
        access: Access::Write,
        arity: 3,
        keys: Keys::Write,
        params: &[Param::KEY, TOKEN],
        summary:
            c"Ends a load whose result is not to be cached, so that readers load side by side.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.renew",
        entry: handler!(fill::renew),
        access: Access::Write,
        arity: -3,
        keys: Keys::Write,
        params: &[Param::KEY, TOKEN, MILLISECONDS.optional()],
        summary: c"Extends a lease that the token still holds.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.set",
        entry: handler!(write::set),
        access: Access::Grow,
        arity: -3,
        keys: Keys::Write,
        params: &[
            Param::KEY,
            VALUE,
            EXPIRY.optional(),
            JITTER,
            CONDITION,
            AGE,
            FENCE,
            LOADED,
            TAGS,
        ],
        summary: c"Stores a value with a jittered TTL.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.setnull",
        entry: handler!(write::set_null),
        access: Access::Write,
        arity: -2,
        keys: Keys::Write,
        params: &[
            Param::KEY,
            EXPIRY.optional(),
            JITTER,
            AGE,
            FENCE,
            LOADED,
            TAGS,
        ],
        summary: c"Records that a key's row does not exist.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.expire",
        entry: handler!(write::expire),
        access: Access::Write,
        arity: -4,
        keys: Keys::Write,
        params: &[
            Param::KEY,
            EXPIRY,
            JITTER,
            Param::keyword(c"GT").optional(),
            Param::keyword(c"FRESH").optional(),
        ],
        summary: c"Gives a key a jittered TTL.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.del",
        entry: handler!(write::del),
        access: Access::Write,
        arity: -2,
        keys: Keys::Write,
        params: &[
            Param::KEY,
            Param::keyword(c"SOFT").optional(),
            MILLISECONDS.after(c"HOLD").optional(),
        ],
        summary: c"Deletes a key or makes it stale, and voids any load under way.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.invalidate",
        entry: handler!(tags::invalidate),
        access: Access::Write,
        arity: -2,
        keys: Keys::None,
        params: &[
            Param::keyword(c"SOFT").optional(),
            MILLISECONDS.after(c"HOLD").optional(),
            TAG.after(c"TAGS"),
        ],
        summary: c"Invalidates every value with one of these tags, on every primary.",
        complexity: c"O(N) in the tags, however many values have them",
    },
    Command {
        name: "cg.admit",
        entry: handler!(gate::admit),
        access: Access::Write,
        arity: 2,
        keys: Keys::Write,
        params: &[Param::KEY],
        summary: c"Adds a new row's id to its allow-list, and deletes its cache key.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.mark",
        entry: handler!(write::mark),
        access: Access::Grow,
        arity: -3,
        keys: Keys::Write,
        params: &[Param::KEY, MARKER, UNIX_TIME.optional()],
        summary: c"Writes a marker. For replication and the AOF, not for applications.",
        complexity: c"O(1)",
    },
    Command {
        name: "cg.settagged",
        entry: handler!(tags::set_tagged),
        access: Access::Grow,
        arity: -4,
        keys: Keys::Write,
        params: &[
            Param::KEY,
            Param::text(c"header"),
            VALUE,
            UNIX_TIME.optional(),
        ],
        summary: c"Writes a tagged value. For replication and the AOF, not for applications.",
        complexity: c"O(N) in the tags",
    },
    Command {
        name: "cg.marktags",
        entry: handler!(tags::mark_tags),
        access: Access::Write,
        arity: -4,
        // The word HARD or SOFT is declared as a key, though no key is touched. Valkey 9.1 may
        // abort an atomic slot migration when a module replicates a command without keys.
        keys: Keys::Write,
        params: &[
            Param::one_of(c"kind", &[Param::keyword(c"HARD"), Param::keyword(c"SOFT")]),
            UNIX_TIME,
            TAG,
        ],
        summary:
            c"Invalidates tags on this node. For replication and the AOF, not for applications.",
        complexity: c"O(N) in the tags",
    },
    Command {
        name: "cg.markfollower",
        entry: handler!(followers::mark),
        access: Access::Write,
        arity: -3,
        // Its first word is declared as a key for the same reason.
        keys: Keys::Write,
        params: &[Param::text(c"follower"), Param::text(c"word").repeated()],
        summary: c"Carries a heartbeat. For replication and the AOF, not for applications.",
        complexity: c"O(N) in the number of lists",
    },
    Command {
        name: "cg.markunconfirmed",
        entry: handler!(unconfirmed::mark),
        access: Access::Write,
        arity: -2,
        // Its first word is declared as a key for the same reason.
        keys: Keys::Write,
        params: &[
            Param::one_of(
                c"news",
                &[
                    Param::keyword(c"BEGIN"),
                    Param::keyword(c"END"),
                    Param::keyword(c"LISTS"),
                ],
            ),
            Param::integer(c"id").optional(),
            Param::text(c"prefix").optional(),
        ],
        summary:
            c"Says which values are unconfirmed. For replication and the AOF, not for applications.",
        complexity: c"O(1)",
    },
];
