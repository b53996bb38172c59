"""Sends one turn's reply: whole, or as a stream with keep-alives, or its end in an error."""

import asyncio
import time
from collections.abc import Awaitable, Iterable
from functools import partial

from starlette.requests import Request
from starlette.types import Message, Send

from proxy.backends.base import Timings
from proxy.conversation import Conversation
from proxy.dialects.base import Dialect, Writer
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError
from proxy.events import Done, Heading, TurnEvent
from proxy.observe.trace import Trace
from proxy.pipeline import Pipeline
from proxy.server.connection import HangUp

NOTES_HEADER = "x-callwright-notes"

_UNSENT = (Heading, Timings)  # a writer keeps them for later, so they begin no stream
_NOTES_BYTES = 3000  # nginx refuses a reply whose headers pass 4 kB


def _headers(request_id: str, writer: Writer | None) -> dict[str, str]:
    """No dialect has a field that says what was left out of a request, so a header does."""
    headers = {"x-request-id": request_id}
    if writer and (texts := (*writer.heading.notes, *writer.notes)):
        notes = "; ".join(texts).encode("ascii", "backslashreplace")
        headers[NOTES_HEADER] = notes[:_NOTES_BYTES].decode().strip()
    return headers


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
        ]
        for name, value in _headers(self._request_id, self._writer).items():
            headers.append((name.encode(), value.encode()))
        await self._send({"type": "http.response.start", "status": 200, "headers": headers})


class Responder:
    def __init__(self, dialect: Dialect, request: Request, send: Send) -> None:
        self.trace = Trace(request.scope["path"], keeps_output=False)
        self._dialect = dialect
        self._request = request
        self._send = send
        self._writer: Writer | None = None
        self._stream: EventStream | None = None
        self._finished = False

    def keep_copies(self, request: bytes) -> None:
        """Have the trace keep the bodies of the request and the reply, for the inspector."""
        send, trace = self._send, self.trace  # with `self`, a cycle would keep the request

        def copy_and_send(message: Message) -> Awaitable[None]:
            trace.add_reply(message.get("body", b""))
            return send(message)

        trace.request, trace.reply, trace.keeps_output = request, bytearray(), True
        self._send = copy_and_send

    async def run(
        self, pipeline: Pipeline, conversation: Conversation, writer: Writer, hang_up: HangUp
    ) -> None:
        self._writer = writer
        self.trace.as_sent = writer.as_sent
        job = await pipeline.prepare(conversation, self.trace)
        if not conversation.stream:
            await pipeline.run(job, self.trace, partial(self._gather, writer))
            return
        self._stream = stream = EventStream(self._send, writer, self.trace.id)
        settings = pipeline.settings
        watching = asyncio.create_task(
            stream.watch(settings.keep_alive, settings.backend_timeout, hang_up)
        )
        try:
            async with writer.running():
                await pipeline.run(job, self.trace, partial(self._forward, writer, stream))
        finally:
            watching.cancel()

    async def fail(self, error: CallwrightError) -> None:
        if self._finished:
            return
        self.trace.outcome = error.code
        self.trace.note("failed", error.message)
        if stream := self._stream_for(error):
            self.trace.status = 200  # what the client saw; the outcome tells the rest
            await stream.fail(error)
        else:
            self.trace.status = error.status
            await self._reply(self._dialect.error(error), error.status)

    def _stream_for(self, error: CallwrightError) -> EventStream | None:
        if self._stream is None or self._writer is None:
            return None
        if self._stream.started or self._writer.streams_error(error):
            return self._stream
        return None

    async def _gather(self, writer: Writer, events: Iterable[TurnEvent]) -> None:
        for event in events:
            if isinstance(event, Done):
                await writer.settle(event)
                writer.write(event)
                body = writer.reply(event)
                self._finish(writer, event)
                await self._reply(body, 200)
            else:
                writer.write(event)

    async def _forward(
        self, writer: Writer, stream: EventStream, events: Iterable[TurnEvent]
    ) -> None:
        for event in events:
            if isinstance(event, Done):
                await writer.settle(event)
                stream.add(event)
                self._finish(writer, event)
            elif isinstance(event, _UNSENT):
                writer.write(event)
            else:
                stream.add(event)
        await stream.flush(last=self._finished)

    def _finish(self, writer: Writer, done: Done) -> None:
        self._finished = True
        self.trace.status = 200
        self.trace.outcome = done.reason
        self.trace.finish = writer.finish_reason(done)
        for trouble in writer.troubles:
            self.trace.note("request", trouble)

    async def _reply(self, body: object, status: int) -> None:
        response = json_response(body, status, _headers(self.trace.id, self._writer))
        await response(self._request.scope, self._request.receive, self._send)
