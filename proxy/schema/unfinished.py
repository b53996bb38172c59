"""Sees that a JSON object cannot become valid, while it is still being written."""

import re
from typing import Any

from parsers.values import to_json
from proxy.schema.constraint import Relaxer
from proxy.schema.validation import Fault, check
from proxy.schema.walk import transform, without_keys

_START = re.compile(r"\s*(?:```(?:json)?\s*)?(?=\{)")
_STRUCTURE = re.compile(r'"(?:[^"\\]|\\.)*"?|[{}\[\],]')
_CLOSERS = {"{": "}", "[": "]"}


def for_a_beginning(schema: Any) -> dict[str, Any]:
    """`schema` with only its structure, and with nothing that later members could supply."""
    return transform(Relaxer(bare=True).value(schema), lambda node: without_keys(node, "required"))


def lasting_fault(schema: dict[str, Any], text: str) -> Fault | None:
    """What is wrong with the whole members of `text`. `schema` is one `for_a_beginning`."""
    closed = to_json(_closed_at_last_comma(text))
    return check(schema, closed).fault if closed else None


def _closed_at_last_comma(text: str) -> str:
    """Empty unless `text` is an object that has not ended."""
    if not (start := _START.match(text)):
        return ""
    closers, closed = "", ""
    for found in _STRUCTURE.finditer(text, start.end()):
        if found[0] in _CLOSERS:
            closers = _CLOSERS[found[0]] + closers
        elif found[0] == ",":
            closed = text[start.end() : found.start()] + closers
        elif found[0] in _CLOSERS.values() and not (closers := closers[1:]):
            return ""
    return closed
