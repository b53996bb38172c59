"""JSON for the network."""

import json
from collections.abc import Mapping
from typing import Any, NoReturn

import orjson
from starlette.responses import Response


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # an integer past 64 bits, or half of a surrogate pair
        return json.dumps(value, default=lambda part: json.loads(orjson.dumps(part))).encode()


def refuse_constant(name: str) -> NoReturn:
    """For `json.loads`, which would otherwise take NaN and Infinity."""
    raise ValueError(f"{name} is no JSON value")


def json_response(
    value: object, status: int = 200, headers: Mapping[str, str] | None = None
) -> Response:
    all_headers = dict(headers or {})
    if status in (429, 503):
        all_headers.setdefault("retry-after", "1")
    return Response(dumps(value), status, all_headers, "application/json")
