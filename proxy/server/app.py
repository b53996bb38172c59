"""The ASGI application, put together from its parts, and the routes that say how it is."""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route

from proxy.backends.link import open_client
from proxy.dialects.chat.dialect import CHAT
from proxy.dialects.messages.dialect import MESSAGES
from proxy.dialects.ollama.dialect import OllamaChat
from proxy.dialects.responses.dialect import Compaction, Responses
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError, NotReadyError
from proxy.models.registry import ClientFactory, Registry
from proxy.observe.logs import log_afterwards, log_turn
from proxy.observe.metrics import Metrics
from proxy.observe.observers import Observers
from proxy.pipeline import Pipeline
from proxy.server import model_list
from proxy.server.access import origins
from proxy.server.endpoints import Service, TurnEndpoint
from proxy.server.inspector import routes as inspector_routes
from proxy.server.ollama.routes import ollama_routes
from proxy.server.relay import Passthrough
from proxy.server.responder import NOTES_HEADER
from proxy.server.routing import METRICS, Router
from proxy.settings import Settings
from proxy.store.base import Store
from proxy.store.opening import open_store

log = logging.getLogger("callwright")

_WAIT_SECONDS = 0.5
_READY_SECONDS = 5


def create_app(
    settings: Settings, client_factory: ClientFactory = open_client, store: Store | None = None
) -> Starlette:
    """`client_factory` makes the HTTP client for a backend from its URL, key and time-out.

    `store` takes the place of the one that the settings name.
    """
    store = store or open_store(settings)
    registry = Registry(settings, client_factory)
    pipeline = Pipeline(registry, store)
    observers = Observers(at_end=[log_turn], afterwards=[log_afterwards])

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        waiting = asyncio.create_task(_await_backend(registry))
        yield
        waiting.cancel()
        await pipeline.close()
        await registry.close()
        if store:
            await store.close()

    service = Service(pipeline, store, observers)
    ollama_chat = OllamaChat(registry)
    routes = [
        *_conversation_routes(service),
        *ollama_routes(service, ollama_chat),
        *model_list.routes(registry),
        *_status_routes(registry),
        *_metrics_routes(observers),
        *inspector_routes(registry, observers),
    ]
    error_dialects = {"/api/": ollama_chat, "/v1/messages": MESSAGES, "": CHAT}
    middleware = [Middleware(Router, settings, routes, error_dialects, observers)]
    if allowed := origins(settings):
        cors = Middleware(
            CORSMiddleware,
            allowed,
            allow_methods=["*"],
            allow_headers=["*"],
            expose_headers=[NOTES_HEADER],
        )
        middleware.insert(0, cors)
    app = Starlette(middleware=middleware, lifespan=lifespan)
    app.router.default = Passthrough(registry, service.capacity)
    return app


def _conversation_routes(service: Service) -> list[Route]:
    responses = Responses(service.store, service.settings)
    compaction = Compaction(service.store, service.settings)
    divert = Passthrough(service.pipeline.registry).instead_of_turn
    return [
        Route("/v1/chat/completions", TurnEndpoint(service, CHAT, divert), methods=["POST"]),
        Route("/v1/responses", TurnEndpoint(service, responses, divert), methods=["POST"]),
        Route("/v1/messages", TurnEndpoint(service, MESSAGES, divert), methods=["POST"]),
        Route("/v1/responses/compact", TurnEndpoint(service, compaction, divert), methods=["POST"]),
        Route("/v1/chat/completions/input_tokens", service.counter(CHAT), methods=["POST"]),
        Route("/v1/responses/input_tokens", service.counter(responses), methods=["POST"]),
        Route("/v1/messages/count_tokens", service.counter(MESSAGES), methods=["POST"]),
        Route("/apply-template", service.apply_template, methods=["POST"]),
        *responses.routes(),
    ]


def _metrics_routes(observers: Observers) -> list[Route]:
    metrics = Metrics()
    observers.at_end.append(metrics.record)
    observers.afterwards.append(metrics.record_note)

    async def exposition(_: Request) -> Response:
        return Response(metrics.exposition(), media_type="text/plain; version=0.0.4")

    return [Route(METRICS, exposition)]


def _status_routes(registry: Registry) -> list[Route]:
    async def health(_: Request) -> Response:
        return json_response({"status": "ok"})

    async def ready(_: Request) -> Response:
        try:
            await asyncio.wait_for(registry.check(), _READY_SECONDS)
        except TimeoutError as error:
            raise NotReadyError("the backend does not answer") from error
        except CallwrightError as error:
            raise NotReadyError(error.message) from error
        return json_response({"status": "ready"})

    return [Route("/health", health), Route("/ready", ready)]


async def _await_backend(registry: Registry) -> None:
    """Say what is there as soon as it is, and each new reason why it is not."""
    said = ""
    while True:
        try:
            await registry.check()
        except CallwrightError as error:
            if error.message != said:
                said = error.message
                log.warning("not ready: %s", said)
            await asyncio.sleep(_WAIT_SECONDS)
        else:
            log.info("ready: %s", ", ".join(await registry.names()))
            return
