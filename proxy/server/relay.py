"""Relays every other route to the backend of the request's model and back, streamed."""

import asyncio
import codecs
import json
import re
from collections.abc import AsyncGenerator, AsyncIterator, Iterable, Iterator
from contextlib import aclosing, contextmanager
from urllib.parse import unquote

import httpx
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from proxy.backends.base import is_named
from proxy.backends.link import Link
from proxy.backends.ollama import as_for_a_turn
from proxy.backends.server import Server
from proxy.dialects.base import sse
from proxy.dialects.fields import JsonObject, model_name
from proxy.dialects.ollama.openai_routes import (
    TRANSLATIONS,
    TextCompletion,
    Translation,
    read_translation,
)
from proxy.dialects.wire import json_response
from proxy.errors import CallwrightError, NotFoundError, RequestError
from proxy.models.registry import Registry, Target
from proxy.server.body import Body, read_body
from proxy.server.connection import until_disconnect
from proxy.server.limits import Capacity, Claim

Headers = list[tuple[bytes, bytes]]

_HOP_BY_HOP = {
    *(b"connection", b"keep-alive", b"proxy-authenticate", b"proxy-authorization", b"te"),
    *(b"proxy-connection", b"trailer", b"transfer-encoding", b"upgrade"),
}
_NOT_FORWARDED = {b"host", b"authorization", b"x-api-key", b"api-key", b"expect"}
_OF_THE_BODY = {b"content-length", b"content-encoding"}
_READING_METHODS = ("GET", "HEAD", "OPTIONS")
# A name on these routes is the server's own, and never one from callwright's settings.
_MANAGING_ROUTES = tuple(
    f"/api/{verb}" for verb in ("pull", "push", "create", "copy", "delete", "blobs")
)
# On these, Ollama loads the model again unless the request agrees with our turns.
_LOADING_ROUTES = ("/api/generate", "/api/embed", "/api/embeddings", *TRANSLATIONS)
_JSON_STARTS = (b"{", codecs.BOM_UTF8 + b"{", b"\x1f\x8b")  # the last is gzip
_FORM_HEAD = 1 << 16  # clients send a form's fields before its files
_MODEL_FIELD = re.compile(rb'; name="model"\r\n(?:[^\r]+\r\n){0,4}\r\n([^\r]*)\r\n')


class Passthrough:
    def __init__(self, registry: Registry, capacity: Capacity | None = None) -> None:
        """With a `capacity` to read bodies in, a request goes to the server of its model."""
        self._registry = registry
        self._capacity = capacity

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "http" and scope["method"] == "HEAD" and scope["path"] == "/":
            # Ollama's apps look for the server this way, and most others have no page here.
            await PlainTextResponse("callwright is running")(scope, receive, send)
            return
        server = self._registry.relay_server
        if not self._registry.settings.passthrough or scope["type"] != "http" or server is None:
            raise _no_route(scope)
        if self._capacity and self._depends_on_model(scope):
            with self._capacity.claim() as claim:
                await self._by_model(Request(scope, receive), claim, send)
        else:
            await _stream(server, scope, receive, send)

    def _depends_on_model(self, scope: Scope) -> bool:
        if scope["path"].startswith(_MANAGING_ROUTES):
            return False
        if scope["path"] in _LOADING_ROUTES and self._registry.may_have_ollama:
            return True
        return bool(self._registry.settings.models)

    async def _by_model(self, request: Request, claim: Claim, send: Send) -> None:
        scope, headers = request.scope, request.headers
        is_form = headers.get("content-type", "").lower().startswith("multipart/")
        head, receive = await _peek(request.receive, _FORM_HEAD if is_form else 1)
        if head.lstrip().startswith(_JSON_STARTS):
            body = await read_body(Request(scope, receive), self._registry.settings, claim)
            await (await self._sending_to_its_model(scope["path"], body))(scope, receive, send)
            return
        name = request.query_params.get("model", "")
        if is_form and (field := _MODEL_FIELD.search(head)):
            name = field[1].decode(errors="replace")
        server, _ = await self._destination(name)
        await _stream(server, scope, receive, send)

    async def _destination(self, name: str) -> tuple[Server | None, str]:
        if not name:
            return self._registry.relay_server, name
        return await self._registry.relay_destination(name)

    async def _sending_to_its_model(self, path: str, body: Body) -> ASGIApp:
        name = model_name(body.fields)
        server, model = await self._destination(name)
        fields = body.fields if model == name else body.fields | {"model": model}
        target = await self._turns_target(name, server, model) if path in _LOADING_ROUTES else None
        if target and path not in TRANSLATIONS:
            fields = for_own_route(fields, target)
        elif target and (translation := read_translation(path, fields)):
            return _translating(translation, target)
        return sending(server, body.raw if fields is body.fields else _encoded(fields))

    async def _turns_target(self, name: str, server: Server | None, model: str) -> Target | None:
        """If our turns run on that very model of an Ollama."""
        target = await self._ollama_target(name) if name else None
        if target is None or target.profile.relayed:
            return None
        return target if target.server is server and is_named(target.model, model) else None

    async def instead_of_turn(self, fields: JsonObject, raw: bytes) -> ASGIApp | None:
        """What answers for a model whose format the raw route cannot carry."""
        name = model_name(fields)
        target = await self._ollama_target(name)
        if target is None or not target.profile.relayed:
            return None
        if not is_named(target.model, name):
            raw = _encoded(json.loads(raw) | {"model": target.model})
        return sending(target.server, raw)

    async def _ollama_target(self, name: str) -> Target | None:
        if not self._registry.may_have_ollama:
            return None
        try:
            target = await self._registry.resolve(name)
        except CallwrightError:  # whatever takes the request next reports it
            return None
        return target if target.backend.ollama_api else None


