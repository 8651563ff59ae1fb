"""The rules of one read, with no server and no clock."""

import pytest
import redis

from cacheguard import JSON, DeadlineError
from cacheguard._codecs import BYTES
from cacheguard._protocol import Reply
from cacheguard._read import (
    Ask,
    Delete,
    FallBack,
    Habits,
    Loaded,
    Look,
    Read,
    Release,
    RunLoader,
    TakeTurn,
    Wait,
)

ASK, HIT, BUSY = Reply(b"ask"), Reply(b"hit", b"1"), Reply(b"busy", None, b"100")
QUEUED = Reply(b"queued", epoch=7)
DOWN = redis.ConnectionError()


def lease(token, placed=0):
    return Reply(b"load", None, token, placed=placed)


def begin(keys="a", habits=None, *, codec=BYTES, nested=False):
    """A read that comes at 0, with a timeout of 10."""
    read = Read(habits or Habits(), list(keys), codec, 10, nested=nested)
    read.begin(may_skip_look=len(keys) == 1)
    return read


def play(read, *script, now=0):
    """The script has each expected action, and then its result. Gives the action after those."""
    result = None
    for action, outcome in zip(script[::2], script[1::2], strict=True):
        assert read.step(result, now) == action
        result = outcome
    return read.step(result, now)


def outcomes(read):
    return {key: found[:2] for key, found in read.found.items()}


def after_two_misses(**options):
    habits = Habits(**options)
    for _ in range(2):
        play(begin("a", habits), Look(["a"]), [ASK])
    return habits


def test_a_miss_asks_with_all_its_time_and_then_loads():
    read, granted = begin(), lease(b"t")
    script = Look(["a"]), [ASK], Ask(["a"], None, 8), [granted]
    assert not play(read, *script, RunLoader({"a": granted}, False), Loaded({"a": b"v"}), now=2)
    assert outcomes(read) == {"a": (b"v", "load")}


def test_after_two_misses_reads_begin_by_asking_until_one_finds_a_value():
    habits = after_two_misses()
    assert not play(begin("a", habits), Ask(["a"], None, 10), [HIT])
    assert play(begin("a", habits)) == Look(["a"])


def test_a_read_that_began_by_asking_looks_if_that_is_refused():
    read = begin("a", after_two_misses())
    assert not play(read, Ask(["a"], None, 10), [redis.ReadOnlyError()], Look(["a"]), [HIT])
    assert outcomes(read) == {"a": (b"1", "hit")}


def test_a_nested_read_looks_first_and_takes_its_turn_before_any_token():
    read = begin("a", after_two_misses(), nested=True)
    assert play(read, Look(["a"]), [ASK], TakeTurn(), True) == Ask(["a"], None, 10)


def test_a_queued_reader_repeats_its_request_when_its_epoch_ends():
    read, wait = begin(), Wait("a", 10, 7)
    script = Look(["a"]), [ASK], Ask(["a"], None, 10), [QUEUED], wait, None
    assert not play(read, *script, Ask(["a"], None, 10, True), [QUEUED], wait, HIT)
    assert outcomes(read) == {"a": (b"1", "hit")}


def test_with_no_inbox_the_pauses_grow_to_a_tenth_of_a_second():
    read, pauses = begin(), []
    play(read, Look(["a"]), [ASK])
    for _ in range(8):
        pauses.append(read.step([BUSY], 0).seconds)
        assert read.step(None, 0).is_repeat
    assert pauses == [0.002, 0.004, 0.008, 0.016, 0.032, 0.064, 0.1, 0.1]


def test_no_load_starts_after_the_deadline():
    play(read := begin(), Look(["a"]), [ASK])
    with pytest.raises(DeadlineError):
        read.step([lease(b"t")], 10)


def test_a_refresh_that_is_granted_after_the_deadline_gives_the_old_value():
    play(read := begin(), Look(["a"]), [ASK])
    assert read.step([Reply(b"refresh", b"old", b"t")], 10) == Release(["a"])
    assert (read.step(None, 10), outcomes(read)) == (None, {"a": (b"old", "stale")})


def test_a_frameworks_reader_outstays_its_timeout_only_behind_another():
    read = begin("a", Habits(longest_wait=60))
    assert play(read, Look(["a"]), [ASK]) == Ask(["a"], None, 70)
    assert read.deadline == 10
    assert read.step([QUEUED], 1) == Wait("a", 69, 7)


def test_a_page_loads_what_it_holds_before_it_waits():
    read, granted = begin("abc"), lease(b"t")
    script = Look(["a", "b", "c"]), [HIT, ASK, ASK], Ask(["b", "c"]), [BUSY, granted]
    script += RunLoader({"c": granted}, False), Loaded({"c": None}), Ask(["b"]), [BUSY]
    assert play(read, *script) == Ask(["b"], None, 10)


def test_a_page_on_a_cluster_gives_back_all_places_but_one():
    read = begin("abcd", Habits(clustered=True))
    script = Look(list("abcd")), [ASK] * 4, Ask(["a"]), [HIT]
    script += Ask(list("bcd")), [lease(b"b", 1), lease(b"c", 1), BUSY], Release(["c"]), None
    assert play(read, *script) == Ask(["c", "d"], b"b")


@pytest.mark.parametrize("falls_back", [False, True])
def test_a_node_that_is_down_leads_to_the_database_only_if_that_was_asked_for(falls_back):
    read = begin("a", Habits(falls_back=falls_back))
    assert play(read, Look(["a"]), [DOWN]) == (FallBack(["a"]) if falls_back else None)
    assert read.errors == ({} if falls_back else {"a": DOWN})


def test_a_stale_value_serves_if_no_lease_can_be_had():
    read, refusal = begin(), redis.ResponseError("NOREPLICAS")
    assert not play(read, Look(["a"]), [Reply(b"ask", b"old")], Ask(["a"], None, 10), [refusal])
    assert outcomes(read) == {"a": (b"old", "stale")}


def test_a_value_that_does_not_decode_is_deleted_once_by_the_reader_with_its_lease():
    read, bad = begin(codec=JSON), Reply(b"hit", b"{")
    script = Look(["a"]), [bad], Ask(["a"], None, 10), [Reply(b"refresh", b"{", b"t")]
    assert isinstance(play(read, *script), Delete)
    play(read, Ask(["a"], None, 10), [bad], Release(["a"]), None)
    assert isinstance(read.errors["a"], ValueError)
