"""What each program gains. A test runs it with no policy, and then with one."""

import pytest
from clients import ALL, CAN_WAIT, GO_ZERO, IOREDIS
from shops import PATIENT, Shop
from suite.database import row

READERS = 20
TTL_MS = 600_000
PRODUCTS = [str(n) for n in range(READERS)]


@pytest.mark.parametrize("client", CAN_WAIT)
async def test_a_crowd_on_a_cold_key_makes_one_query(shop: Shop) -> None:
    await shop.start(processes=2)
    assert await shop.crowd(["7"] * READERS) == [row("7")] * READERS
    assert shop.queries == (2 if shop.client.merges_reads else READERS)

    await shop.guard()
    assert await shop.crowd(["7"] * READERS) == [row("7")] * READERS
    assert shop.queries == 1


@pytest.mark.parametrize("client", [IOREDIS])
async def test_shared_connections_with_one_reader_each_make_one_query(shop: Shop) -> None:
    await shop.start(processes=3)
    await shop.crowd(["7"] * 3)
    assert shop.queries == 3

    await shop.guard()
    assert await shop.crowd(["7"] * 3) == [row("7")] * 3
    assert shop.queries == 1


@pytest.mark.parametrize("client", ALL)
async def test_a_delete_during_a_load_leaves_no_old_value(shop: Shop) -> None:
    await shop.start()
    await shop.delete_during_a_load("7")
    assert await shop.ask("7") == "old"

    await shop.guard("")
    await shop.delete_during_a_load("7")
    assert [await shop.ask("7") for _ in range(3)] == ["new"] * 3
    assert (shop.queries, await shop.stat("fills_refused")) == (2, 1)


@pytest.mark.parametrize("client", ALL)
async def test_one_reader_refreshes_early_while_the_others_get_the_value(shop: Shop) -> None:
    async def read_near_the_end() -> list[str]:
        shop.database.rows["7"] = "old"
        await shop.ask("7")
        await shop.server.call("PEXPIRE", shop.key(7), 100_000)
        shop.database.rows["7"] = "new"
        return await shop.crowd(["7"] * READERS)

    await shop.start(processes=2 if shop.client.merges_reads else 1)
    assert await read_near_the_end() == ["old"] * READERS
    assert await shop.server.call("PTTL", shop.key(7)) <= 100_000

    await shop.guard(f"{PATIENT} AHEAD 2m")
    assert set(await read_near_the_end()) == {"old", "new"}
    assert await shop.ask("7") == "new"
    assert (shop.queries, await shop.stat("refresh")) == (2, 1)
    assert await shop.server.call("PTTL", shop.key(7)) > TTL_MS / 2


@pytest.mark.parametrize("client", [client for client in ALL if client != GO_ZERO])
async def test_keys_that_are_set_together_expire_apart(shop: Shop) -> None:
    async def lives() -> list[int]:
        await shop.rows(shop.send(PRODUCTS))
        return [await shop.server.call("PTTL", shop.key(each)) for each in PRODUCTS]

    await shop.start()
    assert max(await lives()) <= TTL_MS

    await shop.guard()
    spread = await lives()
    assert TTL_MS * 1.03 < max(spread) <= TTL_MS * 1.1
    assert max(spread) - min(spread) > TTL_MS * 0.03


@pytest.mark.parametrize("client", [*CAN_WAIT, IOREDIS])
async def test_after_a_flush_the_ceiling_holds_for_readers_that_can_wait(shop: Shop) -> None:
    await shop.start()
    await shop.crowd(PRODUCTS)
    assert shop.database.peak == READERS

    await shop.guard(f"{PATIENT} MAXLOADS 4")
    assert await shop.crowd(PRODUCTS) == [row(each) for each in PRODUCTS]
    assert shop.queries == READERS
    if shop.client in CAN_WAIT:
        assert (shop.database.peak, await shop.stat("over_ceiling")) == (4, 0)
    else:
        assert shop.database.peak == 4 + await shop.stat("over_ceiling")
