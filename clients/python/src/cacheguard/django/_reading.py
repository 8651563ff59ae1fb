"""Reads that never load: `get`, `get_many` and `has_key`."""

from collections.abc import Sequence

from .._state import SHORT_MS, enclosing_loads, running_load
from ._commands import Commands
from ._transactions import Pending


def read_values(commands: Commands, names: Sequence[str], pending: Pending) -> dict[str, bytes]:
    """The keys that have values, as they will be once this thread's transaction has committed."""
    load = next(enclosing_loads(running_load.get()), None)
    if not load and not pending:
        return commands.get(names)
    found = {name: data for name in names if (data := pending.value(name)) is not None}
    for name, reply in commands.read([n for n in names if not pending.covers(n)]).items():
        if reply.value is None or pending.has_invalidated(reply.tags):
            continue
        found[name] = reply.value
        # What is built from a cached value inherits from it.
        if load:
            load.learned_tags.update(dict.fromkeys(reply.tags))
            load.short |= 0 <= reply.fresh <= SHORT_MS
    return found
