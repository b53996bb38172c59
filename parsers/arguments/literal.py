"""Arguments as literals: Python's `(cups=2)` and Gemma's `{cups:2}`."""

from collections.abc import Mapping
from typing import Any

from parsers.arguments.draft import Draft
from parsers.arguments.values import ValueReader
from parsers.cursor import Cursor, Reader
from parsers.format import Literal
from parsers.pattern import match
from parsers.spelling import tojson


def read(cursor: Cursor, syntax: Literal, draft: Draft) -> Reader[None]:
    yield from match(cursor, syntax.open)
    reader = ValueReader(cursor, draft.write, syntax.quote)
    yield from reader.members(syntax.close.strip(), syntax.assign.strip(), syntax.separator.strip())


def write(syntax: Literal, arguments: Mapping[str, Any], open_key: str | None = None) -> str:
    """The arguments; or, with `open_key`, the arguments up to that one's value."""
    pairs = [key + syntax.assign + _value(syntax, value) for key, value in arguments.items()]
    if open_key is not None:
        return syntax.open + syntax.separator.join([*pairs, open_key + syntax.assign])
    return syntax.open + syntax.separator.join(pairs) + syntax.close


def _value(syntax: Literal, value: Any) -> str:
    python = syntax.quote in ("'", '"')
    if isinstance(value, str):
        if not python:
            return syntax.quote + value + syntax.quote
        return tojson(value) if syntax.quote == '"' else repr(value)
    if isinstance(value, list):
        return "[" + syntax.separator.join(_value(syntax, item) for item in value) + "]"
    if isinstance(value, dict):
        pairs = (
            (f"{_value(syntax, key)}: " if python else f"{key}:") + _value(syntax, item)
            for key, item in value.items()
        )
        return "{" + syntax.separator.join(pairs) + "}"
    return repr(value) if python else tojson(value)
