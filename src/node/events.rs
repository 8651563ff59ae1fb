//! What a node does about the server's events.

use super::{Host, key_ref, pools, waiters};
use crate::engine::cluster::{NodeId, Owners, Slots};
use crate::engine::time::Ms;

/// Until a node has seen that it serves a slot, it refuses the writes there that give an `AGE`.
const SLOT_CHECK_INTERVAL: Ms = 490;

/// A string command has written the key. Every plain `SET` pays for this.
#[inline(always)]
pub fn string_written<H: Host>(host: &H, name: &H::Str) {
    let node = &mut *host.node();
    if node.engine.tracks_any_key() {
        let key = key_ref(host, name);
        if node.engine.tracks(key) {
            node.engine().key_written(key);
        }
    }
}

/// The key has been deleted, or its expiry has changed. A host need say so only once a client has
/// asked to keep a copy.
#[inline]
pub fn key_changed<H: Host>(host: &H, name: &H::Str) {
    let node = &mut *host.node();
    if node.engine.has_copies() {
        node.engine().drop_copies(key_ref(host, name));
    }
}

/// Housekeeping, a few times a second.
pub fn cron(host: &impl Host) {
    let now = host.now();
    let notices = {
        let mut node = host.node();
        node.parked.shrink();
        node.timer.stop_if_overdue(host);
        node.engine().tick(now)
    };
    notices.warnings.iter().for_each(|line| host.warn(line));
    notices
        .alerts
        .iter()
        .for_each(|json| host.raise_alert(json));
    look_for_freed_values(host);
    if host.node().next_pool_check <= now.mono {
        pools::update(host);
    }
    if host.node().next_slot_check <= now.mono && host.engine().in_cluster() {
        host.node().next_slot_check = now.mono + SLOT_CHECK_INTERVAL;
        if let Some(text) = host.cluster_nodes_text() {
            host.engine().set_slots(now.mono, Slots::own(&text));
        }
    }
}

pub(super) fn look_for_freed_values(host: &impl Host) {
    if host.has_freed_values() {
        host.engine().note_freed_values();
    }
}

/// A payload from the cluster bus. One that is damaged, or not ours, is ignored.
pub fn message_received(host: &impl Host, from: NodeId, payload: &[u8]) {
    host.engine().receive(from, payload);
    pools::receive(host, from, payload);
}

pub(super) fn slot_owners(host: &impl Host) -> Owners {
    match host.cluster_nodes_text() {
        Some(text) => Owners::parse(&text),
        None => Owners::guess(&host.cluster_nodes()),
    }
}

/// A panic may have left the flights inconsistent, so that readers would wait for ever.
pub fn recover_from_panic(host: &impl Host) {
    host.warn("dropping all flights after a panic: waiting readers are told to retry");
    host.engine().forget_flights();
    host.node().timer.forget();
    waiters::answer_all(host);
}
