"""One guard for the process. Django makes a backend object for each thread and task."""

import atexit
import contextlib
import dataclasses
import functools
import logging
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from .._arguments import TIMEOUT, log_error, milliseconds, seconds
from .._blocking import CacheGuard
from .._errors import DeadlineError, UnsupportedServerError, is_unknown_command, may_pass
from .._runtime import run_blocking
from .._workers import EXIT_WAIT
from ._options import refuse_django_redis_options
from ._outage import Outage
from ._pools import wait_check

_GUARD_OPTIONS = (
    *("on_error", "fallback_loads", "breaker_timeout", "max_load"),
    *("wait_connections", "background_refresh", "max_refreshes", "local_bytes", "local_ttl"),
)
# The other OPTIONS are the stock backend's.
OWN_OPTIONS = (*_GUARD_OPTIONS, "wait_timeout", "hold", "fallback_prefixes")
_FALLBACK_LOADS = 4
# After an invalidation has failed, those of the next second go straight to the guard's retry queue.
# Otherwise a commit of a hundred rows would wait for a silent server a hundred times.
_QUEUE_ONLY = 1.0
# The longest that a silent server holds up the start.
_MODULE_CHECK = 1.0


class _NoModuleError(UnsupportedServerError, ImproperlyConfigured):
    pass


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


class _AnyReplica:
    """A client that chooses among the replicas for each call, as the stock backend does."""

    def __init__(self, stock: Any) -> None:
        self._stock, self._client_of = stock, functools.cache(stock._client)

    def __getattr__(self, name: str) -> Any:
        pool = self._stock._get_connection_pool(write=False)
        return getattr(self._client_of(connection_pool=pool), name)


class Shared:
    """What all the backend objects with the same servers and options use."""

    def __init__(self, stock: Any, servers: Sequence[str], options: Mapping[str, Any]) -> None:
        self.encoding = Encoding(stock._serializer)
        self.timeout = seconds("wait_timeout", options.get("wait_timeout", TIMEOUT))
        self.hold = seconds("hold", options.get("hold") or 0) or None
        milliseconds("wait_timeout", self.timeout)
        self.hold_ms = milliseconds("hold", self.hold)

        given = {name: options[name] for name in _GUARD_OPTIONS if name in options}
        self.falls_back = bool(given.setdefault("fallback_loads", _FALLBACK_LOADS))
        on_error = given.pop("on_error", log_error)
        on_error = import_string(on_error) if isinstance(on_error, str) else on_error
        if not callable(on_error):
            raise TypeError(f"on_error is a function or its dotted path, not {on_error!r}")
        self._on_error: Callable[[Exception], None] = on_error
        replica = _AnyReplica(stock) if len(servers) > 1 else None
        primary = stock.get_client(write=True)
        # redis-py would refuse an unknown option only at the first command.
        primary.connection_pool.connection_class(**primary.connection_pool.connection_kwargs)
        self.guard = CacheGuard(primary, replica=replica, on_error=on_error, **given)
        longest_wait = 0 if "wait_timeout" in options else self.guard._settings.max_load
        self.guard._settings = settings = dataclasses.replace(
            self.guard._settings, longest_wait=longest_wait, wait_check=wait_check
        )
        prefixes = options.get("fallback_prefixes", ())
        self.outage = Outage(prefixes, settings.fallback_loads, settings.max_load)
        self.has_local_level = bool(given.get("local_bytes"))
        self._failed_at = -math.inf

    def check_module(self) -> None:
        """Raises if the server says that it lacks the module. A server that is down may have it."""
        connection = self.guard._core().context.adapter.connection("", _MODULE_CHECK)
        try:
            # The newest command that the backend needs. With a token of no load it does nothing.
            run_blocking(connection.call(("CG.PASS", "cacheguard", "0" * 32), _MODULE_CHECK))
        except Exception as error:
            if is_unknown_command(error):
                raise _NoModuleError from None
        finally:
            run_blocking(connection.close())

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


def shared_for(client_class: Any, servers: Sequence[str], options: Mapping[str, Any]) -> Shared:
    """`client_class` is the asking backend's kind of RedisCacheClient."""
    identity = client_class, list(servers), dict(options)
    # No lock for the usual case, so that a child of fork does not find it taken.
    if shared := _find(identity):
        return shared
    refuse_django_redis_options(options)
    stock_options = {name: value for name, value in options.items() if name not in OWN_OPTIONS}
    try:
        new = Shared(client_class(servers, **stock_options), servers, options)
    except (ImportError, TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"bad settings for CacheGuardCache: {error}") from error
    new.check_module()
    with _lock:
        if shared := _find(identity):
            return shared
        _known.append((identity, new))
    # A last try for invalidations that are still queued.
    atexit.register(lambda: run_blocking(new.guard._core().close(EXIT_WAIT)))
    return new


def _find(identity: object) -> Shared | None:
    return next((shared for each, shared in _known if each == identity), None)
