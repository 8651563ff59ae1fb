"""A shop on redis-py. An argument is the size of a blocking pool."""

import sys

import redis
from shop import REDIS_URL, TTL, query, serve

if sys.argv[1:]:
    pool = redis.BlockingConnectionPool.from_url(REDIS_URL, max_connections=int(sys.argv[1]))
    cache = redis.Redis(connection_pool=pool)
else:
    cache = redis.Redis.from_url(REDIS_URL)


def cached(product: str) -> str | None:
    value = cache.get(f"product:{product}")
    return value.decode() if isinstance(value, bytes) else None


def read(product: str) -> str | None:
    row = cached(product)
    if row is None and (row := query(product)) is not None:
        cache.set(f"product:{product}", row, ex=TTL)
    return row


def read_twice(product: str) -> str | None:
    return cached(product) or read(product)


def read_if_exists(product: str) -> str | None:
    return cached(product) if cache.exists(f"product:{product}") else read(product)


def delete(product: str) -> None:
    cache.delete(f"product:{product}")


serve(read, read_twice, read_if_exists, delete)
