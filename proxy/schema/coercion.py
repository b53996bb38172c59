"""Values that a model wrote as the wrong type, and that have one reading as the right one."""

from decimal import Decimal
from typing import Any

from parsers.schema import type_of
from parsers.values import to_json
from proxy.schema.edits import Replace, exact_value

_MAX_DIGITS = 4000  # of an integer that is written out from a power of ten
_SHOWN_CHARS = 40
_IN_WORDS = {
    "integer": "an integer",
    "number": "a number",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
    "null": "null",
}


def other_reading(value: Any, types: set[str]) -> tuple[Replace, Any] | None:
    """The edit that gives `value` one of `types`, and the value after it."""
    if type_of(value) == "integer" and types - {"null"} == {"string"}:
        phrase = f"the number {_shown(str(value))} was read as a string"
        return Replace(f'"{value}"', phrase), str(value)
    if not isinstance(value, str) or "string" in types:
        return None
    text = to_json(value)
    if text is None:
        return None
    try:
        other = exact_value(text)
    except ArithmeticError:  # an exponent of twenty digits
        return None
    if "number" not in types and _is_whole(other):
        other = int(other)
        text = str(other)
    kind = type_of(other)
    if kind not in types:
        return None
    return Replace(text, f"the string {_shown(value)!r} was read as {_IN_WORDS[kind]}"), other


def _is_whole(value: Any) -> bool:
    if not isinstance(value, Decimal) or value.adjusted() > _MAX_DIGITS:
        return False
    return value == value.to_integral_value()


def _shown(text: str) -> str:
    if len(text) <= _SHOWN_CHARS:
        return text
    return text[:_SHOWN_CHARS] + "..."
