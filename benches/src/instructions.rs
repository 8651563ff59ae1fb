//! Server instructions per command, beside the plain commands and the Lua lock.

use std::thread;

use cacheguard_harness::Client;

use crate::callgrind::{Cost, CountedServer};
use crate::lua_lock::LuaLock;
use crate::setup::{Program, Setup};
use crate::table::Target::{self, AtLeast, AtMost};
use crate::table::{Table, whole};
use crate::workload::{self, Ids, VALUE_BYTES, hit, miss_and_fill, read, value, write};

const POLICIES: usize = 20;
const KEYS: Ids = 0..3200;
const LARGE_KEYS: Ids = 0..256;

/// What needs no module, measured on a server that has none.
struct Plain {
    get: Cost,
    set: Cost,
    lua_hit: Cost,
    lua_fill: Cost,
    get_large: [Cost; 2],
}

struct WithModule {
    hit: Cost,
    hit_waiting: Cost,
    peek: Cost,
    fill: Cost,
    set: Cost,
    set_in_flight: Cost,
    hit_large: [Cost; 2],
}

type Pick = fn(&Plain, &WithModule) -> Cost;

const GET: Pick = |plain, _| plain.get;
const SET: Pick = |plain, _| plain.set;
const LUA_HIT: Pick = |plain, _| plain.lua_hit;
const LUA_FILL: Pick = |plain, _| plain.lua_fill;
const GET_16: Pick = |plain, _| plain.get_large[0];
const GET_64: Pick = |plain, _| plain.get_large[1];
const HIT: Pick = |_, ours| ours.hit;
const FILL: Pick = |_, ours| ours.fill;
const OUR_SET: Pick = |_, ours| ours.set;
const SET_IN_FLIGHT: Pick = |_, ours| ours.set_in_flight;
const HIT_16: Pick = |_, ours| ours.hit_large[0];
const HIT_64: Pick = |_, ours| ours.hit_large[1];

const COUNTS: &[(&str, Pick)] = &[
    ("`GET`, no module", GET),
    ("`CG.GET` hit", HIT),
    ("`CG.GET` hit with `WAIT`", |_, ours| ours.hit_waiting),
    ("`CG.PEEK`", |_, ours| ours.peek),
    ("Lua hit", LUA_HIT),
    ("`CG.GET` miss and `CG.FILL`", FILL),
    ("Lua miss and fill", LUA_FILL),
    ("`SET`, no module", SET),
    ("`SET`, module loaded", OUR_SET),
    ("`SET`, another key in flight", SET_IN_FLIGHT),
    ("`GET` of 16 KB, no module", GET_16),
    ("`CG.GET` hit of 16 KB", HIT_16),
    ("`GET` of 64 KB, no module", GET_64),
    ("`CG.GET` hit of 64 KB", HIT_64),
];

/// Each target holds for the servers whose names begin so.
type Targets = &'static [(&'static str, Target)];

const SET_TARGET: Targets = &[("Redis 8", AtMost(1.15))];

const RATIOS: &[(&str, Pick, Pick, Targets)] = &[
    (
        "`CG.GET` hit over `GET`",
        HIT,
        GET,
        &[("Redis 8", AtMost(1.4)), ("Redis 7.0", AtMost(1.6))],
    ),
    (
        "Lua hit over ours",
        LUA_HIT,
        HIT,
        &[("Redis 8", AtLeast(5.0))],
    ),
    (
        "Lua miss and fill over ours",
        LUA_FILL,
        FILL,
        &[("Redis 8", AtLeast(3.0))],
    ),
    (
        "`SET` with the module over without",
        OUR_SET,
        SET,
        SET_TARGET,
    ),
    (
        "the same with another key in flight",
        SET_IN_FLIGHT,
        SET,
        SET_TARGET,
    ),
    ("16 KB hit over `GET`", HIT_16, GET_16, &[]),
    ("64 KB hit over `GET`", HIT_64, GET_64, &[]),
];

