//! The work whose instructions are counted. Each count has a label, which also names its profile.

use std::collections::HashMap;
use std::thread;
use std::time::Duration;

use cacheguard_harness::{Builder, Client, Reply, wait_until};

use crate::callgrind::{Cost, CountedServer};
use crate::lua_lock::LuaLock;
use crate::setup::{Program, Setup};
use crate::workload::{
    self, Ids, VALUE_BYTES, each, hit, is_hit, key, miss_and_fill, miss_and_fill_with, read, value,
    write,
};

const POLICIES: usize = 20;
pub const KEYS: Ids = 0..3200;
const SHORT_KEYS: Ids = 0..1920;
const LARGE_KEYS: Ids = 0..256;

/// By label.
pub type Costs = HashMap<String, Cost>;

pub struct ServerCosts<'a> {
    pub name: &'a str,
    /// Without a module, and with this build.
    pub costs: Costs,
    /// With the baseline's build. Empty if none was named.
    pub baseline: Costs,
}

impl<'a> ServerCosts<'a> {
    pub fn count(setup: &Setup, program: &'a Program) -> Self {
        let count = |builder, profile_prefix, work: fn(&mut Counter)| {
            let mut counter = Counter {
                server: CountedServer::start(setup, program, builder),
                profile_prefix,
                costs: Costs::new(),
            };
            work(&mut counter);
            counter.costs
        };
        let with_module = |builder: Builder, profile_prefix| {
            let mut costs = count(builder.clone(), profile_prefix, untagged);
            costs.extend(count(builder.clone(), profile_prefix, plain));
            costs.extend(count(builder.clone(), profile_prefix, short_keys));
            // On a server of their own, so that its tables are as full as for the untagged keys.
            costs.extend(count(builder, profile_prefix, tagged));
            costs
        };
        // Side by side, so that both builds meet the same load on the machine.
        let (mut costs, baseline) = thread::scope(|scope| {
            let baseline = setup
                .baseline
                .as_ref()
                .map(|module| scope.spawn(|| with_module(program.with(module), "baseline-")));
            let costs = with_module(program.builder(), "");
            let baseline = baseline.map(|thread| thread.join().expect("the baseline's counts"));
            (costs, baseline.unwrap_or_default())
        });
        costs.extend(count(program.builder().without_module(), "", no_module));
        costs.extend(count(program.builder().without_module(), "", short_keys));
        Self {
            name: &program.name,
            costs,
            baseline,
        }
    }
}

/// A server, and what has been counted on it.
struct Counter<'a> {
    server: CountedServer<'a>,
    profile_prefix: &'static str,
    costs: Costs,
}

impl Counter<'_> {
    fn client(&mut self) -> &mut Client {
        &mut self.server.client
    }

    fn has_command(&mut self, name: &str) -> bool {
        self.client().call(format!("COMMAND INFO {name}")).items()[0] != Reply::Nil
    }

    fn count(&mut self, label: &str, work: impl FnOnce(&mut Client) -> usize) -> Cost {
        let profile = format!("{}{label}", self.profile_prefix);
        let cost = self.server.count(&profile, work);
        self.costs.insert(label.to_owned(), cost);
        cost
    }

    /// False if this build has no command filter.
    fn set_filter(&mut self, on: &str) -> bool {
        self.client()
            .call(format!("CONFIG SET cacheguard.plain-commands {on}"))
            == "OK"
    }

    /// Counts the second of two passes.
    fn count_warm(&mut self, label: &str, work: impl Fn(&mut Client) -> usize) {
        work(self.client());
        self.count(label, work);
    }

    /// Counts a miss and fill of keys that no other pass uses. It takes passes `pass` and the next.
    fn count_fills(&mut self, label: &str, pass: usize, fill: impl Fn(&mut Client, Ids) -> usize) {
        fill(self.client(), cold_keys(pass));
        self.count(label, |client| fill(client, cold_keys(pass + 1)));
    }

    /// Counts reads of 16 and of 64 KB, which are written by `command key value options`.
    fn count_large(
        &mut self,
        label: &str,
        (command, options): (&str, &str),
        work: fn(&mut Client, &str) -> usize,
    ) {
        for kb in [16, 64] {
            let value = value(kb << 10);
            let rest = format!("{value} {options}");
            write(self.client(), command, LARGE_KEYS, &rest);
            self.count_warm(&format!("{label}-{kb}kb"), |client| work(client, &value));
        }
    }

    /// Counts `CG.READ` of [`KEYS`], without `META` and with it.
    fn count_read_only(&mut self, label_suffix: &str, value: &str, tags: usize) {
        self.count_warm(&format!("read{label_suffix}"), |client| {
            read(client, "CG.READ", KEYS, value)
        });
        self.count_warm(&format!("read-meta{label_suffix}"), |client| {
            let command = |id| format!("CG.READ {} META", key(id));
            each(client, KEYS, command, |reply| {
                is_hit(reply, value) && reply.items()[4].items().len() == tags
            })
        });
    }
}

fn cold_keys(pass: usize) -> Ids {
    KEYS.end * pass..KEYS.end * (pass + 1)
}

fn large_hits(client: &mut Client, value: &str) -> usize {
    hit(client, LARGE_KEYS, "", value)
}

