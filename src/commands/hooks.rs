//! What the module does about the server's events.

use super::{bloom, followers, plain, watch};
use crate::engine::cluster::NodeId;
use crate::engine::tags::{Header, TagSet};
use crate::engine::time::Clock;
use crate::engine::{Databases, KeyRef, LinkDown};
use crate::host::{Callbacks, Context, Hooks, Info, Str, WaitHooks, distrust_lists};
use crate::node::{self, ClientId, Host, events, timer, waiters};

impl Callbacks for Context {
    #[inline(always)]
    fn after_callback(&self) {
        node::after_callback(self);
    }

    fn after_panic(&self) {
        events::recover_from_panic(self);
        bloom::resume_bulk(self);
    }
}

impl Hooks for Context {
    #[inline(always)]
    fn on_string_write(&self, key: &Str) {
        events::string_written(self, key);
    }

    fn on_key_change(&self, key: &Str) {
        events::key_changed(self, key);
    }

    fn on_databases_change(&self, databases: Databases) {
        self.engine().databases_changed(self.mono(), databases);
    }

    fn on_loading(&self, loading: bool) {
        self.engine().set_loading(self.now(), loading);
    }

    fn on_snapshot_loaded(&self) {
        self.engine().snapshot_loaded(self.mono());
    }

    fn on_databases_swapped(&self) {
        self.engine().databases_swapped();
    }

    fn on_tagged_load(&self, key: KeyRef, header: &Header) -> TagSet {
        self.engine().tag_payload(key, header)
    }

    fn on_tagged_copy(&self, to: KeyRef, tags: &TagSet) -> TagSet {
        self.engine().copy_tags(to, tags)
    }

    fn on_tagged_free(&self, tags: TagSet) {
        self.engine().drop_tags(tags);
    }

    fn on_cluster_message(&self, from: NodeId, payload: &[u8]) {
        events::message_received(self, from, payload);
    }

    /// Redis has ended every wait by now, but a Valkey cluster node has not.
    fn on_role_change(&self, primary: bool) {
        let mut engine = self.engine();
        engine.role_changed(self.mono(), primary);
        if primary && engine.promoted(self.mono()) {
            distrust_lists();
        }
    }

    fn on_link_up(&self) {
        self.engine().link_came_up();
    }

    fn on_link_down(&self, how: LinkDown) {
        self.engine().link_went_down(how);
    }

    fn on_data_copied(&self) {
        self.engine().data_copied();
        timer::request(self, true);
    }

    fn on_disconnect(&self, client_id: u64) {
        self.engine().connection_closed(self.mono(), client_id);
    }

    fn on_config_change(&self) {
        let bytes = self.max_memory();
        self.engine().set_max_memory(bytes);
    }

    fn on_cron(&self) {
        events::cron(self);
        self.engine()
            .watch_link(self.mono(), || self.replication_offset());
        plain::users::log_if_due(self);
    }

    fn on_timer(&self) {
        #[cfg(feature = "test-hooks")]
        super::test_hooks::panic_if_asked();
        timer::run(self, timer::SLICE_COST);
        bloom::run_bulk_slice(self);
        followers::repeat_if_due(self);
    }

    fn on_info(&self, info: &Info) {
        watch::info(self, info);
    }
}

impl WaitHooks for Context {
    fn on_interrupt(&self, client: ClientId) {
        if !bloom::interrupt_bulk(self, client) {
            waiters::interrupted(self, client);
        }
    }

    fn on_abandon(&self, client: ClientId) {
        bloom::abandon_bulk(self, client);
        waiters::abandoned(self, client);
    }
}
