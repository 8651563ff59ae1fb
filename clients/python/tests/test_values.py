"""A value comes back as it went in, or its load fails."""

import enum
import re
from collections import defaultdict
from dataclasses import dataclass, field
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from cacheguard import JSON, CacheGuard, json_of


class Size(enum.IntEnum):
    SMALL = 1


class Point(NamedTuple):
    x: int
    y: float


@dataclass(frozen=True)
class Product:
    price: Decimal
    stock: dict[int, Point] = field(default_factory=dict)
    parts: "list[Product]" = field(default_factory=list)
    sold: datetime | None = None
    extra: Any = None


def miss_and_hit(value, codec):
    guard = CacheGuard.in_memory()
    return [guard.get_or_load("k", load, codec=codec) for load in (lambda _: value, pytest.fail)]


def test_json_keeps_what_it_takes():
    value = {"a": [2**70, 0.1, float("inf"), True, None, "é\0", {}]}
    assert repr(miss_and_hit(value, JSON)) == repr([value] * 2)


@pytest.mark.parametrize(
    ("value", "named"),
    [
        ({"stock": {7: 3}}, "the key 7 of value['stock'] is of type int"),
        ([0, Point(1, 2)], "value[1] is of type Point"),
        ({"a": ({"price": Decimal(1)},)}, "value['a'][0]['price'] is of type Decimal"),
        ([Size.SMALL], "value[0] is of type Size"),
        (defaultdict(list), "value is of type defaultdict"),
    ],
)
def test_json_names_what_would_come_back_changed(value, named):
    with pytest.raises(TypeError, match=re.escape(named) + ".*json_of"):
        miss_and_hit(value, JSON)


@pytest.mark.parametrize(
    ("hint", "value"),
    [
        (Product, Product(Decimal("1.50"), {7: Point(1, 2)}, [Product(Decimal(2), extra=[1])])),
        (datetime, datetime(2026, 10, 25, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin"))),
        (list[datetime | None], [datetime(2026, 1, 2, 3, 4, 5, 6), None]),
        (tuple[date, time, timedelta], (date(2026, 1, 2), time(3, 4), timedelta(10**6, 0, 1))),
        (dict[UUID, frozenset[Size]], {UUID(int=1): frozenset([Size.SMALL])}),
        (tuple[bytes, ...], (b"\xff", b"")),
    ],
)
def test_json_of_gives_a_value_back_with_its_types(hint, value):
    assert repr(miss_and_hit(value, json_of(hint))) == repr([value] * 2)


@pytest.mark.parametrize(
    ("hint", "value", "named"),
    [
        (Product, Product(Decimal(1), parts=[Product(1.5)]), "value.parts[0].price is a float"),
        (Product, Product(Decimal(1), extra={1}), "value.extra is of type set"),
        (date, datetime(2026, 1, 2), "value is a datetime, but is declared as date"),
        (tuple[int, int], (1, 2, 3), "value has 3 items"),
        (int | str, 1, "cannot store int | str"),
    ],
)
def test_json_of_names_what_does_not_fit(hint, value, named):
    with pytest.raises(TypeError, match=re.escape(named)):
        miss_and_hit(value, json_of(hint))


def test_a_time_of_day_keeps_its_zone():
    codec, noon = json_of(time), time(12, tzinfo=ZoneInfo("Europe/Berlin"))
    assert codec.loads(codec.dumps(noon)).tzinfo is noon.tzinfo
