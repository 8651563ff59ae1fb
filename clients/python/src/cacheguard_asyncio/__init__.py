"""`cacheguard.asyncio` under its first name, where a load also outlives a cancelled reader."""

from cacheguard import (
    TIMEOUT,
    CacheGuardError,
    DeadlineError,
    LoadFailedError,
    RecursiveLoadError,
    RejectedError,
    Row,
    UnsupportedServerError,
    add_tags,
)
from cacheguard.asyncio import BatchLoader, Loader
from cacheguard.asyncio import CacheGuard as _CacheGuard

__all__ = [
    "TIMEOUT",
    "BatchLoader",
    "CacheGuard",
    "CacheGuardError",
    "DeadlineError",
    "LoadFailedError",
    "Loader",
    "RecursiveLoadError",
    "RejectedError",
    "Row",
    "UnsupportedServerError",
    "add_tags",
]


class CacheGuard(_CacheGuard):
    """A load goes on after its reader times out or is cancelled, and still fills the key."""

    _cancels_loads = False
