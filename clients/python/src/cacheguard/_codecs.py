"""How values become bytes. None is "no such row", and never reaches a codec."""

import json
from typing import Any, Protocol, TypeVar

T = TypeVar("T")
Row = bytes | str | None
# In the place of a value, where None would mean an absent row.
MISSING: Any = object()


class Codec(Protocol[T]):
    """Anything with `dumps` and `loads`, such as the modules json, pickle and msgpack."""

    def dumps(self, value: T, /) -> bytes | str: ...

    def loads(self, data: bytes, /) -> T: ...


class _Bytes:
    def dumps(self, value: object, /) -> bytes | str:
        if not isinstance(value, bytes | str):
            raise TypeError(f"the loader returned {type(value).__name__}, not bytes, str or None")
        return value

    def loads(self, data: bytes, /) -> bytes:
        return data


class _Json:
    def dumps(self, value: object, /) -> str:
        return json.dumps(value, separators=(",", ":"))

    def loads(self, data: bytes, /) -> Any:
        return json.loads(data)


BYTES: Codec[Any] = _Bytes()
JSON: Codec[Any] = _Json()


def encode(codec: Codec[Any], value: object) -> bytes | None:
    if value is None:
        return None
    data = codec.dumps(value)
    return data.encode() if isinstance(data, str) else bytes(memoryview(data))


def decode(codec: Codec[Any], data: bytes | None) -> Any:
    return None if data is None else codec.loads(data)
