"""JSON as models write it, turned into strict JSON while it arrives.

Python literals, trailing commas, unquoted keys and raw newlines have one reading and are accepted.
A missing bracket or quote is never supplied.
"""

import json
import re
from collections.abc import Callable
from json.encoder import encode_basestring
from typing import Any

from parsers.cursor import Cursor, Mismatch, Reader, Sink, markers, read_all
from parsers.spelling import tojson

MAX_DEPTH = 100

_WORDS = {"true": "true", "false": "false", "null": "null"}
_WORDS |= {"True": "true", "False": "false", "None": "null"}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_MAX_DIGITS = 4000  # Python refuses to convert integers of more than 4,300
_SCALAR = re.compile(r"[\w.+-]*")
_BARE_KEY = re.compile(r"[^\n:=,(){}\[\]<>\"']*")
_HEX = re.compile(r"[0-9a-fA-F]*")
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_QUOTES = ('"""', "'''", '"', "'")
_LISTS = {"[": "]", "(": ")"}


def escape(text: str) -> str:
    """`text` as it stands inside a JSON string."""
    return encode_basestring(text)[1:-1]


class ValueReader:
    """Reads values at `cursor` and writes them to `out`. `raw_quote` encloses unescaped text."""

    def __init__(self, cursor: Cursor, out: Sink, raw_quote: str = "") -> None:
        self.cursor = cursor
        self.out = out
        self.raw_quote = "" if raw_quote in _QUOTES else raw_quote

    def value(self, depth: int = 0) -> Reader[None]:
        cursor = self.cursor
        if depth > MAX_DEPTH:
            raise Mismatch
        if quote := (yield from cursor.take(self.raw_quote, *_QUOTES)):
            yield from self._string(quote, self.out)
        elif (yield from cursor.take("{")):
            yield from self.members("}", ":", ",", depth)
        elif bracket := (yield from cursor.take(*_LISTS)):
            yield from self._sequence("[]", _LISTS[bracket], ",", lambda: self.value(depth + 1))
        else:
            word = yield from cursor.run(_SCALAR, _MAX_DIGITS)
            if word not in _WORDS and not _NUMBER.fullmatch(word):
                raise Mismatch
            self.out(_WORDS.get(word, word))

    def members(self, close: str, assign: str, separator: str, depth: int = 0) -> Reader[None]:
        """An object, from just after its opening bracket."""
        seen: set[str] = set()

        def member() -> Reader[None]:
            key = yield from self.key(assign)
            if key in seen:  # clients disagree on which of the two counts
                raise Mismatch
            seen.add(key)
            self.out(tojson(key) + ":" + (yield from self.cursor.spaces()))
            yield from self.value(depth + 1)

        return self._sequence("{}", close, separator, member)

    def key(self, assign: str) -> Reader[str]:
        """A key and the sign after it."""
        key = yield from self.text()
        if key is None:
            key = (yield from self.cursor.run(_BARE_KEY, 256)).strip()
            if not key:
                raise Mismatch
        yield from self.cursor.spaces()
        yield from self.cursor.expect(assign)
        return key

    def text(self) -> Reader[str | None]:
        """The value of the string that comes next, if one does."""
        quote = yield from self.cursor.take(self.raw_quote, *_QUOTES)
        if not quote:
            return None
        parts: list[str] = []
        yield from self._string(quote, parts.append)
        return str(json.loads("".join(parts)))

    def _sequence(
        self, brackets: str, close: str, separator: str, element: Callable[[], Reader[None]]
    ) -> Reader[None]:
        cursor = self.cursor
        self.out(brackets[0])
        comma = ""
        gap = yield from cursor.spaces()
        while not (yield from cursor.take(close)):
            self.out(comma + gap)
            yield from element()
            gap = yield from cursor.spaces()
            if not (yield from cursor.sees(close)):
                yield from cursor.expect(separator)
                gap = yield from cursor.spaces()
            comma = ","
        self.out(gap + brackets[1])

    def _string(self, quote: str, out: Sink) -> Reader[None]:
        cursor = self.cursor
        until = markers(quote) if quote == self.raw_quote else markers(quote, "\\")
        out('"')
        while (yield from cursor.scan(until, lambda text: out(escape(text)))):
            if (yield from cursor.take(quote)):
                out('"')
                return
            yield from cursor.char()
            out((yield from self._escape()))
        raise Mismatch

    def _escape(self) -> Reader[str]:
        letter = yield from self.cursor.char()
        if letter and letter in '"\\/bfnrt':
            return "\\" + letter
        if letter == "'":
            return letter
        size = _HEX_DIGITS.get(letter, 0)
        digits = (yield from self.cursor.run(_HEX, size)) if size else ""
        if size and len(digits) == size and int(digits, 16) <= 0x10FFFF:
            return "\\u" + digits if letter == "u" else json.dumps(chr(int(digits, 16)))[1:-1]
        return escape("\\" + letter + digits)  # as in `\d`: the backslash was meant


def to_json(text: str, *, whole: bool = True) -> str | None:
    """The value that `text` is (or, unless `whole`, begins with) as strict JSON, or None."""
    parts: list[str] = []

    def read(cursor: Cursor) -> Reader[bool]:
        yield from cursor.spaces()
        yield from ValueReader(cursor, parts.append).value()
        return not whole or (yield from cursor.at_end())

    try:
        return "".join(parts) if read_all(text, read) else None
    except Mismatch:
        return None


def load(text: str) -> Any:
    """The value that `text` begins with, or None."""
    return json.loads(to_json(text, whole=False) or "null")