pub fn run(setup: &Setup) {
    let measure = |program| {
        thread::scope(|scope| {
            let plain = scope.spawn(|| plain(setup, program));
            let with_module = with_module(setup, program);
            (
                plain.join().expect("the plain server's counts"),
                with_module,
            )
        })
    };
    let costs: Vec<(Plain, WithModule)> = setup.programs.iter().map(measure).collect();

    let table = Table::new("instructions per command", setup.names());
    for (title, pick) in COUNTS {
        table.row(
            title,
            costs
                .iter()
                .map(|(plain, ours)| whole(pick(plain, ours).instructions)),
        );
    }
    drop(table);

    let table = Table::new("in proportion", setup.names());
    for (title, above, below, targets) in RATIOS {
        let cells = setup.names().zip(&costs).map(|(name, (plain, ours))| {
            let ratio = above(plain, ours).instructions / below(plain, ours).instructions;
            match targets.iter().find(|(server, _)| name.starts_with(server)) {
                Some((_, target)) => target.beside(ratio, 2),
                None => format!("{ratio:.2}"),
            }
        });
        table.row(title, cells);
    }
    let hits = KEYS.len() as f64;
    table.row(
        &format!("our allocations in {} hits", whole(hits)),
        costs
            .iter()
            .map(|(_, ours)| AtMost(0.0).beside(ours.hit.allocations * hits, 0)),
    );
}

/// Keys that no other pass uses.
fn cold_keys(pass: usize) -> Ids {
    KEYS.end * pass..KEYS.end * (pass + 1)
}

fn large(
    server: &mut CountedServer,
    label: &str,
    work: fn(&mut Client, &str) -> usize,
) -> [Cost; 2] {
    [16, 64].map(|kb| {
        let value = value(kb << 10);
        write(
            &mut server.client,
            "SET",
            LARGE_KEYS,
            &format!("{value} EX 3600"),
        );
        server.count_warm(&format!("{label}-{kb}kb"), |client| work(client, &value))
    })
}

fn plain(setup: &Setup, program: &Program) -> Plain {
    let server = &mut CountedServer::start(setup, program, program.builder().without_module());
    let value = &value(VALUE_BYTES);
    write(&mut server.client, "SET", KEYS, &format!("{value} EX 3600"));
    let lock = LuaLock::load(&mut server.client);
    let get = server.count_warm("get", |client| read(client, "GET", KEYS, value));
    lock.miss_and_fill(&mut server.client, cold_keys(1), value);
    Plain {
        get,
        lua_fill: server.count("lua-fill", |client| {
            lock.miss_and_fill(client, cold_keys(2), value)
        }),
        lua_hit: server.count_warm("lua-hit", |client| lock.hit(client, cold_keys(2), value)),
        set: server.count_warm("set", |client| write(client, "SET", KEYS, value)),
        get_large: large(server, "get", |client, value| {
            read(client, "GET", LARGE_KEYS, value)
        }),
    }
}

fn with_module(setup: &Setup, program: &Program) -> WithModule {
    let server = &mut CountedServer::start(setup, program, program.builder());
    let value = &value(VALUE_BYTES);
    let policies = server.count("policies", |client| {
        workload::set_policies(client, POLICIES);
        POLICIES
    });
    assert!(policies.allocations > 0.0, "the profile hides allocations");
    miss_and_fill(&mut server.client, KEYS, value);
    WithModule {
        hit: server.count_warm("hit", |client| hit(client, KEYS, "", value)),
        hit_waiting: server.count_warm("hit-wait", |client| hit(client, KEYS, "WAIT 1000", value)),
        peek: server.count_warm("peek", |client| read(client, "CG.PEEK", KEYS, value)),
        fill: {
            miss_and_fill(&mut server.client, cold_keys(1), value);
            server.count("fill", |client| miss_and_fill(client, cold_keys(2), value))
        },
        set: server.count_warm("set-module", |client| write(client, "SET", KEYS, value)),
        set_in_flight: {
            workload::open_flights(
                &mut server.client,
                cold_keys(3).start..cold_keys(3).start + 1,
            );
            server.count_warm("set-in-flight", |client| write(client, "SET", KEYS, value))
        },
        hit_large: large(server, "hit", |client, value| {
            hit(client, LARGE_KEYS, "", value)
        }),
    }
}
