"""HTTP to one server, with every failure turned into one of our errors."""

import json
import re
from collections.abc import AsyncGenerator, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import aiohttp
import httpx
import orjson
from httpx_aiohttp import AiohttpTransport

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
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum (context|model length)|exceed_context"
    r"|must (have less than|be <=) \d+.*Given|input.* is too long",
    re.IGNORECASE,
)
_PROMPT_TOKENS = re.compile(
    r"(\d+) (?:tokens from the input|in (?:the messages|your prompt)|input tokens|`inputs` tokens)"
    r"|(?:input|request) \((\d+) tokens"
)
_LIMIT = re.compile(r"(?:context (?:length|size)(?: is| of)? \(?|must be <= )(\d+)")


def open_client(url: str, api_key: str | None, timeout: float) -> httpx.AsyncClient:
    # The number of turns is limited where they start, so no request ever queues for a connection.
    limits = httpx.Limits(max_connections=None, keepalive_expiry=_IDLE_SECONDS)
    # Loading the certificate store takes longer than the rest of the start.
    transport = AiohttpTransport(limits=limits, verify=url.startswith("https:"))
    return httpx.AsyncClient(
        transport=transport,
        headers={"authorization": f"Bearer {api_key}"} if api_key else {},
        timeout=httpx.Timeout(timeout, connect=_CONNECT_SECONDS),
        trust_env=False,
    )


class Link:
    def __init__(self, url: str, client: httpx.AsyncClient) -> None:
        self.url = url
        self.client = client
        self._headers = {"content-type": "application/json", "accept-encoding": "identity"}
        if "authorization" in client.headers:
            self._headers["authorization"] = client.headers["authorization"]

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
            self.url + path,
            # Not orjson, which reserves many times the size of a long prompt.
            content=None if body is None else json.dumps(body).encode(),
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
        seconds = (
            None if slow else min(_LOOKUP_SECONDS, self.client.timeout.read or _LOOKUP_SECONDS)
        )
        with self.translating():
            response = await self.send(path, body, seconds)
            try:
                await response.aread()
            finally:
                await response.aclose()
        return response

    async def json(self, path: str, body: Any = None, *, slow: bool = False) -> dict[str, Any]:
        response = await self.fetch(path, body, slow=slow)
        if response.status_code != 200:
            raise refusal(response.status_code, response.content)
        return _record(response.content)

    async def maybe_json(self, path: str, body: Any = None) -> dict[str, Any]:
        """Empty if the server lacks the route."""
        response = await self.fetch(path, body)
        if response.status_code in (401, 503):
            raise refusal(response.status_code, response.content)
        try:
            return _record(response.content) if response.status_code == 200 else {}
        except BackendError:
            return {}

    async def records(self, path: str, body: Any) -> AsyncGenerator[dict[str, Any], None]:
        """The JSON records of an SSE or NDJSON stream."""
        with self.translating():
            response = await self.send(path, body)
            try:
                if response.status_code != 200:
                    raise refusal(response.status_code, await response.aread())
                pending = bytearray()
                # Split on bytes: httpx's own line reader also splits at U+2028.
                async for chunk in response.aiter_raw():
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


def _line(line: bytes) -> dict[str, Any] | None:
    if line.startswith(b"error:"):  # older llama-servers
        raise refusal(500, line[6:])
    payload = line.removeprefix(b"data:").strip()
    if not payload or payload == b"[DONE]" or line.startswith(_SSE_FIELDS):
        return None
    record = _record(payload)
    if record.get("error") or record.get("object") == "error":
        raise refusal(200, payload)
    return record


def _record(payload: bytes) -> dict[str, Any]:
    try:
        record = orjson.loads(payload)
    except orjson.JSONDecodeError:
        record = None
    if not isinstance(record, dict):
        raise BackendError("the backend sent something that is not a JSON object")
    return record


def refusal(status: int, body: bytes) -> CallwrightError:
    """Our error for one of the server's, in any of the shapes that servers use."""
    try:
        record = _record(body)
    except BackendError:
        record = {"message": body[:200].decode(errors="replace")}
    error = record.get("error")
    details: Mapping[str, Any] = error if isinstance(error, dict) else record
    message = str(details.get("message") or error or details.get("detail") or f"status {status}")
    if status == 200 and isinstance(details.get("code"), int):
        status = details["code"]
    if _OVERFLOW.search(f"{message} {details.get('type')} {details.get('code')}"):
        tokens = details.get("n_prompt_tokens") or _number(_PROMPT_TOKENS, message)
        return ContextOverflowError(
            message, tokens, details.get("n_ctx") or _number(_LIMIT, message)
        )
    if status in (400, 413, 422) or details.get("error_type") == "validation":
        return RefusedError(f"the backend refused the request: {message}")
    if status == 404 and "model" in message.lower():
        return NotFoundError(f"the backend says: {message}")
    if status in (429, 503) or details.get("error_type") == "overloaded":
        return NotReadyError(f"the backend is not ready: {message}")
    hint = " Set --backend-api-key." if status in (401, 403) else ""
    return BackendError(f"the backend failed: {message}{hint}")


def _number(pattern: re.Pattern[str], message: str) -> int | None:
    found = pattern.search(message)
    return int(next(filter(None, found.groups()))) if found else None
