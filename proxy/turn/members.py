"""A JSON object as its members' own texts, so that none is respelled when another changes."""

import json
import re

from parsers.values import tojson

Members = dict[str, str]

_DECODER = json.JSONDecoder()
_PUNCTUATION = re.compile(r"[\s,:]*")


def split(text: str) -> Members:
    """`text` is a valid JSON object."""
    members: Members = {}
    at = _skip(text, text.index("{") + 1)
    while text[at] != "}":
        key, at = _DECODER.raw_decode(text, at)
        start = _skip(text, at)
        _, end = _DECODER.raw_decode(text, start)
        members[key] = text[start:end]
        at = _skip(text, end)
    return members


def join(members: Members) -> str:
    return "{" + ", ".join(f"{tojson(key)}: {value}" for key, value in members.items()) + "}"


def _skip(text: str, at: int) -> int:
    found = _PUNCTUATION.match(text, at)
    return found.end() if found else at
