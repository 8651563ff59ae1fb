"""`get_or_set`, `aget_or_set` and the decorator."""

import asyncio
import contextvars
import functools
import threading
import time
from datetime import timedelta

import pytest
from asgiref.sync import ThreadSensitiveContext, async_to_sync, sync_to_async
from django.core.cache import caches
from django.core.exceptions import PermissionDenied
from django.db import DataError, OperationalError, connections
from django.http import Http404
from django.utils import timezone, translation
from processes import PATIENCE, wait_until
from store.models import Product

import cacheguard
from cacheguard.django import CacheGuardCache, NoSuchRowError, cached

tenant = contextvars.ContextVar("tenant", default=None)


@pytest.fixture(params=["sync", "async"])
def get_or_set(request, cache):
    """Returns once the fill has landed, however slow the machine."""

    def call(*arguments, **options):
        read = cache.get_or_set if request.param == "sync" else async_to_sync(cache.aget_or_set)
        try:
            return read(*arguments, **options)
        finally:
            cache._shared.guard.drain()

    return call


@pytest.fixture
def in_background(configure):
    """The cache, with `background_refresh`."""
    return configure(background_refresh=True)


def make_stale(cache, server, key):
    server.policy("STALE 1h")
    cache.set(key, "old", 1000)


def test_threads_share_one_guard_and_one_load(cache, server, threads):
    loads = []

    def load():
        loads.append(1)
        wait_until(lambda: server.cold_readers() == 20)
        return ["teapot"]

    results = list(threads.map(lambda _: caches["default"].get_or_set("k", load), range(20)))
    assert (results, loads) == ([["teapot"]] * 20, [1])
    assert len({id(each) for each in results}) == 20
    assert (cache.stats()["loads"], cache.stats()["hits"]) == (1, 19)


def test_waiting_tasks_leave_the_orm_to_the_one_that_loads(cache, server):
    Product.objects.create(price=19)
    loads = []

    async def load():
        loads.append(1)
        await sync_to_async(wait_until)(server.cold_readers)
        await asyncio.to_thread(wait_until, lambda: server.cold_readers() == 50)
        return (await Product.objects.aget()).price

    async def crowd():
        return await asyncio.gather(*(cache.aget_or_set("k", load) for _ in range(50)))

    assert (asyncio.run(crowd()), loads) == ([19] * 50, [1])


def test_a_cancelled_reader_hands_its_load_on(cache):
    async def story():
        started, cancelled = asyncio.Event(), asyncio.Event()

        async def hang():
            started.set()
            try:
                await asyncio.Event().wait()
            finally:
                cancelled.set()

        first = asyncio.create_task(cache.aget_or_set("k", hang))
        await started.wait()
        second = asyncio.create_task(cache.aget_or_set("k", lambda: "second"))
        first.cancel()
        await cancelled.wait()
        return await second

    assert asyncio.run(asyncio.wait_for(story(), PATIENCE)) == "second"
    assert cache.stats()["load_errors"] == 0


def test_a_delete_during_a_load_stops_its_fill(cache, get_or_set):
    assert get_or_set("k", lambda: (cache.delete("k"), "old")[1]) == "old"
    assert get_or_set("k", lambda: "new") == "new"


def test_timeouts_of_a_load(server, get_or_set):
    for n in range(10):
        get_or_set(n, dict, 100_000)
    lives = [server.client.ttl(f":1:{n}") for n in range(10)]
    assert 99_000 < min(lives) < max(lives) - 500 < 110_000
    get_or_set("forever", dict, None)
    assert server.client.ttl(":1:forever") > 9 * 365 * 24 * 3600
    assert get_or_set("never", lambda: 1, 0) == 1
    assert not server.client.exists(":1:never")
    assert get_or_set("forever", pytest.fail, 0) == {}


def test_tags_are_given_learned_and_inherited(cache, get_or_set):
    def page():
        cacheguard.add_tags("learned")
        return cache.get_or_set("part", lambda: 1, tags=["nested"]) + cache.get("plain")

    for tag in "given", "learned", "nested", "read":
        get_or_set("plain", 2, tags=["read"])
        assert get_or_set("page", page, tags=["given"]) == 3
        assert cache.get("page") == 3
        async_to_sync(cache.ainvalidate)(tags=[tag])
        assert cache.get("page") is None


