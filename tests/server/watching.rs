//! What operators see, and what they can do about it.

mod alerts;
mod callers;
mod hot_keys;
mod statistics;

use cacheguard_harness::{Client, Reply, Server, wait_until};

/// One command that reads each key so many times, so that no window or second ends in the middle.
fn reads(keys: &[(&[u8], usize)]) -> Vec<Vec<u8>> {
    let keys = keys.iter().flat_map(|(key, n)| vec![key.to_vec(); *n]);
    std::iter::once(b"CG.MGET".to_vec()).chain(keys).collect()
}

#[track_caller]
fn read_times(client: &mut Client, key: &str, times: usize) {
    let reply = client.call_args(&reads(&[(key.as_bytes(), times)]));
    assert_eq!(reply.items().len(), times);
}

/// The `[name, number]` pairs of `CG.HOT`, `CG.SUSPECTS` or `CG.BANS`.
#[track_caller]
fn ranking(reply: &Reply) -> Vec<(Vec<u8>, i64)> {
    let pair = |pair: &Reply| (pair.items()[0].bytes().to_vec(), pair.items()[1].int());
    reply.items().iter().map(pair).collect()
}

/// Asserts that `flood` leaves the server's memory about where it was.
#[track_caller]
fn expect_no_growth(server: &Server, flood: impl Fn(&mut Client, usize)) {
    // A first round lets the server make its own buffers and histograms.
    flood(&mut server.client(), 0);
    let mut observer = server.client();
    observer.info_int("used_memory");
    let before = observer.info_int("used_memory");
    (1..=20).for_each(|round| flood(&mut server.client(), round));
    wait_until("memory is back within 200 KB", || {
        observer.info_int("used_memory") < before + 200_000
    });
}
