"""The Lua helper runs inside the server, so any client can test it."""

from pathlib import Path

import pytest
import redis
from servers import HOST, REPLICA, wait_until

HELPER = (Path(__file__).parents[1] / "cacheguard.lua").read_text(encoding="utf-8")
UNUSED = "error('the loader was called')"
KEY = "p:{a}"


def script(loader, options="{}"):
    return f"{HELPER} return cacheguard.get_or_load(KEYS[1], function() {loader} end, {options})"


def read(cache, loader, options="{}", key=KEY):
    return cache.call("EVAL", script(loader, options), 1, key)


@pytest.fixture(params=["server", "cluster"])
def setup(request):
    return request.param


@pytest.mark.parametrize(
    ("row", "value"), [("'\\0\\255'", b"\0\xff"), ("''", b""), ("nil", None), ("false", None)]
)
def test_a_value_or_an_absent_row_is_loaded_once(cache, row, value):
    assert read(cache, f"return {row}") == value
    assert read(cache, UNUSED) == value


def test_a_ttl_overrides_the_policy_and_a_bad_one_takes_no_lease(cache):
    with pytest.raises(redis.ResponseError, match="ttl_ms"):
        read(cache, UNUSED, "{ttl_ms = 0}")
    read(cache, "return 'v'", "{ttl_ms = 7200000}")
    assert 7000 < cache.client.ttl(KEY) < 8000


def test_a_busy_key_tells_the_client_how_long_to_pause(cache):
    cache.lease(KEY)
    with pytest.raises(redis.ResponseError, match=r"^LOADBUSY \d+"):
        read(cache, UNUSED)


@pytest.mark.parametrize(
    ("loader", "message"),
    [("error('down')", "down"), ("redis.call('NOSUCH')", "Unknown")],
)
def test_a_loader_that_raises_fails_the_flight(cache, loader, message):
    cache.policy("BACKOFF 5s")
    with pytest.raises(redis.ResponseError, match=message):
        read(cache, loader)
    with pytest.raises(redis.ResponseError, match=r"^LOADFAILED \d+"):
        read(cache, UNUSED)


@pytest.mark.parametrize("old", [None, "old"], ids=["load", "refresh"])
def test_what_must_not_or_cannot_be_cached_is_its_callers_alone(cache, old):
    cache.policy("TTL 1h STALE 1h BACKOFF 1h")
    if old:
        cache.client.set(KEY, old, ex=600)
    assert read(cache, "cacheguard.dont_cache() return 'mine'") == b"mine"
    for loader, message in ("cacheguard.dont_cache() error('no')", "no"), ("return 7", "a string"):
        with pytest.raises(redis.ResponseError, match=message):
            read(cache, loader)
    assert read(cache, "return 'new'") == read(cache, UNUSED) == b"new"


def test_a_value_built_from_a_part_that_is_not_cached_is_fresh_for_a_second(cache):
    assert read(cache, "return " + nested("cacheguard.dont_cache() return 'mine'")) == b"mine"
    assert cache.client.pttl(KEY) <= 1000


@pytest.mark.parametrize(("loader", "value"), [("return 'new'", b"new"), ("error('down')", b"old")])
def test_a_stale_value_is_refreshed_or_else_served(cache, loader, value):
    cache.policy("TTL 1h STALE 1h")
    cache.client.set(KEY, "old", ex=600)
    assert read(cache, loader) == cache.client.get(KEY) == value


def test_the_caller_and_the_signature_are_judged(cache):
    cache.config("cacheguard.secret", "s3cret")
    cache.policy("SIGNED yes")
    cache.everywhere("CG.BAN", "scraper", "1h")
    signed = f"signature = '{cache.nodes[0].execute_command('CG.SIGN', KEY).decode()}'"
    assert read(cache, "return 'v'", f"{{{signed}, caller = 'shopper'}}") == b"v"
    for options, reason in ("{}", "signature"), (f"{{{signed}, caller = 'scraper'}}", "banned"):
        with pytest.raises(redis.ResponseError, match=f"^REJECTED {reason}"):
            read(cache, UNUSED, options)


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_page_calls_its_loader_once(cache, protocol):
    cache.policy("IDRULE int IDFIELD -1")
    keys = [f"{KEY}:{n}" for n in range(50)]
    cache.client.set(keys[1], "cached")
    page = f"""{HELPER}
        redis.setresp({protocol})
        local asked = {{}}
        local page = cacheguard.get_or_load_many(KEYS, function(keys)
          table.insert(asked, #keys)
          return {{ [KEYS[3]] = "loaded" }}
        end)
        return {{ asked, page[KEYS[1]] or 0, page[KEYS[2]], page[KEYS[3]], page[KEYS[4]] or 0 }}"""
    assert cache.call("EVAL", page, 50, *keys) == [[48], 0, b"cached", b"loaded", 0]
    assert cache.call("EVAL", page, 50, *keys) == [[], 0, b"cached", b"loaded", 0]