@pytest.mark.parametrize(
    "error",
    [Http404("no"), Product.DoesNotExist("no"), PermissionDenied(), DataError(), KeyError()],
)
def test_an_error_that_is_not_the_databases_failure_is_its_readers_alone(server, get_or_set, error):
    def load():
        raise error

    server.policy("BACKOFF 1h")
    with pytest.raises(type(error)) as raised:
        get_or_set("k", load)
    assert raised.value is error
    assert get_or_set("k", lambda: "inserted") == "inserted"


def test_a_value_that_cannot_be_pickled_starts_no_backoff(server, get_or_set):
    server.policy("BACKOFF 1h")
    with pytest.raises(TypeError, match="pickle"):
        get_or_set("k", threading.Lock)
    assert get_or_set("k", lambda: 1) == 1


def test_readers_of_a_missing_row_load_side_by_side(cache, threads):
    first, together = threading.Lock(), threading.Barrier(31)

    def load():
        if not first.acquire(blocking=False):
            together.wait(PATIENCE)
        raise Http404

    readers = [threads.submit(lambda: caches["default"].get_or_set("k", load)) for _ in range(32)]
    assert {type(reader.exception()) for reader in readers} == {Http404}


def database_is_down():
    raise OperationalError("down")


def test_a_failing_database_backs_the_key_off(server, get_or_set):
    server.policy("BACKOFF 1h")
    with pytest.raises(OperationalError):
        get_or_set("k", database_is_down)
    with pytest.raises(cacheguard.LoadFailedError):
        get_or_set("k", pytest.fail)


def test_a_refresh_gives_the_old_value_only_if_the_database_fails(
    cache, server, get_or_set, errors
):
    make_stale(cache, server, "down")
    assert get_or_set("down", database_is_down) == "old"
    assert isinstance(errors.pop(), OperationalError)
    make_stale(cache, server, "gone")
    with pytest.raises(Product.DoesNotExist):
        get_or_set("gone", Product.objects.get)
    assert cache.get("gone") is None


@pytest.mark.parametrize("given", [False, True], ids=["by default", "with wait_timeout"])
def test_readers_outstay_the_timeout_while_the_loader_lives(server, monkeypatch, threads, given):
    monkeypatch.setattr("cacheguard.django._shared.TIMEOUT", 0.5)
    options = {"fallback_loads": 0} | ({"wait_timeout": 0.5} if given else {})
    cache = CacheGuardCache(server.url, {"OPTIONS": options})
    token = server.call("CG.GET", ":1:k")[2]
    readers = [threads.submit(cache.get_or_set, "k", pytest.fail) for _ in range(4)]
    time.sleep(1.6)
    server.call("CG.FILL", ":1:k", token, 7)
    for reader in readers:
        assert isinstance(reader.exception(), TimeoutError) if given else reader.result() == 7


def test_a_rejected_id_is_a_404(server, get_or_set):
    server.policy("IDRULE int IDFIELD -1")
    with pytest.raises(Http404) as raised:
        get_or_set("product:junk", pytest.fail)
    assert isinstance(raised.value, NoSuchRowError)


def test_a_refresh_sees_its_readers_thread_locals(cache, server, get_or_set):
    """As django-multitenant keeps its tenant."""
    request = threading.local()
    request.tenant = "acme"
    make_stale(cache, server, "invoices")
    assert get_or_set("invoices", lambda: request.tenant) == "acme"
    assert cache.get("invoices") == "acme"


