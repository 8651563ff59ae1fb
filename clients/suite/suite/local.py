"""Ways to watch a guard's local level.

On a busy machine a poll can be late, and the level is then emptied. So a scenario may demand
that a read is not local, but can only wait until one is.
"""

from .driver import unused
from .waiting import until

# Entries outlast the suite's patience, so only an invalidation can end them.
LOCAL = {"local_bytes": 1 << 20, "local_ttl_ms": 600_000}
# The 1.5 s for which a silent node is trusted, and time for a busy driver to take what had arrived.
SILENCE = 4


async def local_hits(guard):
    return (await guard.stats())["local_hits"]


async def is_local(guard, key, loader=None, **options):
    """Reads the key, and tells whether the local level answered."""
    before = await local_hits(guard)
    await guard.get(key, loader, **options)
    return await local_hits(guard) > before


async def until_kept(guard, key, value):
    async def kept():
        before = await local_hits(guard)
        return await guard.get(key, unused) == value and await local_hits(guard) > before

    await until(f"{key} is a local hit with {value!r}", kept)


async def keep(t, guard, key, value="old", *options):
    """Stores a value for an hour from outside the guard, and waits until the guard keeps it."""
    await t.redis("CG.SET", key, value, "EX", 3600, *options)
    await until_kept(guard, key, value)


async def until_reads(guard, key, value, *, despite_errors=False):
    async def reads():
        call = guard.get(key)
        return (not despite_errors or await call.outcome() == "ok") and await call == value

    await until(f"a read of {key} gives {value!r}", reads)


async def follows_writes(t, guard, key):
    """Checks that the key is kept, and that its server's invalidations arrive."""
    await keep(t, guard, key, "kept again")
    await t.redis("SET", key, "changed again")
    await until_reads(guard, key, "changed again")
