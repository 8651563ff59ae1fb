//! The commands that the sections have in common, sent in pipelines of a fixed depth.

use std::ops::Range;
use std::thread;
use std::time::Duration;

use cacheguard_harness::{Client, Reply, Server, wait_for};

const PIPELINE: usize = 64;
pub const VALUE_BYTES: usize = 200;

/// Keys are named for the ids in such a range.
pub type Ids = Range<usize>;

pub fn key(id: usize) -> String {
    format!("product:{}", 10_000_000 + id)
}

pub fn value(bytes: usize) -> String {
    "v".repeat(bytes)
}

pub fn shared_tag(index: usize) -> String {
    format!("category:{}", 1_000_000 + index)
}

pub fn own_tag(id: usize) -> String {
    format!("article:{}", 10_000_000 + id)
}

/// The `TAGS` option, with so many tags that every value has, and perhaps one for this id alone.
pub fn tags(shared: usize, own: Option<usize>) -> String {
    let names: Vec<String> = (0..shared)
        .map(shared_tag)
        .chain(own.map(own_tag))
        .collect();
    format!("TAGS {}", names.join(" "))
}

/// The policy that covers [`key`], and others up to a total of `count`, some of them with
/// prefixes that begin as it does.
pub fn set_policies(client: &mut Client, count: usize) {
    let families = ["user", "price", "product-list", "session", "profile"];
    let others = (1..count).map(|n| format!("{}:{n}:", families[n % families.len()]));
    let prefixes = others.chain(["product:".to_owned()]);
    let policies: Vec<String> = prefixes.map(|prefix| prefix + " TTL 1h STALE 1m").collect();
    let reply = client.call_args(&["CONFIG", "SET", "cacheguard.policies", &policies.join("; ")]);
    assert_eq!(reply, "OK");
}

pub fn batches(ids: Ids) -> impl Iterator<Item = Ids> {
    let end = ids.end;
    ids.step_by(PIPELINE)
        .map(move |first| first..end.min(first + PIPELINE))
}

/// Sends a command for each id, and gives their number.
#[track_caller]
pub fn each(
    client: &mut Client,
    ids: Ids,
    command: impl Fn(usize) -> String,
    expected: impl Fn(&Reply) -> bool,
) -> usize {
    for batch in batches(ids.clone()) {
        for reply in client.pipeline(batch.map(&command)) {
            assert!(expected(&reply), "unexpected reply: {reply}");
        }
    }
    ids.len()
}

/// For `SET` and its like: `rest` follows the key.
pub fn write(client: &mut Client, command: &str, ids: Ids, rest: &str) -> usize {
    each(
        client,
        ids,
        |id| format!("{command} {} {rest}", key(id)),
        |reply| *reply == "OK",
    )
}

/// Fills an empty server by `CG.SET`, with the options for each id, and gives the number of values.
pub fn set_values(client: &mut Client, ids: Ids, options: impl Fn(usize) -> String) -> usize {
    let value = value(VALUE_BYTES);
    let command = |id| format!("CG.SET {} {value} {}", key(id), options(id));
    let count = each(client, ids, command, |reply| *reply == "OK");
    // A write whose tags cannot be stored replies OK too.
    assert_eq!(client.call("DBSIZE"), count as i64);
    count
}

/// Gives the command filter a policy and a marker to compare each `GET` with.
pub fn use_the_filter_elsewhere(client: &mut Client) {
    client.ok("CG.POLICY SET page: PLAIN yes");
    client.ok("CG.SETNULL absent EX 300");
}

/// Waits for as long as the number of keys goes on falling.
pub fn wait_until_empty(client: &mut Client) {
    let mut keys = i64::MAX;
    while keys > 0 {
        keys = wait_for("more keys are deleted", || {
            // Asking without a pause would take the server's time from the deletions.
            thread::sleep(Duration::from_millis(5));
            Some(client.call("DBSIZE").int()).filter(|now| *now < keys)
        });
    }
}

/// For `GET`, `CG.READ` and `CG.PEEK`.
pub fn read(client: &mut Client, command: &str, ids: Ids, value: &str) -> usize {
    each(
        client,
        ids,
        |id| format!("{command} {}", key(id)),
        |reply| *reply == value,
    )
}

pub fn hit(client: &mut Client, ids: Ids, options: &str, value: &str) -> usize {
    let command = |id| format!("CG.GET {} {options}", key(id));
    each(client, ids, command, |reply| is_hit(reply, value))
}

pub fn is_hit(reply: &Reply, value: &str) -> bool {
    matches!(reply.items(), [status, found, ..] if *status == "hit" && *found == value)
}

/// Leaves a flight open on each key for the rest of the run.
pub fn open_flights(client: &mut Client, ids: Ids) -> usize {
    let command = |id| format!("CG.GET {} LEASE 3600000", key(id));
    each(client, ids, command, |reply| reply.items()[0] == "load")
}

/// Takes the lease on a cold key, and gives the command that fills it.
pub fn lease(client: &mut Client, id: usize, value: &str) -> String {
    let reply = client.call(format!("CG.GET {} LEASE 60000", key(id)));
    format!("CG.FILL {} {} {value}", key(id), reply.items()[2].text())
}

pub fn wait_command(id: usize) -> String {
    format!("CG.GET {} WAIT 60000", key(id))
}

/// Opens connections, each of which the server has accepted.
pub fn connect(server: &Server, count: usize) -> Vec<Client> {
    let mut clients = Vec::with_capacity(count);
    // More at a time would overflow the server's backlog.
    for batch in batches(0..count) {
        clients.extend(batch.map(|_| server.client()));
        assert_eq!(clients.last_mut().expect("a client").call("PING"), "PONG");
    }
    clients
}

/// A miss and its fill count as one.
pub fn miss_and_fill(client: &mut Client, ids: Ids, value: &str) -> usize {
    miss_and_fill_with(client, ids, |_| value.to_owned())
}

/// `rest` gives the value and the options of an id's fill.
pub fn miss_and_fill_with(client: &mut Client, ids: Ids, rest: impl Fn(usize) -> String) -> usize {
    for batch in batches(ids.clone()) {
        let leases = client.pipeline(batch.clone().map(|id| format!("CG.GET {}", key(id))));
        let token = |id: usize| leases[id - batch.start].items()[2].text();
        let fill = |id| format!("CG.FILL {} {} {}", key(id), token(id), rest(id));
        each(client, batch.clone(), fill, |reply| *reply == 1);
    }
    ids.len()
}
