"""The benchmark's rows that are timed inside the driver."""

import asyncio
import random

from .timed import (
    KEYS,
    LOCAL_BYTES,
    PROCESSES,
    ROW,
    Repeater,
    Traces,
    alternate,
    crowds,
    percentile,
)


async def server_hit(t):
    """a hit with no local level, beside the client's own GET"""
    return await _hit_beside_get(t, await t.guard())


async def server_hit_with_fallback(t):
    """the same hit with fallback_loads, where a silent server must be timed out"""
    return await _hit_beside_get(t, await t.guard(fallback_loads=4))


async def _hit_beside_get(t, guard):
    await t.redis("SET", key := t.key(), ROW)
    plain, hit = Repeater(guard, key, plain=True), Repeater(guard, key)
    await alternate([plain, hit], 140)
    ratio = hit.times(plain)
    figures = f"{ratio:.2f} times: {hit.median / 1000:.1f} µs, GET {plain.median / 1000:.1f} µs"
    return figures, "1.15 times", ratio <= 1.15


async def local_hit(t):
    """a local hit, beside the client's own GET"""
    guard, key = await t.guard(local_bytes=LOCAL_BYTES), t.key()
    await t.redis("SET", key, ROW)
    plain, hit = Repeater(guard, key, plain=True), Repeater(guard, key)
    await alternate([plain, hit], 60)
    ratio = plain.times(hit)
    figures = f"{ratio:.0f} times faster: {hit.median:.0f} ns, GET {plain.median / 1000:.1f} µs"
    met = "20 only" if 20 <= ratio < 100 else ratio >= 100
    return figures, "20 times; 100 in Go, Java and Rust", met


async def local_hits_of_two_readers(t):
    """local hits of one key, with one reader and with two"""
    guard, key = await t.guard(local_bytes=LOCAL_BYTES), t.key()
    await t.redis("SET", key, ROW)
    one, two = Repeater(guard, key), Repeater(guard, key, workers=2)
    await alternate([one, two], 60)
    ratio = one.times(two)
    figures = f"{ratio:.2f} times: {1e9 / one.median:,.0f} and {1e9 / two.median:,.0f} a second"
    return figures, "1.5 times, where the language runs two threads at once", ratio >= 1.5


async def crowd(t):
    """100 readers of one cold key in 4 processes, 12 times, timed inside the drivers"""
    guards = [await t.guard(process) for process in range(PROCESSES)]
    await crowds(guards, t.keys(4, "warm"))
    queries, delays = await crowds(guards, t.keys(12))
    p50, p99 = percentile(delays, 0.5), percentile(delays, 0.99)
    figures = f"{queries:g} load a key, p50 {p50:.1f} ms, p99 {p99:.1f} ms"
    return figures, "1, p99 10 ms", queries == 1 and p99 < 10


async def skewed(t):
    """Zipf 0.99 over a million stored keys, 1% writes, 4 processes of 8 readers, 1 ms loads"""
    server, figures, rates = t.primary(), [], []
    with Traces("key", 200_001) as warm_up, Traces("key", 200_000) as traces:
        for name, local_bytes in ("without a local level", 0), ("with", LOCAL_BYTES):
            await server.call("DEBUG", "POPULATE", KEYS, "key", len(ROW))
            guards = [await t.guard(n, local_bytes=local_bytes) for n in range(PROCESSES)]
            await warm_up.replay(server, guards, 4)
            total = await traces.replay(server, guards, 4)
            await asyncio.gather(*(guard.close() for guard in guards))
            rates.append(total["rate"])
            each = total["commands"] / total["reads"]
            figures.append(f"{name}: {total['rate']:,.0f} reads a second, {each:.2f} commands each")
    return "; ".join(figures), "faster with it", rates[1] > rates[0]


async def staleness(t):
    """how long a local level gives an old value, under random writes from 3 other processes"""
    reader, keys = await t.guard(local_bytes=LOCAL_BYTES), t.keys(12)
    writers, writes = [await t.guard(n) for n in range(1, PROCESSES)], []
    for key in keys:
        await t.redis("SET", key, 0)
    await reader.request("watch", keys=keys, duration_ms=1000)
    watching = reader.request("watch", keys=keys, duration_ms=5000)

    async def write(guard, own_keys):
        versions = dict.fromkeys(own_keys, 0)
        while not watching.done:
            key = random.choice(own_keys)
            await (call := guard.set(key, str(versions[key] + 1)))
            writes.append((key, str(versions[key]).encode().hex(), call))
            versions[key] += 1
            await asyncio.sleep(random.uniform(0, 0.02))

    await asyncio.gather(*(write(guard, keys[n::3]) for n, guard in enumerate(writers)))
    last_read = {(key, value): at / 1e6 for key, value, at in (await watching)["seen"]}
    old_for = [
        max(0, last_read[key, old] - call.returned) * 1000
        for key, old, call in writes
        if (key, old) in last_read
    ]
    stats = await reader.stats()
    figures = (
        f"after the write returned: p99 {percentile(old_for, 0.99):.2f} ms, at most "
        f"{max(old_for):.1f} ms, over {len(old_for)} writes. "
        f"{stats['local_hits'] / stats['hits']:.1%} of the reads were local"
    )
    return figures, "under local_ttl, 10 s", max(old_for) < 10_000


ROWS = (
    crowd,
    server_hit,
    server_hit_with_fallback,
    local_hit,
    local_hits_of_two_readers,
    skewed,
    staleness,
)
