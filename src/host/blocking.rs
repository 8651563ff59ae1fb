//! Parking a client, and letting it go.
//!
//! Clients are blocked with no timeout and woken by our own timer: the server's timeouts are up to
//! 100 ms late, and on Redis 7.0 one that coincides with a wake-up loses the reply.

use std::ffi::{c_int, c_void};
use std::ptr;

use redis_module::raw::{RedisModuleBlockedClient, RedisModuleCtx, RedisModuleString};

use super::guard::guard;
use super::{Context, OK};

/// How the server ends a wait without our asking. Each must drop the client's [`Parked`].
pub trait WaitHooks {
    /// `CLIENT UNBLOCK`. This must reply.
    fn on_interrupt(&self, client: usize);
    /// The client has gone, or has been sent an error.
    fn on_abandon(&self, client: usize);
}

/// A blocked client. The server keeps its record until this is woken or dropped.
pub struct Parked(*mut RedisModuleBlockedClient);

type Reply = Box<dyn Fn(&Context)>;

impl Context {
    /// Blocks the calling client in place of a reply. Check [`Self::may_block`] first.
    pub fn park(&self) -> Parked {
        // SAFETY: the context is a command's, and the record is live until we unblock it.
        unsafe {
            let client = api!(RedisModule_BlockClient)(
                self.0,
                Some(on_wake),
                Some(on_interrupt),
                Some(free_reply),
                0,
            );
            api!(RedisModule_SetDisconnectCallback)(client, Some(on_disconnect));
            Parked(client)
        }
    }
}

impl Parked {
    pub fn id(&self) -> usize {
        self.0.addr()
    }

    /// `reply` runs before the server next sleeps, if the client is still there.
    pub fn wake(self, reply: impl Fn(&Context) + 'static) {
        let reply: *mut Reply = Box::into_raw(Box::new(Box::new(reply)));
        // SAFETY: the record is unblocked once, as `drop` does not run. The server hands `reply` to
        // `free_reply` in the end.
        unsafe {
            api!(RedisModule_UnblockClient)(std::mem::ManuallyDrop::new(self).0, reply.cast())
        };
    }
}

impl Drop for Parked {
    fn drop(&mut self) {
        // SAFETY: the record is live, and this is its only unblocking.
        unsafe { api!(RedisModule_UnblockClient)(self.0, ptr::null_mut()) };
    }
}

unsafe extern "C" fn on_wake(
    ctx: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    let ctx = Context(ctx);
    // SAFETY: the private data is null or the box that `wake` made, not yet freed.
    let reply = guard(|| unsafe {
        api!(RedisModule_GetBlockedClientPrivateData)(ctx.0)
            .cast::<Reply>()
            .as_ref()
    });
    guard(|| match reply.flatten() {
        Some(reply) => reply(&ctx),
        // Dropped while the client was still waiting, which only a panic brings about.
        None => ctx.reply_internal_error(),
    });
    OK
}

unsafe extern "C" fn free_reply(_: *mut RedisModuleCtx, reply: *mut c_void) {
    if !reply.is_null() {
        // SAFETY: the box that `wake` made, which the server hands back once.
        guard(|| drop(unsafe { Box::from_raw(reply.cast::<Reply>()) }));
    }
}

unsafe extern "C" fn on_interrupt(
    ctx: *mut RedisModuleCtx,
    _: *mut *mut RedisModuleString,
    _: c_int,
) -> c_int {
    let ctx = Context(ctx);
    ctx.run_command(|| {
        // SAFETY: the context is that of a blocked client's timeout.
        let client = unsafe { api!(RedisModule_GetBlockedClientHandle)(ctx.0) };
        ctx.on_interrupt(client.addr());
        Ok(())
    })
}

unsafe extern "C" fn on_disconnect(
    ctx: *mut RedisModuleCtx,
    client: *mut RedisModuleBlockedClient,
) {
    let ctx = Context(ctx);
    ctx.callback(|| ctx.on_abandon(client.addr()));
}
