"""Joins what is written to a client in one pass of the event loop.

A write to a socket costs more than the event that it carries, and a busy proxy finds several tokens
waiting at once. Nothing is held back for longer than the proxy has other work at hand.
"""

import asyncio
from typing import Any, cast

_MOST_BYTES = 1 << 14  # beyond this, the transport has to know, so that it can slow the writer down


def batching(transport: asyncio.Transport) -> asyncio.Transport:
    return cast(asyncio.Transport, _Batching(transport))


class _Batching:
    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._batch = b""

    def write(self, data: bytes) -> None:
        if not self._batch:
            self._loop.call_soon(self._flush)
        self._batch += data
        if len(self._batch) > _MOST_BYTES:
            self._flush()

    def close(self) -> None:
        self._flush()
        self._transport.close()

    def __getattr__(self, name: str) -> Any:
        return getattr(self._transport, name)

    def _flush(self) -> None:
        batch, self._batch = self._batch, b""
        if batch and not self._transport.is_closing():
            self._transport.write(batch)
