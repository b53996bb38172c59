"""Exact JSON, for the whole project: no number is rounded, and none is spelled anew.

| To | Use |
|---|---|
| Read JSON as a model writes it | `to_json`, `load`, `ValueEnd` |
| Put a value into a prompt as it was spelled | `from_json`, then `tojson` |
| Validate a value, or compute with it | `exact_value` |
| Compare values whatever their spelling | `exact_value`, then `canonical` |
| Change one member and keep the others' texts | `parts`, `split_members`, `join_members` |
"""

import json
import re
import secrets
from collections.abc import Iterator
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context, Decimal
from typing import Any

from parsers.arguments.loose_json import MAX_DEPTH, ValueReader, load, to_json
from parsers.read.cursor import Cursor, Mismatch, Reader, discard

__all__ = [
    "MAX_DEPTH",
    "Members",
    "ValueEnd",
    "canonical",
    "exact_value",
    "from_json",
    "join_members",
    "load",
    "parts",
    "split_members",
    "to_json",
    "tojson",
]

# An object's values by key, each as its own JSON text.
Members = dict[str, str]

_DECODER = json.JSONDecoder(parse_float=Decimal)
_SKIPPER = json.JSONDecoder(parse_float=str, parse_int=str)
_UNROUNDED = Context(MAX_PREC, Emin=MIN_EMIN, Emax=MAX_EMAX)
_PUNCTUATION = re.compile(r"[\s,:]*")
_GRACE = 8  # pieces after a value's end, which leave the server room to report its usage
_MARK = secrets.token_hex(8)
_MARKED = re.compile(f'"{_MARK}([^"]+)"')


class Spelled(Decimal):
    """A number such as `1.50` or `1e3`, which a float would print differently."""

    text: str

    def __repr__(self) -> str:
        return self.text

    __str__ = __repr__


def _number(text: str) -> float | Spelled:
    if repr(number := float(text)) == text:
        return number
    spelled = Spelled(number)
    spelled.text = text
    return spelled


def _marked(value: object) -> str:
    if not isinstance(value, Spelled):
        raise TypeError(f"{type(value).__name__} has no JSON form")
    return _MARK + value.text


def from_json(text: str) -> Any:
    return json.loads(text, parse_float=_number)


def tojson(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | str | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """The filter as transformers defines it: no ASCII or HTML escaping."""
    text = json.dumps(
        value,
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
        default=_marked,
    )
    return _MARKED.sub(r"\1", text) if _MARK in text else text


def exact_value(text: str) -> Any:
    """The value of strict JSON, with a `Decimal` for each number that is no integer."""
    return _DECODER.decode(text)


def canonical(value: Any) -> str:
    """A text that is equal for equal values: `2`, `2.0` and `0.2e1` are one number."""
    if isinstance(value, dict):
        members = (f"{json.dumps(key)}:{canonical(value[key])}" for key in sorted(value))
        return "{" + ",".join(members) + "}"
    if isinstance(value, list):
        return "[" + ",".join(map(canonical, value)) + "]"
    if type(value) in (int, float, Decimal):
        return str(Decimal(str(value)).normalize(_UNROUNDED))
    return json.dumps(value)


def parts(text: str, start: int = 0) -> Iterator[tuple[str | int, int, int]]:
    """Each key or index of the object or array at `start`, with the extent of its value."""
    start = _skip(text, start)
    at, index = _skip(text, start + 1), 0
    while text[at] not in "}]":
        key: str | int = index
        if text[start] == "{":
            key, at = _SKIPPER.raw_decode(text, at)
            at = _skip(text, at)
        _, end = _SKIPPER.raw_decode(text, at)
        yield key, at, end
        at, index = _skip(text, end), index + 1


def _skip(text: str, at: int) -> int:
    found = _PUNCTUATION.match(text, at)
    return found.end() if found else at


def split_members(text: str) -> Members:
    """`text` is a valid JSON object."""
    return {str(key): text[start:end] for key, start, end in parts(text)}


def join_members(members: Members) -> str:
    return "{" + ", ".join(f"{tojson(key)}: {value}" for key, value in members.items()) + "}"


class ValueEnd:
    """Says when a value is over, since a server's grammar lets whitespace run on after it."""

    def __init__(self, opened: str = "") -> None:
        self._cursor = Cursor()
        self._cursor.feed(opened)
        self._pieces_after: int | None = None
        self._reader = self._read()

    def _read(self) -> Reader[None]:
        yield from self._cursor.spaces()
        try:
            yield from ValueReader(self._cursor, discard).value()
        except Mismatch:
            return
        self._pieces_after = 0

    def __call__(self, piece: str) -> bool:
        if self._pieces_after is not None:
            self._pieces_after += 1
            return self._pieces_after > _GRACE
        self._cursor.feed(piece)
        next(self._reader, None)
        return False
