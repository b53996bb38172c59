"""uvicorn's HTTP protocol, with the limits that it lacks on a request that is still arriving.

The application hears of a request only when its headers are whole, so their limits belong here.
So does the limit on a silent body that is being relayed, or that nobody reads any more.
"""

import asyncio
from functools import partial
from http import HTTPStatus
from typing import Any, cast

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from proxy.dialects.chat import CHAT
from proxy.dialects.wire import dumps
from proxy.errors import CallwrightError, HeadersTooLargeError, RequestTimeoutError
from proxy.server.batching import batching
from proxy.settings import Settings

MAX_HEADER_BYTES = 1 << 17

_ROUTE_FIRST_SECONDS = 1  # our own routes time a body too, and answer in the client's dialect


def protocol(settings: Settings) -> type[asyncio.Protocol]:
    """For uvicorn's option `http`, which only ever calls the class that it is given."""
    timed = partial(_Connection, request_timeout=settings.request_timeout)
    return cast(type[asyncio.Protocol], timed)


class _Connection(HttpToolsProtocol):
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
