"""A client's connection: noticing that it has gone, and the limits that uvicorn's protocol lacks.

The application hears of a request only when its headers are whole, so their limits belong here.
So does the limit on a silent body that is being relayed, or that nobody reads any more.
"""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from functools import partial
from http import HTTPStatus
from typing import Any, TypeVar, cast

from starlette.requests import ClientDisconnect
from starlette.types import Receive
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from proxy.dialects.chat.dialect import CHAT
from proxy.dialects.wire import dumps
from proxy.errors import CallwrightError, HeadersTooLargeError, RequestTimeoutError
from proxy.settings import Settings

MAX_HEADER_BYTES = 1 << 17

_ROUTE_FIRST_SECONDS = 1  # our own routes time a body too, and answer in the client's dialect
_BATCH_BYTES = (
    1 << 14
)  # beyond this, the transport has to know, so that it can slow the writer down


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


def protocol(settings: Settings) -> type[asyncio.Protocol]:
    """For uvicorn's option `http`, which only ever calls the class that it is given."""
    timed = partial(_TimedProtocol, request_timeout=settings.request_timeout)
    return cast(type[asyncio.Protocol], timed)


class _TimedProtocol(HttpToolsProtocol):
    def __init__(self, *args: Any, request_timeout: float, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self._timeout = request_timeout
        self._timer: asyncio.TimerHandle | None = None
        self._header_bytes: int | None = None  # None unless headers are arriving

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(batching(transport))
        self._start_timer(self._timeout)

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._header_bytes = 0

    def on_headers_complete(self) -> None:
        self._header_bytes = None
        super().on_headers_complete()

    def data_received(self, data: bytes) -> None:
        if self._header_bytes is not None:
            self._header_bytes += len(data)
        super().data_received(data)
        if self._is_serving():
            self._stop_timer()
            if self.cycle.more_body:
                self._start_timer(self._timeout + _ROUTE_FIRST_SECONDS)
        elif self._timer is None:  # it is not restarted, so a trickle of headers gains nothing
            self._start_timer(self._timeout)
        if self._header_bytes and self._header_bytes > MAX_HEADER_BYTES:
            self._refuse(HeadersTooLargeError(f"the headers are over {MAX_HEADER_BYTES} bytes"))

    def _unsupported_upgrade_warning(self) -> None:
        """It advises installing a library, which would not help. The route answers for itself."""

    def _is_serving(self) -> bool:
        return self.cycle is not None and not self.cycle.response_complete

    def _start_timer(self, seconds: float) -> None:
        self._timer = self.loop.call_later(seconds, self._time_is_up)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _time_is_up(self) -> None:
        if self.flow.read_paused:  # the client is waiting for us
            self._start_timer(self._timeout)
        elif self._header_bytes is None:
            self.transport.close()
        else:
            self._refuse(RequestTimeoutError("the headers did not arrive within request_timeout"))

    def _refuse(self, error: CallwrightError) -> None:
        if not self._is_serving():  # or these bytes would land inside another reply
            body = dumps(CHAT.error(error))
            head = (
                f"HTTP/1.1 {error.status} {HTTPStatus(error.status).phrase}\r\n"
                f"content-type: application/json\r\ncontent-length: {len(body)}\r\n"
                "connection: close\r\n\r\n"
            )
            self.transport.write(head.encode() + body)
        self.transport.close()


def batching(transport: asyncio.Transport) -> asyncio.Transport:
    """Joins what is written to a client in one pass of the event loop.

    A write to a socket costs more than the event that it carries, and a busy proxy finds several
    tokens waiting at once. Nothing is held back for longer than the proxy has other work at hand.
    """
    return cast(asyncio.Transport, _BatchingTransport(transport))


class _BatchingTransport:
    def __init__(self, transport: asyncio.Transport) -> None:
        self._transport = transport
        self._loop = asyncio.get_running_loop()
        self._batch = b""

    def write(self, data: bytes) -> None:
        if not self._batch:
            self._loop.call_soon(self._flush)
        self._batch += data
        if len(self._batch) > _BATCH_BYTES:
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
