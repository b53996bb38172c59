"""Lets a running render be timed out, paused or ended.

A render is plain Python in a thread, so nothing outside can interrupt it. It calls `safepoint` at
each loop and call of the template, and at each message, and that is where it can be stopped.
"""

import math
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from proxy.errors import RenderLimitError

INTERVAL = 0.002  # seconds of work between two calls of a supervisor


class _Pace(threading.local):
    supervisor: Callable[[], None] | None = None
    deadline = math.inf
    next_look = 0.0


_pace = _Pace()


@contextmanager
def supervised(supervisor: Callable[[], None]) -> Iterator[None]:
    """Have this thread's renders call `supervisor` after every `INTERVAL` of work.

    It pauses the render by blocking, and ends it by raising `RenderAbandonedError`.
    """
    outer = _pace.supervisor
    _pace.supervisor = supervisor
    _pace.next_look = time.monotonic() + INTERVAL
    try:
        yield
    finally:
        _pace.supervisor = outer
        _pace.next_look = 0.0


@contextmanager
def time_limit(seconds: float) -> Iterator[None]:
    """Time that a supervisor takes is not counted."""
    _pace.deadline = time.monotonic() + seconds
    try:
        yield
    finally:
        _pace.deadline = math.inf


def safepoint() -> None:
    now = time.monotonic()
    if now < _pace.next_look:
        return
    if now > _pace.deadline:
        raise RenderLimitError("the template ran past its time limit (render_timeout)")
    if _pace.supervisor:
        _pace.supervisor()
    resumed = time.monotonic()
    _pace.deadline += resumed - now
    _pace.next_look = resumed + INTERVAL
