"""Turns a server's error, in any of the shapes that servers use, into one of ours."""

import re

from proxy.backends.fields import Fields, decode
from proxy.errors import (
    BackendError,
    CallwrightError,
    ContextOverflowError,
    NotFoundError,
    NotReadyError,
    RefusedError,
)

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


def refusal(status: int, body: bytes) -> CallwrightError:
    """`status` is 200 for an error inside a stream."""
    details = _details(body)
    code = details.get("code")
    if status == 200 and isinstance(code, int):
        status = code
    return explain(status, details)


def explain(status: int, details: Fields) -> CallwrightError:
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


def _details(body: bytes) -> Fields:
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
