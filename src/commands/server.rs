//! The real server as a node's [`Host`].

use std::cell::RefMut;

use super::state::state;
use super::{allow_list, inbox, plain, read, store, tags, unconfirmed, watch};
use crate::engine::cluster::{ClusterNode, NodeId};
use crate::engine::inbox::Mail;
use crate::engine::plain::{PlainCaller, Waiting};
use crate::engine::tags::{Invalidation, TagSet};
use crate::engine::time::{Clock, Ms};
use crate::engine::{DoubtNews, KeyRef, KeyState, Woken, Write};
use crate::filter::Membership;
use crate::host::{Context, OpenKey, OwnedStr, Parked, Str, Tagged, log_warning};
use crate::node::tags::Unconfirmed;
use crate::node::{
    self, AllowLists, ClientId, Clients, Cluster, Content, Host, Keyspace, Log, Node, PlainReply,
    Replication, Response, Scans, Stored, TimerId, Timers,
};

#[inline(always)]
fn stored<'a>((state, tagged): (KeyState<'a>, Option<&'a Tagged>)) -> Stored<'a, Str> {
    Stored {
        state,
        tags: tagged.map(|tagged| &tagged.tags),
        shared: tagged.and_then(|tagged| tagged.value.as_deref()),
    }
}

impl node::OpenKey<Str> for OpenKey<'_> {
    #[inline(always)]
    fn stored(&self) -> Stored<'_, Str> {
        stored(self.state(true))
    }

    fn stored_without_bytes(&self) -> Stored<'_, Str> {
        stored(self.state(false))
    }
}

impl Host for Context {
    #[inline(always)]
    fn node(&self) -> RefMut<'_, Node<Parked>> {
        RefMut::map(state(self), |state| &mut state.node)
    }
}

impl Keyspace for Context {
    type Str = Str;
    type OwnedStr = OwnedStr;
    type Key<'a> = OpenKey<'a>;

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
        // Valkey tells of no change of expiry.
        if let Write::Expiry { .. } = write {
            node::events::key_changed(self, name);
        }
    }

    fn store_tagged(
        &self,
        key: OpenKey,
        name: &Str,
        value: Option<&Str>,
        tags: TagSet,
        expires_at: Option<Ms>,
    ) {
        store::store_tagged(self, key, name, (value, tags), expires_at);
    }

    fn memory_full(&self) -> bool {
        Context::memory_full(self)
    }
}

impl Scans for Context {
    fn scan_values(&self, restart: bool, visit: &mut dyn FnMut(KeyRef)) -> bool {
        Context::scan_values(self, restart, visit)
    }

    fn scan_tagged_values(&self) -> bool {
        Context::scan_tagged_values(self)
    }

    fn has_freed_values(&self) -> bool {
        Context::has_freed_values(self)
    }

    fn drop_freed_values(&self) {
        Context::drop_freed_values(self);
    }
}

impl AllowLists for Context {
    fn look_up_id(&self, list: &[u8], id: &[u8]) -> Membership {
        allow_list::look_up(self, &OwnedStr::new(list), id)
    }

    fn add_id(&self, list: &[u8], id: &[u8]) -> bool {
        allow_list::add_missing(self, &OwnedStr::new(list), id)
    }
}

impl Replication for Context {
    fn replicate_invalidation(&self, invalidation: &Invalidation, unix: Ms) {
        tags::replicate(self, invalidation, unix);
    }

    fn replicate_doubt(&self, news: &DoubtNews) {
        unconfirmed::replicate(self, news);
    }

    fn writes_paused(&self) -> bool {
        Context::writes_paused(self)
    }
}

impl Clients for Context {
    type Client = Parked;

    #[inline(always)]
    fn reply(&self, response: Response<Str>) {
        read::reply(self, response);
    }

    #[inline(always)]
    fn reply_value(&self, value: Content<Str>) {
        read::reply_content(self, value);
    }

    fn reply_plain(&self, reply: PlainReply<Str>) {
        plain::reply(self, reply);
    }

    fn reply_mail(&self, mail: &Mail) {
        inbox::reply_mail(self, mail);
    }

    fn reply_invalidated(&self, result: Result<(), Unconfirmed>) {
        tags::reply(self, result);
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

    fn wake_plain(&self, client: Parked, woken: Woken) {
        client.wake(move |ctx| plain::reply(ctx, PlainReply::of_waiter(&woken)));
    }

    fn wake_poll(&self, client: Parked, mail: Mail) {
        client.wake(move |ctx| inbox::reply_mail(ctx, &mail));
    }

    fn wake_invalidated(&self, client: Parked, result: Result<(), Unconfirmed>) {
        client.wake(move |ctx| tags::reply(ctx, result));
    }

    fn plain_caller(&self) -> PlainCaller {
        let uses_tracking = self.client_uses_tracking();
        PlainCaller {
            connection: self.client_id(),
            cannot_load: uses_tracking.is_none() || Context::writes_paused(self),
            caches_replies: uses_tracking != Some(false),
        }
    }

    fn senders(&self, waiting: Vec<Waiting>) -> Vec<Waiting> {
        plain::senders(self, waiting)
    }
}

impl Timers for Context {
    fn start_timer(&self, delay: Ms) -> TimerId {
        Context::start_timer(self, delay)
    }

    fn stop_timer(&self, timer: TimerId) {
        Context::stop_timer(self, timer);
    }
}

impl Cluster for Context {
    fn my_id(&self) -> NodeId {
        self.my_cluster_id()
    }

    fn cluster_nodes(&self) -> Vec<ClusterNode> {
        Context::cluster_nodes(self)
    }

    fn cluster_nodes_text(&self) -> Option<Vec<u8>> {
        Context::cluster_nodes_text(self)
    }

    fn send(&self, to: &NodeId, payload: &[u8]) {
        self.send_cluster_message(to, payload);
    }
}

impl Log for Context {
    fn warn(&self, message: &str) {
        log_warning(message);
    }

    fn raise_alert(&self, json: &str) {
        watch::raise(self, json);
    }
}
