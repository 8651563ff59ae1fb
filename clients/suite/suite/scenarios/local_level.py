"""What the local level keeps, and the writes that end it."""

import asyncio
import random

from ..connections import connections
from ..database import row
from ..driver import BY_HAND, unused
from ..local import (
    LOCAL,
    follows_writes,
    is_local,
    keep,
    local_hits,
    until_kept,
    until_reads,
)
from ..waiting import same, until
from ..world import EVERYWHERE, scenario


@scenario(*EVERYWHERE, short=True)
async def local_hits_send_nothing_and_count_as_hits_or_nulls(t):
    guard, key, empty, absent = await t.guard(**LOCAL), t.key("é 鍵"), *t.keys(2)
    values = {key: "".join(map(chr, range(256))), empty: "", absent: None}
    await t.policy("NULLTTL 4m")
    for each, value in values.items():
        await guard.set(each, value)

    async def asked():
        return len(await t.sent("CG.READ") + await t.sent("CG.GET"))

    async def all_local():
        sent, before = await asked(), await guard.stats()
        for each, value in values.items():
            same(await guard.get(each, unused), value)
        after = await guard.stats()
        same([after[name] - before[name] for name in ("hits", "nulls")], [2, 1])
        local = after["local_hits"] - before["local_hits"] == 3 and after["local_bytes"] > 256
        return local and await asked() == sent

    await until("three reads are local", all_local)
    await t.redis("SET", key, "new")
    await until_reads(guard, key, "new")


@scenario(*EVERYWHERE, short=True)
async def local_entries_end_with_any_write_from_another_process(t):
    guard, other, tag = await t.guard(**LOCAL), await t.guard(1), t.key("tag")
    writes = [
        (lambda key: t.redis("SET", key, "new"), lambda _: "new"),
        (lambda key: t.redis("DEL", key), row),
        (lambda key: t.redis("PEXPIRE", key, 1), row),
        (lambda key: other.set(key, None), lambda _: None),
        (lambda _: other.invalidate(tags=[tag]), row),
    ]
    for key, (write, wanted) in zip(t.keys(len(writes)), writes, strict=True):
        await keep(t, guard, key, "old", "TAGS", tag)
        await write(key)
        await until_reads(guard, key, wanted(key))


async def load_and_keep(t, guard, tag, value="loaded"):
    """Gives a key whose first read has loaded it, and whose second was a local hit."""

    async def kept():
        key = t.key(f"loaded{len(guard.calls)}")
        t.db.rows[key] = value
        same(await guard.get(key, tags=[tag]), value)
        del t.db.rows[key]
        return await is_local(guard, key, unused) and key

    return await until("what has been loaded is a local hit", kept)


@scenario(*EVERYWHERE, short=True)
async def the_local_level_keeps_what_it_has_loaded_until_any_write(t):
    guard, other, tag = await t.guard(**LOCAL), await t.guard(1), t.key("tag")
    await t.policy("NULLTTL 4m")
    for value in "loaded", None:
        key = await load_and_keep(t, guard, tag, value)
        same(await guard.get(key, unused), value)
        await other.set(key, "new")
        await until_reads(guard, key, "new")
    for write in lambda key: t.redis("DEL", key), lambda _: other.invalidate(tags=[tag]):
        await write(key := await load_and_keep(t, guard, tag))
        await until_reads(guard, key, row(key))
    for own_write in guard.invalidate, lambda _: guard.invalidate(tags=[tag]):
        await own_write(key := await load_and_keep(t, guard, tag))
        same(await guard.get(key), row(key))


@scenario(own={})
async def what_the_local_level_has_loaded_ends_with_reconfirm_and_swapdb(t):
    guard = await t.guard(**LOCAL)
    for command in ["CG.RECONFIRM"], ["SWAPDB", 0, 1]:
        key = await load_and_keep(t, guard, t.key("tag"))
        await t.primary().call(*command)
        await until_reads(guard, key, row(key))


@scenario("single", "cluster")
async def a_load_that_is_not_stored_is_not_kept(t):
    guard, key, tag = await t.guard(**LOCAL), *t.keys(2)
    await load_and_keep(t, guard, tag)
    reader = guard.get(key, BY_HAND)
    load = await reader.load()
    await t.redis("DEL", key)
    load.finish("old")
    same(await reader, "old")
    same(await guard.get(key), row(key))


