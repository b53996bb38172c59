"""Notices a model that repeats itself without end."""

import json
import time
from collections.abc import Hashable

from parsers import Call

_WINDOW = 4096  # bytes that have to repeat exactly before anything is suspected
_LONGEST_RUN = 32768  # bytes of exact repetition that count as a loop, however fast they came
_LOOK_EVERY = 256
_LONGEST_CYCLE = 4
_PATIENCE = 5  # times the allowed number of repeats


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


class CallLoop:
    """Counts the rounds of one call, or of the same few, at the end of a reply."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._calls: list[Hashable] = []

    def add(self, call: Call) -> None:
        self._calls.append(identity(call))

    def is_at_limit(self) -> bool:
        return self._exceeds(self._limit - 1)

    def is_past_limit(self) -> bool:
        return self._exceeds(self._limit)

    def is_endless(self) -> bool:
        """Eight presses of one key may be meant, so repeats get some room past the limit."""
        return self._exceeds(self._limit * _PATIENCE)

    def _exceeds(self, rounds: int) -> bool:
        for size in range(1, _LONGEST_CYCLE + 1):
            run = self._calls[-(size * rounds + 1) :]
            if len(run) > size * rounds and run[size:] == run[:-size]:
                return True
        return False


def identity(call: Call) -> Hashable:
    """Equal for calls that differ only in spacing and in the order of their keys."""
    exact = json.loads(call.arguments, parse_float=lambda digits: [digits, None])
    return call.name, json.dumps(exact, sort_keys=True)
