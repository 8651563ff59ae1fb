//! What a server knows of each node of its cluster.

use cacheguard::engine::cluster::{ClusterNode, NodeId};

#[derive(Debug, Clone, Copy)]
pub struct Member {
    pub node: ClusterNode,
    pub serves_slots: bool,
}

pub fn node_id(number: usize) -> NodeId {
    [b'0' + number as u8; 40]
}

impl Member {
    /// A healthy primary that serves slots.
    pub fn primary(number: usize) -> Self {
        Self {
            node: ClusterNode {
                id: node_id(number),
                primary: true,
                follows: None,
                suspected: false,
                failed: false,
            },
            serves_slots: true,
        }
    }

    pub fn replica(number: usize) -> Self {
        let mut member = Self::primary(number);
        (member.node.primary, member.serves_slots) = (false, false);
        member
    }

    /// Its line of `CLUSTER NODES`.
    pub(super) fn line(&self, is_myself: bool) -> Vec<u8> {
        let myself = if is_myself { "myself," } else { "" };
        let role = if self.node.primary { "master" } else { "slave" };
        let slots = if self.serves_slots { " 0-16383" } else { "" };
        let rest = format!(" :0@0 {myself}{role} - 0 0 1 connected{slots}\n");
        [&self.node.id, rest.as_bytes()].concat()
    }
}
