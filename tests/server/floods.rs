//! Floods of junk ids: the real values stay, and other prefixes go on loading.

use cacheguard_harness::{Client, Server, wait_until};

use crate::conversation::*;
use crate::support::*;
use crate::topology::numbered;

const MAXMEMORY: i64 = 100 << 20;
const REAL_VALUES: usize = 45_000;

const FAIL: &str = "local reply = redis.call('CG.GET', key)
    if reply[1] == 'load' then redis.call('CG.FAIL', key, reply[3]) end";
const ABANDON: &str = "redis.call('CG.GET', key)";
const FIND_NO_ROW: &str = "local reply = redis.call('CG.GET', key)
    if reply[1] == 'load' then redis.call('CG.FILLNULL', key, reply[3], 'EX', 300) end";
const HOLD: &str = "redis.call('CG.DEL', key, 'HOLD', 600000)";

/// Runs the Lua `step` for `count` keys under a prefix, whose ids have `padding` bytes more than
/// their number. The scripts are short, so that the server evicts in between as it would for clients.
fn flood(client: &mut Client, prefix: &str, count: usize, padding: usize, step: &str) {
    let script = format!(
        "local padding = string.rep('x', {padding})
        for n = tonumber(ARGV[1]), tonumber(ARGV[2]) do
            local key = '{prefix}' .. n .. padding
            {step}
        end
        return 'OK'"
    );
    let batch = (1_000_000 / (padding + 1)).clamp(1, 1000);
    for first in (0..count).step_by(batch) {
        let [first, last] = [first, count.min(first + batch) - 1].map(|n| n.to_string());
        assert_eq!(
            client.call_args(&["EVAL", &script, "0", &first, &last]),
            "OK"
        );
    }
}

fn a_warm_cache_survives(policies: &str, attack: impl FnOnce(&mut Client)) {
    let server = with_policies(policies)
        .config(format!("maxmemory {MAXMEMORY}"))
        .config("maxmemory-policy volatile-lru")
        .start();
    let mut client = server.client();
    let store = "redis.call('SET', key, string.rep('v', 900), 'EX', 3600)";
    flood(&mut client, "real:", REAL_VALUES, 0, store);
    let warm = client.info_int("used_memory");

    attack(&mut client);
    assert_eq!(client.info_int("evicted_keys"), 0);
    assert_eq!(client.call("KEYS real:*").items().len(), REAL_VALUES);
    let grown = client.info_int("used_memory") - warm;
    assert!(grown < MAXMEMORY / 10, "memory grew by {grown}");
    assert!(client.info_int("cacheguard_tracking_bytes") <= MAXMEMORY / 10);
    Conversation::over(client).check(
        "SET plain v -> OK
        CG.GET real:new -> [load, nil, $new]
        CG.FILL real:new $new v -> 1
        CG.GET real:absent -> [load, nil, $absent]
        CG.FILLNULL real:absent $absent -> 1
        CG.STATS .overflows -> 1..100000000",
    );
}

const POLICIES: &str = "junk: TTL 1h; real: TTL 1h";

#[test]
fn long_ids_whose_loads_fail_evict_nothing() {
    a_warm_cache_survives(POLICIES, |client| {
        flood(client, "junk:", 100_000, 1000, FAIL)
    });
}

#[test]
fn long_ids_whose_loads_are_abandoned_evict_nothing() {
    a_warm_cache_survives(POLICIES, |client| {
        flood(client, "junk:", 100_000, 1000, ABANDON)
    });
}

#[test]
fn long_ids_whose_leases_lapse_leave_no_markers_to_fill_the_memory() {
    a_warm_cache_survives("junk: LEASE 1ms", |client| {
        flood(client, "junk:", 30_000, 1000, ABANDON)
    });
}

#[test]
fn a_million_short_nulls_evict_nothing() {
    let step = "redis.call('CG.SETNULL', key, 'EX', 300)";
    a_warm_cache_survives(POLICIES, |client| {
        flood(client, "junk:", 1_000_000, 0, step)
    });
}

#[test]
fn ids_of_a_megabyte_evict_nothing() {
    a_warm_cache_survives(POLICIES, |client| {
        for (n, step) in [FAIL, FIND_NO_ROW, HOLD, ABANDON].into_iter().enumerate() {
            flood(client, &format!("junk:{n}:"), 25, 1 << 20, step);
        }
    });
}

