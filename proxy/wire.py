"""JSON for the network."""

import json
from typing import Any

import orjson


def dumps(value: Any) -> bytes:
    try:
        return orjson.dumps(value)
    except TypeError:  # an integer past 64 bits, or half of a surrogate pair
        return json.dumps(value, default=lambda part: json.loads(orjson.dumps(part))).encode()
