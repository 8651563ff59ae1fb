"""One guard for the process. Django makes a backend object for each thread and task."""

import atexit
import contextlib
import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from .._arguments import TIMEOUT, log_error, milliseconds
from .._blocking import CacheGuard
from .._errors import DeadlineError, may_pass
from ._outage import Outage

_GUARD_OPTIONS = (
    *("on_error", "fallback_loads", "breaker_timeout", "max_load"),
    *("wait_connections", "max_refreshes", "local_bytes", "local_ttl"),
)
# The other OPTIONS are the stock backend's.
OWN_OPTIONS = (*_GUARD_OPTIONS, "wait_timeout", "hold", "fallback_prefixes")
_DURATIONS = "wait_timeout", "hold", "breaker_timeout", "max_load", "local_ttl"
_FALLBACK_LOADS = 4
# After an invalidation has failed, those of the next second go straight to the guard's retry queue.
# Otherwise a commit of a hundred rows would wait for a silent server a hundred times.
_QUEUE_ONLY = 1.0


class Encoding:
    """The stock backend's serializer. As a codec, it takes what `encode` has given."""

    def __init__(self, serializer: Any) -> None:
        self._serializer = serializer

    def encode(self, value: object) -> bytes:
        data = self._serializer.dumps(value)
        return str(data).encode() if isinstance(data, str | int | float) else bytes(data)

    def dumps(self, data: bytes, /) -> bytes:
        return data

    def loads(self, data: bytes, /) -> Any:
        return self._serializer.loads(data)


class Shared:
    """What all the backend objects with the same servers and options use."""

    def __init__(self, stock: Any, servers: Sequence[str], options: Mapping[str, Any]) -> None:
        for name in options.keys() & _DURATIONS:
            if not isinstance(options[name], int | float) and (name != "hold" or options[name]):
                raise TypeError(f"{name} is a number of seconds, not {options[name]!r}")
        self.encoding = Encoding(stock._serializer)
        self.timeout: float = options.get("wait_timeout", TIMEOUT)
        self.hold: float | None = options.get("hold") or None
        milliseconds("wait_timeout", self.timeout)
        self.hold_ms = milliseconds("hold", self.hold)

        given = {name: options[name] for name in _GUARD_OPTIONS if name in options}
        self.falls_back = bool(given.setdefault("fallback_loads", _FALLBACK_LOADS))
        on_error = given.pop("on_error", log_error)
        on_error = import_string(on_error) if isinstance(on_error, str) else on_error
        if not callable(on_error):
            raise TypeError(f"on_error is a function or its dotted path, not {on_error!r}")
        self._on_error: Callable[[Exception], None] = on_error
        replica = stock.get_client() if len(servers) > 1 else None
        primary = stock.get_client(write=True)
        self.guard = CacheGuard(primary, replica=replica, on_error=on_error, **given)
        settings = self.guard._core().context.settings
        prefixes = options.get("fallback_prefixes", ())
        self.outage = Outage(prefixes, settings.fallback_loads, settings.max_load)
        self.has_local_level = bool(given.get("local_bytes"))
        self._failed_at = -math.inf

    def report(self, error: Exception) -> None:
        try:
            self._on_error(error)
        except Exception:
            logging.getLogger("cacheguard").exception("on_error raised")

    @contextlib.contextmanager
    def reporting(self) -> Iterator[float]:
        """Gives the timeout for a call that follows a commit, and reports that call's failure.

        Raising would tell the application that its write had failed, and stop Django's other hooks.
        """
        queue_only = monotonic() < self._failed_at + _QUEUE_ONLY
        try:
            yield 0 if queue_only else self.timeout
        except Exception as error:
            if queue_only and isinstance(error, DeadlineError):
                return
            if may_pass(error):
                self._failed_at = monotonic()
            self.report(error)

    def delete_later(self, names: Sequence[str]) -> None:
        """Leaves the keys to the guard's retry queue."""
        with contextlib.suppress(DeadlineError):
            self.guard.invalidate(*names, hold=self.hold, timeout=0)


# A list, because options need not be hashable.
_known: list[tuple[object, Shared]] = []
_lock = threading.Lock()


def shared_for(stock: Any, servers: Sequence[str], options: Mapping[str, Any]) -> Shared:
    """`stock` is the asking backend's RedisCacheClient, whose kind and options the guard's has."""
    identity = type(stock), list(servers), dict(options)
    # No lock for the usual case, so that a child of fork does not find it taken.
    if shared := _find(identity):
        return shared
    stock_options = {name: value for name, value in options.items() if name not in OWN_OPTIONS}
    try:
        new = Shared(type(stock)(servers, **stock_options), servers, options)
    except (ImportError, TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"bad settings for CacheGuardCache: {error}") from error
    with _lock:
        if shared := _find(identity):
            return shared
        _known.append((identity, new))
    # A last try for invalidations that are still queued.
    atexit.register(new.guard.close)
    return new


def _find(identity: object) -> Shared | None:
    return next((shared for each, shared in _known if each == identity), None)