#[test]
fn every_kind_of_junk_at_once_evicts_nothing_even_under_a_prefix_with_no_policy() {
    a_warm_cache_survives("", |client| {
        for (n, step) in [FAIL, FIND_NO_ROW, HOLD, ABANDON].into_iter().enumerate() {
            flood(client, &format!("junk:{n}:"), 10_000, 1000, step);
        }
    });
}

#[test]
fn junk_under_countless_prefixes_leaves_room_for_a_prefix_with_a_policy() {
    let step = "redis.call('CG.GET', n .. ':' .. key)";
    a_warm_cache_survives(POLICIES, |client| flood(client, "junk:", 50_000, 0, step));
}

#[test]
fn the_budget_follows_maxmemory_unless_it_is_set() {
    let server = Server::start();
    let mut client = server.client();
    for (setting, budget) in [
        ("maxmemory 0", 512 << 20),
        ("maxmemory 100mb", 10 << 20),
        ("maxmemory 5mb", 1 << 20),
        ("cacheguard.max-tracking-bytes 3mb", 3 << 20),
        ("maxmemory 1gb", 3 << 20),
        ("cacheguard.max-tracking-bytes 0", (1 << 30) / 10),
    ] {
        client.ok(format!("CONFIG SET {setting}"));
        wait_until(&format!("{setting} gives a budget of {budget}"), || {
            client.info_int("cacheguard_max_tracking_bytes") == budget
        });
    }
    for bad in ["-1", "plenty"] {
        let command = format!("CONFIG SET cacheguard.max-tracking-bytes {bad}");
        refuse(&mut client, command, "max-tracking-bytes");
    }
}

#[test]
fn each_kind_of_entry_counts_its_name_and_gives_its_bytes_back() {
    let server = with_policies("").start();
    let mut client = server.client();
    let key = "k".repeat(10_000);
    for (step, undo) in [
        (
            "CG.GET @ -> [load, nil, $t]",
            "CG.FILL @ $t v -> 1\nDEL @ -> 1",
        ),
        ("CG.SETNULL @ -> OK", "DEL @ -> 1"),
        ("CG.SETNULL @ -> OK", "SET @ v -> OK\nDEL @ -> 1"),
        ("CG.SETNULL @ -> OK", "PEXPIRE @ 1 -> 1"),
        ("CG.SETNULL @ -> OK", "FLUSHALL ASYNC -> OK"),
        ("CG.SETNULL @ -> OK\nDEBUG RELOAD -> OK", "FLUSHALL -> OK"),
    ] {
        let mut talk = Conversation::over(server.client());
        talk.check(&step.replace('@', &key));
        let bytes = client.info_int("cacheguard_tracking_bytes");
        assert!(bytes > 10_000, "{step}: {bytes}");
        talk.check(&undo.replace('@', &key));
        wait_until(&format!("{undo} gives the bytes back"), || {
            client.info_int("cacheguard_tracking_bytes") == 0
        });
    }
}

#[test]
fn one_huge_mget_leaves_flights_for_other_readers_of_its_own_prefix() {
    let server = with_policies("")
        .config("cacheguard.max-flights 1000")
        .start();
    let mut client = server.client();
    let keys: Vec<String> = numbered("p:", 5000).collect();
    let replies = client.call(format!("CG.MGET {}", keys.join(" ")));
    let count = |wanted| {
        replies
            .items()
            .iter()
            .filter(|reply| status(reply) == wanted)
            .count()
    };
    assert!((100..=500).contains(&count("load")), "{}", count("load"));
    assert_eq!(count("load") + count("busy"), 5000);
    lease(&mut client, "p:other");
    lease(&mut client, "q:other");
}

#[test]
fn an_integer_id_has_at_most_39_digits() {
    let [longest, longer, huge] = [39, 40, 100_000].map(|digits| "9".repeat(digits));
    check_in_every_way(
        "p: IDRULE int",
        &format!(
            "CG.GET p:{longest} -> [load, nil, _]
            CG.GET p:{longer} -> [reject, nil, id]
            CG.GET p:{huge} -> [reject, nil, id]"
        ),
    );
}
