"""Builds keys and tags from templates, so that two different calls never share a key."""

import dataclasses
import inspect
import operator
import re
import string
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ._arguments import tag_list

_FORMATTER = string.Formatter()
_WORDS = frozenset(("None", "True", "False"))
_SCALARS = str, bytes, int, float, type, type(None)
# Python's convention for a repr that does not say what the object holds, and any address.
_OPAQUE = re.compile(r"^<.*>$| at 0x[0-9a-fA-F]+", re.DOTALL)


def _percent_encoded(text: str) -> str:
    return "".join(f"%{byte:02X}" for byte in text.encode())


def _holds_a_set(value: object) -> bool:
    """A set's order, and so its text, differs between processes."""
    if isinstance(value, dict):
        return any(map(_holds_a_set, value.items()))
    if isinstance(value, list | tuple):
        return any(map(_holds_a_set, value))
    if dataclasses.is_dataclass(value):
        shown = (field.name for field in dataclasses.fields(value) if field.repr)
        has_own_text = type(value).__str__ is not object.__str__
        return not has_own_text and any(_holds_a_set(getattr(value, name)) for name in shown)
    return isinstance(value, set | frozenset)


def _is_model(value: object) -> bool:
    """The text of a Django model is a label, such as a name, which two rows may share."""
    return hasattr(value, "_meta") and hasattr(value, "pk")


class _Field(NamedTuple):
    # The literal before it.
    before: str
    path: str
    spec: str
    conversion: str | None

    @property
    def name(self) -> str:
        return re.split(r"[.\[]", self.path)[0]


class Template:
    """A `str.format` template. The fields of a key are escaped, and those of a tag are not."""

    def __init__(self, text: str, *, is_key: bool) -> None:
        self.text, self._fields, self._end = text, list[_Field](), ""
        for literal, path, spec, conversion in _FORMATTER.parse(text):
            self._end += literal
            if path is not None:
                self._fields.append(_Field(self._end, path, spec or "", conversion))
                self._end = ""
        self.names = [field.name for field in self._fields]
        self.paths = [field.path for field in self._fields]
        between = [self._separator(field) for field in self._fields[1:]] if is_key else []
        self._has_separators = any(between)
        around = "", *between, ""
        self._unsafe = [
            re.compile(f"%(?=[0-9a-fA-F]{{2}})|[:{re.escape(around[n] + around[n + 1])}]")
            if is_key
            else None
            for n in range(len(self._fields))
        ]

    def _separator(self, field: _Field) -> str:
        """The character, other than a colon, that parts the field from the one before it."""
        if ":" in field.before:
            return ""
        if found := re.search("[^0-9a-fA-F%]", field.before):
            return found[0]
        raise ValueError(
            f"in {self.text!r}, nothing shows where {{{field.path}}} begins, so two calls could "
            "share a key: put ':' before it"
        )

    def fill(self, values: Mapping[str, Any]) -> str:
        filled = ""
        for field, unsafe in zip(self._fields, self._unsafe, strict=True):
            before, path, spec, conversion = field
            value = values[path] if path in values else _FORMATTER.get_field(path, (), values)[0]
            shown = _FORMATTER.convert_field(value, conversion) if conversion else value
            text = format(shown, spec and spec.format_map(values))
            if not isinstance(value, _SCALARS) and (
                _OPAQUE.search(text) or _holds_a_set(value) or (unsafe and _is_model(value))
            ):
                raise TypeError(
                    f"{{{path}}} in {self.text!r} is a {type(value).__name__}, which has no stable "
                    f"text: name a field, as in {{{path}.id}}, or pass text or a sorted list"
                )
            if unsafe and value is not None and type(value) is not bool:
                text = unsafe.sub(lambda found: _percent_encoded(found[0]), text)
                text = _percent_encoded(text[0]) + text[1:] if text in _WORDS else text
            filled += before + text
        return filled + self._end

    def by_position(self, names: list[str]) -> Callable[..., str] | None:
        """A faster `fill` for ints and ordinary text, if the template needs no more for those."""
        if self._has_separators or any(
            "[" in field.path or field.spec or field.conversion for field in self._fields
        ):
            return None
        literals = [field.before for field in self._fields] + [self._end]
        places = [f"{{{names.index(f.name)}{f.path[len(f.name) :]}}}" for f in self._fields] + [""]
        doubled = (each.replace("{", "{{").replace("}", "}}") for each in literals)
        return "".join(a + b for a, b in zip(doubled, places, strict=True)).format


# From a call's `args` and `kwargs` to its key and tags.
Fill = Callable[[Any, Any], tuple[str, list[str]]]


class Templates:
    """The key and the tags of a cached function."""

    def __init__(self, key: str, tags: Iterable[str]) -> None:
        if not isinstance(key, str):
            raise TypeError('give the key\'s template: @guard.cached("product:{id}")')
        self._key = Template(key, is_key=True)
        self._tags = [Template(tag.decode(), is_key=False) for tag in tag_list(tags)]

    def bind(self, function: Callable[..., Any]) -> Fill:
        signature, templates = inspect.signature(function), [self._key, *self._tags]
        names = list(signature.parameters)
        for template in templates:
            if unknown := [name for name in template.names if name not in names]:
                raise ValueError(
                    f"{template.text!r} names {unknown[0]!r}, which is not a parameter"
                )

        plain = all(p.kind <= p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values())
        count = len(names) if plain else -1
        by_name = all(p.kind is p.POSITIONAL_OR_KEYWORD for p in signature.parameters.values())
        fast = [each for template in templates if (each := template.by_position(names))]
        fast_key, fast_tags = (fast[0], fast[1:]) if len(fast) == len(templates) else (None, [])
        paths = {path for template in templates for path in template.paths if fast_key}
        parts = (path.partition(".") for path in paths)
        used = [
            (names.index(name), operator.attrgetter(rest) if rest else None)
            for name, _, rest in parts
        ]

        def fill(args: Any, kwargs: Any) -> tuple[str, list[str]]:
            # `bind` takes longer than a local hit does.
            if kwargs or len(args) != count:
                rest = names[len(args) :]
                if by_name and kwargs and kwargs.keys() == set(rest):
                    args = [*args, *map(kwargs.get, rest)]
                else:
                    call = signature.bind(*args, **kwargs)
                    call.apply_defaults()
                    args = [call.arguments[name] for name in names]
            if fast_key:
                for place, attribute in used:
                    value = attribute(args[place]) if attribute else args[place]
                    if type(value) is not int and (
                        type(value) is not str or ":" in value or "%" in value or value in _WORDS
                    ):
                        break
                else:
                    return fast_key(*args), [tag(*args) for tag in fast_tags]
            values = dict(zip(names, args, strict=False))
            return self._key.fill(values), [tag.fill(values) for tag in self._tags]

        return fill
