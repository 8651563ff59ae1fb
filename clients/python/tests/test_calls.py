"""The decorator, codecs, errors and arguments."""

import copy
import inspect
import logging
import pickle
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
import redis
import redis.asyncio

import cacheguard
import cacheguard.asyncio
from cacheguard import CacheGuard


@pytest.fixture
def guard():
    with CacheGuard.in_memory() as guard:
        yield guard


def test_a_cached_function_runs_once_for_each_key_however_it_is_called(guard):
    calls = []

    @guard.cached("product:{id}:{language}")
    def product(id, language="en"):
        """Docs."""
        calls.append(id)
        return {"id": id} if id else None

    assert product(7) == product(id=7) == product(7, "en") == {"id": 7}
    assert product(0) is product(0) is None
    assert calls == [7, 0]
    assert (product.__name__, product.__doc__) == ("product", "Docs.")
    assert guard.get_or_load("product:7:en", pytest.fail) == b'{"id":7}'


def test_a_method_is_cached_by_its_objects_fields(guard):
    class Shop:
        def __init__(self, name):
            self.name = name

        @guard.cached("greeting:{self.name}")
        def greeting(self):
            return [self.name, id(self)]

    first, same_name, other = Shop("a"), Shop("a"), Shop("b")
    assert first.greeting() == same_name.greeting() != other.greeting()


def test_invalidating_a_products_tag_drops_the_searches_that_show_it(guard):
    prices = {7: 10}

    @guard.cached("product:{id}", tags=["product:{id}"])
    def product(id):
        return prices[id]

    @guard.cached("search:{text}")
    def search(text):
        return [product(7)]

    assert search("tea") == [10]
    prices[7] = 11
    assert search("tea") == [10]
    guard.invalidate(tags=["product:7"])
    assert search("tea") == [11]


def test_readers_share_no_mutable_result_and_a_miss_gives_what_a_hit_does(guard):
    original = {"sizes": (1, 2)}
    read = guard.cached("k")(lambda: original)
    assert read() == {"sizes": [1, 2]}
    read()["sizes"].clear()
    assert read() == {"sizes": [1, 2]}


def test_any_module_with_dumps_and_loads_is_a_codec(guard):
    guard.set("a", {1, 2}, codec=pickle)
    page = guard.get_or_load_many(["a", "b"], lambda _: {"b": (3,)}, codec=pickle)
    assert page == {"a": {1, 2}, "b": (3,)}


def test_a_value_that_the_codec_refuses_is_not_cached(guard):
    with pytest.raises(TypeError, match="value is of type set"):
        guard.get_or_load("k", lambda _: {1}, codec=cacheguard.JSON)
    assert guard.get_or_load("k", lambda _: "v") == b"v"


def test_a_loaders_stop_iteration_reaches_its_reader_as_it_is(guard):
    with pytest.raises(StopIteration):
        guard.get_or_load("k", lambda _: next(iter([])))


@pytest.mark.parametrize(
    "error",
    [
        cacheguard.RejectedError("k", "id"),
        cacheguard.LoadFailedError("k", 0.5),
        cacheguard.DeadlineError(),
        cacheguard.RecursiveLoadError("k"),
        cacheguard.UnsupportedServerError(),
        cacheguard.CacheGuardError("closed"),
    ],
)
def test_errors_survive_pickling_and_copying(error):
    for twin in pickle.loads(pickle.dumps(error)), copy.deepcopy(error):
        assert (type(twin), str(twin), vars(twin)) == (type(error), str(error), vars(error))


async def coroutine_function():
    pass