@scenario("single", "cluster")
async def a_local_null_ends_when_its_row_is_admitted(t):
    guard, key = await t.guard(**LOCAL), t.key()
    await t.redis("CG.SETNULL", key, "EX", 290, "JITTER", 0)
    await until_kept(guard, key, None)
    await t.redis("CG.ADMIT", key)
    await until_reads(guard, key, row(key))


@scenario()
async def a_local_entry_ends_with_local_ttl(t):
    guard, key = await t.guard(**LOCAL | {"local_ttl_ms": 1500}), t.key()
    await keep(t, guard, key)
    await asyncio.sleep(1.55)
    assert not await is_local(guard, key, unused)


@scenario()
async def a_local_entry_ends_when_its_value_turns_stale_which_sends_no_invalidation(t):
    guard, key = await t.guard(**LOCAL), t.key()
    await t.policy("TTL 1h STALE 1h")
    # On a busy machine the value turns stale too soon, and is refreshed.
    t.db.rows[key] = "old"

    async def kept_for_its_last_moments():
        await guard.drain()
        await t.redis("SET", key, "old", "PX", 3_601_500)
        await until_reads(guard, key, "old")
        return await is_local(guard, key) and await t.redis("PTTL", key) <= 3_601_500

    await until("the value is kept", kept_for_its_last_moments)
    await asyncio.sleep(1.55)
    t.db.rows.clear()
    same(await guard.get(key), row(key))


@scenario("single", "cluster")
async def a_soft_invalidation_ends_a_local_entry_and_stale_values_are_not_kept(t):
    guard, by_key, by_tag, tag = await t.guard(**LOCAL), *t.keys(3)
    await t.policy("TTL 1h STALE 30m")
    await keep(t, guard, by_key)
    await t.redis("CG.DEL", by_key, "SOFT")
    await until_reads(guard, by_key, row(by_key))
    await keep(t, guard, by_tag, "old", "TAGS", tag)
    await t.primary().call("CG.INVALIDATE", "SOFT", "TAGS", tag)
    await until_reads(guard, by_tag, row(by_tag))

    await t.redis("SET", stale := t.key("stale"), "old", "EX", 600)
    status, _, token = await t.redis("CG.GET", stale)
    same(status, "refresh")
    for _ in range(3):
        assert not await is_local(guard, stale, unused)
    await t.redis("CG.RELEASE", stale, token)


@scenario("single", "cluster")
async def what_was_loaded_or_waited_for_ends_with_the_next_write(t):
    guard, loaded, awaited = await t.guard(**LOCAL), *t.keys(2)
    for key in t.key("warm"), loaded, awaited:
        await keep(t, guard, key)
    await guard.invalidate(loaded, awaited)
    same(await guard.get(loaded), row(loaded))
    await guard.drain()
    token = await t.lease(awaited)
    waiter = guard.get(awaited, unused)
    await t.until_waiters(awaited, 1)
    await t.redis("CG.FILL", awaited, token, "theirs")
    same(await waiter, "theirs")
    for key in loaded, awaited:
        await t.redis("SET", key, "new")
        await until_reads(guard, key, "new")


@scenario("single", "cluster")
async def reads_with_a_caller_or_a_signature_are_never_local(t):
    guard, key, signed = await t.guard(**LOCAL), t.key(), t.key("signed:1")
    await t.policy("SIGNED yes", "signed:")
    await t.everywhere("CG.BAN", t.key("scraper"), "1h")
    await keep(t, guard, key)
    assert not await is_local(guard, key, unused, caller="shopper")
    await guard.get(key, unused, caller=t.key("scraper")).fails("rejected")
    await guard.get_many([key], unused, caller=t.key("scraper")).fails("rejected")

    await t.redis("SET", signed, "secret")
    signature = await t.redis("CG.SIGN", signed)
    for _ in range(3):
        assert not await is_local(guard, signed, unused, signature=signature)
        page = guard.get_many([key, signed], unused, signatures={signed: signature})
        same(await page, {key: "old", signed: "secret"})
        await guard.get(signed, unused).fails("rejected")


