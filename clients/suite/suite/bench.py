"""The benchmark: workloads through a library's driver, each beside its target.

In this file every time includes the driver's pipe, so a library is a little faster than its row.
"""

import asyncio
import itertools
import time

from . import bench_reads
from .connections import most_connections
from .database import row
from .proxy import Proxy
from .timed import percentile
from .waiting import until
from .world import World


async def warm_up(t, guard):
    """Opens connections, and lets a compiler see the paths that load, wait and hit."""
    t.db.seconds = 0.005
    for key in t.keys(40, f"warm-{guard.name}-"):
        await asyncio.gather(*(guard.get(key) for _ in range(25)))
    t.db.queries, t.db.peak, t.db.busy_seconds = [], 0, 0


async def fair_queue(t):
    """64 readers of cold keys, 50 ms loads, a ceiling of 4"""
    guard = await t.guard()
    await warm_up(t, guard)
    await t.ceiling(4)
    t.db.seconds, numbers, calls, began = 0.05, itertools.count(), [], time.time()

    async def reader():
        while time.time() < began + 10:
            calls.append(call := guard.get(t.key(next(numbers))))
            await call

    await asyncio.gather(*(reader() for _ in range(64)))
    slowest = max(call.seconds for call in calls)
    used = t.db.busy_seconds / (4 * (time.time() - began))
    figures = f"slowest {slowest:.2f} s, ceiling {used:.1%} used, at most {t.db.peak} queries"
    return figures, "1.6 s, 90%, 4", slowest <= 1.6 and used >= 0.9 and t.db.peak <= 4


async def one_key(t):
    """100 readers of one cold key in 4 processes, 30 times"""
    guards = [await t.guard(process) for process in range(4)]
    for guard in guards:
        await warm_up(t, guard)
    server, keys, delays, polls = t.primary(), t.keys(30), [], 0
    t.db.seconds = 0
    for key in keys:
        t.db.hold()
        calls = [guard.get(key) for guard in guards for _ in range(25)]
        await t.until_waiters(key, 99)
        await asyncio.sleep(0.05)
        before = await server.calls("CG.GET")
        await asyncio.sleep(0.25)
        polls += await server.calls("CG.GET") - before
        # Timed from the end of the query, which is a little before the fill.
        filled = time.time()
        t.db.release()
        while t.db.running:  # noqa: ASYNC110
            await asyncio.sleep(0)
        # The drivers note their own times. Reading their replies now would take a core from them.
        time.sleep(0.05)  # noqa: ASYNC251
        await asyncio.wait([call.reply for call in calls])
        assert set(await asyncio.gather(*calls)) == {row(key)}
        delays += [(call.returned - filled) * 1000 for call in calls]
    loads, p99 = len(t.db.queries) / len(keys), percentile(delays, 0.99)
    figures = f"{loads:g} load a key, p50 {percentile(delays, 0.5):.1f} ms, p99 {p99:.1f} ms"
    return (
        f"{figures}, {polls} asked again",
        "1, p99 10 ms, 0",
        loads == 1 and p99 < 10 and not polls,
    )


async def cold_start(t, **options):
    """Gives how many of 5,000 readers were answered, the seconds, and the most connections."""
    guard = await t.guard(**options)
    await t.ceiling(32)
    t.db.seconds, began = 0.005, time.time()
    replies = [guard.get(key).reply for key in t.keys(5000)]
    most = await most_connections(t.primary(), asyncio.wait(replies, timeout=60))
    answered = sum(reply.done() and "error" not in reply.result() for reply in replies)
    return answered, time.time() - began, most


async def many_keys(t):
    """5,000 readers of 5,000 cold keys in one process, 5 ms loads, a ceiling of 32"""
    answered, seconds, most = await cold_start(t)
    figures = f"{answered} answered in {seconds:.1f} s, {most} connections with the client's"
    return figures, "all", answered == 5000


async def own_connections(t):
    """the same with a client of one connection, so that all others are the guard's own"""
    answered, seconds, most = await cold_start(t, pool_size=1)
    figures = f"{answered} answered in {seconds:.1f} s, {most - 1} of its own"
    return figures, "all, 3", answered == 5000 and most - 1 <= 3


async def misses(t):
    """round trips for each miss in a run of 200, one after another"""
    async with Proxy(t.primary()) as proxy:
        guard, keys = await t.guard(port=proxy.port), t.keys(202)
        for key in keys[:2]:
            await guard.get(key)
        first = proxy.round_trips
        for key in keys[2:]:
            await guard.get(key)
        await guard.close()
    each = (proxy.round_trips - first) / 200
    return f"{each:.2f}, after {first} for the first two", "2", each <= 2


async def outage(t):
    """32 readers of 200 keys, 5 ms loads, fallback_loads 4, the primary killed for 10 s"""
    guard, server = await t.guard(fallback_loads=4), t.primary()
    await t.ceiling(4)
    t.db.seconds, keys, calls, stop = 0.005, itertools.cycle(t.keys(200)), [], asyncio.Event()

    async def reader():
        while not stop.is_set():
            calls.append(call := guard.get(next(keys), timeout_ms=10_000))
            await call.outcome()
            await asyncio.sleep(0.02)

    readers = asyncio.gather(*(reader() for _ in range(32)))
    await asyncio.sleep(3)
    server.kill()
    t.db.peak = 0
    await asyncio.sleep(10)
    peak = t.db.peak
    await server.restart()
    await t.ceiling(4)
    restarted = time.time()
    await until("the guard uses the server again", lambda: server.call("DBSIZE"))
    back = time.time() - restarted
    await asyncio.sleep(2)
    stop.set()
    await readers
    failed = sum("error" in call.reply.result() for call in calls)
    figures = (
        f"{failed} of {len(calls)} reads failed, at most {peak} queries while it was down, "
        f"slowest {max(call.seconds for call in calls):.2f} s, caching again after {back:.1f} s"
    )
    return figures, "0, 4", not failed and peak <= 4


ROWS = fair_queue, one_key, many_keys, own_connections, misses, outage, *bench_reads.ROWS


async def run(shared, chosen):
    """A missed target is shown, and is no failure: figures depend on the machine."""
    print("| workload | measured | target | met |\n| --- | --- | --- | --- |")
    for workload in chosen:
        world = World(shared, "single", {"config": ["enable-debug-command local"]})
        figures, target, met = await world.run(workload)
        met = {True: "yes", False: "NO"}.get(met, met)
        print(f"| {workload.__doc__} | {figures} | {target} | {met} |", flush=True)
    return True
