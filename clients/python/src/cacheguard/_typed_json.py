"""A JSON codec that follows a type's annotations, so that values come back with their types."""

import dataclasses
import json
import types
import typing
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any, NamedTuple, TypeVar, overload
from uuid import UUID
from zoneinfo import ZoneInfo

from ._codecs import Codec, check_json

T = TypeVar("T")
_MICROSECOND = timedelta(microseconds=1)


class _Form(NamedTuple):
    """Turns a value, given with its path, into what JSON can hold, and back."""

    dump: Callable[[Any, str], Any]
    load: Callable[[Any], Any]


def _dump_with_zone(value: datetime | time) -> str:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return f"{value.isoformat()} {zone}" if zone else value.isoformat()


def _load_datetime(text: str) -> datetime:
    moment, _, zone = text.partition(" ")
    value = datetime.fromisoformat(moment)
    return value.astimezone(ZoneInfo(zone)) if zone else value


def _load_time(text: str) -> time:
    moment, _, zone = text.partition(" ")
    value = time.fromisoformat(moment)
    return value.replace(tzinfo=ZoneInfo(zone)) if zone else value


def _same(value: Any) -> Any:
    return value


_SCALARS: dict[Any, tuple[Callable[[Any], Any], Callable[[Any], Any]]] = {
    **dict.fromkeys((str, int, float, bool), (_same, _same)),
    bytes: (bytes.hex, bytes.fromhex),
    Decimal: (str, Decimal),
    UUID: (str, UUID),
    datetime: (_dump_with_zone, _load_datetime),
    date: (date.isoformat, date.fromisoformat),
    time: (_dump_with_zone, _load_time),
    timedelta: (lambda value: value // _MICROSECOND, lambda count: count * _MICROSECOND),
}


def _exactly(kind: Any, dump: Callable[[Any, str], Any], load: Callable[[Any], Any]) -> _Form:
    def checked(value: Any, path: str) -> Any:
        if type(value) is not kind and (kind, type(value)) != (float, int):
            raise TypeError(
                f"{path} is a {type(value).__name__}, but is declared as {kind.__name__}: "
                "convert it, or change the annotation"
            )
        return dump(value, path)

    return _Form(checked, load)


def _untyped(value: Any, path: str) -> Any:
    check_json(value, path)
    return value


def _optional(inner: _Form) -> _Form:
    return _Form(
        lambda value, path: None if value is None else inner.dump(value, path),
        lambda data: None if data is None else inner.load(data),
    )


def _items(kind: Any, item: _Form) -> _Form:
    return _exactly(
        kind,
        lambda value, path: [item.dump(each, f"{path}[{n}]") for n, each in enumerate(value)],
        lambda data: kind(map(item.load, data)),
    )


def _fixed_tuple(items: list[_Form]) -> _Form:
    def dump(value: tuple[Any, ...], path: str) -> list[Any]:
        if len(value) != len(items):
            raise TypeError(f"{path} has {len(value)} items, but is declared with {len(items)}")
        return [item.dump(value[n], f"{path}[{n}]") for n, item in enumerate(items)]

    return _exactly(
        tuple, dump, lambda data: tuple(a.load(b) for a, b in zip(items, data, strict=True))
    )


def _pairs(keys: _Form, values: _Form) -> _Form:
    """As a list of pairs, since the keys of a JSON object can only be text."""

    def dump(value: dict[Any, Any], path: str) -> list[Any]:
        return [
            [keys.dump(key, f"a key of {path}"), values.dump(each, f"{path}[{key!r}]")]
            for key, each in value.items()
        ]

    return _exactly(dict, dump, lambda data: {keys.load(k): values.load(v) for k, v in data})


def _record(kind: Any, known: dict[Any, _Form]) -> _Form:
    """A dataclass or a NamedTuple."""
    fields: dict[str, _Form] = {}

    def dump(value: Any, path: str) -> dict[str, Any]:
        return {n: form.dump(getattr(value, n), f"{path}.{n}") for n, form in fields.items()}

    def load(data: dict[str, Any]) -> Any:
        values = {name: form.load(data[name]) for name, form in fields.items()}
        if issubclass(kind, tuple):
            return kind(**values)
        # As pickle does. `__post_init__` has run once already, and might change the values again.
        record = object.__new__(kind)
        for name, value in values.items():
            object.__setattr__(record, name, value)
        return record

    # Before its fields, which may refer to it.
    known[kind] = _exactly(kind, dump, load)
    hints = typing.get_type_hints(kind, localns={kind.__name__: kind})
    names = kind._fields if issubclass(kind, tuple) else [f.name for f in dataclasses.fields(kind)]
    fields.update({name: _form(hints.get(name, Any), known) for name in names})
    return known[kind]


def _form(hint: Any, known: dict[Any, _Form]) -> _Form:
    kind, arguments = typing.get_origin(hint) or hint, typing.get_args(hint)
    if hint in known:
        return known[hint]
    if kind in (Any, typing.Literal):
        return _Form(_untyped, _same)
    if kind in _SCALARS:
        dump, load = _SCALARS[kind]
        return _exactly(kind, lambda value, _: dump(value), load)
    if kind in (typing.Union, types.UnionType):
        others = [each for each in arguments if each is not type(None)]
        if len(others) == 1:
            return _optional(_form(others[0], known))
    elif kind is tuple and arguments and arguments[-1] is not ...:
        return _fixed_tuple([_form(each, known) for each in arguments])
    elif kind in (list, tuple, set, frozenset):
        return _items(kind, _form(arguments[0] if arguments else Any, known))
    elif kind is dict:
        return _pairs(*(_form(each, known) for each in arguments or (Any, Any)))
    elif isinstance(kind, type) and issubclass(kind, Enum):
        return _exactly(kind, lambda member, path: _untyped(member.value, path), kind)
    elif dataclasses.is_dataclass(kind) or hasattr(kind, "_fields"):
        return _record(kind, known)
    raise TypeError(f"json_of cannot store {hint!r}: use codec=pickle, or a codec of your own")


class _TypedJson:
    def __init__(self, hint: Any) -> None:
        self._form = _form(hint, {})

    def dumps(self, value: object, /) -> str:
        return json.dumps(self._form.dump(value, "value"), separators=(",", ":"))

    def loads(self, data: bytes, /) -> Any:
        return self._form.load(json.loads(data))


@overload
def json_of(hint: type[T]) -> Codec[T]: ...


@overload
def json_of(hint: object) -> Codec[Any]: ...


def json_of(hint: object) -> Codec[Any]:
    """A codec for one type, such as `json_of(Product)` or `json_of(dict[int, Decimal])`."""
    return _TypedJson(hint)
