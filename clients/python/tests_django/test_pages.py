"""`cache_page`, the cache middleware and `{% cache %}`, with no policy."""

import asyncio
import itertools
import threading

import pytest
from django.core.cache import cache as own
from django.core.cache.utils import make_template_fragment_key
from django.core.handlers.asgi import ASGIHandler
from django.db import connections, transaction
from django.http import Http404, HttpResponse, StreamingHttpResponse
from django.template import Context, Engine
from django.template.response import SimpleTemplateResponse
from django.test import Client, RequestFactory, override_settings
from django.urls import clear_url_caches, path
from django.utils.cache import get_cache_key, patch_vary_headers
from django.views.decorators.cache import cache_page, never_cache
from processes import PATIENCE, wait_until
from store.models import Product

from cacheguard import dont_cache
from cacheguard.django._leases import end_leases

READERS = 12
ENGINE = Engine(libraries={"cache": "django.templatetags.cache"})
MIDDLEWARE = [f"django.middleware.cache.{each}CacheMiddleware" for each in ("Update", "FetchFrom")]
urlpatterns = []


def fragment(body, timeout=1000, name="part"):
    text = f"{{% load cache %}}{{% cache {timeout} {name} %}}{{{{ body }}}}{{% endcache %}}"
    return ENGINE.from_string(text).render(Context({"body": body}))


@pytest.fixture
def cache(configure):
    return configure()


@pytest.fixture(params=["cache_page", "middleware", "both"])
def serve(request, cache):
    """Serves a view at every path, with its pages cached for 1,000 seconds."""

    def serve(view):
        view = view if request.param == "middleware" else cache_page(1000)(view)
        urlpatterns[:] = [path("", view), path("<int:n>", view)]
        clear_url_caches()

    middleware = [] if request.param == "cache_page" else MIDDLEWARE
    with override_settings(
        ROOT_URLCONF=__name__, MIDDLEWARE=middleware, CACHE_MIDDLEWARE_SECONDS=1000
    ):
        yield serve


def get(path="/", **headers):
    try:
        return Client(headers=headers).get(path)
    finally:
        own._shared.guard.drain()
        connections.close_all()


def contents(threads, read, count=READERS):
    return [each.content for each in threads.map(read, range(count))]


def until_all_have_asked(server, count=READERS):
    """Gives a function that returns once that many more readers have missed."""
    before = server.calls("cg.get")
    return lambda: wait_until(lambda: server.calls("cg.get") >= before + count)


@pytest.mark.parametrize("lazy", [False, True], ids=["response", "template response"])
@pytest.mark.parametrize("missing", ["*", "*cache_page*"], ids=["both keys", "page key"])
def test_a_cold_page_is_rendered_once(serve, server, threads, missing, lazy):
    renders, wait = itertools.count(), lambda: None

    class Template:
        def render(self, *_):
            wait()
            return str(next(renders))

    serve(
        lambda _: SimpleTemplateResponse(Template()) if lazy else HttpResponse(Template().render())
    )
    get()
    own.delete_many(key.decode().removeprefix(":1:") for key in server.client.keys(missing))
    wait = until_all_have_asked(server)
    assert contents(threads, lambda _: get()) == [b"1"] * READERS
    assert [800 < server.client.ttl(key) <= 1000 for key in server.client.keys("*")] == [True] * 2


def test_each_variant_of_a_page_is_rendered_once_and_goes_to_its_own_readers(
    serve, server, threads
):
    renders, wait = [], until_all_have_asked(server)

    def view(request):
        renders.append(user := request.headers["User"])
        wait()
        return HttpResponse(user, headers={"Vary": "User"})

    serve(view)
    assert contents(threads, lambda n: get(user=str(n % 3))) == [b"0", b"1", b"2"] * 4
    assert sorted(renders) == ["0", "1", "2"]


def vary_on_user(get_response):
    """As the session middleware does, it adds to Vary after `cache_page` has seen the response."""

    def middleware(request):
        response = get_response(request)
        patch_vary_headers(response, ["User"])
        request.META.get("after_view", lambda: None)()
        return response

    return middleware


