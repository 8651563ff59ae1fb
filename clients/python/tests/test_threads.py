"""The blocking guard: threads, executors and fork."""

import contextlib
import multiprocessing
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import redis
from servers import HOST, PATIENCE, PRIMARY, REPLICA, wait_until

from cacheguard import JSON, CacheGuard, CacheGuardError, DeadlineError


@pytest.fixture
def client(primary):
    primary.policy("TTL 1h STALE 1h")
    with redis.Redis(HOST, PRIMARY) as client:
        yield client


def waiters(primary):
    return sum(load[3] for load in primary.call("CG.LOADS"))


def test_readers_that_wait_together_each_get_a_value_of_their_own(primary, client):
    token = primary.lease("p:1")
    with CacheGuard(client) as guard, ThreadPoolExecutor(8) as pool:
        options = {"codec": JSON, "timeout": PATIENCE}
        readers = [pool.submit(guard.get_or_load, "p:1", pytest.fail, **options) for _ in range(8)]
        wait_until(lambda: waiters(primary) == 8)
        primary.call("CG.FILL", "p:1", token, "[]")
        assert len({id(reader.result()) for reader in readers}) == 8


def test_a_refresh_runs_in_its_readers_thread(client):
    request = threading.local()
    request.tenant = "acme"
    client.set("p:1", "old", ex=600)
    with CacheGuard(client) as guard:
        assert guard.get_or_load("p:1", lambda _: request.tenant) == b"acme"


def test_a_refresh_runs_on_the_applications_executor_inside_its_context_manager(client):
    events = []

    @contextlib.contextmanager
    def database_connection():
        events.append("opened")
        yield
        events.append("closed")

    client.set("p:1", "old", ex=600)
    with (
        ThreadPoolExecutor(1, "mine") as executor,
        CacheGuard(client, executor=executor, refresh_context=database_connection) as guard,
    ):
        guard.get_or_load("p:cold", lambda _: "v")
        assert guard.get_or_load("p:1", lambda _: threading.current_thread().name) == b"old"
    assert (client.get("p:1"), events) == (b"mine_0", ["opened", "closed"])


@pytest.mark.parametrize("when", ["before", "while it is queued"])
def test_a_refresh_whose_executor_shuts_down_hands_its_token_back(primary, client, when):
    executor, released = ThreadPoolExecutor(1), threading.Event()
    executor.submit(released.wait)
    client.set("p:1", "old", ex=600)
    with CacheGuard(client, executor=executor) as guard:
        if when == "before":
            executor.shutdown(wait=False)
        assert guard.get_or_load("p:1", pytest.fail) == b"old"
        executor.shutdown(wait=False, cancel_futures=True)
    released.set()
    assert len(primary.ran("CG.RELEASE")) == 1


def test_close_ends_the_guards_threads(client):
    before = set(threading.enumerate())
    client.set("p:1", "old", ex=600)
    with CacheGuard(client, background_refresh=True) as guard:
        guard.get_or_load("p:1", lambda _: "new")
        guard.get_or_load("p:2", lambda _: "new")
        assert set(threading.enumerate()) - before
    wait_until(lambda: not set(threading.enumerate()) - before)


def test_close_reports_the_invalidations_that_never_landed(primary, client):
    errors = []
    primary.config("min-replicas-to-write", 9)
    with CacheGuard(client, on_error=errors.append) as guard:
        for _ in range(2):
            with pytest.raises(redis.ResponseError, match="NOREPLICAS"):
                guard.invalidate(*(f"p:{n}" for n in range(10_002)), timeout=PATIENCE)
    assert [str(error) for error in errors] == [
        *["the retry queue is full: 2 invalidations are lost"] * 2,
        "the guard was closed with 10000 invalidations not delivered",
    ]


def test_a_server_that_is_back_gets_its_invalidations_before_any_read(client, monkeypatch):
    monkeypatch.setattr("cacheguard._outage.retries._RETRY_PAUSE", 3600)
    client.set("p:1", "old")
    with CacheGuard(client, fallback_loads=1, breaker_timeout=PATIENCE) as guard:
        guard._core().sender.primary(b"p:1").breaker.open()
        with pytest.raises(DeadlineError):
            guard.invalidate("p:1", timeout=0)
        wait_until(lambda: not guard._core().is_down("p:1"))
        assert guard.get_or_load("p:1", lambda _: "new", timeout=PATIENCE) == b"new"


