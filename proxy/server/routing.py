"""What every request passes first: it finds the route, checks access, and gives errors a body."""

import logging
import re
from collections.abc import Awaitable, Mapping, Sequence
from typing import Any, NamedTuple

from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect
from starlette.routing import Route
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from proxy.dialects.base import Dialect
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError, InternalError, MethodError, WebSocketError
from proxy.observe.observers import Observers
from proxy.server.access import check_access, is_inspector
from proxy.settings import Settings

log = logging.getLogger("callwright")

METRICS = "/metrics"


class _RouteMatch(NamedTuple):
    path: str  # as the routes spell it
    routes: Sequence[Route]  # one for each set of methods
    parameters: dict[str, Any]


class _RouteTable:
    """Forgives doubled and final slashes, letter case, and a `/v1` too many or too few."""

    def __init__(self, routes: Sequence[Route]) -> None:
        self._by_path: dict[str, list[Route]] = {}
        for route in routes:
            self._by_path.setdefault(route.path, []).append(route)
        self._patterns = {
            route.path: re.compile(route.path_regex.pattern, re.IGNORECASE)
            for route in routes
            if route.param_convertors
        }
        # A wrong base URL must not let a turn slip past us to the backend's own parser.
        self._turn_paths = tuple(
            route.path
            for route in routes
            if route.path.startswith("/v1/") and route.methods == {"POST"}
        )

    def find(self, requested: str) -> _RouteMatch | None:
        path = re.sub("/+", "/", requested).rstrip("/")
        if found := self._match(path):
            return found
        for corrected in ("/v1" + path, path.removeprefix("/v1")):
            if corrected.lower().startswith(self._turn_paths):
                return self._match(corrected)
        return None

    def _match(self, path: str) -> _RouteMatch | None:
        plain = path.lower()
        if plain in self._by_path and plain not in self._patterns:
            return _RouteMatch(plain, self._by_path[plain], {})
        for spelling, pattern in self._patterns.items():
            if match := pattern.match(path):
                return _RouteMatch(spelling, self._by_path[spelling], match.groupdict())
        return None


class Router:
    def __init__(
        self,
        app: ASGIApp,
        settings: Settings,
        routes: Sequence[Route],
        dialects: Mapping[str, Dialect],
        observers: Observers,
    ) -> None:
        """`app` gets what no route takes. An error's dialect is the first that begins its path."""
        self._app = app
        self._settings = settings
        self._routes = _RouteTable(routes)
        self._dialects = dialects
        self._observers = observers

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await self._app(scope, receive, send)
            return
        found = self._routes.find(scope["path"])
        path = found.path if found else scope["path"]
        reply = _WatchedSend(send)
        try:
            self._admit(found, scope)
            app = _choose(found, scope) if found else self._app
            await app(scope, receive, reply.send)
        except ClientDisconnect:
            pass
        except CallwrightError as error:
            await self._fail(error, path, reply, scope, receive)
        except Exception:
            log.exception("a request failed")
            await self._fail(InternalError(), path, reply, scope, receive)

    def _admit(self, found: _RouteMatch | None, scope: Scope) -> None:
        route = found.path if found else ""
        try:
            check_access(self._settings, route, Headers(scope=scope))
        except CallwrightError as error:
            # A browser always tries a page without its password first, and a scraper is no client.
            if route not in ("", METRICS) and not is_inspector(route):
                self._observers.refused(route, error)
            raise

    async def _fail(
        self,
        error: CallwrightError,
        path: str,
        reply: "_WatchedSend",
        scope: Scope,
        receive: Receive,
    ) -> None:
        if reply.started:  # the server then breaks the connection, so no client takes it for whole
            log.warning("a relayed reply broke off: %s", error.message)
            return
        headers = {}
        if error.status == 401:
            scheme = 'Basic realm="callwright"' if is_inspector(path) else "Bearer"
            headers["www-authenticate"] = scheme
        dialect = next(one for start, one in self._dialects.items() if path.startswith(start))
        await json_response(dialect.error(error), error.status, headers)(scope, receive, reply.send)


def _choose(found: _RouteMatch, scope: Scope) -> ASGIApp:
    for route in found.routes:
        if route.methods is None or scope["method"] in route.methods:
            scope["path_params"] = found.parameters
            if not found.parameters:
                scope["path"] = found.path
            return route.app
    if Headers(scope=scope).get("upgrade", "").lower() == "websocket":
        raise WebSocketError(f"{found.path} is not served over WebSocket. Use HTTP")
    methods = sorted(method for route in found.routes for method in route.methods or ())
    raise MethodError(f"{found.path} takes {', '.join(methods)}")


class _WatchedSend:
    def __init__(self, send: Send) -> None:
        self._send = send
        self.started = False

    def send(self, message: Message) -> Awaitable[None]:
        """No coroutine of its own, since every event of a stream passes here."""
        self.started = True
        return self._send(message)
