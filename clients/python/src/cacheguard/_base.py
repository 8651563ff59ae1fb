"""What the blocking guard and the asyncio one have in common."""

import os
from typing import Any

from ._adapters.client import ClientAdapter, check_client
from ._arguments import Settings
from ._core import Core
from ._runtime import Runtime
from ._testing import MemoryClient, Store

# A child of fork keeps its parent's cores unused. Collecting them would close the parent's
# asyncio connections, because the two processes share the event loop's selector.
_inherited: list[Core] = []


class BaseGuard:
    def __init__(self, client: Any, replica: Any, settings: Settings, *, blocking: bool) -> None:
        for each in (client, replica) if replica is not None else (client,):
            if not isinstance(each, Store):
                check_client(each, blocking=blocking)
        self._client, self._replica, self._settings = client, replica, settings
        # By process id: a child of fork has none of its parent's threads, waits or leases.
        self._cores: dict[int, Core] = {}

    def _runtime(self) -> Runtime:
        raise NotImplementedError

    def _new_core(self) -> Core:
        runtime, settings = self._runtime(), self._settings
        if isinstance(self._client, Store):
            return Core(settings, runtime, MemoryClient(self._client, settings.max_load))
        adapter = ClientAdapter(self._client, self._replica, blocking=runtime.blocking)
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
