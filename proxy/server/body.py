"""A request's body: received in time, inflated and parsed, each within its limit."""

import asyncio
import gzip
import io
import json
import zlib
from collections.abc import Callable
from typing import Any, NamedTuple

from starlette.requests import Request

from proxy.dialects.wire import refuse_constant
from proxy.errors import EncodingError, RequestError, RequestTimeoutError, TooLargeError
from proxy.server.limits import Claim
from proxy.settings import Settings

LARGE_BYTES = 1 << 16  # work on a larger body is done in a thread, so that other streams go on

_INFLATE_STEP = 1 << 20
_BYTES_PER_CONTAINER = 16  # `[]` is two bytes on the wire and some sixty in memory
_CONTAINERS_ALWAYS_ALLOWED = 1 << 16


class Body(NamedTuple):
    fields: dict[str, Any]
    raw: bytes  # inflated, if it came compressed


async def read_body(
    request: Request, settings: Settings, claim: Claim, keep: Callable[[bytes], None] | None = None
) -> Body:
    """`keep` gets the bytes as soon as they are there, whether they are JSON or not."""
    compressed = _is_gzip(request.headers.get("content-encoding", ""))
    try:
        async with asyncio.timeout(settings.request_timeout):
            raw = await _receive(request, settings, claim)
            if compressed:
                raw = await _inflate(raw, settings, claim)
    except TimeoutError as error:
        raise RequestTimeoutError(
            f"the request did not arrive within request_timeout ({settings.request_timeout:g} s)"
        ) from error
    if keep:
        keep(raw)
    if len(raw) < LARGE_BYTES:
        return Body(_parse(raw, settings), raw)
    claim.hold(_weigh(raw, settings))
    return Body(await asyncio.to_thread(_parse, raw, settings), raw)


def _is_gzip(encoding: str) -> bool:
    name = encoding.strip().lower()
    if name not in ("", "identity", "gzip", "x-gzip"):
        raise EncodingError(f"the content encoding {name!r} is not supported. Send gzip, or none")
    return name in ("gzip", "x-gzip")


async def _receive(request: Request, settings: Settings, claim: Claim) -> bytes:
    declared = request.headers.get("content-length", "")
    if declared.isdecimal():
        _check_size(int(declared), settings)
    body = io.BytesIO()
    async for chunk in request.stream():
        _append(body, chunk, settings, claim)
    return body.getvalue()


async def _inflate(compressed: bytes, settings: Settings, claim: Claim) -> bytes:
    """In steps, since a few kilobytes can stand for gigabytes."""
    body = io.BytesIO()
    stream = gzip.GzipFile(fileobj=io.BytesIO(compressed))
    try:
        while chunk := await asyncio.to_thread(stream.read, _INFLATE_STEP):
            _append(body, chunk, settings, claim)
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise RequestError(f"the request body is not valid gzip: {error}") from error
    return body.getvalue()


def _append(body: io.BytesIO, chunk: bytes, settings: Settings, claim: Claim) -> None:
    size = body.tell() + len(chunk)
    _check_size(size, settings)
    claim.hold(size)
    body.write(chunk)


def _check_size(size: int, settings: Settings) -> None:
    if size > settings.max_body_bytes:
        raise TooLargeError(
            f"the request body is larger than max_body_bytes ({settings.max_body_bytes})"
        )


def _weigh(raw: bytes, settings: Settings) -> int:
    """The length of a text that would take as much memory as the body's lists and objects."""
    containers = _count_containers(raw)
    weight = containers * _BYTES_PER_CONTAINER
    if weight > settings.max_body_bytes and containers > _CONTAINERS_ALWAYS_ALLOWED:
        raise TooLargeError("the request has more lists and objects than max_body_bytes allows")
    return weight


def _count_containers(raw: bytes) -> int:
    """At most, since brackets inside strings count too."""
    return raw.count(b"[") + raw.count(b"{")


def _parse(raw: bytes, settings: Settings) -> dict[str, Any]:
    """With the standard library, since orjson would turn a very large integer into a float."""
    try:
        value = json.loads(raw, parse_constant=refuse_constant)
    except RecursionError as error:
        raise _too_deep(settings) from error
    except ValueError as error:
        raise RequestError(f"the request body is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise RequestError("the request body must be a JSON object")
    may_be_deep = _count_containers(raw) > settings.max_nesting
    if may_be_deep and _is_deeper(value, settings.max_nesting):
        raise _too_deep(settings)
    return value


def _is_deeper(value: dict[str, Any], depth: int) -> bool:
    level: list[Any] = [value]
    for _ in range(depth):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if type(child) in (dict, list)
        ]
        if not level:
            return False
    return True


def _too_deep(settings: Settings) -> RequestError:
    return RequestError(f"the request is nested deeper than max_nesting ({settings.max_nesting})")
