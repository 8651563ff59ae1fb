"""What the blocking guard and the asyncio one have in common."""

import os
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from typing import Any, ClassVar, Generic, TypedDict, TypeVar

from ._adapters.client import ClientAdapter, check_client
from ._adapters.database import DatabaseCheck
from ._arguments import Duration, Settings, Tags, log_error, seconds
from ._core import Core
from ._observing import Observer
from ._runtime import Tasks, Threads
from ._testing import MemoryClient, Store

Guard = TypeVar("Guard", bound="BaseGuard[Any]")
ContextManager = TypeVar("ContextManager")
# A child of fork keeps its parent's cores unused. Collecting them would close the parent's
# asyncio connections, because the two processes share the event loop's selector.
_inherited: list[Core] = []


class _ReadOptions(TypedDict, total=False):
    timeout: Duration
    ttl: Duration | None
    age: Duration | None
    caller: str | None


class KeyOptions(_ReadOptions, total=False):
    signature: str | None
    tags: Tags


class PageOptions(_ReadOptions, total=False):
    signatures: Mapping[str, str] | None
    tags: Mapping[str, Tags] | None


class BaseGuard(Generic[ContextManager]):
    """The options and the calls that are alike in both guards. Make a `CacheGuard`, not this."""

    _blocking: ClassVar[bool]

    def __init__(
        self,
        client: Any,
        *,
        on_error: Callable[[Exception], None] = log_error,
        observer: Observer | None = None,
        key_prefix: str = "",
        replica: Any = None,
        fallback_loads: int = 0,
        breaker_timeout: Duration = 1.0,
        max_load: Duration = 60.0,
        wait_connections: int = 16,
        background_refresh: bool = False,
        max_refreshes: int = 32,
        local_bytes: int = 0,
        local_ttl: Duration = 10.0,
        executor: Executor | None = None,
        refresh_context: Callable[[], ContextManager] | None = None,
    ) -> None:
        """`on_error` hears of what no reader can, such as a refresh or a fill that failed.

        `observer` hears of each read and load. `replica` is a second client, which answers hits.
        Giving `executor` (not for asyncio) or `refresh_context` turns on `background_refresh`: a
        refresh then runs on the one, inside the other.
        """
        if executor and not self._blocking:
            raise TypeError("with asyncio a refresh is a task, so the guard takes no executor")
        self._settings = Settings(
            *(on_error, observer, key_prefix),
            *(fallback_loads, wait_connections, max_refreshes, local_bytes),
            breaker_timeout=seconds("breaker_timeout", breaker_timeout),
            max_load=seconds("max_load", max_load),
            local_ttl=seconds("local_ttl", local_ttl),
            background_refresh=background_refresh or bool(executor or refresh_context),
        )
        for each in (client, replica) if replica is not None else (client,):
            if not isinstance(each, Store):
                check_client(each, blocking=self._blocking)
        self._client, self._replica, self._executor = client, replica, executor
        self._refresh_context: Any = refresh_context
        # Now, since the application may run SELECT before the guard's first call.
        self._database = DatabaseCheck(client)
        # By process id: a child of fork has none of its parent's threads, waits or leases.
        self._cores: dict[int, Core] = {}

    @classmethod
    def in_memory(cls: type[Guard], **options: Any) -> Guard:
        """A guard with no Redis and no policies, for an application's unit tests."""
        return cls(Store(), **options)

    def stats(self) -> dict[str, int]:
        """Counts of this process's reads by outcome, and of the work that they caused."""
        local = (core := self._core()).local
        return core.context.stats.totals() | {"local_bytes": local.size if local else 0}

    def _new_core(self) -> Core:
        settings, around = self._settings, self._refresh_context
        runtime = Threads(self._executor, around) if self._blocking else Tasks(around)
        if isinstance(self._client, Store):
            return Core(settings, runtime, MemoryClient(self._client, settings.max_load))
        adapter = ClientAdapter(self._client, self._replica, self._database, self._blocking)
        return Core(settings, runtime, adapter)

    def _core(self) -> Core:
        pid = os.getpid()
        if core := self._cores.get(pid):
            return core
        # They leave the map, because a later child may get the id of a parent that has ended.
        for owner in list(self._cores):
            if owner != pid and (core := self._cores.pop(owner, None)):
                _inherited.append(core)
        # Of two threads that get here at once, one core wins. The other has opened nothing.
        return self._cores.setdefault(pid, self._new_core())