@pytest.fixture
def site(cache):
    """Serves a view as it is, inside the cache middleware and `vary_on_user`."""

    def site(view):
        urlpatterns[:] = [path("", view)]
        clear_url_caches()

    middleware = [MIDDLEWARE[0], f"{__name__}.vary_on_user", MIDDLEWARE[1]]
    with override_settings(ROOT_URLCONF=__name__, MIDDLEWARE=middleware):
        yield site


@pytest.mark.parametrize("decorators", [1, 2])
def test_waiting_readers_get_no_page_before_the_middleware_has_seen_its_vary(
    site, server, threads, decorators
):
    wait, first, stored_early = until_all_have_asked(server), threading.Lock(), []

    def after_view():
        own._shared.guard.drain()
        stored_early.extend(key for key in server.client.keys("*") if server.call("CG.PEEK", key))

    def view(request):
        if first.acquire(blocking=False):
            request.META["after_view"] = after_view
            wait()
        return HttpResponse(request.headers["User"])

    for _ in range(decorators):
        view = cache_page(1000)(view)
    site(view)
    assert contents(threads, lambda n: get(user=str(n))) == [b"%d" % n for n in range(READERS)]
    assert stored_early == []


def test_cache_page_stores_a_page_that_the_middleware_does_not(site):
    renders = itertools.count()
    site(never_cache(cache_page(1000)(lambda _: HttpResponse(str(next(renders))))))
    assert [get().content, get().content] == [b"0", b"0"]


def test_a_header_key_that_lacks_a_vary_goes_even_if_the_new_one_is_refused(site, server):
    def forget_vary():
        [header] = server.client.keys("*cache_header*")
        server.call("CG.SET", header, own._shared.encoding.encode([]))

    def view(request):
        if request.headers["User"] == "2":
            request.META["after_view"] = forget_vary
        return HttpResponse(request.headers["User"])

    site(view)
    assert [get(user=user).content for user in "12"] == [b"1", b"2"]
    assert server.client.keys("*cache_header*") == []


def not_found(_):
    raise Http404


UNCACHEABLE = {
    "private": lambda user: HttpResponse(user, headers={"Cache-Control": "private"}),
    "status": lambda user: HttpResponse(user, status=403),
    "exception": not_found,
}


@pytest.mark.parametrize("kind", UNCACHEABLE)
def test_readers_of_a_page_that_is_not_stored_render_their_own_side_by_side(
    serve, server, threads, kind
):
    first, together = threading.Lock(), threading.Barrier(READERS - 1)
    wait = until_all_have_asked(server)

    def view(request):
        wait() if first.acquire(blocking=False) else together.wait(PATIENCE)
        return UNCACHEABLE[kind](request.headers["User"])

    serve(view)
    pages = contents(threads, lambda n: get(user=str(n)))
    assert kind == "exception" or pages == [b"%d" % n for n in range(READERS)]
    assert server.call("CG.LOADS") == []


def test_a_response_that_is_still_streaming_holds_up_no_reader(serve, elsewhere):
    serve(lambda _: StreamingHttpResponse(iter(["event"])))
    streaming = get()
    assert list(elsewhere(lambda: list(get()))) == list(streaming) == [b"event"]


@pytest.mark.parametrize("flavour", ["sync", "async"])
@pytest.mark.parametrize("known", [False, True], ids=["both keys", "page key"])
@pytest.mark.parametrize("how", ["clear", "delete"])
def test_a_page_that_is_invalidated_while_it_renders_is_not_stored(
    serve, elsewhere, flavour, known, how
):
    versions = itertools.count()

    def view(_):
        if (version := next(versions)) == 1:
            elsewhere(lambda: own.clear() if how == "clear" else own.delete(key))
        return HttpResponse(str(version))

    async def async_view(request):
        return view(request)

    serve(view if flavour == "sync" else async_view)
    get()
    key = get_cache_key(RequestFactory().get("/"))
    own.delete(key) if known else own.clear()
    assert get().content == b"1"
    wait_until(lambda: get().content == get().content)
    assert get().content != b"1"


