"""A shop on Django's cache. The arguments are the backend, and `get` or `get_or_set`."""

import sys

from django.conf import settings
from django.core.cache import cache
from shop import REDIS_URL, TTL, query, serve

BACKEND, CALL = sys.argv[1:]
settings.configure(CACHES={"default": {"BACKEND": BACKEND, "LOCATION": REDIS_URL, "TIMEOUT": TTL}})


def read(product: str) -> str | None:
    key = f"product:{product}"
    if CALL == "get_or_set":
        return cache.get_or_set(key, lambda: query(product))
    row = cache.get(key)
    if row is None and (row := query(product)) is not None:
        cache.set(key, row)
    return row


def read_twice(product: str) -> str | None:
    return cache.get(f"product:{product}") or read(product)


def delete(product: str) -> None:
    cache.delete(f"product:{product}")


serve(read, read_twice, delete)
