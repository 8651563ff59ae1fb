"""The guard goes through the application's client, where tracing can see it."""

import threading

import redis
from servers import HOST, PRIMARY


def test_every_call_goes_through_the_clients_own_methods(primary, library, guard_for):
    class Traced(library.Redis):
        def execute_command(self, *words, **options):
            seen.append(words[0])
            return super().execute_command(*words, **options)

    seen, guard = [], guard_for(Traced(host=HOST, port=PRIMARY))
    guard.get_or_load("p:1", lambda _: "v")
    guard.drain()
    guard.set("p:1", "given")
    guard.invalidate("p:1", tags=["t"])
    assert seen == ["CLIENT", "CG.READ", "CG.GET", "CG.FILL", "CG.SET", "CG.DEL", "CG.INVALIDATE"]


def test_a_key_that_the_client_cannot_send_fails_no_other_reader(guard, cache, start):
    def read(key):
        together.wait()
        return guard.get_or_load(key, lambda _: "v", caller=7.5)

    together = threading.Barrier(20)
    readers = [start(read, None if n % 2 else f"p:{n}") for n in range(20)]
    assert [reader.result() for reader in readers[::2]] == [b"v"] * 10
    assert all(isinstance(reader.exception(), redis.DataError) for reader in readers[1::2])
