"""Notices a model that repeats itself without end."""

import time
from collections.abc import Hashable, Sequence

_WINDOW = 4096  # bytes that have to repeat exactly before anything is suspected
_LONGEST_RUN = 32768  # bytes of exact repetition that count as a loop, however fast they came
_LOOK_EVERY = 256
_LONGEST_CYCLE = 4


class TextLoop:
    """A table of equal rows looks just like a loop until it ends, so both get some room."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._unseen: list[str] = []
        self._unseen_size = 0
        self._tail = b""
        self._run = 0
        self._since = 0.0

    def feed(self, text: str) -> bool:
        self._unseen.append(text)
        self._unseen_size += len(text)
        if self._unseen_size < _LOOK_EVERY:
            return False
        new = "".join(self._unseen).encode(errors="replace")
        self._unseen, self._unseen_size = [], 0
        tail = self._tail = (self._tail + new)[-_WINDOW:]
        period = tail.find(tail[: _WINDOW // 2], 1) if len(tail) == _WINDOW else -1
        if period < 0 or tail[period:] != tail[:-period]:
            self._run = 0
            return False
        if not self._run:
            self._run, self._since = _WINDOW, time.monotonic()
        self._run += min(len(new), _WINDOW)
        return self._run > _LONGEST_RUN or time.monotonic() - self._since > self._seconds


def repeats(calls: Sequence[Hashable], limit: int) -> bool:
    """Whether the last call begins one round too many of the same call, or of the same few."""
    for size in range(1, _LONGEST_CYCLE + 1):
        run = calls[-(size * limit + 1) :]
        if len(run) > size * limit and run[size:] == run[:-size]:
            return True
    return False
