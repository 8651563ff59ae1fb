"""Work that is not measured, so that a runtime has compiled its code before the benchmark."""

import functools
from time import monotonic

from .timed import LOCAL_BYTES, PROCESSES, Traces, crowds
from .world import World


async def warm_compilers(shared, seconds):
    """Half of the time is with a local level. Its guards and servers are gone afterwards."""
    if seconds <= 0:
        return
    with Traces("compile", 2000) as traces:
        for size in 0, LOCAL_BYTES:
            work = functools.partial(_work, traces=traces, local_bytes=size, seconds=seconds / 2)
            await World(shared, "single", {}).run(work)


async def _work(t, traces, local_bytes, seconds):
    server, end = t.primary(), monotonic() + seconds
    guards = [await t.guard(n, local_bytes=local_bytes) for n in range(PROCESSES)]
    while monotonic() < end:
        await server.call("FLUSHALL")
        for _ in "cold", "warm":
            await traces.replay(server, guards, 1)
        await crowds(guards, [t.key(f"crowd-{monotonic()}")])
