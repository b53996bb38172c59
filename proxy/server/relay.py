"""Relays every other route to the backend and back, unchanged and streamed."""

import asyncio
from collections.abc import AsyncIterator, Iterable, Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import unquote

import httpx
from starlette.requests import Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from proxy.backends.link import Link
from proxy.backends.server import Server
from proxy.errors import NotFoundError, RequestError
from proxy.models.registry import Registry
from proxy.server.connection import until_disconnect

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"te"),
    *(b"proxy-connection", b"trailer", b"transfer-encoding", b"upgrade"),
}
_NOT_FORWARDED = {b"host", b"authorization", b"x-api-key", b"api-key", b"expect"}
_OF_THE_BODY = {b"content-length", b"content-encoding"}
_READING_METHODS = ("GET", "HEAD", "OPTIONS")


class Passthrough:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] == "HEAD" and scope["path"] == "/":
            # Ollama's apps look for the server this way, and most others have no page here.
            await PlainTextResponse("callwright is running")(scope, receive, send)
            return
        server, link = self._backend(scope)
        upload = _Upload(Request(scope, receive))
        request = _outgoing(link, scope, _NOT_FORWARDED, upload.content())
        with _working(server, scope):
            await until_disconnect(_relay(link, request, send), upload.receive_after)

    def sending(self, body: bytes) -> ASGIApp:
        """For a request whose body has been read already. `body` goes in its place."""
        return partial(self._send_body, body)

    async def _send_body(self, body: bytes, scope: Scope, receive: Receive, send: Send) -> None:
        server, link = self._backend(scope)
        request = _outgoing(link, scope, _NOT_FORWARDED | _OF_THE_BODY, body)
        with _working(server, scope):
            await until_disconnect(_relay(link, request, send), receive)

    def _backend(self, scope: Scope) -> tuple[Server, Link]:
        server = self._registry.relay_server
        may_relay = self._registry.settings.passthrough and scope["type"] == "http"
        if not may_relay or server is None or server.link is None:
            raise NotFoundError(f"callwright has no route {scope['path']}", code="not_found")
        return server, server.link


class _Upload:
    """A request's body, passed on as it arrives. Until it ends, nobody else may `receive`."""

    def __init__(self, request: Request) -> None:
        self._request = request
        self._ended = asyncio.Event()

    def content(self) -> AsyncIterator[bytes] | None:
        headers = self._request.headers
        if "transfer-encoding" in headers or headers.get("content-length", "0") != "0":
            return self._chunks()
        self._ended.set()
        return None

    async def _chunks(self) -> AsyncIterator[bytes]:
        try:
            async for chunk in self._request.stream():
                yield chunk
        finally:
            self._ended.set()

    async def receive_after(self) -> Message:
        await self._ended.wait()
        return await self._request.receive()


@contextmanager
def _working(server: Server, scope: Scope) -> Iterator[None]:
    """A request that is more than a look keeps the server busy, and may change its models."""
    if scope["method"] in _READING_METHODS:
        yield
        return
    server.active += 1
    try:
        yield
    finally:
        server.active -= 1
        server.doubt()


def _outgoing(
    link: Link, scope: Scope, withheld: set[bytes], content: bytes | AsyncIterator[bytes] | None
) -> httpx.Request:
    headers = _end_to_end(scope["headers"], withheld)
    if key := link.client.headers.get("authorization"):
        headers.append((b"authorization", key.encode()))
    return httpx.Request(
        scope["method"],
        _destination(link, scope),
        headers=headers,
        content=content,
        extensions={"timeout": link.client.timeout.as_dict()},
    )


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], withheld: Iterable[bytes]) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in lowered if name == b"connection").lower()
    dropped = _HOP_BY_HOP.union(withheld, (name.strip() for name in listed.split(b",")))
    return [(name, value) for name, value in lowered if name not in dropped]


def _destination(link: Link, scope: Scope) -> httpx.URL:
    """Only the path and the query come from the request, so it cannot name another host."""
    path: bytes = scope["raw_path"]
    if not path.startswith(b"/") or ".." in unquote(path.decode("latin-1")).split("/"):
        raise RequestError("the path must begin with a slash and may not contain '..'")
    if scope["query_string"]:
        path += b"?" + scope["query_string"]
    base = httpx.URL(link.url)
    try:
        return base.copy_with(raw_path=base.raw_path.rstrip(b"/") + path)
    except (httpx.InvalidURL, UnicodeError) as error:
        raise RequestError(f"the path cannot be relayed: {error}") from error


async def _relay(link: Link, request: httpx.Request, send: Send) -> None:
    with link.translating():
        response = await link.client.send(request, stream=True)
        try:
            status, headers = response.status_code, _reply_headers(link, response)
            await send({"type": "http.response.start", "status": status, "headers": headers})
            async for chunk in response.aiter_raw():
                await send({"type": "http.response.body", "body": chunk, "more_body": True})
            await send({"type": "http.response.body"})
        finally:
            await response.aclose()


def _reply_headers(link: Link, response: httpx.Response) -> Headers:
    """A redirect to the backend's own address has to lead back through the proxy."""
    root = f"{link.url}/".encode()
    headers = []
    for name, value in _end_to_end(response.headers.raw, ()):
        if name == b"location" and value.startswith(root):
            value = b"/" + value.removeprefix(root)
        headers.append((name, value))
    return headers
