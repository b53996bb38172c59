"""Relays every other route to the backend and back, unchanged and streamed."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from urllib.parse import unquote

import httpx
from starlette.requests import Request
from starlette.types import Message, Receive, Scope, Send

from proxy.api.transport import until_disconnect
from proxy.backends.link import Link
from proxy.errors import NotFoundError, RequestError
from proxy.registry import Registry

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"te"),
    *(b"proxy-connection", b"trailer", b"transfer-encoding", b"upgrade"),
}
_NOT_FORWARDED = {b"host", b"authorization", b"x-api-key", b"api-key", b"expect"}


def _end_to_end(headers: Iterable[tuple[bytes, bytes]], also: Iterable[bytes]) -> Headers:
    lowered = [(name.lower(), value) for name, value in headers]
    listed = b",".join(value for name, value in lowered if name == b"connection").lower()
    dropped = _HOP_BY_HOP.union(also, (name.strip() for name in listed.split(b",")))
    return [(name, value) for name, value in lowered if name not in dropped]


def _destination(link: Link, scope: Scope) -> httpx.URL:
    """Only the path and the query come from the request, so it cannot name another host."""
    path: bytes = scope["raw_path"]
    if not path.startswith(b"/") or ".." in unquote(path.decode("latin-1")).split("/"):
        raise RequestError("the path must begin with a slash and may not contain '..'")
    base = httpx.URL(link.url)
    query = b"?" + scope["query_string"] if scope["query_string"] else b""
    try:
        return base.copy_with(raw_path=base.raw_path.rstrip(b"/") + path + query)
    except (httpx.InvalidURL, UnicodeError) as error:
        raise RequestError(f"the path cannot be relayed: {error}") from error


class Passthrough:
    def __init__(self, registry: Registry) -> None:
        self._registry = registry

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        link = self._registry.link if self._registry.settings.passthrough else None
        if link is None or scope["type"] != "http":
            raise NotFoundError(f"callwright has no route {scope['path']}", code="not_found")
        request = Request(scope, receive)
        uploaded = asyncio.Event()

        async def body() -> AsyncIterator[bytes]:
            try:
                async for chunk in request.stream():
                    yield chunk
            finally:
                uploaded.set()

        async def after_upload() -> Message:
            await uploaded.wait()
            return await receive()

        has_body = "transfer-encoding" in request.headers or (
            request.headers.get("content-length", "0") != "0"
        )
        if not has_body:
            uploaded.set()
        headers = _end_to_end(scope["headers"], _NOT_FORWARDED)
        if key := link.client.headers.get("authorization"):
            headers.append((b"authorization", key.encode()))
        outgoing = httpx.Request(
            request.method,
            _destination(link, scope),
            headers=headers,
            content=body() if has_body else None,
            extensions={"timeout": link.client.timeout.as_dict()},
        )
        await until_disconnect(self._relay(link, outgoing, send), after_upload)

    @staticmethod
    async def _relay(link: Link, request: httpx.Request, send: Send) -> None:
        with link.translating():
            response = await link.client.send(request, stream=True)
            try:
                # A redirect to the backend's own address has to lead back through the proxy.
                headers = [
                    (name, value.replace(f"{link.url}/".encode(), b"/", name == b"location"))
                    for name, value in _end_to_end(response.headers.raw, ())
                ]
                status = response.status_code
                await send({"type": "http.response.start", "status": status, "headers": headers})
                async for chunk in response.aiter_raw():
                    await send({"type": "http.response.body", "body": chunk, "more_body": True})
                await send({"type": "http.response.body"})
            finally:
                await response.aclose()
