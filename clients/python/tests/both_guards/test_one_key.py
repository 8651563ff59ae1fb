import pytest
from database import Database, broken, unused
from servers import HOST, PATIENCE, SENTINEL, wait_until

import cacheguard


def test_any_bytes_are_loaded_once_and_stored_as_they_are(guard, cache):
    value = bytes(range(256))
    assert guard.get_or_load("p:é", lambda _: value) == value
    assert guard.get_or_load("p:é", unused) == value
    assert cache.client.get("p:é") == value


def test_an_absent_row_differs_from_an_empty_value_and_both_are_cached(guard):
    for loader in Database({"p:empty": ""}).one, unused:
        assert guard.get_or_load("p:empty", loader) == b""
        assert guard.get_or_load("p:absent", loader) is None


def test_a_ttl_overrides_the_policy_and_a_bad_one_takes_no_lease(guard, cache):
    for ttl in 0, -1, float("nan"), float("inf"):
        with pytest.raises(ValueError, match="ttl"):
            guard.get_or_load("p:1", unused, ttl=ttl)
    guard.get_or_load("p:1", lambda _: "v", ttl=7200)
    assert 7000 < cache.client.ttl("p:1") < 8000


def test_a_lapsed_lease_passes_to_a_reader(guard, cache):
    cache.lease("p:1", "LEASE", 100)
    assert guard.get_or_load("p:1", lambda _: "mine") == b"mine"


def test_a_reader_outlasts_the_deadline_of_the_one_that_waited_for_it(guard, cache, start):
    token = cache.lease("p:1")
    hasty = start(guard.get_or_load, "p:1", unused, timeout=0.3)
    wait_until(lambda: len(cache.ran("CG.GET")) > 1 or hasty.done())
    patient = start(guard.get_or_load, "p:1", unused, timeout=PATIENCE)
    assert isinstance(hasty.exception(), cacheguard.DeadlineError)
    cache.call("CG.FILL", "p:1", token, "theirs")
    assert patient.result() == b"theirs"


def test_a_loader_that_raises_fails_the_flight(guard, cache):
    cache.policy("BACKOFF 5s")
    with pytest.raises(OSError, match="down"):
        guard.get_or_load("p:1", broken)
    with pytest.raises(cacheguard.LoadFailedError) as failure:
        guard.get_or_load("p:1", unused)
    assert 0 < failure.value.retry_after <= 5


def test_each_reader_is_judged_by_its_own_id_signature_and_caller(guard, cache):
    cache.config("cacheguard.secret", "s3cret")
    cache.policy("IDRULE int SIGNED yes")
    cache.everywhere("CG.BAN", "scraper", "1h")

    def read(key, **options):
        signature = cache.nodes[0].execute_command("CG.SIGN", key).decode()
        try:
            return guard.get_or_load(key, lambda _: "v", **{"signature": signature, **options})
        except cacheguard.RejectedError as error:
            return error.reason

    assert read("p:1", caller="shopper") == b"v"
    assert read("p:1", caller="scraper") == "banned"
    assert read("p:1", signature=None) == "signature"
    assert read("p:x") == "id"


def test_a_sentinel_client_works(primary, library, guard_for):
    guard = guard_for(library.Sentinel([(HOST, SENTINEL)]).master_for("cache"))
    assert guard.get_or_load("p:1", lambda _: "v") == primary.client.get("p:1") == b"v"
