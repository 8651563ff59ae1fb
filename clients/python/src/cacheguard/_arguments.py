"""Checks what the application passes, before anything is sent."""

import logging
import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from datetime import timedelta

from ._observing import Observer

TIMEOUT = 10.0
"""A call's default timeout: twice the default lease, so that a reader outlasts a dead loader."""
_MAX_TAG_BYTES = 512

Tags = Iterable[str | bytes]
# A number counts seconds.
Duration = float | timedelta
# Called again and again during a wait, which it ends by raising.
WaitCheck = Callable[[], None]


def log_error(error: Exception) -> None:
    # The repr of redis-py's errors leaves their text out.
    kind, text = type(error).__name__, str(error)
    logging.getLogger("cacheguard").warning("work in the background failed: %s: %r", kind, text)


def report_to(on_error: Callable[[Exception], None], error: Exception) -> None:
    try:
        on_error(error)
    except Exception:
        logging.getLogger("cacheguard").exception("on_error raised")


@dataclass(frozen=True)
class Settings:
    on_error: Callable[[Exception], None]
    observer: Observer | None
    key_prefix: str
    fallback_loads: int
    wait_connections: int
    max_refreshes: int
    local_bytes: int
    breaker_timeout: float
    max_load: float
    local_ttl: float
    background_refresh: bool
    # For a framework: how long a reader outstays its timeout while the server says `busy`, and
    # what gives the check for a wait that this thread is about to begin.
    longest_wait: float = 0
    wait_check: Callable[[], WaitCheck | None] | None = None

    def __post_init__(self) -> None:
        for name in "breaker_timeout", "max_load", "local_ttl":
            milliseconds(name, getattr(self, name))
        if not isinstance(self.background_refresh, bool):
            raise TypeError(f"background_refresh is True or False, not {self.background_refresh!r}")
        calls = (getattr(self.observer, name, None) for name in ("read", "load"))
        if self.observer is not None and not all(map(callable, calls)):
            raise TypeError(f"an observer has the methods read and load, unlike {self.observer!r}")
        counts = {"fallback_loads": 0, "wait_connections": 1, "max_refreshes": 1, "local_bytes": 0}
        for name, least in counts.items():
            count = getattr(self, name)
            if not isinstance(count, int) or count < least:
                raise ValueError(f"{name} must be a whole number, {least} or more, not {count!r}")


def seconds(name: str, duration: Duration) -> float:
    if isinstance(duration, timedelta):
        return duration.total_seconds()
    try:
        if not math.isnan(duration):
            return duration
    except TypeError:
        raise TypeError(f"{name} is a number of seconds or a timedelta, not {duration!r}") from None
    raise ValueError(f"{name} must be a number of seconds, not nan")


def milliseconds(name: str, duration: Duration | None) -> int | None:
    if duration is None:
        return None
    if not 0 < (count := seconds(name, duration)) < math.inf:
        raise ValueError(f"{name} must be a positive number of seconds, not {count}")
    return math.ceil(count * 1000)


def age_seconds(age: Duration | None) -> float | None:
    if age is None:
        return None
    if not 0 <= (count := seconds("age", age)) < math.inf:
        raise ValueError(f"age must be a number of seconds, 0 or more, not {count}")
    return count


def check_read(
    timeout: Duration, ttl: Duration | None, age: Duration | None, tags: Tags
) -> tuple[float, list[bytes]]:
    """Gives the timeout and the tags. A hit uses no more, but must refuse what a miss would."""
    # The tests in front spare a usual hit the calls.
    if ttl is not None and not (type(ttl) is int and ttl > 0):
        milliseconds("ttl", ttl)
    if age is not None:
        age_seconds(age)
    return TIMEOUT if timeout is TIMEOUT else seconds("timeout", timeout), tag_list(tags)


def tag_list(tags: Tags) -> list[bytes]:
    if tags in ((), []):
        return []
    if isinstance(tags, str | bytes):
        raise TypeError(f"give a list of tags, not the one string {tags!r}")
    checked = []
    for tag in tags:
        if not isinstance(tag, str | bytes):
            raise TypeError(f"a tag is str or bytes, not {type(tag).__name__}")
        checked.append(tag.encode() if isinstance(tag, str) else tag)
        if len(checked[-1]) > _MAX_TAG_BYTES:
            raise ValueError(f"a tag has at most {_MAX_TAG_BYTES} bytes, not {len(checked[-1])}")
    return checked
