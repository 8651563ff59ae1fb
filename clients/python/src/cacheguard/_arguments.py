"""Checks what the application passes, before anything is sent."""

import inspect
import logging
import math
import re
import string
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

# Twice the default lease, so that a reader outlasts a loader that has died.
TIMEOUT = 10.0
_MAX_TAG_BYTES = 512

Tags = Iterable[str | bytes]


def log_error(error: Exception) -> None:
    # The repr of redis-py's errors leaves their text out.
    kind, text = type(error).__name__, str(error)
    logging.getLogger("cacheguard").warning("work in the background failed: %s: %r", kind, text)


@dataclass(frozen=True)
class Settings:
    on_error: Callable[[Exception], None]
    key_prefix: str
    fallback_loads: int
    breaker_timeout: float
    max_load: float
    wait_connections: int
    max_refreshes: int
    local_bytes: int
    local_ttl: float

    def __post_init__(self) -> None:
        for name in "breaker_timeout", "max_load", "local_ttl":
            if milliseconds(name, getattr(self, name)) is None:
                raise ValueError(f"{name} must be a positive number of seconds, not None")
        counts = {"fallback_loads": 0, "wait_connections": 1, "max_refreshes": 1, "local_bytes": 0}
        for name, least in counts.items():
            count = getattr(self, name)
            if not isinstance(count, int) or count < least:
                raise ValueError(f"{name} must be a whole number, {least} or more, not {count!r}")


def milliseconds(name: str, seconds: float | None) -> int | None:
    if seconds is None:
        return None
    if not 0 < seconds < math.inf:
        raise ValueError(f"{name} must be a positive number of seconds, not {seconds}")
    return math.ceil(seconds * 1000)


def check_read(timeout: float, ttl: float | None, tags: Tags) -> list[bytes]:
    """For a hit, which uses none of these, and must refuse what a miss would."""
    check_timeout(timeout)
    milliseconds("ttl", ttl)
    return tag_list(tags)


def check_timeout(timeout: float) -> None:
    if math.isnan(timeout):
        raise ValueError("timeout must be a number of seconds, not nan")


def tag_list(tags: Tags) -> list[bytes]:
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


class Templates:
    """The key and the tags of a cached function, as `str.format` templates of its arguments."""

    def __init__(self, key: str, tags: Iterable[str]) -> None:
        if not isinstance(key, str):
            raise TypeError('give the key\'s template: @guard.cached("product:{id}")')
        self._key, self._tags = key, [tag.decode() for tag in tag_list(tags)]

    def bind(self, function: Callable[..., Any]) -> Callable[[Any, Any], tuple[str, list[str]]]:
        """Gives a function from a call's `args` and `kwargs` to its key and tags."""
        signature = inspect.signature(function)
        for template in self._key, *self._tags:
            for _, field, _, _ in string.Formatter().parse(template):
                name = None if field is None else re.split(r"[.\[]", field)[0]
                if name is not None and name not in signature.parameters:
                    raise ValueError(f"{template!r} names {name!r}, which is not a parameter")

        names = list(signature.parameters)
        plain = all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values())

        def fill(args: Any, kwargs: Any) -> tuple[str, list[str]]:
            if plain and not kwargs and len(args) == len(names):
                # `bind` takes longer than a local hit does.
                values = dict(zip(names, args, strict=False))
            else:
                call = signature.bind(*args, **kwargs)
                call.apply_defaults()
                values = call.arguments
            return self._key.format_map(values), [tag.format_map(values) for tag in self._tags]

        return fill
