"""HTTP to one server, with every failure and refusal turned into one of our errors."""

import json
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import contextmanager
from functools import lru_cache
from typing import Any

import aiohttp
import httpx
from httpx_aiohttp import AiohttpTransport

from proxy.backends.fields import Record, decode
from proxy.errors import (
    BackendError,
    BackendTimeoutError,
    CallwrightError,
    ContextOverflowError,
    NotFoundError,
    NotReadyError,
    RefusedError,
    UnreachableError,
)

_MAX_RECORD = 1 << 25
_CONNECT_SECONDS = 5
_LOOKUP_SECONDS = 10
_IDLE_SECONDS = 2  # servers close an idle connection after five
_SSE_FIELDS = (b":", b"event:", b"id:", b"retry:")

# llama-server's slots share one cache. When it is full, requests fail although each of them fits.
_CACHE_FULL = re.compile(r"context size has been exceeded|free space in the KV cache", re.I)
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (context|model|allowed) length|exceed_context"
    r"|must (have less than|be <=) \d+.*Given|input.* is too long|max_model_len",
    re.IGNORECASE,
)
# Only wordings with a true count. vLLM stops counting at the limit, and then words it otherwise.
_PROMPT_TOKENS = re.compile(
    r"\b(\d+) (?:tokens from the input|in (?:the messages|your prompt)|`inputs` tokens)"
    r"|(?:has|contains) (\d+) input tokens"
    r"|(?:input|request|Input length) \((\d+) tokens"
    r"|prompt \(length (\d+)\)"
)
_LIMIT = re.compile(
    r"(?:(?:context|allowed|model) (?:length|size)(?: is| of)? \(?|must be <= )(\d+)"
)


class _BareClient(httpx.AsyncClient):
    """Sends straight to its transport, since no backend needs cookies, redirects or auth flows.

    httpx's own `send` also ties a response into a cycle, which keeps a long prompt in memory until
    the next full collection.
    """

    async def send(self, request: httpx.Request, **_: Any) -> httpx.Response:
        """The body is always left unread."""
        response = await self._transport.handle_async_request(request)
        response.request = request
        return response


def open_client(url: str, api_key: str | None, timeout: float) -> httpx.AsyncClient:
    # The number of turns is limited where they start, so no request ever queues for a connection.
    limits = httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS)
    # Loading the certificate store takes longer than the rest of the start.
    transport = AiohttpTransport(limits=limits, verify=url.startswith("https:"))
    return _BareClient(
        transport=transport,
        headers={"authorization": f"Bearer {api_key}"} if api_key else {},
        timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
        trust_env=False,
    )


class Link:
    def __init__(self, url: str, client: httpx.AsyncClient) -> None:
        self.url = url
        self.client = client
        self.lookup_seconds: float | None = min(
            _LOOKUP_SECONDS, client.timeout.read or _LOOKUP_SECONDS
        )
        self._headers = httpx.Headers(
            {"content-type": "application/json", "accept-encoding": "identity"}
        )
        if "authorization" in client.headers:
            self._headers["authorization"] = client.headers["authorization"]

    async def is_running(self) -> bool:
        """False if any request would first start the server."""
        return True

    @contextmanager
    def translating(self) -> Iterator[None]:
        try:
            yield
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            cause = getattr(error.__cause__, "os_error", error)  # without aiohttp's own detail
            raise UnreachableError(f"cannot reach the backend at {self.url}: {cause}") from error
        except httpx.TimeoutException as error:
            raise BackendTimeoutError(
                f"the backend at {self.url} stayed silent too long"
            ) from error
        except (httpx.HTTPError, aiohttp.ClientError, aiohttp.http.HttpProcessingError) as error:
            raise BackendError(f"the connection to the backend broke: {error}") from error

    async def send(
        self, path: str, body: Any = None, seconds: float | None = None
    ) -> httpx.Response:
        """A GET, or with `body` a POST. The caller closes the response."""
        timeout = httpx.Timeout(seconds) if seconds else self.client.timeout
        request = httpx.Request(
            "GET" if body is None else "POST",
            _parsed(self.url + path),
            content=None if body is None else encode(body).encode(),
            headers=self._headers,
            extensions={"timeout": timeout.as_dict()},
        )
        try:
            return await self.client.send(request, stream=True)
        except httpx.ConnectError as error:
            if isinstance(error.__cause__, aiohttp.ClientConnectorError):
                raise
            # The server had closed a connection that we kept, and saw nothing of this request.
            return await self.client.send(request, stream=True)

    async def fetch(self, path: str, body: Any = None, *, slow: bool = False) -> httpx.Response:
        """A whole response. Unless `slow`, the server has to answer promptly."""
        with self.translating():
            response = await self.send(path, body, None if slow else self.lookup_seconds)
            try:
                await response.aread()
            finally:
                await response.aclose()
        return response

    async def json(self, path: str, body: Any = None, *, slow: bool = False) -> Record:
        response = await self.fetch(path, body, slow=slow)
        if response.status_code != 200:
            raise refusal(response.status_code, response.content)
        return decode(response.content)

    async def maybe_json(self, path: str, body: Any = None) -> Record:
        """Empty if the server lacks the route."""
        response = await self.fetch(path, body)
        if response.status_code in (401, 503):
            raise refusal(response.status_code, response.content)
        if response.status_code != 200:
            return {}
        try:
            return decode(response.content)
        except BackendError:
            return {}

    async def records(self, path: str, body: Any) -> AsyncGenerator[Record, None]:
        """The JSON records of an SSE or NDJSON stream."""
        with self.translating():
            response = await self.send(path, body)
            try:
                if response.status_code != 200:
                    raise refusal(response.status_code, await response.aread())
                pending = bytearray()
                assert isinstance(response.stream, httpx.AsyncByteStream)
                # httpx's own readers are slower, and the one for lines also splits at U+2028.
                async for chunk in response.stream:
                    *lines, rest = chunk.split(b"\n")
                    for line in lines:
                        if pending:
                            line = bytes(pending) + line
                            pending.clear()
                        if line and (record := _line(line)) is not None:
                            yield record
                    pending += rest
                    if len(pending) > _MAX_RECORD:
                        raise BackendError("the backend sent a line with no end")
                if (record := _line(bytes(pending))) is not None:
                    yield record
            finally:
                await response.aclose()


