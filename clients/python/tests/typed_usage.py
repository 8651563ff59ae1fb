"""Never run: mypy checks that an application sees these types."""

import pickle
from dataclasses import dataclass

import redis
import redis.asyncio
from typing_extensions import assert_type

import cacheguard
import cacheguard.asyncio


@dataclass
class Product:
    name: str


class Products:
    def dumps(self, value: Product, /) -> str:
        return value.name

    def loads(self, data: bytes, /) -> Product:
        return Product(data.decode())


def blocking(guard: cacheguard.CacheGuard) -> None:
    @guard.cached("product:{id}", codec=pickle)
    def product(id: int) -> Product | None: ...

    def load(key: str) -> Product | None: ...

    assert_type(cacheguard.CacheGuard(redis.Redis()), cacheguard.CacheGuard)
    assert_type(product(7), Product | None)
    assert_type(product.key(7), str)
    product.invalidate("7")  # type: ignore[arg-type]

    class Shop:
        @guard.cached("price:{id}")
        def price(self, id: int) -> int:
            return id

    assert_type(Shop().price(7), int)
    assert_type(guard.get_or_load("k", load, codec=cacheguard.json_of(Product)), Product | None)
    product("7")  # type: ignore[arg-type]
    assert_type(guard.get_or_load("k", lambda _: "text", ttl=1), bytes | None)
    guard.get_or_load("k", lambda _: "text", tll=1)  # type: ignore[call-overload]
    assert_type(guard.invalidate("k", soft=True), None)
    guard.set("k", "v", ttl="1")  # type: ignore[arg-type]
    assert_type(guard.get_or_load("k", load, codec=Products()), Product | None)
    assert_type(guard.get_or_load_many(["k"], lambda _: {}), dict[str, bytes | None])


async def not_blocking() -> None:
    guard = cacheguard.asyncio.CacheGuard(redis.asyncio.Redis())

    @guard.cached("names:{text}")
    async def names(text: str) -> list[str]:
        return [text]

    async def load(keys: list[str]) -> dict[str, Product]:
        return {}

    assert_type(await names("tea"), list[str])
    await names.invalidate("tea")
    assert_type(await guard.set("k", "v", ttl=1), None)
    page = await guard.get_or_load_many(["k"], load, codec=Products())
    assert_type(page, dict[str, Product | None])
