"""Reads that never load: `get`, `get_many` and `has_key`."""

from collections.abc import Sequence

from .._adapters.errors import is_unavailable
from .._load import SHORT_MS, Load, current_load
from .._protocol import Reply
from ._commands import Commands
from ._shared import Shared
from ._transactions import Pending


def building_load() -> Load | None:
    """The load that inherits from what is read. A page or a fragment inherits nothing."""
    load = current_load()
    return None if load and load.is_rendering else load


def read_or_fall_back(
    shared: Shared,
    commands: Commands,
    names: Sequence[str],
    pending: Pending,
    *,
    plain: bool,
    can_load: bool,
) -> dict[str, bytes]:
    """As `read_values`, but while Redis is down the keys are missing, once there is a place."""
    in_loader = current_load()
    try:
        # These two read with plain commands, which know no breaker.
        if not ((in_loader or pending) and shared.core.is_down(names[0])):
            return read_values(
                commands, names, pending, breaker=True, plain=plain, can_load=can_load
            )
    except Exception as error:
        if not is_unavailable(error):
            raise
    found = _own_values(names, pending)
    # What a loader builds counts with its load.
    if not in_loader and (missed := [name for name in names if name not in found]):
        shared.outage.miss(missed, shared.timeout)
    return found


def _own_values(names: Sequence[str], pending: Pending) -> dict[str, bytes]:
    return {name: data for name in names if (data := pending.value(name)) is not None}


def read_values(
    commands: Commands,
    names: Sequence[str],
    pending: Pending,
    *,
    breaker: bool = False,
    plain: bool = False,
    can_load: bool = False,
) -> dict[str, bytes]:
    """The keys that have values, as they will be once this thread's transaction has committed.

    With `can_load`, a value that is due for a refresh counts as missing.
    """
    load = building_load()
    if not load and not pending.is_private:
        return commands.get(names, breaker=breaker, plain=plain)
    found = _own_values(names, pending)
    replies = {
        name: Reply(b"hit", loaded.data, tags=loaded.tags)
        for name in names
        if (loaded := pending.own_load(name))
    }
    unknown = [name for name in names if name not in replies and not pending.covers(name)]
    for name, reply in commands.read(unknown).items():
        if not pending.has_invalidated(reply.tags) and not (can_load and reply.status == b"ask"):
            replies[name] = reply
    for name, reply in replies.items():
        if reply.value is None:
            continue
        found[name] = reply.value
        # What is built from a cached value inherits from it.
        if load:
            load.learned_tags.update(dict.fromkeys(reply.tags))
            load.short |= 0 <= reply.fresh <= SHORT_MS
    return found
