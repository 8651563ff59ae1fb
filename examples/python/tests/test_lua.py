"""The Lua helper runs inside the server, so any client can test it."""

from pathlib import Path

import pytest
import redis
from servers import HOST, REPLICA, wait_until

HELPER = (Path(__file__).parents[2] / "lua/cacheguard.lua").read_text(encoding="utf-8")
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
    [("error('down')", "down"), ("redis.call('NOSUCH')", "Unknown"), ("return 7", "not a string")],
)
def test_a_loader_that_raises_fails_the_flight(cache, loader, message):
    cache.policy("BACKOFF 5s")
    with pytest.raises(redis.ResponseError, match=message):
        read(cache, loader)
    with pytest.raises(redis.ResponseError, match=r"^LOADFAILED \d+"):
        read(cache, UNUSED)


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