def sending(server: Server | None, body: bytes) -> ASGIApp:
    """For a request whose body has been read already. `body` goes in its place."""

    async def relay(scope: Scope, receive: Receive, send: Send) -> None:
        if server is None or server.link is None:
            raise _no_route(scope)
        request = _outgoing(server.link, scope, _NOT_FORWARDED | _OF_THE_BODY, body)
        with _working(server, scope):
            await until_disconnect(_relay(server.link, request, send), receive)

    return relay


def _translating(translation: Translation, target: Target) -> ASGIApp:
    link, body = target.server.link, for_own_route(translation.own_request(), target)
    assert link is not None

    async def answer(scope: Scope, receive: Receive, send: Send) -> None:
        if isinstance(translation, TextCompletion) and translation.stream:
            await _send_chunks(translation, link.records(translation.own_route, body), send)
            return
        record = await link.json(translation.own_route, body, slow=True)
        await json_response(translation.reply(record))(scope, receive, send)

    async def relay(scope: Scope, receive: Receive, send: Send) -> None:
        with _working(target.server, scope):
            await until_disconnect(answer(scope, receive, send), receive)

    return relay


async def _send_chunks(
    completion: TextCompletion, records: AsyncGenerator[JsonObject, None], send: Send
) -> None:
    async with aclosing(records):
        record = await anext(records, None)  # a refusal keeps its status
        headers = [(b"content-type", b"text/event-stream")]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        while record is not None:
            data = b"".join(map(sse, completion.chunks(record)))
            if record.get("done"):
                data += b"data: [DONE]\n\n"
            await send({"type": "http.response.body", "body": data, "more_body": True})
            record = await anext(records, None)
    await send({"type": "http.response.body"})


async def _stream(server: Server | None, scope: Scope, receive: Receive, send: Send) -> None:
    if server is None or server.link is None:
        raise _no_route(scope)
    upload = _Upload(Request(scope, receive))
    request = _outgoing(server.link, scope, _NOT_FORWARDED, upload.content())
    with _working(server, scope):
        await until_disconnect(_relay(server.link, request, send), upload.receive_after)


def for_own_route(fields: JsonObject, target: Target) -> JsonObject:
    """A request for Ollama's own API, on which it keeps the model loaded as our turns do."""
    if target.profile.relayed or unloads(fields):
        return fields
    return as_for_a_turn(fields, target.profile.info, target.profile.sampling)


def unloads(fields: JsonObject) -> bool:
    has_input = any(map(fields.get, ("prompt", "messages", "input")))
    return fields.get("keep_alive") in (0, "0", "0s", "0m", "0h") and not has_input


def _encoded(fields: JsonObject) -> bytes:
    return json.dumps(fields).encode()


def _no_route(scope: Scope) -> NotFoundError:
    return NotFoundError(f"callwright has no route {scope['path']}", code="not_found")


async def _peek(receive: Receive, size: int) -> tuple[bytes, Receive]:
    """At least `size` bytes of a body, if it has them, and a `receive` that starts over."""
    head = b""
    while True:
        message = await receive()
        if message["type"] != "http.request":
            raise ClientDisconnect
        head += message.get("body", b"")
        if len(head) >= size or not message.get("more_body"):
            break
    unread = [{**message, "body": head}]

    async def receive_again() -> Message:
        return unread.pop() if unread else await receive()

    return head, receive_again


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
        server.recheck()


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
