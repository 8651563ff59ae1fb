"""go-zero stores * for an absent row, so the gate can answer for the database."""

import pytest
from clients import GO_ZERO
from shops import PATIENT, Shop
from suite.database import row

pytestmark = pytest.mark.parametrize("client", [GO_ZERO])

GATE = f"{PATIENT} ABSENT * NULLTTL 1m IDRULE int ALLOW ids:product"


async def guard_with_a_list(shop: Shop) -> None:
    await shop.guard(GATE)
    build = await shop.server.call("CG.BF.BEGIN", "ids:product", "BITMAP")
    await shop.server.call("CG.BF.BULKADD", "ids:product", "1\n2\n3")
    await shop.server.call("CG.BF.COMMIT", "ids:product", build)


async def test_unknown_ids_reach_neither_the_database_nor_the_memory(shop: Shop) -> None:
    unknown = [str(n) for n in range(-100, 0)] + [str(n) for n in range(100, 200)]
    shop.database.rows = dict.fromkeys(unknown)
    await shop.start()
    assert await shop.rows(shop.send(unknown)) == [""] * 200
    assert (shop.queries, await shop.server.call("DBSIZE")) == (200, 200)

    await guard_with_a_list(shop)
    assert await shop.rows(shop.send(unknown)) == [""] * 200
    assert (shop.queries, await shop.server.call("KEYS", shop.key("*"))) == (0, [])
    assert await shop.stat("reject") == 200
    assert await shop.ask("1") == row("1")


async def test_a_new_row_is_found_once_its_id_is_admitted(shop: Shop) -> None:
    await shop.start()
    await guard_with_a_list(shop)
    assert await shop.ask("4") == ""
    await shop.server.call("CG.ADMIT", shop.key(4))
    assert await shop.ask("4") == row("4")


async def test_a_crowd_on_a_deleted_row_makes_one_query(shop: Shop) -> None:
    shop.database.rows["2"] = None
    await shop.start(processes=2)
    await guard_with_a_list(shop)
    assert await shop.crowd(["2"] * 20) == [""] * 20
    assert shop.queries == 1
    assert await shop.server.call("GET", shop.key(2)) == "*"
    assert 0 < await shop.server.call("TTL", shop.key(2)) <= 60
