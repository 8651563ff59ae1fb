import pytest
from database import Database, unused
from lossy import lossy_proxy
from servers import HOST, PATIENCE, PRIMARY, REPLICA, wait_until


def assert_reads_without_writing(guard):
    assert guard.get_or_load("p:warm", unused) == b"\xff"
    page = guard.get_or_load_many(["p:warm", "p:cold", "p:absent"], lambda _: {"p:cold": "v"})
    assert page == {"p:warm": b"\xff", "p:cold": b"v", "p:absent": None}


def test_reads_go_on_without_enough_replicas(guard, cache):
    cache.client.set("p:warm", b"\xff")
    cache.config("min-replicas-to-write", 9)
    assert_reads_without_writing(guard)


def test_reads_go_on_while_the_server_cannot_save(primary, library, guard_for):
    primary.client.set("p:warm", b"\xff")
    with primary.failing_to_save():
        assert_reads_without_writing(guard_for(library.Redis(host=HOST, port=PRIMARY)))


def test_reads_go_on_at_a_replica(primary, library, guard_for):
    primary.client.set("p:warm", b"\xff")
    wait_until(lambda: primary.client.wait(1, 100))
    assert_reads_without_writing(guard_for(library.Redis(host=HOST, port=REPLICA)))


def test_a_refused_fill_still_gives_the_reader_its_value(guard, cache, errors):
    def loader(_):
        cache.config("min-replicas-to-write", 9)
        return "v"

    assert guard.get_or_load("p:1", loader) == b"v"
    assert "NOREPLICAS" in str(errors.pop())


@pytest.mark.parametrize("command", ["CG.GET", "CG.FILL"])
@pytest.mark.parametrize("fault", ["lose", "mute"], ids=["disconnected", "timed out"])
def test_a_resent_command_does_no_harm(primary, library, guard_for, command, fault):
    key = "p:1"
    db = Database({key: b"v"})
    with lossy_proxy(PRIMARY, command, mute=fault == "mute") as port:
        guard = guard_for(library.Redis(host=HOST, port=port, socket_timeout=1))
        assert guard.get_or_load(key, db.one, timeout=PATIENCE) == b"v"
        guard.drain()
    assert len(primary.ran(command)) >= 2
    assert db.queries == [[key]]
    assert primary.client.get(key) == b"v"