def test_pages_keep_under_the_ceiling_and_their_parts_use_their_places(
    serve, server, threads, monkeypatch
):
    # A request that began just after the fixture's flush may be taken for an older one.
    monkeypatch.setattr("cacheguard.django._rendering.request_began", lambda: None)
    server.policy("MAXLOADS 1")
    only_one = threading.Lock()

    def view(_, n):
        assert only_one.acquire(blocking=False)
        try:
            return HttpResponse(fragment(lambda: own.get_or_set(n, lambda: n, 1), name=f"p{n}"))
        finally:
            only_one.release()

    serve(view)
    expected = [b"%d" % n for n in range(READERS)]
    assert contents(threads, lambda n: get(f"/{n}")) == expected
    assert min(map(server.client.ttl, server.client.keys(":1:[tv]*"))) > 800
    assert len(server.client.keys(":1:[tv]*")) == 3 * READERS


def test_parts_take_no_place_under_the_default_ceiling(serve, server):
    def places():
        stats = server.call("CG.STATS")
        return stats[b"places"] if isinstance(stats, dict) else stats[stats.index(b"places") + 1]

    def view(_):
        held = places()
        return HttpResponse(fragment(lambda: own.get_or_set("k", lambda: places() - held)))

    serve(view)
    assert get().content == b"0"


@pytest.mark.parametrize("kind", ["fragment", "get_or_set"])
def test_a_page_with_an_unconfirmed_part_is_not_kept(serve, server, elsewhere, kind):
    def part(load):
        return fragment(load) if kind == "fragment" else own.get_or_set("k", load)

    def reload():
        assert elsewhere(get).content == b"old"
        return "new"

    serve(lambda _: HttpResponse(part(lambda: "new")))
    part(lambda: "old")
    server.call("CG.RECONFIRM")
    assert part(reload) == "new"
    assert max(map(server.client.pttl, server.client.keys(":1:views.*")), default=0) <= 1000
    wait_until(lambda: get().content == b"new")


def test_nor_is_a_page_that_has_no_lease(serve, server, elsewhere):
    def view(_):
        end_leases()
        return HttpResponse(fragment("new"))

    def reload():
        assert elsewhere(get).content == b"old"
        return "new"

    serve(view)
    fragment("old")
    server.call("CG.RECONFIRM")
    assert fragment(reload) == "new"
    assert max(map(server.client.pttl, server.client.keys(":1:views.*")), default=0) <= 1000


def test_one_reader_refreshes_a_stale_page_while_the_others_get_it(serve, server, elsewhere):
    server.policy("STALE 1h")
    versions = itertools.count()

    def view(_):
        if version := next(versions):
            assert elsewhere(get).content == b"0"
        return HttpResponse(str(version))

    serve(view)
    get()
    own.invalidate(get_cache_key(RequestFactory().get("/")), soft=True)
    assert [get().content, get().content] == [b"1", b"1"]


def test_an_async_view_refreshes_its_stale_page(serve, server):
    server.policy("STALE 1h")
    versions = itertools.count()

    async def view(_):
        return HttpResponse(str(next(versions)))

    serve(view)
    get()
    own.invalidate(get_cache_key(RequestFactory().get("/")), soft=True)
    wait_until(lambda: get().content != b"0")
    wait_until(lambda: get().content == get().content)


@pytest.mark.parametrize("place", ["transaction that has written", "loader"])
def test_a_reader_that_takes_no_lease_refreshes_a_stale_fragment(cache, server, place):
    server.policy("STALE 1h")
    fragment("old")
    cache.invalidate(make_template_fragment_key("part"), soft=True)

    def render():
        if place == "loader":
            return cache.get_or_set("k", lambda: (dont_cache(), fragment("new"))[1])
        with transaction.atomic():
            Product.objects.update(price=20)
            return fragment("new")

    assert render() == "new"
    # A view that began just after the invalidation may be taken for an older one.
    wait_until(lambda: render() == cache.get(make_template_fragment_key("part")))


def test_asking_for_a_pages_key_takes_no_lease(cache, server):
    assert get_cache_key(RequestFactory().get("/", SERVER_NAME="testserver")) is None
    assert server.client.keys() == []


def test_a_cold_page_is_rendered_once_under_asgi(serve, server):
    renders, wait = itertools.count(), until_all_have_asked(server)
    serve(lambda _: (wait(), HttpResponse(str(next(renders))))[1])

    async def body():
        incoming, outgoing = asyncio.Queue(), asyncio.Queue()
        incoming.put_nowait({"type": "http.request"})
        scope = {"type": "http", "method": "GET", "path": "/", "server": ("testserver", 80)}
        await ASGIHandler()(scope, incoming.get, outgoing.put)
        return [outgoing.get_nowait() for _ in range(2)][1]["body"]

    async def crowd():
        return await asyncio.gather(*(body() for _ in range(READERS)))

    assert asyncio.run(crowd()) == [b"0"] * READERS


