"""Reads a request's body, and refuses what is past a limit or contradicts itself."""

import json
from collections import Counter
from typing import Any, NoReturn

from starlette.requests import Request

from proxy.conversation import Conversation
from proxy.errors import RequestError, TooLargeError
from proxy.schema.display import expanded_size
from proxy.settings import Settings

_MAX_STOPS = 64
_MAX_STOP_CHARS = 1024
_BYTES_PER_CONTAINER = 16  # `[]` is two bytes on the wire and some sixty in memory


async def read_body(request: Request, limit: int) -> bytes:
    refusal = TooLargeError(f"the request body is larger than max_body_bytes ({limit})")
    declared = request.headers.get("content-length", "")
    if declared.isdecimal() and int(declared) > limit:
        raise refusal
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise refusal
    if body.count(b"[") + body.count(b"{") > max(limit // _BYTES_PER_CONTAINER, 1 << 16):
        raise TooLargeError("the request has more lists and objects than max_body_bytes allows")
    return bytes(body)


def parse_body(body: bytes, max_nesting: int) -> dict[str, Any]:
    """With the standard library, since orjson would turn a very large integer into a float."""
    too_deep = RequestError(f"the request is nested deeper than max_nesting ({max_nesting})")
    try:
        value = json.loads(body, parse_constant=_refuse_constant)
    except RecursionError as error:
        raise too_deep from error
    except ValueError as error:
        raise RequestError(f"the request body is not valid JSON: {error}") from error
    if not isinstance(value, dict):
        raise RequestError("the request body must be a JSON object")
    level: list[Any] = [value]
    for _ in range(max_nesting):
        level = [
            child
            for node in level
            for child in (node.values() if isinstance(node, dict) else node)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return value
    raise too_deep


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is no JSON value")


def check_counts(body: dict[str, Any], settings: Settings) -> None:
    """Before any work is done for each message or tool."""
    for key in ("messages", "input"):
        if isinstance(items := body.get(key), list):
            _at_most(len(items), settings.max_messages, "messages", "max_messages")
    if isinstance(tools := body.get("tools"), list):
        _at_most(len(tools), settings.max_tools, "tools", "max_tools")


def check(conversation: Conversation, settings: Settings) -> None:
    _at_most(len(conversation.messages), settings.max_messages, "messages", "max_messages")
    _at_most(len(conversation.tools), settings.max_tools, "tools", "max_tools")
    schemas = [conversation.response_schema, *(tool.parameters for tool in conversation.tools)]
    try:
        nodes = sum(map(expanded_size, schemas))
    except RecursionError as error:
        raise RequestError("a schema's references are nested too deeply") from error
    _at_most(nodes, settings.max_schema_nodes, "schemas once expanded", "max_schema_nodes")
    stops = conversation.stop
    if len(stops) > _MAX_STOPS or any(len(stop) > _MAX_STOP_CHARS for stop in stops):
        raise RequestError(f"at most {_MAX_STOPS} stop strings of {_MAX_STOP_CHARS} characters")
    names = Counter(tool.name for tool in conversation.tools)
    if twice := [name for name, count in names.items() if count > 1]:
        raise RequestError(f"two tools have the name {twice[0]!r}")
    if unknown := [name for name in conversation.only_tools or () if name not in names]:
        raise RequestError(f"tool_choice names {unknown[0]!r}, which is not among the tools")
    if conversation.tool_choice == "required" and not conversation.callable_tools:
        raise RequestError("tool_choice demands a call, but no tool is offered")


def _at_most(count: int, limit: int, what: str, setting: str) -> None:
    if count > limit:
        raise RequestError(f"the request has more {what} than {setting} ({limit})")
