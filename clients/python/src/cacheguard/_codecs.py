"""How values become bytes. None is "no such row", and never reaches a codec."""

import json
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Row = bytes | str | None
"""What a loader gives with no codec. None means that there is no such row."""
# In the place of a value, where None would mean an absent row.
MISSING: Any = object()
_JSON_SCALARS = frozenset((str, int, float, bool, type(None)))


class Codec(Protocol[T]):
    """Anything with `dumps` and `loads`, such as the modules json, pickle and msgpack."""

    def dumps(self, value: T, /) -> bytes | str:
        """Encodes a value, which is never None."""

    def loads(self, data: bytes, /) -> T:
        """Gives a new copy of the value. If it raises, the key is deleted and loaded again."""


class _Bytes:
    def dumps(self, value: object, /) -> bytes | str:
        if not isinstance(value, bytes | str):
            raise TypeError(f"the loader returned {type(value).__name__}, not bytes, str or None")
        return value

    def loads(self, data: bytes, /) -> bytes:
        return data


def check_json(value: Any, path: str) -> None:
    """Refuses what would come back from JSON as something else. A tuple may become a list."""
    if type(value) is dict:
        for key, each in value.items():
            if type(key) is not str:
                raise _not_json(f"the key {key!r} of {path}", key)
            if type(each) not in _JSON_SCALARS:
                check_json(each, f"{path}[{key!r}]")
    elif type(value) in (list, tuple):
        for place, each in enumerate(value):
            if type(each) not in _JSON_SCALARS:
                check_json(each, f"{path}[{place}]")
    elif type(value) not in _JSON_SCALARS:
        raise _not_json(path, value)


def _not_json(what: str, value: object) -> TypeError:
    return TypeError(
        f"{what} is of type {type(value).__name__}, and would not come back from JSON as it is: "
        "convert it, or use codec=cacheguard.json_of(its type) or codec=pickle"
    )


class _Json:
    def dumps(self, value: object, /) -> str:
        check_json(value, "value")
        return json.dumps(value, separators=(",", ":"))

    def loads(self, data: bytes, /) -> Any:
        return json.loads(data)


BYTES: Codec[Any] = _Bytes()
JSON: Codec[Any] = _Json()
"""The codec for JSON's own types. It refuses a value that would come back as something else."""


def encode(codec: Codec[Any], value: object) -> bytes | None:
    if value is None:
        return None
    data = codec.dumps(value)
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))


def decode(codec: Codec[Any], data: bytes | None) -> Any:
    return None if data is None else codec.loads(data)
