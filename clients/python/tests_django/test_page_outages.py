"""Pages, fragments, sessions and chosen keys while Redis is down."""

import asyncio
import signal
import threading
import time

import pytest
import redis
from asgiref.sync import async_to_sync
from django.contrib.sessions.backends import cached_db
from django.core.cache import cache as own
from django.core.handlers.asgi import ASGIHandler
from django.core.signals import request_finished
from django.http import HttpResponse
from django.template import Context, Engine
from django.test import RequestFactory, override_settings
from django.urls import path
from django.views.decorators.cache import cache_page
from processes import PATIENCE, Redis, wait_until

from cacheguard import DeadlineError

urlpatterns = [path("", cache_page(60)(lambda _: HttpResponse(status=404)))]


@pytest.fixture
def down(configure):
    """Configures a cache whose server has gone."""
    with Redis() as server:
        server.stop()
        yield lambda **options: configure(server.url, **options)


def get(view):
    try:
        return view(RequestFactory().get("/")).content
    finally:
        request_finished.send(None)


@pytest.mark.parametrize("status", [200, 404], ids=["stored", "not stored"])
def test_pages_are_built_within_the_bound(down, threads, status):
    down(fallback_loads=2)
    places, together = threading.Semaphore(2), threading.Barrier(2)

    @cache_page(60)
    def view(_):
        assert places.acquire(blocking=False)
        together.wait(PATIENCE)
        time.sleep(0.02)
        places.release()
        return HttpResponse("page", status=status)

    assert list(threads.map(get, [view] * 8)) == [b"page"] * 8


def test_a_page_and_its_parts_share_one_place(down):
    cache = down(fallback_loads=1, wait_timeout=30)
    engine = Engine(libraries={"cache": "django.templatetags.cache"})
    part = engine.from_string("{% load cache %}{% cache 60 part %}part{% endcache %}")

    @cache_page(60)
    def view(_):
        return HttpResponse(
            [part.render(Context()), cache.get_or_set("k", lambda: part.render(Context()))]
        )

    assert get(view) == b"partpart"


def test_an_async_view_gives_its_place_back(down):
    down(fallback_loads=1)

    @cache_page(60)
    async def view(_):
        return HttpResponse(status=404)

    for _ in range(2):
        assert async_to_sync(view)(RequestFactory().get("/")).status_code == 404


def test_a_request_under_asgi_gives_its_place_back(down):
    down(fallback_loads=1, max_load=10 * PATIENCE)

    async def status():
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "http.request"})
        scope = {
            "type": "http",
            "method": "GET",
            "path": "/",
            "headers": [(b"host", b"testserver")],
        }
        await ASGIHandler()(scope, incoming.get, outgoing.put)
        return outgoing.get_nowait()["status"]

    async def several():
        return await asyncio.gather(*(status() for _ in range(3)))

    with override_settings(ROOT_URLCONF=__name__):
        assert asyncio.run(several()) == [404] * 3


def test_a_silent_server_counts_as_down_until_it_answers(configure, errors):
    pages = iter(range(10**6))
    view = cache_page(1000)(lambda _: HttpResponse(str(next(pages))))
    with Redis() as server:
        configure(server.url, breaker_timeout=0.2)
        server.process.send_signal(signal.SIGSTOP)
        assert [get(view), get(view)] == [b"0", b"1"]
        server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: get(view) == get(view))


def test_a_page_that_began_in_an_outage_is_not_stored_without_its_tags(configure, errors):
    pages = iter(range(10**6))

    @cache_page(1000)
    def view(_):
        server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: not own._shared.core.is_down("k") or own.get_or_set("k", int))
        return HttpResponse(str(next(pages)))

    with Redis() as server:
        configure(server.url, breaker_timeout=0.2, rendered_tags=["blog"])
        server.process.send_signal(signal.SIGSTOP)
        assert get(view) == b"0"
        server.call("CG.INVALIDATE", "TAGS", "blog")
        assert get(view) == b"1"
    errors.clear()


def test_a_cached_db_session_is_read_from_the_database(configure, down):
    configure()
    session = cached_db.SessionStore()
    session["basket"] = [7]
    session.save()
    down()
    assert cached_db.SessionStore(session.session_key)["basket"] == [7]


def test_only_chosen_keys_miss_and_a_reader_waits_for_a_place(down, elsewhere, errors):
    cache = down(fallback_prefixes=["product:"], fallback_loads=1, wait_timeout=0.2, max_load=1000)
    assert cache.get("product:7", "default") == "default"
    assert cache.get_many(["product:7", "product:8"]) == {}
    with pytest.raises(redis.ConnectionError):
        cache.get_many(["product:7", "attempts"])
    with pytest.raises(DeadlineError):
        elsewhere(lambda: own.get("product:9"))
    cache.set_many({"product:7": 1, "product:8": 2})
    assert elsewhere(lambda: own.has_key("product:9")) is False
    errors.clear()


def test_with_no_fallback_a_page_raises_as_before(down):
    down(fallback_loads=0)
    with pytest.raises(redis.ConnectionError):
        get(cache_page(60)(pytest.fail))


def test_a_value_that_could_not_be_replaced_is_deleted_later(configure, server, errors):
    cache = configure(fallback_prefixes=[""])
    cache.set("k", "old")
    server.client.config_set("min-replicas-to-write", 1)
    try:
        cache.set("k", "new")
    finally:
        server.client.config_set("min-replicas-to-write", 0)
    assert "NOREPLICAS" in str(errors[0])
    wait_until(lambda: cache.get("k") is None)
    errors.clear()
