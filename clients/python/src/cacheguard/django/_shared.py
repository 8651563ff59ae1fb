"""One guard for the process. Django makes a backend object for each thread and task."""

import atexit
import contextlib
import dataclasses
import math
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from time import monotonic
from typing import Any

from django.core.exceptions import ImproperlyConfigured
from django.utils.module_loading import import_string

from .._adapters.errors import is_unknown_command, may_pass
from .._arguments import TIMEOUT, log_error, milliseconds, report_to, seconds, tag_list
from .._core import Core
from .._errors import DeadlineError, UnsupportedServerError
from .._guard import CacheGuard
from .._runtime import run_blocking
from .._workers import EXIT_WAIT
from ._internals import Stock
from ._options import refuse_django_redis_options
from ._outage import Outage
from ._pools import wait_check

_GUARD_OPTIONS = (
    *("on_error", "observer", "fallback_loads", "breaker_timeout", "max_load"),
    *("wait_connections", "background_refresh", "max_refreshes", "local_bytes", "local_ttl"),
)
# The other OPTIONS are the stock backend's.
OWN_OPTIONS = (*_GUARD_OPTIONS, "wait_timeout", "hold", "fallback_prefixes", "rendered_tags")
_FALLBACK_LOADS = 4
# After an invalidation has failed, those of the next second go straight to the guard's retry queue.
# Otherwise a commit of a hundred rows would wait for a silent server a hundred times.
_QUEUE_ONLY = 1.0
# Seconds for which the start waits for a server's answer.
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

    def __init__(self, stock: Stock) -> None:
        self._stock = stock

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stock.reused_client(write=False), name)


class Shared:
    """What all the backend objects with the same servers and options use."""

    def __init__(self, stock: Stock, options: Mapping[str, Any]) -> None:
        self.encoding = Encoding(stock.serializer)
        self.timeout = seconds("wait_timeout", options.get("wait_timeout", TIMEOUT))
        self.hold = seconds("hold", options.get("hold") or 0) or None
        milliseconds("wait_timeout", self.timeout)
        self.hold_ms = milliseconds("hold", self.hold)
        try:
            self.rendered_tags = tag_list(options.get("rendered_tags", ()))
        except (TypeError, ValueError) as error:
            raise ValueError(f"rendered_tags: {error}") from error

        given = {name: options[name] for name in _GUARD_OPTIONS if name in options}
        self.falls_back = bool(given.setdefault("fallback_loads", _FALLBACK_LOADS))
        on_error = given.pop("on_error", log_error)
        on_error = import_string(on_error) if isinstance(on_error, str) else on_error
        if not callable(on_error):
            raise TypeError(f"on_error is a function or its dotted path, not {on_error!r}")
        self._on_error: Callable[[Exception], None] = on_error
        if isinstance(observer := given.get("observer"), str):
            given["observer"] = import_string(observer)
        replica = _AnyReplica(stock) if stock.has_replicas else None
        primary = stock.client(write=True)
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

    @property
    def core(self) -> Core:
        """This process's."""
        return self.guard._core()

    def check_module(self) -> None:
        """Raises if the server says that it lacks the module. A server that is down may have it."""
        connection = self.core.context.client.connection("")
        try:
            # The newest command that the backend needs. In this form it changes nothing.
            run_blocking(connection.call(("CG.POLL", "cacheguard"), _MODULE_CHECK))
        except Exception as error:
            if is_unknown_command(error):
                raise _NoModuleError from None
        finally:
            run_blocking(connection.close())

    def report(self, error: Exception) -> None:
        report_to(self._on_error, error)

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


def shared_for(backend: object, options: Mapping[str, Any]) -> Shared:
    identity = *Stock.identity(backend), dict(options)
    # No lock for the usual case, so that a child of fork does not find it taken.
    if shared := _find(identity):
        return shared
    refuse_django_redis_options(options)
    try:
        new = Shared(Stock.apart(backend), options)
    except (ImportError, TypeError, ValueError) as error:
        raise ImproperlyConfigured(f"bad settings for CacheGuardCache: {error}") from error
    new.check_module()
    with _lock:
        if shared := _find(identity):
            return shared
        _known.append((identity, new))
    # A last try for invalidations that are still queued.
    atexit.register(lambda: run_blocking(new.core.close(EXIT_WAIT)))
    return new


def _find(identity: object) -> Shared | None:
    return next((shared for each, shared in _known if each == identity), None)
