"""The default store under `--workers`: the parent process holds it, and workers ask over a pipe.

A pipe has no name and no address, so no other program can reach it and no file is left behind.
"""

import asyncio
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from multiprocessing import Pipe
from multiprocessing.connection import Connection
from typing import Any, TypeVar, cast

from proxy.store.base import StoreError
from proxy.store.memory import Shelf

_TIMEOUT_SECONDS = 2

A = TypeVar("A")
R = TypeVar("R")


class Keeper:
    """The parent's side: one shelf, and a thread for each worker's pipe."""

    def __init__(self, shelf: Shelf) -> None:
        self._shelf = shelf
        self._lock = threading.Lock()

    def connect(self) -> Connection:
        """The worker's end of a new pipe."""
        ours, theirs = Pipe()
        threading.Thread(target=self._serve, args=(ours,), daemon=True).start()
        return theirs

    def _serve(self, pipe: Connection) -> None:
        with pipe, suppress(EOFError, OSError):  # the worker has ended
            while True:
                pipe.send(self._answer(*pipe.recv()))

    def _answer(self, method: Callable[[Shelf, Any], object], argument: object) -> object:
        try:
            with self._lock:
                return method(self._shelf, argument)
        except StoreError as error:
            return error


class PipedStore:
    """A worker's side."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        # One thread pairs each answer with its question, even if whoever asked has given up.
        self._thread = ThreadPoolExecutor(1, "store")

    async def get(self, keys: Sequence[str]) -> list[bytes | None]:
        return await self._ask(Shelf.get, list(keys))

    async def put(self, entries: Mapping[str, bytes]) -> None:
        await self._ask(Shelf.put, dict(entries))

    async def delete(self, key: str) -> bool:
        return await self._ask(Shelf.delete, key)

    async def close(self) -> None:
        self._thread.submit(self._pipe.close)

    async def _ask(self, method: Callable[[Shelf, A], R], argument: A) -> R:
        def exchange() -> object:
            self._pipe.send((method, argument))
            return self._pipe.recv()

        try:
            async with asyncio.timeout(_TIMEOUT_SECONDS):
                answer = await asyncio.get_running_loop().run_in_executor(self._thread, exchange)
        except (EOFError, OSError) as error:  # a time-out is an OSError too
            raise StoreError("the process that holds the store does not answer") from error
        if isinstance(answer, StoreError):
            raise answer
        return cast(R, answer)
