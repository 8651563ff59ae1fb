"""Read through cacheguard with redis-py or valkey-py. For asyncio, see `cacheguard.asyncio`.

```python
guard = CacheGuard(redis.Redis())


@guard.cached("product:{id}", tags=["product:{id}"])
def product(id: int) -> dict | None: ...
```

A `Loader` takes a key and gives a `Row`: bytes, text, or None if there is no such row. A
`BatchLoader` gives a map of the rows that exist. For other values, give a `Codec` such as `JSON` or
`json_of(type)`. `TIMEOUT` is the default timeout, 10 seconds.
"""

from ._arguments import TIMEOUT
from ._base import BaseGuard
from ._cached import Cached
from ._codecs import JSON, Codec, Row
from ._errors import (
    CacheGuardError,
    DeadlineError,
    LoadFailedError,
    RecursiveLoadError,
    RejectedError,
    UnsupportedServerError,
)
from ._guard import BatchLoader, CacheGuard, Loader
from ._load import add_tags, dont_cache
from ._observing import Observer, Outcome
from ._typed_json import json_of

__all__ = [
    "JSON",
    "TIMEOUT",
    "BaseGuard",
    "BatchLoader",
    "CacheGuard",
    "CacheGuardError",
    "Cached",
    "Codec",
    "DeadlineError",
    "LoadFailedError",
    "Loader",
    "Observer",
    "Outcome",
    "RecursiveLoadError",
    "RejectedError",
    "Row",
    "UnsupportedServerError",
    "add_tags",
    "dont_cache",
    "json_of",
]
