"""The local level when invalidations are late or lost, and when keys change their server."""

import asyncio

from ..connections import kill_polls
from ..database import row
from ..driver import unused
from ..local import LOCAL, SILENCE, follows_writes, is_local, keep, local_hits, until_reads
from ..proxy import Proxy
from ..resp import HOST
from ..waiting import same, until
from ..world import scenario


async def held_read(t, proxy, guard, key):
    """Starts a read of "old" that the server has answered, and whose reply has not arrived."""
    await keep(t, guard, t.key("warm"))
    await t.redis("CG.SET", key, "old", "EX", 3600, "TAGS", key)
    proxy.hold_reply_to(key)
    reader = guard.get(key)
    await until("the server has answered", lambda: proxy.holding)
    return reader


@scenario(own={}, short=True)
async def an_invalidation_that_overtakes_its_reply_leaves_no_local_entry(t):
    async with Proxy(t.primary()) as proxy:
        guard = await t.guard(port=proxy.port, **LOCAL)
        for key, flush in zip(t.keys(3), [False, False, True], strict=True):
            reader = await held_read(t, proxy, guard, key)
            await (t.primary().call("FLUSHALL") if flush else t.redis("DEL", key))
            await asyncio.sleep(0.1)
            proxy.release()
            await reader
            await until_reads(guard, key, row(key))
        await guard.close()


@scenario(own={})
async def an_invalidation_that_overtakes_a_fills_reply_leaves_no_local_entry(t):
    async with Proxy(t.primary()) as proxy:
        guard, key = await t.guard(port=proxy.port, **LOCAL), t.key()
        await keep(t, guard, t.key("warm"))
        proxy.hold_reply_to(key, "CG.FILL")
        reader = guard.get(key)
        await until("the server has stored the row", lambda: proxy.holding)
        await t.redis("SET", key, "new")
        await asyncio.sleep(0.1)
        proxy.release()
        same(await reader, row(key))
        await guard.drain()
        await until_reads(guard, key, "new")
        await guard.close()


def own_writes(guard):
    """Each way in which a guard writes a key that is its own tag. The next read gives its row."""
    return [
        lambda key: guard.set(key, row(key)),
        guard.invalidate,
        guard.admit,
        lambda key: guard.invalidate(tags=[key]),
    ]


async def reads_its_row_before_the_release(proxy, guard, key):
    reader = guard.get(key)
    # A local hit comes at once. A read from the server may need the release.
    await asyncio.wait([reader.reply], timeout=0.1)
    proxy.release()
    same(await reader, row(key))


@scenario(own={}, short=True)
async def own_writes_end_local_entries_before_any_invalidation_arrives(t):
    async with Proxy(t.primary()) as proxy:
        guard = await t.guard(port=proxy.port, **LOCAL)
        for key, write in zip(t.keys(4), own_writes(guard), strict=True):
            await keep(t, guard, key, "old", "TAGS", key)
            proxy.hold_polls()
            await write(key)
            await reads_its_row_before_the_release(proxy, guard, key)
        await guard.close()


@scenario(own={})
async def an_own_write_that_overtakes_a_reply_leaves_no_local_entry(t):
    async with Proxy(t.primary()) as proxy:
        guard = await t.guard(port=proxy.port, **LOCAL)
        for key, write in zip(t.keys(4), own_writes(guard), strict=True):
            early = await held_read(t, proxy, guard, key)
            writing = write(key)
            # On a connection that they share, the write is behind the read.
            await asyncio.wait([writing.reply], timeout=1)
            if not writing.done:
                proxy.release()
            await writing
            await reads_its_row_before_the_release(proxy, guard, key)
            await early
            same(await guard.get(key), row(key))
        await guard.close()


@scenario(own={})
async def own_writes_that_fail_still_end_local_entries(t):
    guard, keys = await t.guard(**LOCAL), t.keys(4)
    for key in keys:
        await keep(t, guard, key, "old", "TAGS", key)
    await t.primary().call("CONFIG", "SET", "min-replicas-to-write", 9)
    for key, write in zip(keys, own_writes(guard), strict=True):
        await write(key).fails("other")
        assert not await is_local(guard, key, unused)
    await t.primary().call("CONFIG", "SET", "min-replicas-to-write", 0)


@scenario(own={})
async def local_entries_end_when_their_polling_connection_is_silent(t):
    async with Proxy(t.primary()) as proxy:
        guard, key = await t.guard(port=proxy.port, **LOCAL), t.key()
        await keep(t, guard, key)
        proxy.hold_polls()
        await t.redis("SET", key, "new")
        await asyncio.sleep(SILENCE)
        same(await guard.get(key, unused), "new")
        # The silent connections stay silent, so the guard must open others.
        await follows_writes(t, guard, key)
        await guard.close()


