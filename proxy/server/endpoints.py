"""The routes that take a conversation."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass

from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from proxy.conversation import Conversation
from proxy.dialects import media
from proxy.dialects.base import Dialect, ParsedRequest
from proxy.dialects.chat.dialect import CHAT
from proxy.dialects.fields import JsonObject
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError, InternalError, NotReadyError
from proxy.observe.observers import Observers
from proxy.pipeline import Pipeline
from proxy.prompt.rendering import off_loop
from proxy.server import limits
from proxy.server.body import LARGE_BYTES, Body, read_body
from proxy.server.connection import while_connected
from proxy.server.limits import Capacity, Claim
from proxy.server.responder import Responder
from proxy.store.base import Store

log = logging.getLogger("callwright")

_LAST_WORDS_SECONDS = 1

# Sees a request's fields and bytes. If it returns an application, that answers in place of a turn.
Divert = Callable[[JsonObject, bytes], Awaitable[ASGIApp | None]]


class Service:
    def __init__(self, pipeline: Pipeline, store: Store | None, observers: Observers) -> None:
        """`store` is None if it is off."""
        self.settings = pipeline.settings
        self.pipeline = pipeline
        self.store = store
        self.observers = observers
        self.capacity = Capacity(self.settings)

    @asynccontextmanager
    async def body(self, request: Request) -> AsyncIterator[Body]:
        """A JSON body, read within the limits. Its bytes are in flight until the block ends."""
        with self.capacity.claim() as claim:
            yield await read_body(request, self.settings, claim)

    async def read(self, dialect: Dialect, body: Body, claim: Claim) -> ParsedRequest:
        limits.check_counts(body.fields, self.settings)
        read = await dialect.reader(body.fields)

        def work() -> ParsedRequest:
            conversation, make_writer = read(body.fields)
            limits.check(conversation, self.settings)
            return media.admit(conversation, self.settings), make_writer

        recalls_history = read != dialect.read
        if len(body.raw) < LARGE_BYTES and not recalls_history:
            return work()
        conversation, make_writer = await off_loop(work)
        claim.hold(limits.weight(conversation))
        return conversation, make_writer

    async def apply_template(self, request: Request) -> Response:
        async with self._conversation(CHAT, request) as (conversation, fields):
            generate = fields.get("add_generation_prompt") is not False
            prompt = await self.pipeline.prompt(conversation, generate=generate)
            return json_response({"prompt": prompt.text})

    def counter(self, dialect: Dialect) -> Callable[[Request], Awaitable[Response]]:
        """The route that counts the tokens of a request's prompt."""

        async def count(request: Request) -> Response:
            async with self._conversation(dialect, request) as (conversation, _):
                tokens = await self.pipeline.count_tokens(conversation)
                return json_response(dialect.token_count(tokens))

        return count

    @asynccontextmanager
    async def _conversation(
        self, dialect: Dialect, request: Request
    ) -> AsyncIterator[tuple[Conversation, JsonObject]]:
        """For a route that renders a prompt and asks for no reply."""
        with self.capacity.claim() as claim:
            body = await read_body(request, self.settings, claim)
            claim.take_turn()
            async with while_connected(request.receive):
                conversation, _ = await self.read(dialect, body, claim)
                yield conversation, body.fields


@dataclass
class TurnEndpoint:
    """Plain ASGI: `StreamingResponse` misses a disconnect before the first token."""

    service: Service
    dialect: Dialect
    divert: Divert | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        request = Request(scope, receive, send)
        responder = Responder(self.dialect, request, send)
        observers = self.service.observers
        keep = responder.keep_copies if self.service.settings.inspector else None
        with self.service.capacity.claim() as claim:
            try:
                body = await read_body(request, self.service.settings, claim, keep)
                if scope["query_string"]:
                    for name in self.dialect.query_fields:
                        body.fields.setdefault(name, request.query_params.get(name))
                other = await self.divert(*body) if self.divert else None
            except (Exception, asyncio.CancelledError) as error:
                observers.begin(responder.trace)
                await self._end(responder, error)
                return
            if other:
                await other(scope, receive, send)
                return
            observers.begin(responder.trace)
            try:
                claim.take_turn()
                async with while_connected(receive) as hang_up:
                    conversation, make_writer = await self.service.read(self.dialect, body, claim)
                    del body  # a turn can be long, and need not hold its request twice
                    writer = make_writer(conversation)
                    await responder.run(self.service.pipeline, conversation, writer, hang_up)
            except (Exception, asyncio.CancelledError) as error:
                await self._end(responder, error)
            else:
                observers.end(responder.trace)

    async def _end(self, responder: Responder, error: BaseException) -> None:
        """Tell the client what ended its turn, if it is still there and reading."""
        patience = self.service.settings.backend_timeout
        try:
            if isinstance(error, ClientDisconnect):
                return
            if isinstance(error, asyncio.CancelledError):  # the grace period is over
                error = NotReadyError("callwright is shutting down")
                patience = _LAST_WORDS_SECONDS
            elif not isinstance(error, CallwrightError):
                log.error("turn %s failed", responder.trace.id, exc_info=error)
                error = InternalError()
            with suppress(TimeoutError):
                async with asyncio.timeout(patience):
                    await responder.fail(error)
        finally:
            self.service.observers.end(responder.trace)
