"""Arguments as literals: Python's `(cups=2)` and Gemma's `{cups:2}`."""

from collections.abc import Mapping
from typing import Any

from parsers.arguments.loose_json import ValueReader
from parsers.arguments.partial import PartialCall
from parsers.format import Literal
from parsers.pattern import match
from parsers.read.cursor import Cursor, Reader
from parsers.values import tojson


def read(cursor: Cursor, syntax: Literal, call: PartialCall) -> Reader[None]:
    yield from match(cursor, syntax.open)
    reader = ValueReader(cursor, call.write, syntax.quote, call)
    yield from reader.members(syntax.close.strip(), syntax.assign.strip(), syntax.separator.strip())


def write(syntax: Literal, arguments: Mapping[str, Any], open_key: str | None = None) -> str:
    """The arguments; or, with `open_key`, the arguments up to that one's value."""
    pairs = [key + syntax.assign + _value(syntax, value) for key, value in arguments.items()]
    if open_key is None:
        return syntax.open + syntax.separator.join(pairs) + syntax.close
    if open_key:
        pairs.append(open_key + syntax.assign)
    return syntax.open + syntax.separator.join(pairs)


def _value(syntax: Literal, value: Any) -> str:
    if isinstance(value, list):
        return "[" + syntax.separator.join(_value(syntax, item) for item in value) + "]"
    if isinstance(value, dict):
        pairs = (_key(syntax, key) + _value(syntax, item) for key, item in value.items())
        return "{" + syntax.separator.join(pairs) + "}"
    if isinstance(value, str):
        return _string(syntax, value)
    if _is_python(syntax):
        return repr(value)
    return tojson(value)


def _key(syntax: Literal, key: str) -> str:
    if _is_python(syntax):
        return _string(syntax, key) + ": "
    return key + ":"


def _string(syntax: Literal, text: str) -> str:
    if syntax.quote == '"':
        return tojson(text)
    if syntax.quote == "'":
        return repr(text)
    return syntax.quote + text + syntax.quote


def _is_python(syntax: Literal) -> bool:
    return syntax.quote in ("'", '"')
