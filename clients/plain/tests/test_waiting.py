"""Waiting must pay: the module soon stops making readers wait where that gains nothing."""

import pytest
from clients import DJANGO_REDIS, GO_ZERO, IOREDIS, PHPREDIS, POOL_OF_4, REDIS_PY
from shops import Shop
from suite.database import row

# Seconds. Far longer than a busy machine's delays, so that only a whole wait takes this long.
STALL = 2
STALLING = f"PLAINWAIT {STALL}s LEASE 2m"
PRODUCTS = [str(n) for n in range(6)]


async def stalls(shop: Shop, readers: int = 1, action: str = "read") -> int:
    """Reads cold keys one after another, and gives how many of them took a whole wait."""
    count = 0
    for product in PRODUCTS:
        rows, seconds = await shop.timed([product] * readers, action)
        assert rows == [row(product)] * readers
        count += seconds >= STALL
    return count


async def assert_all_are_cached(shop: Shop) -> None:
    before = shop.queries
    assert await shop.rows(shop.send(PRODUCTS)) == [row(each) for each in PRODUCTS]
    assert shop.queries == before


@pytest.mark.parametrize("client", [REDIS_PY, DJANGO_REDIS])
async def test_readers_that_arrive_on_the_loaders_own_pooled_connection_wait(shop: Shop) -> None:
    await shop.start()
    await shop.guard()
    shop.database.hold()
    reads = []
    for _ in range(8):
        reads += shop.send(["7"])
        await shop.until_settled(reads)
    # The loader has no connection of its own. The other one is the test's.
    assert await shop.server.info("connected_clients") == 7 + 1
    shop.database.release()
    assert await shop.rows(reads) == [row("7")] * 8
    assert shop.queries == 1


@pytest.mark.parametrize("client", [IOREDIS])
async def test_a_shared_connection_is_let_go_when_it_sends_more(shop: Shop) -> None:
    await shop.start()
    await shop.guard()
    await shop.ask("warm")
    shop.database.hold()
    reads = shop.send(["7", "7"])
    await shop.until_settled(reads)
    reads += shop.send(["7"])
    assert await shop.ask("warm") == row("warm")

    # It is not made to wait again, although it now sends nothing more.
    reads += shop.send(["7"])
    await shop.until_settled(reads)
    assert (shop.database.running, await shop.stat("waiters")) == (4, 0)
    shop.database.release()
    assert await shop.rows(reads) == [row("7")] * 4

    await shop.server.call("CG.POLICY", "SET", shop.client.prefix, "AHEAD", "2m")
    await shop.server.call("PEXPIRE", shop.key(7), 100_000)
    shop.database.rows["7"] = "new"
    assert sorted(await shop.crowd(["7"] * 20)) == ["new"] + [row("7")] * 19
    assert await shop.ask("7") == "new"


@pytest.mark.parametrize("client", [IOREDIS])
async def test_a_shared_connection_never_waits_for_the_set_that_is_behind_it(shop: Shop) -> None:
    await shop.start()
    await shop.guard()
    assert await shop.crowd(["7"] * 2) == [row("7")] * 2
    assert await shop.stat("unleased") == 1


@pytest.mark.parametrize("client", [POOL_OF_4])
async def test_a_small_pool_with_many_threads_stalls_once(shop: Shop) -> None:
    await shop.start()
    await shop.guard(STALLING)
    shop.database.hold()
    reads = shop.send(["first"] * 20)
    await shop.until_settled(reads, 1 + 4)
    shop.database.release()
    assert await shop.rows(reads) == [row("first")] * 20
    assert await shop.stat("unleased") >= 4

    shop.database.seconds = 0.05
    assert await stalls(shop, readers=20) == 0
    await assert_all_are_cached(shop)


@pytest.mark.parametrize("client", [REDIS_PY, DJANGO_REDIS, IOREDIS, GO_ZERO, PHPREDIS])
async def test_a_reader_that_asks_twice_stalls_once_at_most(shop: Shop) -> None:
    await shop.start()
    await shop.guard(STALLING)
    assert await stalls(shop, action="read_twice") <= 1
    assert shop.queries == len(PRODUCTS)
    await assert_all_are_cached(shop)


@pytest.mark.parametrize("client", [REDIS_PY, IOREDIS, PHPREDIS])
async def test_real_keys_load_in_a_flood_of_ids_that_are_never_set(shop: Shop) -> None:
    await shop.start()
    await shop.guard(f"{STALLING} MAXLOADS 4")
    stalled = 0
    for product in PRODUCTS:
        junk = [f"junk-{product}-{n}" for n in range(8)]
        shop.database.rows |= dict.fromkeys(junk)
        rows, seconds = await shop.timed([*junk, product])
        assert rows == [""] * len(junk) + [row(product)]
        stalled += seconds >= STALL
    assert stalled <= 1
    await assert_all_are_cached(shop)


async def some_wait(shop: Shop, product: str, readers: int) -> bool:
    """Whether any reader is made to wait for a query that ends only after PLAINWAIT."""
    shop.database.hold()
    reads = shop.send([product] * readers)
    await shop.until_settled(reads)
    waited = await shop.stat("waiters") > 0
    await shop.database.until_running(readers)
    shop.database.release()
    assert await shop.rows(reads) == [row(product)] * readers
    return waited


@pytest.mark.parametrize("client", [REDIS_PY, PHPREDIS])
async def test_queries_that_outlast_the_wait_stall_once(shop: Shop) -> None:
    await shop.start()
    await shop.guard("PLAINWAIT 300ms")
    shop.database.seconds = 0.4
    assert sum([await some_wait(shop, product, 5) for product in PRODUCTS[:3]]) <= 1


@pytest.mark.parametrize("client", [REDIS_PY])
async def test_a_growing_pool_soon_stops_waiting_for_absent_rows(shop: Shop) -> None:
    await shop.start()
    await shop.guard(STALLING)
    shop.database.rows = dict.fromkeys(PRODUCTS)
    seconds = [(await shop.timed([PRODUCTS[n]] * (2 + 2 * n)))[1] for n in range(6)]
    # Two keys teach it. A wait on the loader's own connection looks like asking twice instead.
    assert sum(each >= STALL for each in seconds) <= 2 + 1
