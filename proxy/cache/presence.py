"""What the other workers and replicas are doing on one backend. They tell each other by the store.

Each has one of a fixed number of keys, so that all can be read in one round trip. A process writes
its own state first and then reads the others', so of two that start together, one sees the other.
"""

import json
import os
import socket
import time
import zlib
from contextlib import suppress
from dataclasses import dataclass

from proxy.cache.keys import digest
from proxy.cache.reply_store import VERSION
from proxy.store.base import Store, StoreError

_KEYS = 32
_STALE_SECONDS = 900  # a process that dies leaves its last state behind


@dataclass
class State:
    turns: int = 0  # that are running
    last_turn: float = 0.0  # when one last began or ended, by the wall clock
    slice_began: float = 0.0  # 0 between slices


def _own_number() -> int:
    """A host's workers have numbers in a row, and so keys of their own."""
    return zlib.crc32(socket.gethostname().encode()) + os.getpid()


class Presence:
    def __init__(self, store: Store, backend: str) -> None:
        self._store = store
        self._keys = [f"worker:{VERSION}:{digest(backend)}:{index}" for index in range(_KEYS)]
        self._own = self._keys.pop(_own_number() % _KEYS)

    async def tell(self, state: State) -> None:
        with suppress(StoreError):
            await self._store.put({self._own: json.dumps(vars(state)).encode()})

    async def others(self) -> list[State]:
        """Raises `StoreError` if there is no telling."""
        values = await self._store.get(self._keys)
        states = [State(**json.loads(value)) for value in values if value]
        return [state for state in states if time.time() - state.last_turn < _STALE_SECONDS]