def test_an_id_that_the_allow_list_lacks_is_absent(primary):
    primary.allow_only(1)
    page = "cacheguard.get_or_load_many(KEYS, function(keys) return {[keys[1]] = 'v'} end)"
    assert primary.call("EVAL", f"{HELPER} return cjson.encode({page})", 2, "p:2", "p:1") == (
        b'{"p:1":"v"}'
    )


def test_a_key_of_another_type_strands_no_other_key(cache):
    cache.client.rpush(KEY, "item")
    page = HELPER + "cacheguard.get_or_load_many(KEYS, function(k) return {[k[1]] = 'v'} end)"
    with pytest.raises(redis.ResponseError, match="WRONGTYPE"):
        cache.call("EVAL", page, 2, KEY, KEY + "2")
    assert cache.client.get(KEY + "2") == b"v"


def test_reads_go_on_where_writes_are_refused(primary):
    def assert_reads(client, command="EVAL"):
        assert client.execute_command(command, script(UNUSED), 1, "p:warm") == b"v"
        assert client.execute_command(command, script("return 'new'"), 1, "p:cold") == b"new"
        assert not client.exists("p:cold")

    primary.client.set("p:warm", "v")
    wait_until(lambda: primary.client.wait(1, 100))
    assert_reads(redis.Redis(HOST, REPLICA))
    assert_reads(primary.client, "EVAL_RO")
    with primary.failing_to_save():
        assert_reads(primary.client)
    primary.config("min-replicas-to-write", 9)
    assert_reads(primary.client)


def test_it_works_in_a_function_library(primary):
    register = """redis.register_function("greet", function(keys)
        return cacheguard.get_or_load(keys[1], function(key) return "hello " .. key end)
    end)"""
    primary.client.function_load(f"#!lua name=example\n{HELPER}{register}", replace=True)
    assert primary.client.fcall("greet", 1, "p:1") == primary.client.get("p:1") == b"hello p:1"


def tags_of(cache, key):
    return cache.call("EVAL", "return redis.call('CG.READ', KEYS[1], 'META')[5]", 1, key)


def invalidate(cache, *words):
    cache.nodes[0].execute_command("CG.INVALIDATE", *words)


def nested(loader, options="{}"):
    """Lua that reads another key of KEY's slot."""
    return f"cacheguard.get_or_load(KEYS[1] .. ':inner', function() {loader} end, {options})"


@pytest.mark.parametrize(("row", "value"), [("'v'", b"v"), ("nil", None)])
@pytest.mark.parametrize("tag", ["given", "learned"])
def test_a_value_or_an_absent_row_is_loaded_again_once_a_tag_is_invalidated(cache, row, value, tag):
    loader = f"cacheguard.add_tags('learned', 'given') return {row}"
    assert read(cache, loader, "{tags = {'given'}, ttl_ms = 7200000}") == value
    assert read(cache, UNUSED) == value
    assert tags_of(cache, KEY) == [b"given", b"learned"]
    invalidate(cache, "TAGS", tag)
    assert read(cache, "return 'new'") == b"new"


@pytest.mark.parametrize("options", ["{}", "{tags = {}}"])
def test_a_value_with_no_tags_is_a_plain_string_whatever_else_its_loader_returns(cache, options):
    assert read(cache, "return 'v', {'not a tag'}", options) == cache.client.get(KEY) == b"v"


