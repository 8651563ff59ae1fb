"""Each call on its own, and what a hit costs."""

from ..database import row
from ..driver import BY_HAND, broken, unused
from ..waiting import same, until
from ..world import EVERYWHERE, scenario


@scenario(*EVERYWHERE, "memory", short=True)
async def any_bytes_are_loaded_once_and_stored_as_they_are(t):
    guard, key = await t.guard(), t.key("é 鍵")
    t.db.rows[key] = value = "".join(map(chr, range(256)))
    same(await guard.get(key), value)
    same(await guard.get(key, unused), value)
    if t.servers:
        same(await t.redis("GET", key), value)


@scenario("single", "cluster", "memory", short=True)
async def an_absent_row_differs_from_an_empty_value_and_both_are_cached(t):
    guard, absent, empty = await t.guard(), t.key("absent"), t.key("empty")
    t.db.rows = {absent: None, empty: ""}
    for loader in None, unused:
        same(await guard.get(absent, loader), None)
        same(await guard.get(empty, loader), "")


@scenario(*EVERYWHERE)
async def a_hit_is_one_read_only_command(t):
    guard, key = await t.guard(), t.key()
    await t.redis("SET", key, "warm")
    same(await guard.get(key, unused), "warm")
    same(await t.sent("CG.READ"), [["CG.READ", t.prefix + key]])
    same(await t.sent("CG.GET"), [])


@scenario("cluster")
async def hits_go_to_a_replica_but_nested_reads_to_the_primary(t):
    guard, key = await t.guard(replica_reads=True), t.key_on(1)
    replica = t.servers.replicas[1]
    await t.redis("SET", key, "warm")
    await replica.follow(t.primary(key))
    # Some clients spread their reads over the primary too.
    for _ in range(24):
        same(await guard.get(key, unused), "warm")
    on_replica = len(await t.sent("CG.READ", [replica]))
    assert on_replica, "no hit went to the replica"

    outer = guard.get(t.key_on(2, "outer"), BY_HAND)
    load = await outer.load()
    for _ in range(12):
        same(await load.get(key, unused), "warm")
    same(await load.get_many([key], unused), {key: "warm"})
    load.finish("built")
    same(await outer, "built")
    same(len(await t.sent("CG.READ", [replica])), on_replica)


@scenario(own={"module": False}, short=True)
async def a_server_without_the_module_gets_a_message_that_says_so(t):
    for guard in await t.guard(), await t.guard(fallback_loads=2, breaker_timeout_ms=15_000):
        message = (await guard.get(t.key(), unused).fails("unsupported"))["message"]
        assert "CG.READ" in message and "module" in message, message


@scenario()
async def a_ttl_overrides_the_policy(t):
    guard, key = await t.guard(), t.key()
    await guard.get(key, ttl_ms=7_200_000)
    await guard.drain()
    assert 7000 < await t.redis("TTL", key) < 8000


@scenario()
async def a_bad_argument_sends_nothing(t):
    guard = await t.guard()
    await guard.get(t.key(), unused, tags=["t" * 513]).fails("other")
    await guard.set(t.key(), "v", tags=["t" * 513]).fails("other")
    same(await t.sent("CG.READ") + await t.sent("CG.GET") + await t.sent("CG.SET"), [])


@scenario("single", "cluster")
async def each_reader_is_judged_by_its_own_id_signature_and_caller(t):
    guard, key, junk = await t.guard(), t.key(1), t.key("x")
    await t.policy("IDRULE int SIGNED yes")
    await t.everywhere("CG.BAN", t.key("scraper"), "1h")
    signature = await t.redis("CG.SIGN", key)

    async def reason(key, **options):
        return (await guard.get(key, unused, **options).fails("rejected"))["reason"]

    same(await guard.get(key, signature=signature, caller="shopper"), row(key))
    same(await reason(key, signature=signature, caller=t.key("scraper")), "banned")
    same(await reason(key), "signature")
    same(await reason(junk, signature=await t.redis("CG.SIGN", junk)), "id")


@scenario("single", "cluster")
async def a_key_of_another_type_gives_the_servers_error(t):
    guard = await t.guard(fallback_loads=2, breaker_timeout_ms=15_000)
    await t.redis("RPUSH", t.key(), "item")
    assert "WRONGTYPE" in (await guard.get(t.key(), unused).fails("other"))["message"]


@scenario(*EVERYWHERE, "memory", short=True)
async def set_stores_a_value_or_a_null_and_invalidate_drops_them(t):
    guard, keys = await t.guard(), t.keys(6)
    for key in keys[1:]:
        await guard.set(key, "given", ttl_ms=7_200_000)
    await guard.set(keys[0], None)
    same(await guard.get(keys[0], unused), None)
    same(await guard.get(keys[1], unused), "given")
    if t.servers:
        assert 7000 < await t.redis("TTL", keys[1]) < 8000
    await guard.invalidate(*keys)
    for key in keys:
        same(await guard.get(key), row(key))