@scenario("single", "cluster")
async def nested_reads_are_never_local(t):
    guard, part, whole, tag = await t.guard(**LOCAL), *t.keys(3)
    await keep(t, guard, part, "old", "TAGS", tag)
    outer = guard.get(whole, BY_HAND)
    load, before = await outer.load(), await local_hits(guard)
    same(await load.get(part, unused), "old")
    same(await load.get_many([part], unused), {part: "old"})
    same(await local_hits(guard), before)
    load.finish("built")
    same(await outer, "built")
    await guard.drain()
    same(await t.tags(whole), [tag])


@scenario(*EVERYWHERE)
async def a_page_mixes_local_hits_with_reads_and_one_load(t):
    guard, keys, cold = await t.guard(**LOCAL), t.keys(8), t.keys(2, "cold")
    page = dict.fromkeys(keys, "old")
    for key in keys:
        await t.redis("SET", key, "old")

    async def all_local():
        before = await local_hits(guard)
        same(await guard.get_many(keys, unused), page)
        return await local_hits(guard) == before + len(keys)

    await until("the whole page is local", all_local)
    same(await guard.get_many(keys + cold), page | {key: row(key) for key in cold})
    same(t.db.queries, [cold])
    await t.redis("SET", keys[3], "new")

    async def follows():
        return await guard.get_many(keys, unused) == page | {keys[3]: "new"}

    await until("the page has the new value", follows)


@scenario()
async def a_local_entry_that_does_not_decode_is_reloaded(t):
    guard, key = await t.guard(**LOCAL), t.key()
    await keep(t, guard, key, "bad bytes")
    same(await guard.get(key, codec="picky"), row(key))
    same(len(await guard.reported()), 1)
    await until_reads(guard, key, row(key))


@scenario("cluster")
async def local_entries_come_from_the_primary_though_the_client_reads_from_replicas(t):
    guard, key = await t.guard(replica_reads=True, **LOCAL), t.key_on(1)
    await t.redis("SET", key, "first")
    await t.servers.replicas[1].follow(t.primary(key))
    await follows_writes(t, guard, key)
    assert any("KEEP" in words for words in await t.sent("CG.READ"))


@scenario(own={})
async def the_local_level_turns_tracking_on_for_no_connection(t):
    await keep(t, await t.guard(**LOCAL), t.key())
    same([each for each in await connections(t.primary()) if "t" in each["flags"]], [])


@scenario(*EVERYWHERE)
async def under_random_writes_no_local_entry_survives_its_own_write_or_stays_old(t):
    guards = [await t.guard(process, **LOCAL) for process in range(3)]
    keys = t.keys(len(guards))
    for guard, key in zip(guards, keys, strict=True):
        await keep(t, guard, key, row(key), "TAGS", key)

    async def work(guard, own, choose):
        """Each key has one writer, which changes the row and then tells the cache."""
        for version in range(12):
            others = [guard.get(choose(keys), tags=keys) for _ in range(3)]
            t.db.rows[own] = value = f"version {version}"
            await choose(
                [
                    lambda value=value: guard.set(own, value, tags=[own]),
                    lambda: guard.invalidate(own),
                    lambda: guard.invalidate(tags=[own]),
                ]
            )()
            for _ in range(2):
                same(await guard.get(own, tags=[own]), value)
            await asyncio.gather(*others)

    choices = [random.Random(seed).choice for seed in range(len(guards))]
    await asyncio.gather(*map(work, guards, keys, choices))
    for guard in guards:
        for key in keys:
            await until_reads(guard, key, t.db.rows[key])


@scenario(own={})
async def the_local_level_stays_within_its_bytes_under_ten_times_as_many_keys(t):
    limit, value = 64_000, "v" * 2000
    guard, keys = await t.guard(**LOCAL | {"local_bytes": limit}), t.keys(10 * limit // len(value))
    await keep(t, guard, keys[0], value)
    await t.primary().call("MSET", *(word for key in keys for word in (key, value)))
    await t.redis("SET", huge := t.key("huge"), "v" * 2 * limit)

    async def within_the_limit():
        # Some caches evict a moment after they insert.
        return (await guard.stats())["local_bytes"] <= limit

    for _ in range(2):
        before = await local_hits(guard)
        same(await guard.get_many(keys, unused), dict.fromkeys(keys, value))
        assert await local_hits(guard) - before <= limit // len(value)
        same(len(await guard.get(huge, unused)), 2 * limit)
        await until("the level is within its bytes", within_the_limit)
