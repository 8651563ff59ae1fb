//! What the server knows of its cluster, and the bus between the nodes.

use std::ffi::c_char;
use std::{ptr, slice};

use redis_module::raw::{self, RedisModuleCtx};

use super::{Context, Hooks, OK};
use crate::engine::cluster::{ClusterNode, NodeId};

/// A module has an id of its own on the bus only if its name has nine letters. Ours is shared with
/// other modules, so the type is an unusual one.
const MESSAGE_TYPE: u8 = 167;

impl Context {
    /// Does nothing outside a cluster.
    pub(super) fn listen_to_cluster(&self) {
        // SAFETY: the context is live, and the callback has the type that the API declares.
        unsafe {
            api!(RedisModule_RegisterClusterMessageReceiver)(self.0, MESSAGE_TYPE, Some(on_message))
        };
    }

    /// Only queues it. A node that is unknown or has no link is skipped in silence.
    pub fn send_cluster_message(&self, to: &NodeId, payload: &[u8]) {
        let len = payload
            .len()
            .try_into()
            .expect("a payload is a few megabytes at most");
        // SAFETY: the context is live, the id ends in a NUL, and the server copies that many bytes.
        unsafe {
            let send = api!(RedisModule_SendClusterMessage);
            send(
                self.0,
                terminated(to).as_ptr().cast(),
                MESSAGE_TYPE,
                payload.as_ptr().cast(),
                len,
            )
        };
    }

    /// Panics outside a cluster.
    pub fn my_cluster_id(&self) -> NodeId {
        // SAFETY: the server gives null, or its own 40 bytes, which need not end in a NUL.
        let id = unsafe { api!(RedisModule_GetMyClusterID)().cast::<NodeId>().as_ref() };
        *id.expect("the server is in a cluster")
    }

    /// The text of `CLUSTER NODES`, the only source for slots that every server has. `None` if the
    /// command has been renamed.
    pub fn cluster_nodes_text(&self) -> Option<Vec<u8>> {
        let reply = self.ask(c"CLUSTER", &[b"NODES"])?;
        reply.whole().text().map(<[u8]>::to_vec)
    }

    /// Every node that has an address, this one included.
    pub fn cluster_nodes(&self) -> Vec<ClusterNode> {
        let mut count = 0;
        // SAFETY: the list has `count` ids of 40 bytes each, and is freed once they are copied.
        let ids: Vec<NodeId> = unsafe {
            let list = api!(RedisModule_GetClusterNodesList)(self.0, &mut count);
            if list.is_null() {
                return Vec::new();
            }
            let ids = (0..count)
                .map(|n| *(*list.add(n)).cast::<NodeId>())
                .collect();
            api!(RedisModule_FreeClusterNodesList)(list);
            ids
        };
        let describe = |id: NodeId| {
            let (mut flags, mut follows, null) = (0, [0u8; 40], ptr::null_mut());
            // SAFETY: the id ends in a NUL, and the server skips each result that is given as null.
            // It writes 40 bytes for the primary, which are zeros if there is none.
            let status = unsafe {
                let info = api!(RedisModule_GetClusterNodeInfo);
                info(
                    self.0,
                    terminated(&id).as_ptr().cast(),
                    null,
                    follows.as_mut_ptr().cast(),
                    null.cast(),
                    &mut flags,
                )
            };
            let has = |flag| flags as u32 & flag != 0;
            (status == OK).then_some(ClusterNode {
                id,
                primary: has(raw::REDISMODULE_NODE_MASTER),
                follows: (follows[0] != 0).then_some(follows),
                suspected: has(raw::REDISMODULE_NODE_PFAIL),
                failed: has(raw::REDISMODULE_NODE_FAIL),
            })
        };
        ids.into_iter().filter_map(describe).collect()
    }
}

unsafe extern "C" fn on_message(
    ctx: *mut RedisModuleCtx,
    from: *const c_char,
    _: u8,
    payload: *const u8,
    len: u32,
) {
    let ctx = Context(ctx);
    // SAFETY: an id has 40 bytes, and the payload has `len`, which the server has checked against
    // its packet. Both are live during the callback.
    ctx.callback(|| unsafe {
        let payload = slice::from_raw_parts(payload, len as usize);
        ctx.on_cluster_message(*from.cast::<NodeId>(), payload);
    });
}

/// The server measures an id with `strlen`.
fn terminated(id: &NodeId) -> [u8; 41] {
    let mut text = [0; 41];
    text[..40].copy_from_slice(id);
    text
}
