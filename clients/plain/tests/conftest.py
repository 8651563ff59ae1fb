import asyncio
from typing import cast

import pytest
from clients import Client
from shops import Shop


def pytest_make_parametrize_id(val: object) -> str | None:
    return val.name if isinstance(val, Client) else None


@pytest.fixture
def shop(client: Client) -> Shop:
    return Shop(client)


def pytest_pyfunc_call(pyfuncitem: pytest.Function) -> bool:
    """Every test is a coroutine that takes an open shop."""

    async def run(shop: Shop) -> None:
        await shop.open()
        try:
            await pyfuncitem.obj(shop)
        finally:
            await shop.close()

    asyncio.run(run(cast(Shop, pyfuncitem.funcargs["shop"])))
    return True
