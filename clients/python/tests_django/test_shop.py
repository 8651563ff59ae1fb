"""Two processes of the example shop, on one Redis and PostgreSQL, with each cache backend."""

import contextlib
import os
import re
import socket
import subprocess
import sys
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psycopg
import pytest
from processes import HOST, PATIENCE, Redis, wait_until

LIBRARY = Path(__file__).parents[1]
SHOP = LIBRARY.parents[1] / "examples" / "django-shop"
CACHES = {
    "stock": {"BACKEND": "django.core.cache.backends.redis.RedisCache"},
    "cacheguard": {
        "BACKEND": "cacheguard.django.CacheGuardCache",
        # For a machine that is busy with other tests.
        "OPTIONS": {"wait_timeout": PATIENCE, "breaker_timeout": PATIENCE},
    },
}
READERS, UPDATES, POOL = 200, 100, 10
# The database counts each SELECT of products. Each then waits, with its snapshot already taken,
# while the test holds the lock. So the test decides how slow a query is, and the shop is unchanged.
COUNT_AND_HOLD = """
CREATE SEQUENCE queries MINVALUE 0;
SELECT nextval('queries');
CREATE FUNCTION count_and_hold() RETURNS boolean LANGUAGE plpgsql AS $$ BEGIN
    IF current_query() LIKE 'SELECT%' THEN
        PERFORM nextval('queries'), pg_advisory_xact_lock_shared(1);
    END IF;
    RETURN true;
END $$;
ALTER TABLE shop_product RENAME TO products;
CREATE VIEW shop_product AS SELECT * FROM products WHERE (SELECT count_and_hold());
"""
NO_PROXY = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Process:
    def __init__(self, environment):
        with socket.create_server((HOST, 0), backlog=READERS) as listener:
            self.url, fd = f"http://{HOST}:{listener.getsockname()[1]}", listener.fileno()
            options = f"--bind=fd://{fd}", f"--threads={READERS // 2}", f"--timeout={PATIENCE}"
            command = [sys.executable, "-m", "gunicorn", *options, "--no-control-socket"]
            self.process = subprocess.Popen(
                [*command, "--log-level=warning", "shop.wsgi"], env=environment, pass_fds=[fd]
            )

    def get(self, path, form=None):
        token = "t" * 32
        headers = {"Cookie": f"csrftoken={token}", "X-CSRFToken": token}
        request = urllib.request.Request(self.url + path, form, headers)
        try:
            with NO_PROXY.open(request, timeout=PATIENCE) as response:
                return response.read().decode()
        except urllib.error.HTTPError as error:
            return error.code

    def price(self, id):
        return int(re.search(r'name="price" value="(\d+)"', self.get(f"/products/{id}"))[1])

    def change_price(self, id, price):
        assert "Saved" in self.get(f"/products/{id}/price", b"price=%d" % price)

    def close(self):
        self.process.terminate()
        self.process.wait()


class Shop:
    def __init__(self, database, server, processes, atomic):
        # With ATOMIC_REQUESTS a view does not start until it has a connection.
        self.readers_at_once = 2 * POOL if atomic else READERS
        self.database, self.server, self.processes = database, server, processes

    def one(self, query):
        return self.database.execute(query).fetchone()[0]

    @contextlib.contextmanager
    def holding_queries(self):
        self.one("SELECT pg_advisory_lock(1)")
        try:
            yield
        finally:
            self.one("SELECT pg_advisory_unlock(1)")

    def queries_of_a_crowd(self, threads):
        def reads():
            return self.server.calls("get") + self.server.cold_readers()

        before, queries = reads(), self.one("SELECT last_value FROM queries")
        with self.holding_queries():
            pages = [threads.submit(self.processes[n % 2].price, 7) for n in range(READERS)]
            wait_until(lambda: reads() >= before + self.readers_at_once)
        assert len({page.result() for page in pages}) == 1
        return self.one("SELECT last_value FROM queries") - queries

    def stale_after_races(self, threads):
        """In each race one process reads a row, the other changes it, and the first then caches."""
        ids, at_once = range(101, 101 + UPDATES), POOL // 2
        for start in range(0, UPDATES, at_once):
            reader, writer = self.processes[:: 1 if start % 2 else -1]
            batch = ids[start : start + at_once]
            with self.holding_queries():
                pages = [threads.submit(reader.price, id) for id in batch]
                held = "SELECT count(*) FROM pg_locks WHERE NOT granted AND locktype = 'advisory'"
                wait_until(lambda held=held: self.one(held) == at_once)
                for id in batch:
                    writer.change_price(id, 9000 + id)
            assert all(page.result() < 9000 for page in pages)
        prices = dict(self.database.execute("SELECT id, price FROM products"))
        return sum(self.processes[id % 2].price(id) != prices[id] for id in ids)


@contextlib.contextmanager
def open_shop(name, atomic, postgresql, folder):
    dbname = f"{name}_{atomic}".lower()
    settings = postgresql.settings(dbname, POOL) | {"ATOMIC_REQUESTS": atomic}
    address = {"host": HOST, "port": postgresql.port, "user": "shop", "autocommit": True}
    with psycopg.connect(dbname="postgres", **address) as admin:
        admin.execute(f"CREATE DATABASE {dbname}")
    with contextlib.ExitStack() as stack:
        server = stack.enter_context(Redis())
        server.policy("")
        (folder / "test_settings.py").write_text(
            "from shop.settings import *\n"
            f"DATABASES = { ({'default': settings}) }\n"
            f"CACHES = { ({'default': CACHES[name] | {'LOCATION': server.url}}) }\n"
        )
        environment = os.environ | {
            "DJANGO_SETTINGS_MODULE": "test_settings",
            "PYTHONPATH": os.pathsep.join(map(str, [folder, SHOP, LIBRARY / "src"])),
            "REDIS_URL": server.url,
        }
        migrate = [sys.executable, "-m", "django", "migrate", "--verbosity=0"]
        subprocess.run(migrate, env=environment, check=True)
        database = stack.enter_context(psycopg.connect(dbname=dbname, **address))
        database.execute(COUNT_AND_HOLD)
        processes = [stack.enter_context(contextlib.closing(Process(environment))) for _ in "ab"]
        yield Shop(database, server, processes, atomic)


@pytest.mark.parametrize(
    ("name", "atomic", "expected"),
    [("stock", False, (200, 100)), ("cacheguard", False, (1, 0)), ("cacheguard", True, (1, 0))],
)
def test_the_shop(postgresql, tmp_path, name, atomic, expected):
    with (
        open_shop(name, atomic, postgresql, tmp_path) as shop,
        ThreadPoolExecutor(READERS) as threads,
    ):
        queries, stale = shop.queries_of_a_crowd(threads), shop.stale_after_races(threads)
        print(f"{name}: {READERS} readers, {queries} queries; {UPDATES} updates, {stale} stale")
        assert (queries, stale) == expected

        first, second = shop.processes
        assert "green teapot 8" in first.get("/?q=teapot+8")
        second.change_price(8, 4321)
        assert "4321" in first.get("/?q=teapot+8")
        assert first.get("/products/9999") == 404
        assert first.get("/products/8/price", b"price=free") == 400
