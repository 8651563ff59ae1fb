"""The benchmark: workloads through a library's driver, each beside its target.

In this file every time includes the driver's pipe, so a library is a little faster than its row.
"""

import asyncio
import itertools
import time

from . import bench_reads
from .database import row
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
        before = await server.calls("CG.GET")
        calls = [guard.get(key) for guard in guards for _ in range(25)]

        async def all_asked(before=before):
            return await server.calls("CG.GET") >= before + 104

        await until("every reader has asked", all_asked)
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
    return f"{figures}, {polls} polls", "1, p99 10 ms, 0", loads == 1 and p99 < 10 and not polls


async def many_keys(t):
    """5,000 readers of 5,000 cold keys in one process, 5 ms loads, a ceiling of 32"""
    guard, server = await t.guard(), t.primary()
    await t.ceiling(32)
    t.db.seconds, peak, began = 0.005, 0, time.time()
    calls = [guard.get(key) for key in t.keys(5000)]
    finished = asyncio.ensure_future(asyncio.wait([call.reply for call in calls], timeout=60))
    while not finished.done():
        # Less the suite's own.
        peak = max(peak, await server.info("connected_clients", "clients") - 1)
        await asyncio.sleep(0.01)
    answered = sum(call.done and "error" not in call.reply.result() for call in calls)
    figures = f"{answered} answered in {time.time() - began:.1f} s, at most {peak} connections"
    return figures, "all, under 200", answered == 5000 and peak < 200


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


ROWS = fair_queue, one_key, many_keys, outage, *bench_reads.ROWS


async def run(shared, chosen):
    """A missed target is shown, and is no failure: figures depend on the machine."""
    print("| workload | measured | target | met |\n| --- | --- | --- | --- |")
    for workload in chosen:
        world = World(shared, "single", {"config": ["enable-debug-command local"]})
        figures, target, met = await world.run(workload)
        met = {True: "yes", False: "NO"}.get(met, met)
        print(f"| {workload.__doc__} | {figures} | {target} | {met} |", flush=True)
    return True
