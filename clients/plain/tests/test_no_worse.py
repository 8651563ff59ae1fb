"""Habits of real programs that a guard could make wrong or costly."""

import pytest
from clients import GET_OR_SET, PHPREDIS, REDIS_PY
from shops import Shop
from suite.database import row


async def queries_after_a_delete(shop: Shop, action: str = "read") -> int:
    await shop.ask("7", "delete")
    before = shop.queries
    for _ in range(8):
        assert await shop.ask("7", action) == shop.database.rows.get("7", row("7"))
    return shop.queries - before


@pytest.mark.parametrize("client", [REDIS_PY, PHPREDIS])
async def test_a_key_that_exists_can_be_read_when_it_is_due_for_a_refresh(shop: Shop) -> None:
    await shop.start()
    await shop.guard("AHEAD 2m")
    await shop.ask("7", "read_if_exists")
    await shop.server.call("PEXPIRE", shop.key(7), 100_000)
    assert [await shop.ask("7", "read_if_exists") for _ in range(3)] == [row("7")] * 3


@pytest.mark.parametrize("client", [PHPREDIS])
async def test_a_has_that_is_a_get_takes_the_early_refresh(shop: Shop) -> None:
    await shop.start()
    await shop.guard("AHEAD 2m")
    await shop.ask("7", "has_then_get")
    await shop.server.call("PEXPIRE", shop.key(7), 100_000)
    shop.database.rows["7"] = "new"
    assert [await shop.ask("7", "has_then_get") for _ in range(3)] == ["new"] * 3
    assert shop.queries == 2


@pytest.mark.parametrize("client", [REDIS_PY, PHPREDIS])
async def test_asking_twice_does_not_keep_a_key_out_after_deletes(shop: Shop) -> None:
    await shop.start()
    await shop.guard("")
    assert max([await queries_after_a_delete(shop, "read_twice") for _ in range(4)]) <= 2


@pytest.mark.parametrize("client", GET_OR_SET)
async def test_get_or_set_is_cached_as_before_after_a_set_that_was_not_kept(shop: Shop) -> None:
    await shop.start()
    await shop.guard()
    await shop.delete_during_a_load("7")
    assert await shop.stat("loads") == 0
    # For a moment, the closing GET of get_or_set counts as a reader that has yet to set the key.
    first, *later = [await queries_after_a_delete(shop) for _ in range(4)]
    assert first <= 2 and later == [1] * 3


@pytest.mark.parametrize("client", [REDIS_PY, PHPREDIS])
async def test_a_row_that_was_absent_is_cached_after_one_more_query_for_each_miss(
    shop: Shop,
) -> None:
    await shop.start()
    await shop.guard("")
    shop.database.rows["7"] = None
    assert [await shop.ask("7") for _ in range(3)] == [""] * 3
    shop.database.rows["7"] = "new"
    assert await queries_after_a_delete(shop) <= 1 + 3


@pytest.mark.parametrize("client", [REDIS_PY])
async def test_nobody_waits_for_the_set_of_a_row_that_was_absent_once_it_has_come(
    shop: Shop,
) -> None:
    await shop.start()
    await shop.guard("PLAINWAIT 2s")
    shop.database.rows["7"] = None
    assert await shop.ask("7") == ""
    shop.database.rows["7"] = "new"
    await shop.ask("7", "delete")
    assert await shop.ask("7") == "new"
    rows, seconds = await shop.timed(["7"])
    assert rows == ["new"]
    assert seconds < 2
