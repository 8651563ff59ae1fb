//! The real server as a node's [`Host`].

use std::cell::RefMut;

use super::state::state;
use super::{allow_list, read, store, watch};
use crate::engine::cluster::{ClusterNode, NodeId};
use crate::engine::time::{Clock, Ms};
use crate::engine::{KeyState, Woken, Write};
use crate::filter::Membership;
use crate::host::{Context, OpenKey, OwnedStr, Parked, Str, log_warning};
use crate::node::{self, ClientId, Host, Node, Response, TimerId};

impl node::OpenKey for OpenKey<'_> {
    #[inline(always)]
    fn state(&self) -> KeyState<'_> {
        OpenKey::state(self)
    }

    fn state_without_bytes(&self) -> KeyState<'static> {
        OpenKey::state_without_bytes(self)
    }
}

impl Host for Context {
    type Str = Str;
    type OwnedStr = OwnedStr;
    type Key<'a> = OpenKey<'a>;
    type Client = Parked;

    #[inline(always)]
    fn node(&self) -> RefMut<'_, Node<Parked>> {
        RefMut::map(state(self), |state| &mut state.node)
    }

    fn string(bytes: &[u8]) -> OwnedStr {
        OwnedStr::new(bytes)
    }

    #[inline(always)]
    fn db(&self) -> i32 {
        Context::db(self)
    }

    fn select_db(&self, db: i32) {
        Context::select_db(self, db);
    }

    #[inline(always)]
    fn read_key<'a>(&'a self, name: &'a Str) -> OpenKey<'a> {
        Context::read_key(self, name)
    }

    fn write_key<'a>(&'a self, name: &'a Str) -> OpenKey<'a> {
        Context::write_key(self, name)
    }

    fn apply(&self, key: OpenKey, name: &Str, write: Write, value: Option<&Str>) {
        store::apply(self, key, name, write, value);
    }

    fn memory_full(&self) -> bool {
        Context::memory_full(self)
    }

    fn writes_paused(&self) -> bool {
        Context::writes_paused(self)
    }

    fn look_up_id(&self, list: &[u8], id: &[u8]) -> Membership {
        allow_list::judge(self, &OwnedStr::new(list), id)
    }

    fn add_id(&self, list: &[u8], id: &[u8]) -> bool {
        allow_list::heal(self, &OwnedStr::new(list), id)
    }

    #[inline(always)]
    fn reply(&self, response: Response) {
        read::reply(self, response);
    }

    #[inline(always)]
    fn reply_value(&self, value: &[u8]) {
        self.reply_bulk(value);
    }

    fn may_block(&self) -> bool {
        Context::may_block(self)
    }

    fn park(&self) -> (ClientId, Parked) {
        let client = Context::park(self);
        (client.id(), client)
    }

    fn wake(&self, client: Parked, woken: Woken, meta: bool) {
        client.wake(move |ctx| read::reply(ctx, Response::of_waiter(ctx.mono(), &woken, meta)));
    }

    fn start_timer(&self, delay: Ms) -> TimerId {
        Context::start_timer(self, delay)
    }

    fn stop_timer(&self, timer: TimerId) {
        Context::stop_timer(self, timer);
    }

    fn my_id(&self) -> NodeId {
        self.my_cluster_id()
    }

    fn cluster_nodes(&self) -> Vec<ClusterNode> {
        Context::cluster_nodes(self)
    }

    fn cluster_nodes_text(&self) -> Option<Vec<u8>> {
        Context::cluster_nodes_text(self)
    }

    fn warn(&self, message: &str) {
        log_warning(message);
    }

    fn raise_alert(&self, json: &str) {
        watch::raise(self, json);
    }
}
