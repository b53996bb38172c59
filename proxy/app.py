"""The ASGI application: its routes, and what every request passes first."""

import asyncio
import logging
import re
import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.middleware import Middleware
from starlette.middleware.cors import CORSMiddleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from proxy.api.access import INSPECTOR, check_access, origins
from proxy.api.chat import CHAT
from proxy.api.endpoints import Service, TurnEndpoint
from proxy.api.inspector import Inspector
from proxy.api.messages import MESSAGES
from proxy.api.observe import Metrics, log_turn
from proxy.api.passthrough import Passthrough
from proxy.api.responses import RESPONSES
from proxy.api.transport import json_response
from proxy.backends.link import open_client
from proxy.errors import CallwrightError, MethodError, NotFoundError, NotReadyError
from proxy.pipeline import Pipeline
from proxy.registry import ClientFactory, Registry
from proxy.settings import Settings
from proxy.store.base import Store
from proxy.store.opening import open_store
from proxy.trace import Trace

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
    metrics, inspector = Metrics(), Inspector()
    started = int(time.time())

    def observe(trace: Trace) -> None:
        log_turn(trace)
        metrics.record(trace)
        if settings.inspector:
            inspector.record(trace)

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

    async def models(_: Request) -> Response:
        entry = {"object": "model", "created": started, "owned_by": "callwright"}
        listed = [{"id": name, **entry} for name in await registry.names()]
        return json_response({"object": "list", "data": listed})

    async def exposition(_: Request) -> Response:
        return Response(metrics.exposition(), media_type="text/plain; version=0.0.4")

    async def inspector_page(request: Request) -> Response:
        if not settings.inspector:
            raise NotFoundError("the inspector is off. Start with --inspector", code="not_found")
        return await inspector.page(request)

    @asynccontextmanager
    async def lifespan(_: Starlette) -> AsyncIterator[None]:
        waiting = asyncio.create_task(_await_backend(registry))
        yield
        waiting.cancel()
        await registry.close()
        if store:
            await store.close()

    service = Service(settings, Pipeline(registry), store, observe)
    routes = [
        Route("/v1/chat/completions", TurnEndpoint(service, CHAT), methods=["POST"]),
        Route("/v1/responses", TurnEndpoint(service, RESPONSES), methods=["POST"]),
        Route("/v1/messages", TurnEndpoint(service, MESSAGES), methods=["POST"]),
        Route("/v1/messages/count_tokens", service.count_tokens, methods=["POST"]),
        Route("/apply-template", service.apply_template, methods=["POST"]),
        Route("/v1/models", models),
        Route("/health", health),
        Route("/ready", ready),
        Route("/metrics", exposition),
        Route(INSPECTOR, inspector_page),
    ]
    middleware = [Middleware(_Front, settings=settings, routes=routes)]
    if allowed := origins(settings):
        cors = Middleware(CORSMiddleware, allowed, allow_methods=["*"], allow_headers=["*"])
        middleware.insert(0, cors)
    app = Starlette(routes=routes, middleware=middleware, lifespan=lifespan)
    app.router.default = Passthrough(registry)
    app.router.redirect_slashes = False
    return app


class _Front:
    """Checks access, forgives how a route of ours is spelled, and gives errors their bodies."""

    def __init__(self, app: ASGIApp, settings: Settings, routes: list[Route]) -> None:
        self._app = app
        self._settings = settings
        self._routes = {route.path: route for route in routes}
        # A base URL with /v1 missing or doubled must not slip past us to the backend's own parser.
        for route in routes:
            if route.path.startswith("/v1/") and route.methods == {"POST"}:
                self._routes[route.path.removeprefix("/v1")] = route
                self._routes["/v1" + route.path] = route

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        route = self._routes.get(re.sub("/+", "/", scope["path"]).rstrip("/").lower())
        path = scope["path"] = route.path if route else scope["path"]
        answered = False

        async def watched_send(message: Message) -> None:
            nonlocal answered
            answered = True
            await send(message)

        try:
            check_access(self._settings, path, Headers(scope=scope))
            if route and scope["method"] not in (route.methods or ()):
                raise MethodError(f"{path} takes {', '.join(sorted(route.methods or ()))}")
            await self._app(scope, receive, send if route else watched_send)
        except ClientDisconnect:
            pass
        except CallwrightError as error:
            if answered:  # the server then breaks the connection, so no client takes it for whole
                log.warning("a relayed reply broke off: %s", error.message)
                return
            dialect = MESSAGES if path.startswith("/v1/messages") else CHAT
            scheme = 'Basic realm="callwright"' if path == INSPECTOR else "Bearer"
            headers = {"www-authenticate": scheme} if error.status == 401 else {}
            await json_response(dialect.error(error), error.status, headers)(scope, receive, send)


async def _await_backend(registry: Registry) -> None:
    """Say what is there as soon as it is, and each new reason why it is not."""
    said = ""
    while True:
        try:
            await registry.check()
        except CallwrightError as error:
            if error.message != said:
                log.warning("not ready: %s", said := error.message)
            await asyncio.sleep(_WAIT_SECONDS)
        else:
            log.info("ready: %s", ", ".join(await registry.names()))
            return
