"""The default store: this process's own memory, which nobody else can read and no exit outlives."""

import time
from collections import OrderedDict
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from proxy.store.base import TooLargeToStoreError

_ENTRY_OVERHEAD = 300  # bytes that Python spends on an entry, beside its key and value


class _Entry(NamedTuple):
    value: bytes
    used: float


class Shelf:
    """Entries in the order of their last use, so the next to go is always the first."""

    def __init__(
        self, max_bytes: int, max_seconds: float, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._max_bytes = max_bytes
        self._max_seconds = max_seconds
        self._clock = clock
        self._entries: OrderedDict[str, _Entry] = OrderedDict()
        self._bytes = 0

    def get(self, keys: Sequence[str]) -> list[bytes | None]:
        self._expire()
        return [self._renew(key) for key in keys]

    def put(self, entries: Mapping[str, bytes]) -> None:
        if sum(_size(key, value) for key, value in entries.items()) > self._max_bytes:
            raise TooLargeToStoreError(f"it is larger than store_bytes ({self._max_bytes})")
        self._expire()
        for key, value in entries.items():
            self._remove(key)
            self._entries[key] = _Entry(value, self._clock())
            self._bytes += _size(key, value)
        while self._bytes > self._max_bytes:
            self._remove(next(iter(self._entries)))

    def delete(self, key: str) -> bool:
        self._expire()
        return self._remove(key)

    def _renew(self, key: str) -> bytes | None:
        entry = self._entries.get(key)
        if entry is None:
            return None
        self._entries[key] = _Entry(entry.value, self._clock())
        self._entries.move_to_end(key)
        return entry.value

    def _remove(self, key: str) -> bool:
        entry = self._entries.pop(key, None)
        if entry is None:
            return False
        self._bytes -= _size(key, entry.value)
        return True

    def _expire(self) -> None:
        earliest = self._clock() - self._max_seconds
        while self._entries:
            key, entry = next(iter(self._entries.items()))
            if entry.used > earliest:
                return
            self._remove(key)


def _size(key: str, value: bytes) -> int:
    return len(key) + len(value) + _ENTRY_OVERHEAD


class MemoryStore:
    def __init__(self, max_bytes: int, max_seconds: float) -> None:
        self._shelf = Shelf(max_bytes, max_seconds)

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return self._shelf.get(keys)

    async def put(self, entries: Mapping[str, bytes]) -> None:
        self._shelf.put(entries)

    async def delete(self, key: str) -> bool:
        return self._shelf.delete(key)

    async def close(self) -> None:
        pass
