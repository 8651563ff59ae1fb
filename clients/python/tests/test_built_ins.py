"""What redis-py can do with no helper."""

import pytest
import redis
from servers import HOST, PRIMARY


@pytest.fixture(params=[2, 3], ids=["resp2", "resp3"])
def bf(request, primary):
    with redis.Redis(HOST, PRIMARY, protocol=request.param) as client:
        yield client.bf()


def info(bf, key):
    """redis-py gives an object in RESP2, and the server's map in RESP3."""
    got = bf.info(key)
    if isinstance(got, dict):
        counts = b"Number of filters", b"Number of items inserted"
        return [got[name] for name in (b"Size", b"Capacity", *counts, b"Expansion rate")]
    return [got.size, got.capacity, got.filterNum, got.insertedNum, got.expansionRate]


def test_the_bloom_commands_work_unchanged(bf):
    assert bf.reserve("f", 0.0001, 1000, expansion=4)
    assert [bf.add("f", "a"), bf.add("f", "a")] == [1, 0]
    assert bf.madd("f", "a", "b") == [0, 1]
    assert bf.insert("f", ["b", "c"], noCreate=True) == [0, 1]
    assert [bf.exists("f", "a"), bf.exists("f", "z")] == [1, 0]
    assert bf.mexists("f", "c", "z") == [1, 0]
    assert bf.card("f") == 3
    size, *figures = info(bf, "f")
    assert size > 0
    assert figures == [1000, 1, 3, 4]


def test_a_filter_that_does_not_scale_has_no_expansion_rate(bf):
    assert bf.insert("f", ["a"], capacity=10, error=0.001, noScale=True) == [1]
    assert info(bf, "f")[-1] is None


def test_a_filter_is_copied_by_scandump_and_loadchunk(bf):
    items = [str(n) for n in range(500)]
    bf.madd("f", *items)
    cursor, chunk = bf.scandump("f", 0)
    while cursor:
        bf.loadchunk("copy", cursor, chunk)
        cursor, chunk = bf.scandump("f", cursor)
    assert all(bf.mexists("copy", *items))
    assert bf.card("copy") == bf.card("f")
