"""The client's connection: replies, streams with keep-alives, and noticing that it has gone."""

import asyncio
import time
from collections.abc import Coroutine, Mapping
from contextlib import suppress
from typing import Any

from starlette.responses import Response
from starlette.types import Receive, Send

from proxy.api.dialect import Writer
from proxy.wire import dumps


def json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    retry = {"retry-after": "1"} if status in (429, 503) else {}
    return Response(dumps(value), status, {**retry, **(headers or {})}, "application/json")


async def until_disconnect(work: Coroutine[Any, Any, None], receive: Receive) -> None:
    """Run `work`, and cancel it at once if the client leaves. The body must have been read."""

    async def gone() -> None:
        while (await receive())["type"] != "http.disconnect":
            pass

    working, watching = asyncio.create_task(work), asyncio.create_task(gone())
    try:
        await asyncio.wait((working, watching), return_when=asyncio.FIRST_COMPLETED)
    finally:
        watching.cancel()
        working.cancel()
        with suppress(asyncio.CancelledError):
            await working


class EventStream:
    """Begins with the first thing to say, so that a quick failure keeps its HTTP status."""

    def __init__(self, send: Send, writer: Writer, request_id: str) -> None:
        self.started = False
        self.ended = False
        self._send = send
        self._writer = writer
        self._request_id = request_id
        self._sending = False
        self._last = time.monotonic()

    async def begin(self) -> None:
        self.started = True
        headers = [
            (b"content-type", b"text/event-stream; charset=utf-8"),
            (b"cache-control", b"no-cache"),
            (b"x-accel-buffering", b"no"),
            (b"x-request-id", self._request_id.encode()),
        ]
        first = self._writer.start()
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})
        await self.send(first)

    async def send(self, data: bytes, *, last: bool = False) -> None:
        self._sending, self.ended = True, last
        await self._send({"type": "http.response.body", "body": data, "more_body": not last})
        self._sending = False
        self._last = time.monotonic()

    async def watch(self, interval: float, patience: float, turn: "asyncio.Task[Any]") -> None:
        """Fill silences, and end a `turn` whose client has read nothing for `patience` seconds."""
        while not self.ended:
            silence = time.monotonic() - self._last
            if self._sending and silence > patience:
                turn.cancel()
                return
            if self._sending or not interval:
                await asyncio.sleep(interval or patience)
            elif silence < interval:
                await asyncio.sleep(interval - silence)
            else:
                await (self.send(self._writer.keep_alive()) if self.started else self.begin())
