"""A stand-in for the database that records its queries and can hold them up."""

import threading

from servers import PATIENCE


class Database:
    def __init__(self, rows, held=False):
        self.rows, self.queries, self.released = rows, [], threading.Event()
        if not held:
            self.release()

    def release(self):
        self.released.set()

    def many(self, keys):
        rows = {key: self.rows[key] for key in keys if key in self.rows}
        self.queries.append(keys)
        assert self.released.wait(PATIENCE)
        return rows

    def one(self, key):
        return self.many([key]).get(key)


def unused(_):
    raise AssertionError("the loader was called")


def broken(_):
    raise OSError("the database is down")