def test_each_key_of_a_page_gets_its_own_tags_and_those_that_the_loader_adds(cache):
    page = f"""{HELPER}
        cacheguard.get_or_load_many(KEYS, function(keys)
          cacheguard.add_tags("all")
          return {{ [keys[1]] = "v", [keys[3]] = "v" }}
        end, {{ tags = {{ [KEYS[1]] = {{ "one" }}, [KEYS[2]] = {{ "two" }} }} }})"""
    keys = [f"{KEY}:{n}" for n in range(3)]
    cache.call("EVAL", page, 3, *keys)
    assert [tags_of(cache, key) for key in keys] == [[b"one", b"all"], [b"two", b"all"], [b"all"]]


@pytest.mark.parametrize("protocol", [2, 3])
def test_a_value_gets_the_tags_of_what_its_loader_reads_whether_cached_or_not(cache, protocol):
    start = f"redis.setresp({protocol}) cacheguard.add_tags('outer') return "
    read(cache, start + nested("cacheguard.add_tags('learned') return 'v'", "{tags = {'given'}}"))
    assert tags_of(cache, KEY) == [b"outer", b"given", b"learned"]
    assert tags_of(cache, KEY + ":inner") == [b"given", b"learned"]
    invalidate(cache, "TAGS", "outer")
    assert read(cache, start + nested(UNUSED)) == b"v"
    assert tags_of(cache, KEY) == [b"outer", b"given", b"learned"]


@pytest.mark.parametrize("refresh", ["works", "fails", "runs elsewhere"])
def test_a_value_built_from_a_softly_invalidated_one_is_fresh_for_a_second(cache, refresh):
    cache.policy("TTL 1h STALE 10m")
    cache.call("CG.SET", KEY + ":inner", "old", "TAGS", "t")
    invalidate(cache, "SOFT", "TAGS", "t")
    if refresh == "runs elsewhere":
        assert cache.call("CG.GET", KEY + ":inner")[0] == b"refresh"
    works = refresh == "works"
    value = read(cache, "return " + nested("return 'new'" if works else "error('down')"))
    assert value == (b"new" if works else b"old")
    assert (cache.client.ttl(KEY) > 601) == works


def test_a_value_with_too_many_tags_is_returned_and_not_stored(cache):
    loader = "for n = 1, {} do cacheguard.add_tags('t' .. n, 't1') end return 'v'"
    assert read(cache, loader.format(20_000)) == b"v"
    assert read(cache, loader.format(4096)) == b"v"
    assert len(tags_of(cache, KEY)) == 4096


@pytest.mark.parametrize(
    ("call", "message"),
    [
        ("get_or_load(KEYS[1], error, {tags = 't'})", "list of strings"),
        ("get_or_load(KEYS[1], error, {tags = {'t', nil, 'u'}})", "list of strings"),
        ("get_or_load(KEYS[1], error, {tags = {[KEYS[1]] = {'t'}}})", "list of strings"),
        ("get_or_load(KEYS[1], error, {tags = {string.rep('t', 513)}})", "512 bytes"),
        ("get_or_load_many(KEYS, error, {tags = {'t'}})", "lists by key"),
        ("get_or_load_many(KEYS, error, {tags = {[KEYS[1]] = {7}}})", "list of strings"),
        ("add_tags('t')", "inside a loader"),
    ],
)
def test_bad_tags_take_no_lease(primary, call, message):
    with pytest.raises(redis.ResponseError, match=message):
        primary.call("EVAL", f"{HELPER} cacheguard.{call}", 1, KEY)
    assert not primary.client.exists(KEY)


def test_a_function_library_carries_no_tags_from_a_failed_call_to_the_next(primary):
    register = """redis.register_function("tagged", function(keys, args)
        return cacheguard.get_or_load(keys[1], function()
          cacheguard.add_tags(keys[1])
          cacheguard.add_tags(args[1])
          return "v"
        end)
    end)"""
    primary.client.function_load(f"#!lua name=example\n{HELPER}{register}", replace=True)
    with pytest.raises(redis.ResponseError, match="list of strings"):
        primary.client.fcall("tagged", 1, "p:1")
    primary.client.fcall("tagged", 1, "p:2", "t")
    assert tags_of(primary, "p:2") == [b"p:2", b"t"]