def test_a_process_that_exits_finishes_its_refresh(client):
    client.set("p:1", "old", ex=600)
    program = f"""if True:
        import sys, time
        sys.path[:] = {sys.path!r}
        import cacheguard, redis
        guard = cacheguard.CacheGuard(redis.Redis({HOST!r}, {PRIMARY}), background_refresh=True)
        guard.get_or_load("p:1", lambda _: time.sleep(0.3) or "new")"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=PATIENCE)
    assert client.get("p:1") == b"new"


@pytest.mark.parametrize("reads_before", [0, 50])
@pytest.mark.parametrize("options", [{"fallback_loads": 2}, {"local_bytes": 1 << 20}])
def test_a_client_that_has_run_select_gets_an_error(client, options, reads_before):
    client.set("k", "of database 0")
    with redis.Redis(HOST, PRIMARY) as moved:
        if not reads_before:
            moved.select(3)
        with CacheGuard(moved, **options) as guard:
            for _ in range(reads_before):
                assert guard.get_or_load("k", pytest.fail) == b"of database 0"
            moved.select(3)
            for call in guard.get_or_load, guard.set:
                with pytest.raises(CacheGuardError, match="db=3"):
                    call("k", "v" if call == guard.set else pytest.fail)


def test_a_select_before_the_first_call_is_found_whichever_connection_that_gets(client):
    client.set("k", "of database 0")
    with redis.Redis(HOST, PRIMARY) as moved, CacheGuard(moved) as guard:
        moved.select(3)
        # As another thread would, this keeps the connection that has moved.
        moved.connection_pool.get_connection()
        with pytest.raises(CacheGuardError, match="db=3"):
            guard.get_or_load("k", pytest.fail)


def test_a_poll_loop_that_nobody_needs_ends_and_starts_again(primary, client, monkeypatch):
    def polls():
        return sum(each["cmd"] == "cg.poll" for each in primary.client.client_list())

    wait_until(lambda: not polls())
    with CacheGuard(client) as guard:
        for key in "p:1", "p:2":
            with monkeypatch.context() as patch:
                guard.get_or_load(key, lambda _: wait_until(polls))
                patch.setattr("cacheguard._inbox._IDLE_LIMIT", 0)
                wait_until(lambda: not polls())


def test_a_second_client_answers_hits(primary, client):
    with redis.Redis(HOST, REPLICA) as replica, CacheGuard(client, replica=replica) as guard:
        guard.get_or_load("p:1", lambda _: "v")
        wait_until(lambda: replica.exists("p:1") and replica.type("p:1") == b"string")
        assert guard.get_or_load("p:1", pytest.fail) == b"v"
    assert primary.ran("CG.READ") == []


def test_a_client_with_a_cache_of_its_own_caches_no_reply_of_the_guard(primary):
    from redis.cache import CacheConfig

    class AnyVersion(redis.connection.CacheProxyConnection):
        MIN_ALLOWED_VERSION = "7.0.0"

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(redis.connection, "CacheProxyConnection", AnyVersion)
        client = redis.Redis(HOST, PRIMARY, protocol=3, cache_config=CacheConfig())
        with client, CacheGuard(client) as guard:
            for _ in range(3):
                assert guard.get_or_load("p:1", lambda _: "v") == b"v"
    assert len(primary.ran("CG.READ")) == 3


@pytest.mark.filterwarnings("ignore:.*multi-threaded:DeprecationWarning")
def test_a_guard_survives_fork_with_a_wait_and_a_refresh_under_way(primary, client):
    def in_the_child():
        assert guard.stats()["waits"] == 0
        guard.drain()
        # The parent waits for this key too, with an inbox of its own.
        assert guard.get_or_load("p:busy", pytest.fail, timeout=PATIENCE) == b"theirs"
        assert guard.get_or_load("p:child", lambda _: "new") == b"old"
        guard.close()

    def slow(_):
        released.wait()
        return "new"

    released, token = threading.Event(), primary.lease("p:busy")
    for key in "p:parent", "p:child":
        client.set(key, "old", ex=600)
    with CacheGuard(client, wait_connections=1, background_refresh=True, max_refreshes=1) as guard:
        with ThreadPoolExecutor() as pool:
            guard.get_or_load("p:parent", slow)
            waiter = pool.submit(guard.get_or_load, "p:busy", pytest.fail, timeout=PATIENCE)
            try:
                wait_until(lambda: waiters(primary) == 1)
                child = multiprocessing.get_context("fork").Process(target=in_the_child)
                child.start()
                wait_until(lambda: waiters(primary) == 2)
                primary.call("CG.FILL", "p:busy", token, "theirs")
                child.join(PATIENCE)
            finally:
                released.set()
            assert (child.exitcode, waiter.result()) == (0, b"theirs")
        assert guard.stats()["waits"] == 1
    assert client.mget("p:parent", "p:child") == [b"new", b"new"]


def test_a_later_child_with_the_id_of_an_ended_parent_starts_anew(monkeypatch):
    guard = CacheGuard.in_memory()
    for pid in 1, 2, 1:
        monkeypatch.setattr(os, "getpid", lambda pid=pid: pid)
        assert guard.stats()["loads"] == 0
        guard.get_or_load(f"p:{pid}", lambda _: "v")


def test_a_blocking_pool_that_is_empty_is_waited_for_and_is_no_outage(primary):
    class Pool(redis.BlockingConnectionPool):
        def get_connection(self, *args, **options):
            try:
                return super().get_connection(*args, **options)
            except redis.ConnectionError:
                self.release(taken)
                raise

    primary.client.set("p:1", "v")
    pool = Pool(max_connections=1, timeout=0.01, host=HOST, port=PRIMARY)
    taken, client = pool.get_connection(), redis.Redis(connection_pool=pool)
    with CacheGuard(client, fallback_loads=1, breaker_timeout=PATIENCE) as guard:
        assert guard.get_or_load("p:1", lambda _: "queried", timeout=PATIENCE) == b"v"
    pool.disconnect()


def test_fallback_loads_with_an_age_run_side_by_side_since_none_is_shared(primary):
    first, together = threading.Lock(), threading.Barrier(2)
    replica = redis.Redis(HOST, REPLICA)

    def load(_):
        if first.acquire(blocking=False):
            wait_until(lambda: guard._core().fallback._keys["p:1"].users == 3)
        else:
            together.wait(PATIENCE)
        return str(threading.get_ident())

    def read(_):
        value = guard.get_or_load("p:1", load, age=0, timeout=PATIENCE)
        return int(value) == threading.get_ident()

    # A replica refuses writes, so its misses load as fallbacks.
    wait_until(lambda: primary.client.wait(1, 100))
    with CacheGuard(replica) as guard, ThreadPoolExecutor(3) as pool:
        assert all(pool.map(read, range(3)))