def test_an_async_loader_runs_in_its_readers_task(cache):
    async def load():
        return asyncio.current_task().get_name()

    async def read():
        asyncio.current_task().set_name("reader")
        return await cache.aget_or_set("k", load)

    assert asyncio.run(read()) == "reader"


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_a_background_refresh_runs_as_its_request_would(in_background, server, flavour):
    cache = in_background
    get_or_set = cache.get_or_set if flavour == "sync" else async_to_sync(cache.aget_or_set)

    def load():
        return translation.gettext("Monday"), timezone.get_current_timezone_name(), tenant.get()

    def request():
        tenant.set("acme")
        with translation.override("de"), timezone.override(timezone.get_fixed_timezone(60)):
            return get_or_set("nav:de", load)

    make_stale(cache, server, "nav:de")
    assert contextvars.copy_context().run(request) == "old"
    cache._shared.guard.drain()
    assert cache.get("nav:de") == ("Montag", "+0100", "acme")


def test_a_background_refresh_outlives_its_asgi_request_on_the_same_loop(in_background, server):
    cache = in_background

    async def story():
        loop, ended = asyncio.get_running_loop(), asyncio.Event()

        async def load():
            await ended.wait()
            same_loop = asyncio.get_running_loop() is loop
            return translation.get_language(), await Product.objects.acount(), same_loop

        async with ThreadSensitiveContext():
            with translation.override("de"):
                assert await cache.aget_or_set("k", load) == "old"
        ended.set()
        await asyncio.to_thread(cache._shared.guard.drain)

    make_stale(cache, server, "k")
    asyncio.run(story())
    assert cache.get("k") == ("de", 0, True)


@pytest.mark.parametrize("flavour", ["sync", "wsgi", "asgi"])
def test_background_refreshes_give_their_connections_back(in_background, server, pooled, flavour):
    cache, together = in_background, threading.Barrier(5)

    def load():
        together.wait(PATIENCE)
        # Lazy: the query runs when the value is pickled.
        return Product.objects.using(pooled).filter(slug="none")

    async def under_asgi():
        for key in range(5):
            await cache.aget_or_set(key, load)
        await asyncio.to_thread(cache._shared.guard.drain)

    for key in range(5):
        make_stale(cache, server, key)
    if flavour == "asgi":
        asyncio.run(under_asgi())
    else:
        for key in range(5):
            (cache.get_or_set if flavour == "sync" else async_to_sync(cache.aget_or_set))(key, load)
    cache._shared.guard.drain()
    assert [list(cache.get(key)) for key in range(5)] == [[]] * 5
    stats = connections[pooled].pool.get_stats
    wait_until(lambda: stats()["pool_available"] == stats()["pool_size"])


def test_the_ceiling_holds_and_nested_reads_share_its_place(cache, server, threads):
    server.policy("MAXLOADS 1")
    only_one = threading.Lock()

    def page(n):
        assert only_one.acquire(blocking=False)
        try:
            return caches["default"].get_or_set(f"part{n}", lambda: n)
        finally:
            only_one.release()

    def read(n):
        return caches["default"].get_or_set(f"page{n}", functools.partial(page, n))

    assert list(threads.map(read, range(10))) == list(range(10))


def test_the_decorator_caches_sync_and_async_functions(cache, server):
    prices = {7: 19}

    @cached("price:{id}", tags=["product:{id}"], ttl=timedelta(seconds=5000))
    def price(id):
        return prices.get(id)

    @cached("label:{id}")
    async def label(id=7):
        return f"{await sync_to_async(price)(id)} EUR"

    assert (async_to_sync(label)(), price(8)) == ("19 EUR", None)
    cache._shared.guard.drain()
    assert 4000 < server.client.ttl(":1:price:7") <= 5500
    assert server.client.ttl(":1:label:7") <= 330
    prices[7] = prices[8] = 21
    assert (price(id=7), price(8)) == (19, None)
    cache.invalidate(tags=["product:7"])
    assert async_to_sync(label)() == "21 EUR"
    assert (price.key(7), label.key()) == ("price:7", "label:7")
    prices[7] = 22
    price.invalidate(7)

    async def relabel():
        await label.invalidate()
        return await label()

    assert async_to_sync(relabel)() == "22 EUR"


def test_the_decorator_says_what_is_wrong():
    with pytest.raises(ValueError, match="'pk', which is not a parameter"):
        cached("price:{pk}")(lambda id: id)
    with pytest.raises(ValueError, match="whole seconds"):
        cached("price", ttl=0.5)