def test_a_cold_fragment_is_rendered_once(cache, server, threads):
    renders, wait = itertools.count(), until_all_have_asked(server)
    results = threads.map(lambda _: fragment(lambda: (wait(), next(renders))[1]), range(READERS))
    assert list(results) == ["0"] * READERS
    assert [800 < server.client.ttl(key) <= 1000 for key in server.client.keys("*")] == [True]


def test_a_fragment_that_is_not_stored_holds_up_no_reader(cache, elsewhere):
    with pytest.raises(ZeroDivisionError):
        fragment(lambda: 1 / 0)
    assert elsewhere(lambda: fragment("second", timeout=0)) == "second"
    assert fragment(lambda: (cache.clear(), "third")[1]) == "third"
    assert [fragment("fourth", timeout=None), fragment("fifth")] == ["fourth"] * 2


@pytest.mark.parametrize("commits", [False, True])
@pytest.mark.parametrize("writes", ["before", "inside"])
def test_a_fragment_of_uncommitted_rows_waits_for_the_commit(cache, elsewhere, writes, commits):
    def write():
        Product.objects.update(price=20)
        return "new"

    with transaction.atomic():
        assert fragment(write() if writes == "before" else write) == "new"
        assert elsewhere(lambda: fragment("other", timeout=0)) == "other"
        transaction.set_rollback(not commits)
    assert fragment("later") == ("new" if commits else "later")


@pytest.mark.parametrize("flavour", ["sync", "async"])
def test_rendered_tags_drop_a_page_and_its_fragment(serve, configure, server, flavour):
    configure(rendered_tags=["blog"])
    row, pages = "old", "*.cache_page.*"

    def view(_):
        return HttpResponse(fragment(row))

    async def async_view(request):
        return view(request)

    serve(view if flavour == "sync" else async_view)
    wait_until(lambda: get() and any(server.client.ttl(k) > 800 for k in server.client.keys(pages)))
    row = "new"
    server.call("CG.INVALIDATE", "TAGS", "shop")
    assert get().content == b"old"
    server.call("CG.INVALIDATE", "TAGS", "blog")
    assert get().content == b"new"


@pytest.mark.parametrize("place", ["view", "fragment", "loader", "transaction that has written"])
def test_rendered_tags_drop_a_fragment_and_what_is_built_from_it(configure, server, place):
    cache = configure(rendered_tags=["blog"])

    def render(row):
        if place == "fragment":
            return fragment(lambda: fragment(row), name="outer")
        if place == "loader":
            return cache.get_or_set("k", lambda: fragment(row))
        if place == "view":
            return fragment(row)
        with transaction.atomic():
            Product.objects.update(price=20)
            return fragment(row)

    wait_until(lambda: render("old") and cache.get(make_template_fragment_key("part")))
    assert render("new") == "old"
    server.call("CG.INVALIDATE", "TAGS", "blog")
    assert render("new") == "new"


def test_a_fragment_whose_tag_is_invalidated_while_it_renders_is_not_stored(configure, server):
    configure(rendered_tags=["blog"])
    assert fragment(lambda: (server.call("CG.INVALIDATE", "TAGS", "blog"), "old")[1]) == "old"
    assert fragment("new") == "new"


@pytest.mark.parametrize("how", ["delete", "clear", "tag"])
def test_a_fragment_of_rows_that_the_view_read_before_a_change_is_not_stored(
    configure, elsewhere, how
):
    configure(rendered_tags=["blog"] if how == "tag" else [])
    changes = {
        "delete": lambda: own.delete(make_template_fragment_key("part")),
        "clear": lambda: own.clear(),
        "tag": lambda: own.invalidate(tags=["blog"]),
    }

    def view(_):
        row = "old"
        elsewhere(changes[how])
        return HttpResponse(fragment(row))

    urlpatterns[:] = [path("", view)]
    clear_url_caches()
    with override_settings(ROOT_URLCONF=__name__):
        assert get().content == b"old"
    assert fragment("new") == "new"
