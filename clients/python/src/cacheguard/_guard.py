"""What the blocking guard and the asyncio one have in common."""

import os
from typing import Any

from ._adapters import ClientAdapter, check_client
from ._arguments import Settings
from ._batching import BatchingAdapter
from ._context import GuardContext
from ._core import Core
from ._memory import MemoryAdapter, Store
from ._protocol import Adapter
from ._runtime import Runtime

# A child of fork keeps its parent's cores unused. Collecting them would close the parent's
# asyncio connections, because the two processes share the event loop's selector.
_inherited: list[Core] = []


class BaseGuard:
    _cancels_loads = True

    def __init__(self, client: Any, replica: Any, settings: Settings, *, blocking: bool) -> None:
        for each in (client, replica) if replica is not None else (client,):
            if not isinstance(each, Store):
                check_client(each, blocking=blocking)
        self._client, self._replica, self._settings = client, replica, settings
        # By process id: a child of fork has none of its parent's threads, waits or leases.
        self._cores: dict[int, Core] = {}

    def _runtime(self) -> Runtime:
        raise NotImplementedError

    def _adapter(self, runtime: Runtime) -> Adapter:
        if isinstance(self._client, Store):
            return MemoryAdapter(self._client, runtime)
        adapter = ClientAdapter(self._client, self._replica, blocking=runtime.blocking)
        return adapter if runtime.blocking else BatchingAdapter(adapter)

    def _core(self) -> Core:
        pid = os.getpid()
        if core := self._cores.get(pid):
            return core
        _inherited.extend(core for owner, core in list(self._cores.items()) if owner != pid)
        runtime = self._runtime()
        context = GuardContext(self._settings, runtime, self._adapter(runtime))
        # Of two threads that get here at once, one core wins. The other has opened nothing.
        return self._cores.setdefault(pid, Core(context, cancels_loads=self._cancels_loads))

    def stats(self) -> dict[str, int]:
        """Counts of this process's reads by outcome, and of the work that they caused."""
        return self._core().context.stats()
