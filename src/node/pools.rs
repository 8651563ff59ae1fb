//! A node's part in the pools of its cluster: its share, and the places that it lends and borrows.

use super::Host;
use super::events::slot_owners;
use crate::engine::cluster::NodeId;
use crate::engine::time::Ms;

/// Which primaries serve slots is asked at each cron of the default `hz`. It takes tens of
/// microseconds.
const CHECK_INTERVAL: Ms = 90;

/// Works out this node's share of the pools, and asks for the places that it lacks. It does nothing
/// unless it is in a cluster and there are pools.
pub fn update(host: &impl Host) {
    host.node().next_pool_check = host.mono() + CHECK_INTERVAL;
    if !host.engine().shares_pools() {
        return;
    }
    let (mut owners, myself) = (slot_owners(host), host.my_id());
    let share = owners.share_of(&myself);
    owners.ids.retain(|owner| *owner != myself);
    let asks = host.engine().update_pools(host.now(), share, &owners.ids);
    asks.iter().for_each(|(to, payload)| host.send(to, payload));
}

/// A payload from the cluster bus, which may be about pools.
pub(super) fn receive(host: &impl Host, from: NodeId, payload: &[u8]) {
    let answer = host.engine().receive_for_pools(host.now(), from, payload);
    if let Some(answer) = answer {
        host.send(&from, &answer);
    }
}
