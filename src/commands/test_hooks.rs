//! `CG.TESTPANIC [TIMER]`, to test recovery on a real server. Only the feature `test-hooks` has it.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::host::{Access, Command, Context, Keys, Param, Refusal, Str, handler};
use crate::node::Host;

static IN_TIMER: AtomicBool = AtomicBool::new(false);

pub const COMMAND: Command = Command {
    name: "cg.testpanic",
    entry: handler!(test_panic),
    access: Access::Admin,
    arity: -1,
    keys: Keys::None,
    params: &[Param::keyword(c"TIMER").optional()],
    summary: c"Panics, now or in the timer.",
    complexity: c"O(1)",
};

fn test_panic(ctx: &Context, args: &[&Str]) -> Result<(), Refusal> {
    if args.len() == 1 {
        // As a real fault would, it panics while it holds the state and a key.
        let _held = (ctx.write_key(args[0]), ctx.node());
        panic!("asked for by CG.TESTPANIC");
    }
    IN_TIMER.store(true, Ordering::Relaxed);
    ctx.node().fire_timer(ctx);
    ctx.reply_ok();
    Ok(())
}

pub fn panic_if_asked() {
    assert!(
        !IN_TIMER.swap(false, Ordering::Relaxed),
        "asked for by CG.TESTPANIC"
    );
}