async def after_a_flush(t, guard, key):
    await keep(t, guard, key)
    await t.primary(key).call("FLUSHALL")
    await until_reads(guard, key, row(key))


async def after_a_lost_connection(t, guard, key):
    await keep(t, guard, key)
    await kill_polls(t.primary(key))
    await t.redis("SET", key, "new")
    await until_reads(guard, key, "new")


async def after_a_freeze(t, guard, key):
    await keep(t, guard, key)
    before = await local_hits(guard)
    t.primary(key).freeze()
    await asyncio.sleep(SILENCE)
    reader = guard.get(key, unused)
    await asyncio.wait([reader.reply], timeout=0.2)
    t.primary(key).thaw()
    await reader.outcome()
    same(await local_hits(guard), before)


@scenario("single", "sentinel", "cluster", own={})
async def local_entries_end_with_a_flush_a_lost_connection_or_a_frozen_server(t):
    guard, key = await t.guard(**LOCAL), t.key()
    for trouble in after_a_flush, after_a_lost_connection, after_a_freeze:
        await trouble(t, guard, key)
        await guard.drain()
    await follows_writes(t, guard, key)


@scenario(own={})
async def local_entries_end_when_their_primary_is_demoted(t):
    guard, key = await t.guard(**LOCAL), t.key()
    await keep(t, guard, key)
    # Its new primary never answers, so that nothing is flushed or written.
    async with await asyncio.start_server(lambda _, writer: writer.close(), HOST, 0) as mute:
        await t.primary().call("REPLICAOF", HOST, mute.sockets[0].getsockname()[1])

        async def asks_the_server():
            return not await is_local(guard, key, unused)

        await until("a read goes to the server", asks_the_server)
        await t.primary().call("REPLICAOF", "NO", "ONE")
    await follows_writes(t, guard, key)


async def follows_the_new_primary(t, guard, key):
    await t.redis("SET", key, "new")
    await until_reads(guard, key, "new", despite_errors=True)
    await follows_writes(t, guard, key)


@scenario("sentinel", own={})
async def the_local_level_follows_a_sentinels_failover(t):
    guard, key = await t.guard(**LOCAL), t.key()
    await keep(t, guard, key)
    await t.servers.fail_over()
    await follows_the_new_primary(t, guard, key)


@scenario("cluster", own={"replicas": True})
async def the_local_level_follows_a_reshard_and_a_failover(t):
    guard, servers = await t.guard(**LOCAL), t.servers
    for name, with_its_keys in ("migrated", True), ("taken", False):
        await keep(t, guard, key := t.key_on(0, name))
        await servers.move_slot(t.prefix + key, 1, with_its_keys=with_its_keys)
        await follows_the_new_primary(t, guard, key)
    await keep(t, guard, key := t.key_on(2))
    await servers.switch_over(2)
    await follows_the_new_primary(t, guard, key)


@scenario(own={})
async def close_ends_the_connections_of_the_local_level(t):
    guard = await t.guard(**LOCAL)
    await keep(t, guard, t.key())
    await guard.close()

    async def alone():
        return await t.primary().info("connected_clients") == 1

    await until("only the suite is connected", alone)
    # Longer than a poll, after which it might connect again.
    await asyncio.sleep(0.7)
    assert await alone()


@scenario(own={})
async def junk_ids_leave_nothing_in_the_server_and_evict_no_real_key(t):
    guard, server, real = await t.guard(**LOCAL), t.primary(), t.keys(1000, "1")
    await t.policy("IDRULE int")
    await server.call("MSET", *(word for key in real for word in (key, "real")))
    await keep(t, guard, real[0])
    room = await server.info("used_memory") + (3 << 20)
    await server.call("CONFIG", "SET", "maxmemory", room, "maxmemory-policy", "allkeys-lru")
    before = await server.info("cacheguard_tracking_bytes")
    # Twice as much as there is room for.
    junk = t.keys(3000, "x" * 2000)
    for key in junk[:100]:
        await guard.get(key, unused).fails("rejected")
    for first in range(100, len(junk), 50):
        page = junk[first : first + 50]
        same(await guard.get_many(page, unused), dict.fromkeys(page))
    assert await server.info("cacheguard_tracking_bytes") <= before + 2000
    same([await server.info("evicted_keys"), await server.call("DBSIZE")], [0, len(real)])
    await follows_writes(t, guard, real[1])