@lru_cache(maxsize=64)
def _parsed(url: str) -> httpx.URL:
    return httpx.URL(url)


def encode(value: Any) -> str:
    try:
        # Not orjson, which reserves many times the size of a long prompt.
        return json.dumps(value, allow_nan=False)
    except ValueError as error:
        raise RefusedError("the request holds a number that is not finite") from error


def _line(line: bytes) -> Record | None:
    if line.startswith(b"error:"):  # older llama-servers
        raise refusal(500, line.removeprefix(b"error:"))
    payload = line.removeprefix(b"data:").strip()
    if payload in (b"", b"[DONE]") or line.startswith(_SSE_FIELDS):
        return None
    record = decode(payload)
    if record.get("error") or record.get("object") == "error":
        raise refusal(200, payload)
    return record


def refusal(status: int, body: bytes) -> CallwrightError:
    """`status` is 200 for an error inside a stream."""
    details = _details(body)
    code = details.get("code")
    if status == 200 and isinstance(code, int):
        status = code
    return explain(status, details)


def explain(status: int, details: Record) -> CallwrightError:
    message = str(details.get("message") or details.get("detail") or f"status {status}")
    if _CACHE_FULL.search(message):
        return NotReadyError(
            f"the backend's cache is full of other requests, so try again: {message}"
        )
    if _OVERFLOW.search(f"{message} {details.get('type')} {details.get('code')}"):
        tokens = _number(details.get("n_prompt_tokens"), _PROMPT_TOKENS, message)
        return ContextOverflowError(message, tokens, _number(details.get("n_ctx"), _LIMIT, message))
    if status in (400, 413, 422) or details.get("error_type") == "validation":
        return RefusedError(f"the backend refused the request: {message}")
    if status == 404 and "model" in message.lower():
        return NotFoundError(f"the backend says: {message}")
    if status in (429, 503) or details.get("error_type") == "overloaded":
        return NotReadyError(f"the backend is not ready: {message}")
    if status in (401, 403):
        return BackendError(f"the backend failed: {message} Set --backend-api-key.")
    return BackendError(f"the backend failed: {message}")


def _details(body: bytes) -> Record:
    try:
        record = decode(body)
    except BackendError:
        return {"message": body[:200].decode(errors="replace")}
    error = record.get("error")
    if isinstance(error, dict):
        return error
    return {"message": error, **record}


def _number(stated: object, pattern: re.Pattern[str], message: str) -> int | None:
    """A size from the field that states it, or else from the message."""
    if type(stated) is int and stated > 0:
        return stated
    found = pattern.search(message)
    if found is None:
        return None
    return int("".join(found.groups(default="")))
