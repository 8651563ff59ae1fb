"""When the request that a thread is serving began."""

import threading
from time import monotonic

from django.core.signals import request_finished, request_started

# By thread, since under ASGI the signals are sent outside the view's context.
_thread = threading.local()


def request_began() -> float | None:
    return getattr(_thread, "began", None)


def _started(**_: object) -> None:
    _thread.began = monotonic()


def _finished(**_: object) -> None:
    _thread.began = None


request_started.connect(_started)
request_finished.connect(_finished)