@pytest.mark.parametrize(
    ("misuse", "message"),
    [
        (lambda g: g.cached("k:{name}")(lambda id: 1), "'name', which is not a parameter"),
        (lambda g: g.cached("k", tags=["{}"])(lambda id: 1), "not a parameter"),
        (lambda g: g.cached(lambda: 1), "template"),
        (lambda g: g.cached("k")(coroutine_function), "cacheguard.asyncio"),
        (lambda g: g.cached("k", ttl=0), "ttl"),
        (lambda g: g.get_or_load("k", pytest.fail, tags="tag"), "list of tags"),
        (lambda g: g.get_or_load("k", pytest.fail, tags=[7]), "not int"),
        (lambda g: g.get_or_load_many(["k"], pytest.fail, tags=["t"]), "map by key"),
        (lambda g: g.get_or_load_many(["k"], lambda _: ["v"]), "map of rows"),
        (lambda g: g.invalidate(["k"]), "not list"),
        (lambda g: g.invalidate("k", hold=-1), "hold"),
        (lambda g: g.invalidate("k", timeout=float("nan")), "timeout"),
        (lambda g: g.get_or_load("k", pytest.fail, age=-1), "age"),
        (lambda g: g.get_or_load("k", pytest.fail, ttl="1h"), "ttl is a number of seconds"),
        (lambda g: CacheGuard.in_memory(background_refresh="no"), "background_refresh"),
        (lambda g: g.set("k", 7), "not int"),
        (lambda g: CacheGuard.in_memory(fallback_loads=-1), "fallback_loads"),
        (lambda g: CacheGuard.in_memory(wait_connections=0), "wait_connections"),
        (lambda g: CacheGuard.in_memory(max_load=0), "max_load"),
        (lambda g: CacheGuard.in_memory(observer=print), "read and load"),
        (lambda g: CacheGuard("redis://"), "not str"),
        (lambda g: CacheGuard(redis.asyncio.Redis()), "cacheguard.asyncio"),
        (lambda g: cacheguard.asyncio.CacheGuard(redis.Redis()), "of cacheguard$"),
    ],
)
def test_misuse_gets_an_error_that_names_the_cause(guard, misuse, message):
    with pytest.raises((TypeError, ValueError), match=message):
        misuse(guard)


def test_every_duration_may_be_a_timedelta(primary):
    hour = timedelta(hours=1)
    limits = {"breaker_timeout": hour, "max_load": hour, "local_ttl": hour}
    with CacheGuard(primary.client, **limits) as guard:
        guard.cached("p:cached", ttl=hour, timeout=hour)(lambda: 1)()
        guard.get_or_load("p:one", lambda _: "v", ttl=hour, timeout=hour, age=timedelta())
        guard.get_or_load_many(["p:page"], lambda _: {"p:page": "v"}, ttl=hour, timeout=hour)
        guard.set("p:set", "v", ttl=hour, timeout=hour)
        guard.invalidate("p:held", hold=hour, timeout=hour)
        guard.admit("p:new", timeout=hour)
    writes = primary.ran("CG.FILL") + primary.ran("CG.SET") + primary.ran("CG.DEL")
    assert [b"3600000" in words for words in writes] == [True] * 5


def test_a_closed_guard_refuses_calls_and_can_be_closed_again(guard):
    guard.close()
    with pytest.raises(cacheguard.CacheGuardError, match="closed"):
        guard.get_or_load("k", pytest.fail)


def test_add_tags_and_dont_cache_do_nothing_outside_a_loader(guard):
    cacheguard.dont_cache()
    cacheguard.add_tags("tag")
    guard.get_or_load("k", lambda _: "v")
    guard.invalidate(tags=["tag"])
    assert guard.get_or_load("k", pytest.fail) == b"v"


def test_errors_are_logged_by_default_and_a_broken_on_error_harms_no_read(caplog):
    for options, text in ({}, "JSONDecodeError"), ({"on_error": lambda _: 1 / 0}, "on_error"):
        with CacheGuard.in_memory(**options) as guard, caplog.at_level(logging.WARNING):
            guard.set("k", "not JSON")
            assert guard.get_or_load("k", lambda _: 1, codec=cacheguard.JSON) == 1
        assert text in caplog.records[-1].message


def test_an_asyncio_guard_has_coroutines_and_takes_no_executor():
    for name in "set", "invalidate", "admit", "drain", "close":
        assert inspect.iscoroutinefunction(getattr(cacheguard.asyncio.CacheGuard, name))
        assert not inspect.iscoroutinefunction(getattr(CacheGuard, name))
    with ThreadPoolExecutor() as executor, pytest.raises(TypeError, match="executor"):
        cacheguard.asyncio.CacheGuard.in_memory(executor=executor)