@scenario("single", "memory")
async def a_null_replaces_a_value_though_its_ttl_is_too_long_for_a_null(t):
    guard, key = await t.guard(), t.key()
    for value in ("given", None):
        await guard.set(key, value, ttl_ms=7_200_000)
        same(await guard.get(key, unused), value)


@scenario("single", "memory")
async def a_value_ends_with_its_ttl(t):
    guard, key = await t.guard(), t.key()
    await guard.set(key, "brief", ttl_ms=50)

    async def reloaded():
        return await guard.get(key) == row(key)

    await until("the value has expired", reloaded)


@scenario("single", "cluster", "memory")
async def a_load_that_began_before_an_invalidation_is_not_stored(t):
    guard, key = await t.guard(), t.key()
    early = guard.get(key, BY_HAND)
    load = await early.load()
    await guard.invalidate(key)
    load.finish("old")
    same(await early, "old")
    await guard.drain()
    same(await guard.get(key), row(key))


@scenario()
async def invalidate_can_be_soft_or_hold(t):
    guard, soft, held = await t.guard(), t.key("soft"), t.key("held")
    await t.policy("TTL 1h STALE 1m")
    await guard.set(soft, "old")
    await guard.invalidate(soft, soft=True)
    same(await t.redis("CG.PEEK", soft), "old")
    same(await guard.get(soft), row(soft))
    await t.until_holds(soft, row(soft))
    await guard.invalidate(held, hold_ms=120_000)
    await guard.get(held)
    await guard.drain()
    assert 0 < await t.redis("TTL", held) <= 180


@scenario("single", "sentinel")
async def admit_lets_a_new_row_past_the_allow_list(t):
    guard, key, ids = await t.guard(), t.key(7), t.prefix + t.key("ids")
    await t.policy(f"ALLOW {ids}")
    build = await t.primary().call("CG.BF.BEGIN", ids, "BITMAP")
    await t.primary().call("CG.BF.ADD", ids, 1)
    await t.primary().call("CG.BF.COMMIT", ids, build)
    same((await guard.get(key, unused).fails("rejected"))["reason"], "filter")
    same(await guard.get_many([key], unused), {key: None})
    await guard.admit(key)
    same(await guard.get(key), row(key))


@scenario("cluster", "memory")
async def admit_drops_a_cached_null(t):
    guard = await t.guard()
    for key in t.keys(4):
        await guard.set(key, None)
        await guard.admit(key)
        same(await guard.get(key), row(key))


@scenario(short=True)
async def stats_count_each_outcome(t):
    guard, key, absent, stale, bad = await t.guard(), *t.keys(4)
    await t.policy("BACKOFF 1m")
    await t.policy("IDRULE int", "id:")
    await t.stale(stale)
    t.db.rows[absent] = None
    _, _, token = await t.redis("CG.GET", stale)
    await guard.get(stale, unused)
    await t.redis("CG.RELEASE", stale, token)
    # A refresh that gives its reader the new value counts as a load.
    for each in key, key, key, absent, absent, stale:
        await guard.get(each)
        await guard.drain()
    await guard.get(t.key("id:x")).fails("rejected")
    await guard.get(bad, broken).fails("loader")
    await guard.drain()
    await guard.get(bad).fails("load_failed")
    await guard.drain()
    await guard.has_stats(hits=2, stale=1, nulls=1, loads=3, rejected=1, failed=1, refreshes=1)
    await guard.has_stats(load_errors=1, fallbacks=0, local_hits=0, deadlines=0, waits=0)
    await guard.has_stats(fills_refused=0, decode_errors=0)


@scenario(own={})
async def close_waits_for_a_background_refresh_and_leaves_no_connection(t):
    guard, key, busy = await t.guard(background_refresh=True), t.key(), t.key("busy")
    token = await t.lease(busy)
    waiter = guard.get(busy, unused)
    await t.until_waiters(busy, 1)
    await t.redis("CG.FILL", busy, token, "theirs")
    await waiter
    await guard.invalidate(tags=[t.key("tag")])

    await t.stale(key)
    load = await guard.get(key, BY_HAND).load()
    closing = guard.close()
    await t.redis("EXISTS", key)
    assert not closing.done
    load.finish("new")
    await closing
    same(await t.redis("GET", key), "new")

    async def alone():
        return await t.primary().info("connected_clients") == 1

    await until("only the suite is connected", alone)