fn no_module(counter: &mut Counter) {
    let value = &value(VALUE_BYTES);
    write(counter.client(), "SET", KEYS, &format!("{value} EX 3600"));
    let lock = LuaLock::load(counter.client());
    counter.count_warm("get", |client| read(client, "GET", KEYS, value));
    counter.count_fills("lua-fill", 1, |client, ids| {
        lock.miss_and_fill(client, ids, value)
    });
    counter.count_warm("lua-hit", |client| lock.hit(client, cold_keys(2), value));
    counter.count_warm("set", |client| write(client, "SET", KEYS, value));
    counter.count_large("get", ("SET", "EX 3600"), |client, value| {
        read(client, "GET", LARGE_KEYS, value)
    });
}

/// Few reads, on a server that has had no others. The hot-key tracker samples more of those.
fn short_keys(counter: &mut Counter) {
    let value = &value(VALUE_BYTES);
    let (label, command) = match counter.has_command("CG.READ") {
        true => ("read-short", "CG.READ"),
        false => ("get-short", "GET"),
    };
    if command == "CG.READ" {
        counter.set_filter("no");
        counter.client().ok("CG.POLICY SET k: STALE 1m");
    }
    let set = |id| format!("SET k:{id} {value} EX 3600");
    each(counter.client(), SHORT_KEYS, set, |reply| *reply == "OK");
    counter.count_warm(label, |client| {
        let read = |id| format!("{command} k:{id}");
        each(client, SHORT_KEYS, read, |reply| *reply == value.as_str())
    });
}

/// With the command filter, which the other counts leave off.
fn plain(counter: &mut Counter) {
    if !counter.set_filter("yes") {
        return;
    }
    let value = &value(VALUE_BYTES);
    let get = |client: &mut Client| read(client, "GET", KEYS, value);
    let set = |client: &mut Client| write(client, "SET", KEYS, &format!("{value} EX 3600"));
    workload::set_policies(counter.client(), POLICIES);
    workload::use_the_filter_elsewhere(counter.client());
    set(counter.client());
    counter.count_warm("get-other", get);
    counter.count_warm("read-filter", |client| read(client, "CG.READ", KEYS, value));
    counter.count_warm("set-filter", |client| write(client, "SET", KEYS, value));
    counter.client().ok("CG.POLICY SET product: PLAIN yes");
    counter.count_warm("set-plain", set);
    counter.count_warm("get-plain", get);
}

fn untagged(counter: &mut Counter) {
    counter.set_filter("no");
    let value = &value(VALUE_BYTES);
    let policies = counter.count("policies", |client| {
        workload::set_policies(client, POLICIES);
        POLICIES
    });
    assert!(policies.allocations > 0.0, "the profile hides allocations");
    miss_and_fill(counter.client(), KEYS, value);
    for (label, options) in [
        ("hit", ""),
        ("hit-wait", "WAIT 1000"),
        ("hit-bound", "BOUND"),
    ] {
        counter.count_warm(label, |client| hit(client, KEYS, options, value));
    }
    counter.count_warm("peek", |client| read(client, "CG.PEEK", KEYS, value));
    if counter.has_command("CG.READ") {
        counter.count_read_only("", value, 0);
    }
    counter.count_fills("fill", 1, |client, ids| miss_and_fill(client, ids, value));
    counter.count_warm("set-module", |client| write(client, "SET", KEYS, value));
    let other = cold_keys(3).start;
    workload::open_flights(counter.client(), other..other + 1);
    counter.count_warm("set-in-flight", |client| write(client, "SET", KEYS, value));
    counter.count_large("hit", ("SET", "EX 3600"), large_hits);
    counter.client().ok("CG.POLICY SET product: MARKERS no");
    let fill = |client: &mut Client, ids| miss_and_fill(client, ids, value);
    counter.count_fills("fill-no-markers", 4, fill);
}

fn tagged(counter: &mut Counter) {
    if !counter.has_command("CG.INVALIDATE") {
        return;
    }
    counter.set_filter("no");
    let value = &value(VALUE_BYTES);
    // One of a value's tags is its own, and it shares the others with every value.
    let fill = |client: &mut Client, ids, shared| {
        miss_and_fill_with(client, ids, |id| {
            format!("{value} {}", workload::tags(shared, Some(id)))
        })
    };
    workload::set_policies(counter.client(), POLICIES);
    fill(counter.client(), KEYS, 9);
    counter.count_warm("hit-tags", |client| hit(client, KEYS, "", value));
    counter.count_read_only("-tags", value, 10);
    invalidate_another_tag(counter.client(), value);
    counter.count("hit-tags-again", |client| hit(client, KEYS, "", value));
    counter.count_fills("fill-tags", 1, |client, ids| fill(client, ids, 9));
    counter.count_fills("fill-tag", 3, |client, ids| fill(client, ids, 0));
    counter.count_large("hit-tag", ("CG.SET", "TAGS large"), large_hits);
}

/// Shows whether a hit is cheap only for as long as nothing has been invalidated.
fn invalidate_another_tag(client: &mut Client, value: &str) {
    client.ok("CG.SET other value TAGS other");
    client.ok("CG.INVALIDATE TAGS other");
    wait_until("the sweep deletes the value", || {
        client.call("DBSIZE") == KEYS.len() as i64
    });
    // The sweep may have keys left to look at, and its instructions are not the hits'.
    thread::sleep(Duration::from_secs(2));
    // After a pause the hot-key tracker samples every read, until it has seen that they are many.
    let first_key = |_| format!("CG.GET {}", key(0));
    each(client, 0..2 * KEYS.end, first_key, |reply| {
        is_hit(reply, value)
    });
}
