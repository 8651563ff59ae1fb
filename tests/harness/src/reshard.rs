//! Moving slots between the primaries of a cluster.

use std::ops::RangeInclusive;

use crate::cluster::is_primary;
use crate::{Client, Cluster, Reply, Server, wait_until};

impl Cluster {
    /// Moves a slot a few keys at a time, as `redis-cli --cluster reshard` does.
    pub fn move_slot(&self, slot: u16, from: usize, to: usize) {
        self.move_slots(slot..=slot, from, to);
    }

    /// As [`Self::move_slot`], but takes each step for all the slots at once.
    pub fn move_slots(&self, slots: RangeInclusive<u16>, from: usize, to: usize) {
        let set_slots = |node: usize, state: &str, peer: usize| {
            set_slots(
                &self.nodes[node],
                slots.clone(),
                &format!("{state} {}", self.id(peer)),
            );
        };
        set_slots(to, "IMPORTING", from);
        set_slots(from, "MIGRATING", to);
        let mut source = self.nodes[from].client();
        let counts = slots
            .clone()
            .map(|slot| format!("CLUSTER COUNTKEYSINSLOT {slot}"));
        for (slot, count) in slots.clone().zip(source.pipeline(counts)) {
            if count != 0 {
                migrate_keys(&mut source, slot, self.nodes[to].port());
            }
        }
        let others = (0..self.nodes.len()).filter(|&node| node != from && node != to);
        for node in [to, from].into_iter().chain(others) {
            // A test may have killed one of the others.
            if let Ok(mut client) = Client::connect(self.nodes[node].port())
                && is_primary(&mut client)
            {
                set_slots(node, "NODE", to);
            }
        }
    }

    /// Moves a slot whole, and runs `meanwhile` once that has begun. Valkey has the source push
    /// the slot, and Redis has the target pull it.
    pub fn move_slot_atomically(
        &self,
        slot: u16,
        from: usize,
        to: usize,
        meanwhile: impl FnOnce(),
    ) {
        let (mut source, mut target) = (self.nodes[from].client(), self.nodes[to].client());
        if source
            .call("CLUSTER HELP")
            .to_string()
            .contains("MIGRATESLOTS")
        {
            let target = self.id(to);
            source.ok(format!(
                "CLUSTER MIGRATESLOTS SLOTSRANGE {slot} {slot} NODE {target}"
            ));
        } else {
            // It is refused while an earlier migration is being tidied away.
            wait_until("the migration begins", || {
                let task = target.call(format!("CLUSTER MIGRATION IMPORT {slot} {slot}"));
                matches!(task, Reply::Bulk(_))
            });
        }
        meanwhile();
        let port = self.nodes[to].port();
        wait_until("the slot has moved", || {
            [&mut source, &mut target]
                .into_iter()
                .all(|client| owner_port(client, slot) == Some(port))
        });
    }
}

/// Uses many connections, since Valkey holds each one up until its replicas have the command.
fn set_slots(node: &Server, slots: RangeInclusive<u16>, state: &str) {
    let slots: Vec<u16> = slots.collect();
    let mut clients: Vec<Client> = slots.iter().take(100).map(|_| node.client()).collect();
    for batch in slots.chunks(clients.len()) {
        for (client, slot) in clients.iter_mut().zip(batch) {
            client.send(format!("CLUSTER SETSLOT {slot} {state}"));
        }
        for (client, slot) in clients.iter_mut().zip(batch) {
            assert_eq!(client.read(), "OK", "CLUSTER SETSLOT {slot} {state}");
        }
    }
}

fn migrate_keys(source: &mut Client, slot: u16, port: u16) {
    let migrate = format!("MIGRATE 127.0.0.1 {port}  0 60000 KEYS");
    loop {
        let keys = source.call(format!("CLUSTER GETKEYSINSLOT {slot} 3"));
        if keys.items().is_empty() {
            return;
        }
        // Splitting at single spaces keeps the empty key argument that `KEYS` calls for.
        let mut args: Vec<&[u8]> = migrate.split(' ').map(str::as_bytes).collect();
        args.extend(keys.items().iter().map(Reply::bytes));
        let reply = source.call_args(&args);
        assert!(reply == "OK" || reply == "NOKEY", "MIGRATE: {reply}");
    }
}

/// The port of the primary that serves a slot, as far as this node knows.
fn owner_port(client: &mut Client, slot: u16) -> Option<u16> {
    let ranges = client.call("CLUSTER SLOTS");
    let mut ranges = ranges.items().iter().map(Reply::items);
    let range = ranges.find(|range| (range[0].int()..=range[1].int()).contains(&slot.into()))?;
    Some(range[2].items()[1].int() as u16)
}
