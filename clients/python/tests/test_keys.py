"""The keys and tags that a cached function makes of its arguments."""

import enum
import itertools
import uuid
from dataclasses import dataclass
from datetime import date

import pytest

from cacheguard import CacheGuard


class Colour(enum.Enum):
    RED = 1


@dataclass
class Filter:
    sizes: object


def cached(template, **options):
    return CacheGuard.in_memory().cached(template, **options)(lambda a, b=0: [a, b])


@pytest.mark.parametrize(
    ("template", "arguments", "key"),
    [
        ("p:{a}:{b}", (7, "7"), "p:7:7"),
        ("p:{a}:{b}", ("green tea/é", "100%"), "p:green tea/é:100%"),
        ("p:{a}:{b}", ("a:b", "%3A"), "p:a%3Ab:%253A"),
        ("p:{a}:{b}", (None, "None"), "p:None:%4Eone"),
        ("p:{a}:{b}", (True, "False"), "p:True:%46alse"),
        ("p:{a}-{b}.x", ("x-y.z", -1), "p:x%2Dy.z-%2D1.x"),
        ("p:{a}fé{b}", ("é", "f"), "p:%C3%A9féf"),
        ("{{{a}}}:{b}", (7, 8), "{7}:8"),
        ("p:{a:0{b}}:{a!r}", (7, 3), "p:007:7"),
        ("p:{a.year}:{b[0]}", (date(2026, 1, 2), ["x:"]), "p:2026:x%3A"),
        ("p:{a}:{b}", (Colour.RED, [1, "<b>"]), "p:Colour.RED:[1, '<b>']"),
        ("p:{a}", (uuid.UUID(int=1),), "p:00000000-0000-0000-0000-000000000001"),
    ],
)
def test_a_key_is_spelled_as_the_manual_says(template, arguments, key):
    assert cached(template).key(*arguments) == key


@pytest.mark.parametrize("template", ["{a}:{b}", "{a}-{b}", "{a}3A-{b}", "{a}%-{b}"])
def test_two_different_calls_never_share_a_key(template):
    texts = ["".join(each) for n in range(4) for each in itertools.product(":%3A-", repeat=n)]
    values, key = [*texts, None, "None", "%4Eone", "%2D"], cached(template).key
    assert len({key(a, b) for a in values for b in values}) == len(values) ** 2


@pytest.mark.parametrize("template", ["{a}{b}", "{a}00{b}", "{a}%{b}"])
def test_fields_that_nothing_parts_are_refused_in_a_key_but_not_in_a_tag(template):
    with pytest.raises(ValueError, match="put ':' before it"):
        cached(template)
    assert cached("k", tags=[template])(1, 2) == [1, 2]


@pytest.mark.parametrize(
    "argument", [object(), {1}, [object()], {"a": {1}}, Filter({1}), len, (n for n in ())]
)
def test_an_argument_with_no_stable_text_is_refused(argument):
    for read in cached("k:{a}"), cached("k", tags=["{a}"]):
        with pytest.raises(TypeError, match=r"name a field, as in \{a\.id\}"):
            read(argument)


def test_arguments_by_name_give_the_same_key_and_wrong_ones_are_refused():
    key = CacheGuard.in_memory().cached("{a}:{b}:{c}")(lambda a, b, c=3: None).key
    assert {key(1, 2), key(1, c=3, b=2), key(b=2, a=1), key(c=3, b=2, a=1)} == {"1:2:3"}
    for args, kwargs in ((1, 2), {"a": 3}), ((1, 2), {"d": 3}), ((1, 2, 3, 4), {}):
        with pytest.raises(TypeError):
            key(*args, **kwargs)


def test_a_call_is_invalidated_by_its_arguments_or_by_a_tag_built_by_hand():
    guard, versions = CacheGuard.in_memory(), itertools.count()
    read = guard.cached("doc:{name}", tags=["doc:{name}"])(lambda name: next(versions))
    assert [read("a:b"), read("other"), read("a:b")] == [0, 1, 0]
    read.invalidate(name="a:b")
    assert [read("a:b"), read("other")] == [2, 1]
    guard.invalidate(tags=["doc:a:b"])
    assert read("a:b") == 3
