"""The routes that take a conversation."""

import asyncio
import logging
from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from proxy.api import limits
from proxy.api.chat import CHAT
from proxy.api.dialect import Dialect, Writer
from proxy.api.messages import MESSAGES
from proxy.api.transport import EventStream, json_response, until_disconnect
from proxy.conversation import Conversation
from proxy.errors import BusyError, CallwrightError, NotReadyError
from proxy.events import Done, TurnEvent
from proxy.pipeline import Pipeline
from proxy.settings import Settings
from proxy.store.base import Store
from proxy.trace import Trace

log = logging.getLogger("callwright")

_INLINE_BYTES = 1 << 16  # a larger request is read in a thread, so other streams go on
_LAST_WORDS_SECONDS = 1

Read = tuple[Conversation, Callable[[Conversation, Trace], Writer], dict[str, Any]]


@dataclass
class Service:
    settings: Settings
    pipeline: Pipeline
    store: Store | None  # None if it is off
    observe: Callable[[Trace], None]
    running: int = 0

    async def read(self, dialect: Dialect, raw: bytes) -> Read:
        def work() -> Read:
            body = limits.parse_body(raw, self.settings.max_nesting)
            limits.check_counts(body, self.settings)
            conversation, writer = dialect.read(body)
            limits.check(conversation, self.settings)
            return conversation, writer, body

        return work() if len(raw) < _INLINE_BYTES else await asyncio.to_thread(work)

    async def apply_template(self, request: Request) -> Response:
        raw = await limits.read_body(request, self.settings.max_body_bytes)
        conversation, _, body = await self.read(CHAT, raw)
        generate = body.get("add_generation_prompt") is not False
        prompt = await self.pipeline.prompt(conversation, generate=generate)
        return json_response({"prompt": prompt.text})

    async def count_tokens(self, request: Request) -> Response:
        raw = await limits.read_body(request, self.settings.max_body_bytes)
        conversation, _, _ = await self.read(MESSAGES, raw)
        return json_response({"input_tokens": await self.pipeline.count_tokens(conversation)})


@dataclass
class TurnEndpoint:
    """Plain ASGI: `StreamingResponse` misses a disconnect before the first token."""

    service: Service
    dialect: Dialect

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        service = self.service
        exchange = _Exchange(service, self.dialect, Request(scope, receive, send), send)
        service.running += 1
        try:
            await exchange.serve()
        except ClientDisconnect:
            pass
        except asyncio.CancelledError:  # the grace period is over
            with suppress(TimeoutError):
                async with asyncio.timeout(_LAST_WORDS_SECONDS):
                    await exchange.fail(NotReadyError("callwright is shutting down"))
        except CallwrightError as error:
            await exchange.fail(error)
        except Exception:
            log.exception("turn %s failed", exchange.trace.id)
            await exchange.fail(
                CallwrightError("an internal error; callwright's log has the cause")
            )
        finally:
            service.running -= 1
            exchange.trace.seconds = exchange.trace.elapsed()
            service.observe(exchange.trace)


class _Exchange:
    """One request and its reply."""

    def __init__(self, service: Service, dialect: Dialect, request: Request, send: Send) -> None:
        self.trace = Trace(request.scope["path"])
        self._service = service
        self._dialect = dialect
        self._request = request
        self._send = send
        self._writer: Writer | None = None
        self._stream: EventStream | None = None

    async def serve(self) -> None:
        service, settings, trace = self._service, self._service.settings, self.trace
        if service.running > settings.max_turns:
            raise BusyError(f"max_turns ({settings.max_turns}) turns are running. Try again")
        raw = await limits.read_body(self._request, settings.max_body_bytes)
        trace.request = raw if settings.inspector else b""
        conversation, make_writer, _ = await service.read(self._dialect, raw)
        del raw, _  # a turn can be long, and need not hold its request twice
        self._writer = make_writer(conversation, trace)
        await until_disconnect(self._run(conversation, self._writer), self._request.receive)

    async def _run(self, conversation: Conversation, writer: Writer) -> None:
        settings, trace = self._service.settings, self.trace
        job = await self._service.pipeline.prepare(conversation, trace)
        watcher = stream = None
        if conversation.stream and (task := asyncio.current_task()):
            stream = self._stream = EventStream(self._send, writer, trace.id)
            watcher = asyncio.create_task(
                stream.watch(settings.keep_alive, settings.backend_timeout, task)
            )

        async def emit(events: Iterable[TurnEvent]) -> None:
            for event in events:
                if stream and not stream.started:
                    await stream.begin()
                data, done = writer.write(event), isinstance(event, Done)
                if isinstance(event, Done):
                    trace.outcome, trace.status = event.reason, 200
                    if not stream:
                        await self._reply(writer.reply(event))
                if stream and data:
                    await stream.send(data, last=done)

        try:
            await self._service.pipeline.run(job, trace, emit)
        finally:
            if watcher:
                watcher.cancel()

    async def _reply(self, body: object, status: int = 200) -> None:
        response = json_response(body, status, {"x-request-id": self.trace.id})
        await response(self._request.scope, self._request.receive, self._send)

    async def fail(self, error: CallwrightError) -> None:
        if self.trace.status == 200:  # the reply is already out
            return
        self.trace.outcome, self.trace.status = error.code, error.status
        self.trace.note("failed", error.message)
        stream, writer = self._stream, self._writer
        if stream and writer and (stream.started or writer.streams_error(error)):
            if not stream.started:
                await stream.begin()
            await stream.send(writer.failure(error), last=True)
        else:
            await self._reply(self._dialect.error(error), error.status)
