//! `CG.INVALIDATE`, and the work that follows from it.

use std::rc::Rc;

use super::events::slot_owners;
use super::waiters::Wait;
use super::{Host, OpenKey, Stored, key_ref};
use crate::engine::cluster::{ClusterNode, NodeId};
use crate::engine::tags::{Header, Invalidation, Primaries, TagList};
use crate::engine::time::{Ms, Now};
use crate::engine::{Error, Key, KeyState, Marker, Write};

const SLOT_OWNERS_KEPT: Ms = 250;

/// The primaries that serve slots. Asking the server is slow, so the answer is reused for a short
/// time, but never once a node has changed its role or failed.
pub(super) struct SlotOwners {
    until: Ms,
    nodes: Vec<ClusterNode>,
    owners: Vec<NodeId>,
}

/// Why `CG.INVALIDATE` cannot say that it is done.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Unconfirmed {
    By(NodeId),
    /// Its wait was ended early.
    Interrupted,
}

/// `CG.INVALIDATE`. It replies, or parks the client.
pub fn invalidate(host: &impl Host, invalidation: Invalidation) {
    let is_alone = !host.engine().in_cluster() || {
        let myself = host.my_id();
        primaries(host).0.iter().all(|node| node.id == myself)
    };
    let (now, invalidation) = (host.now(), Rc::new(invalidation));
    let waiter = if is_alone {
        host.engine().invalidate(now, &invalidation);
        None
    } else {
        let waits = host.may_block();
        (host.engine()).invalidate_everywhere(now, invalidation.clone(), waits)
    };
    host.replicate_invalidation(&invalidation, now.unix);
    match waiter {
        Some(waiter) => super::waiters::park(host, waiter, Wait::Invalidation),
        None => host.reply_invalidated(Ok(())),
    }
}

/// `CG.MARKTAGS`: how an invalidation that was made at `unix` reaches replicas and the AOF.
pub fn mark_tags(host: &impl Host, invalidation: &Invalidation, unix: Ms) {
    let now = Now {
        unix: unix.min(host.unix()),
        ..host.now()
    };
    host.engine().mark_tags(now, invalidation);
    host.replicate_invalidation(invalidation, now.unix);
}

/// `CG.SETTAGGED`: how a tagged value reaches replicas, the AOF and the new owner of its slot. It is
/// `limited` if an ordinary client sends it.
pub fn set_tagged<H: Host>(
    host: &H,
    name: &H::Str,
    (header, value): (&Header, &H::Str),
    expires_at: Option<Ms>,
    limited: bool,
) -> Result<(), Error> {
    let (key, key_ref) = (host.write_key(name), key_ref(host, name));
    let tags = {
        let mut engine = host.engine();
        if limited {
            engine.check_tagged(host.now(), key_ref, header, expires_at)?;
        }
        engine.key_written(key_ref);
        engine.tag_arrival(key_ref, header)
    };
    let value = (!header.is_null).then_some(value);
    host.store_tagged(key, name, value, tags, expires_at);
    Ok(())
}

/// Makes a write. With tags, a value or a null becomes a tagged one.
#[inline]
pub(super) fn apply<H: Host>(
    host: &H,
    key: H::Key<'_>,
    name: &H::Str,
    write: Write,
    (value, tags): (Option<&H::Str>, &TagList),
) {
    // An untagged value is confirmed by its event, as after a plain `SET`.
    if matches!(write, Write::Marker { .. })
        || (matches!(write, Write::Value { .. }) && !tags.is_empty())
    {
        host.engine().confirm(key_ref(host, name));
    }
    let (null, expires_at) = match write {
        _ if tags.is_empty() => return host.apply(key, name, write, value),
        Write::Value { expires_at } => (None, expires_at),
        Write::Marker {
            marker: Marker::Null,
            account,
            expires_at,
        } => (Some(account), expires_at),
        _ => return host.apply(key, name, write, None),
    };
    let tags = host.engine().tag(key_ref(host, name), tags, null);
    host.store_tagged(key, name, value, tags, expires_at);
}

/// What a key holds for every command: an invalidated value is stale or missing.
#[inline]
pub(super) fn resolve<'a, H: Host>(
    host: &H,
    name: &H::Str,
    stored: Stored<'a, H::Str>,
) -> Stored<'a, H::Str> {
    let Some(tags) = stored.tags else {
        return stored;
    };
    let engine = host.engine();
    match engine.tagged_state(host.unix(), name.as_ref(), stored.state, tags.validity()) {
        KeyState::Missing => Stored::untagged(KeyState::Missing),
        state => Stored { state, ..stored },
    }
}

pub(super) fn advance_calls(host: &impl Host) {
    let primaries = primaries(host);
    host.engine().advance_calls(host.mono(), &primaries);
}

fn primaries(host: &impl Host) -> Primaries {
    let (now, nodes) = (host.mono(), host.cluster_nodes());
    let known = host.node().slot_owners.take();
    let known = known.filter(|known| now < known.until && known.nodes == nodes);
    let known = known.unwrap_or_else(|| SlotOwners {
        until: now + SLOT_OWNERS_KEPT,
        owners: slot_owners(host).ids,
        nodes,
    });
    let primaries = Primaries::of(&known.nodes, &known.owners);
    host.node().slot_owners = Some(known);
    primaries
}

pub(super) fn send(host: &impl Host, to: NodeId, payload: &[u8]) {
    if to == host.my_id() {
        host.engine().receive(to, payload);
    } else {
        host.send(&to, payload);
    }
}

/// Deletes an invalidated value, or cuts it to its stale window. Gives how many tags it had.
pub(super) fn sweep<H: Host>(host: &H, at: &Key, number: u64) -> usize {
    host.select_db(at.db);
    let name = H::string(&at.name);
    let key = host.write_key(&name);
    let stored = key.stored_without_bytes();
    let tags = stored.tags.map_or(0, |tags| tags.names().len());
    let found = (stored.state, stored.tags);
    let write = host.engine().sweep(host.now(), at.as_ref(), found, number);
    if let Some(write) = write {
        host.apply(key, &name, write, None);
    }
    tags
}
