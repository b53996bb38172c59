"""The client's connection: streams with keep-alives, and noticing that it has gone."""

import asyncio
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import TypeVar

from starlette.requests import ClientDisconnect
from starlette.types import Receive, Send

from proxy.dialects.dialect import Writer
from proxy.errors import CallwrightError
from proxy.events import TurnEvent

T = TypeVar("T")

HangUp = Callable[[], None]


@asynccontextmanager
async def while_connected(receive: Receive) -> AsyncIterator[HangUp]:
    """Ends its block with `ClientDisconnect` when the client leaves, or is hung up on.

    The request's body must have been read.
    """
    block = asyncio.timeout(None)

    def hang_up() -> None:
        if not block.expired():
            block.reschedule(0)

    async def watch() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass
        hang_up()

    watching = asyncio.create_task(watch())
    try:
        async with block:
            yield hang_up
    except TimeoutError:
        if block.expired():
            raise ClientDisconnect from None
        raise
    finally:
        watching.cancel()


async def until_disconnect(work: Awaitable[T], receive: Receive) -> T:
    async with while_connected(receive):
        return await work


class EventStream:
    """Begins with the first thing to say, so that a quick failure keeps its HTTP status."""

    def __init__(self, send: Send, writer: Writer, request_id: str) -> None:
        self.started = False
        self._send = send
        self._writer = writer
        self._request_id = request_id
        self._pending: list[bytes] = []
        self._headers_sent = False
        self._sending = False
        self._ended = False
        self._last_sent = time.monotonic()

    def add(self, event: TurnEvent) -> None:
        """What is added between two flushes goes out in one write."""
        if not self.started:
            self._start()
        self._pending.append(self._writer.write(event))

    async def flush(self, *, last: bool = False) -> None:
        data = b"".join(self._pending)
        self._pending.clear()
        if not data and not last:
            return
        self._sending = True
        self._ended = last
        if not self._headers_sent:
            await self._send_headers()
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        self._sending = False
        self._last_sent = time.monotonic()

    async def fail(self, error: CallwrightError) -> None:
        if not self.started:
            self._start()
        self._pending.append(self._writer.failure(error))
        await self.flush(last=True)

    async def watch(self, interval: float, patience: float, hang_up: HangUp) -> None:
        """Fill silences, and hang up on a client that has read nothing for `patience` seconds."""
        while True:
            silence = time.monotonic() - self._last_sent
            if self._sending and silence > patience:
                hang_up()
                return
            if self._sending or self._ended or not interval:
                await asyncio.sleep(interval or patience)
            elif silence < interval:
                await asyncio.sleep(interval - silence)
            else:
                await self._keep_alive()

    async def _keep_alive(self) -> None:
        if not self.started:
            self._start()
        if not any(self._pending):  # a stream's own opening does as well
            self._pending.append(self._writer.keep_alive())
        self._last_sent = time.monotonic()
        await self.flush()

    def _start(self) -> None:
        self.started = True
        self._pending.append(self._writer.start())

    async def _send_headers(self) -> None:
        self._headers_sent = True
        headers = [
            (b"content-type", self._writer.content_type.encode()),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
            (b"x-request-id", self._request_id.encode()),
        ]
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
