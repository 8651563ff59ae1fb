//! Our memory comes from the server, so that `maxmemory` and `INFO memory` count it.

use std::alloc::{GlobalAlloc, Layout, System};

use redis_module::raw;

/// What the server's allocator guarantees under every `malloc` that it is built with.
const NATURAL_ALIGNMENT: usize = 8;

#[global_allocator]
static ALLOCATOR: ServerAllocator = ServerAllocator;

/// Gives null when memory runs out, where the server's plain `Alloc` would abort. Outside a
/// server, as in tests, it is the system's allocator.
struct ServerAllocator;

/// Allocates with `allocate`. A block that needs more than natural alignment is cut from a larger
/// one, whose address is kept just before it.
fn aligned(layout: Layout, allocate: impl FnOnce(usize) -> *mut u8) -> *mut u8 {
    if layout.align() <= NATURAL_ALIGNMENT {
        return allocate(layout.size());
    }
    let base = allocate(layout.size() + layout.align());
    if base.is_null() {
        return base;
    }
    // SAFETY: the offset is 8 to `align` bytes, so the address and the block both fit in what was
    // allocated, and both are aligned.
    unsafe {
        let block = base.add(layout.align() - base.addr() % layout.align());
        block.cast::<*mut u8>().sub(1).write(base);
        block
    }
}

// SAFETY: blocks have the size and alignment asked for. The API's pointers are set before the
// module first allocates and never change, so a block is freed by the allocator that made it. The
// server's allocator may be used from any thread.
unsafe impl GlobalAlloc for ServerAllocator {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: both allocators take any size that a valid layout can have.
        unsafe {
            match raw::RedisModule_TryAlloc {
                Some(try_alloc) => aligned(layout, |size| try_alloc(size).cast()),
                None => System.alloc(layout),
            }
        }
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as for `alloc`; the probe is freed once and never used.
        unsafe {
            let (Some(try_alloc), Some(calloc), Some(free)) = (
                raw::RedisModule_TryAlloc,
                raw::RedisModule_Calloc,
                raw::RedisModule_Free,
            ) else {
                return System.alloc_zeroed(layout);
            };
            aligned(layout, |size| {
                if let Some(try_calloc) = raw::RedisModule_TryCalloc {
                    return try_calloc(1, size).cast();
                }
                // Redis 7.0 has only the `calloc` that aborts, and zeroing a large filter by hand
                // would stall it. So find out first whether the memory is there.
                let probe = try_alloc(size);
                if probe.is_null() {
                    return probe.cast();
                }
                free(probe);
                calloc(1, size).cast()
            })
        }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller passes a block of ours with its layout, which tells how `aligned`
        // made it.
        unsafe {
            match raw::RedisModule_Free {
                Some(free) if layout.align() <= NATURAL_ALIGNMENT => free(block.cast()),
                Some(free) => free(block.cast::<*mut u8>().sub(1).read().cast()),
                None => System.dealloc(block, layout),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_is_aligned_wherever_malloc_puts_it() {
        let mut arena = [0u64; 64];
        for offset in 0..8 {
            let base: *mut u8 = arena[offset..].as_mut_ptr().cast();
            let mut asked = 0;
            let block = aligned(Layout::from_size_align(100, 64).unwrap(), |size| {
                asked = size;
                base
            });
            assert_eq!(block.addr() % 64, 0);
            assert!(block.addr() >= base.addr() + 8 && block.addr() + 100 <= base.addr() + asked);
        }
    }
}
