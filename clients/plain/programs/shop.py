"""What the Python programs share: the query, and a thread for each request."""

import os
import socket
import sys
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

REDIS_URL = f"redis://127.0.0.1:{os.environ['REDIS_PORT']}"
TTL = 600


def query(product: str) -> str | None:
    with socket.create_connection(("127.0.0.1", int(os.environ["DATABASE_PORT"]))) as database:
        database.sendall(f"{product}\n".encode())
        return database.makefile().read() or None


def serve(*actions: Callable[[str], str | None]) -> None:
    by_name = {action.__name__: action for action in actions}

    def handle(number: str, action: str, product: str) -> None:
        try:
            row = by_name[action](product) or ""
        except Exception as error:
            row = f"error: {error!r}"
        os.write(1, f"{number} {row}\n".encode())

    print("ready", flush=True)
    with ThreadPoolExecutor(64) as threads:
        for line in sys.stdin:
            threads.submit(handle, *line.split())
