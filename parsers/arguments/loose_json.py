"""JSON as models write it, turned into strict JSON while it arrives.

Python literals, trailing commas, unquoted keys and raw newlines have one reading and are accepted.
A missing bracket or quote is never supplied.
"""

import json
import re
import sys
from enum import Flag, auto
from json.encoder import encode_basestring
from typing import Any

from parsers.read.cursor import Cursor, Mismatch, Reader, Sink, discard, markers

MAX_DEPTH = 200

_PYTHON_WORDS = {"True": "true", "False": "false", "None": "null"}
_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?([eE][+-]?[0-9]+)?")
_MAX_DIGITS = 4000  # Python refuses to convert integers of more than 4,300
_SCALAR = re.compile(r"[\w.+-]*")
_BARE_KEY = re.compile(r"[^\n:=,(){}\[\]<>\"']*")
_HEX = re.compile(r"[0-9a-fA-F]*")
_HEX_DIGITS = {"x": 2, "u": 4, "U": 8}
_QUOTES = ('"""', "'''", '"', "'")
_LISTS = {"[": "]", "(": ")"}
_MAX_KEY = 256
_ESCAPE_LETTERS = frozenset("\\bfnrt")
_NEVER_ESCAPED = range(0x20, 0xA0)


class _Backslash(Flag):
    """What a backslash may be. One before a quote or a slash is neither, and has one reading."""

    NEITHER = 0
    ESCAPE = auto()
    LITERAL = auto()  # before a character that has no escape
    EITHER = ESCAPE | LITERAL


def escape(text: str) -> str:
    """`text` as it stands inside a JSON string."""
    return encode_basestring(text)[1:-1]


class Listener:
    """Is told how far a reader has come in the outermost object. This one takes no notice."""

    # Where the latest string began, until the text after it shows that its quote really closed it.
    open_string: int | None = None

    def declares(self, key: str) -> bool:
        return False

    def begin(self, key: str) -> None:
        """A member begins. Its key is written next."""

    def end(self) -> None:
        """The member's value has been written."""

    def repair(self, phrase: str) -> None:
        """The text is not well-formed, but has one reading."""


class ValueReader:
    """Reads values at `cursor` and writes them to `out` as JSON.

    `quote` is given where the format's values are literals and not JSON. Unless it is one of
    Python's quotes, it encloses raw text that has no escapes.
    """

    def __init__(
        self, cursor: Cursor, out: Sink, quote: str = "", listener: Listener | None = None
    ) -> None:
        self._cursor = cursor
        self._out = out
        self._listener = listener or Listener()
        self._expects_json = not quote
        self._raw_quote = "" if quote in _QUOTES else quote

    def value(self, depth: int = 0) -> Reader[None]:
        cursor = self._cursor
        if depth > MAX_DEPTH:
            raise Mismatch("the value is nested too deeply")
        if quote := (yield from cursor.take(self._raw_quote, *_QUOTES)):
            yield from self._string(quote, self._out)
        elif (yield from cursor.take("{")):
            yield from self.members("}", ":", ",", depth)
        elif bracket := (yield from cursor.take(*_LISTS)):
            yield from self._items(_LISTS[bracket], depth)
        else:
            yield from self._scalar()

    def members(self, close: str, assign: str, separator: str, depth: int = 0) -> Reader[None]:
        """An object, from just after its opening bracket."""
        cursor = self._cursor
        listener = self._listener if depth == 0 else Listener()
        seen: set[str] = set()
        self._out("{")
        gap = yield from cursor.spaces()
        while not (yield from cursor.take(close)):
            key = yield from self.key(assign)
            if self._raw_quote:
                key = yield from self._whole_key(key, assign, listener)
            self._out("," + gap if seen else gap)
            listener.begin(key)
            if key in seen:  # clients disagree on which of the two counts
                raise Mismatch(f"the key {key!r} is given twice")
            seen.add(key)
            self._out(encode_basestring(key) + ":" + (yield from cursor.spaces()))
            yield from self.value(depth + 1)
            listener.end()
            gap = yield from self._separator(separator, close)
        self._out(gap + "}")

    def key(self, assign: str) -> Reader[str]:
        """A key and the sign after it."""
        key = yield from self.text()
        if key is None:
            key = (yield from self._cursor.run(_BARE_KEY, _MAX_KEY)).strip()
            if not key:
                raise Mismatch("a key or a closing bracket is missing")
            self._not_json("a key without quotes")
        yield from self._cursor.spaces()
        if not (yield from self._cursor.take(assign)):
            raise Mismatch(f"no {assign!r} follows a key")
        return key

    def text(self) -> Reader[str | None]:
        """The value of the string that comes next, if one does."""
        quote = yield from self._cursor.take(self._raw_quote, *_QUOTES)
        if not quote:
            return None
        parts: list[str] = []
        yield from self._string(quote, parts.append)
        return str(json.loads("".join(parts)))

    def _whole_key(self, key: str, assign: str, listener: Listener) -> Reader[str]:
        """A bare key may hold the sign itself, as in `test:unit:<|"|>vitest<|"|>`.

        In `time:12:30` the longer key is a guess, so it needs a delimited value or the schema.
        """
        cursor, start = self._cursor, self._cursor.tell()
        longer = key
        while len(longer) < _MAX_KEY:
            part = yield from cursor.run(_BARE_KEY, _MAX_KEY)
            if not (yield from cursor.take(assign)):
                break
            longer += assign + part
            if listener.declares(longer):
                return longer
            is_delimited = yield from cursor.comes(self._raw_quote, "{", "[")
            if is_delimited and not listener.declares(key):
                return longer
        cursor.seek(start)
        return key

    def _items(self, close: str, depth: int) -> Reader[None]:
        cursor = self._cursor
        self._out("[")
        comma = ""
        gap = yield from cursor.spaces()
        while not (yield from cursor.take(close)):
            self._out(comma + gap)
            yield from self.value(depth + 1)
            gap = yield from self._separator(",", close)
            comma = ","
        self._out(gap + "]")

    def _separator(self, separator: str, close: str) -> Reader[str]:
        """Move on to the next element or to `close`, and return the whitespace before it."""
        cursor = self._cursor
        gap = yield from cursor.spaces()
        if not (yield from cursor.sees(close)):
            if not (yield from cursor.take(separator)):
                raise Mismatch(f"neither {separator!r} nor {close!r} follows a value")
            gap = yield from cursor.spaces()
            if (yield from cursor.sees(close)):
                self._not_json("a trailing comma")
        self._listener.open_string = None
        return gap

    def _scalar(self) -> Reader[None]:
        word = yield from self._cursor.run(_SCALAR, _MAX_DIGITS)
        if word in _PYTHON_WORDS:
            self._not_json("Python literals")
            word = _PYTHON_WORDS[word]
        if word not in _PYTHON_WORDS.values() and not _NUMBER.fullmatch(word):
            raise Mismatch("a value is missing or has no quotes")
        self._out(word)

    def _string(self, quote: str, out: Sink) -> Reader[None]:
        cursor = self._cursor
        until = markers(quote) if quote == self._raw_quote else markers(quote, "\\")
        if quote != '"':
            self._not_json("Python literals")

        def write(text: str) -> None:
            if "\n" in text:
                self._not_json("a raw line break in a string")
            out(encode_basestring(text)[1:-1])

        self._listener.open_string = cursor.tell()
        backslashes = _Backslash.NEITHER
        out('"')
        if quote == self._raw_quote:
            yield from self._inner_quotes(write)
        while (yield from cursor.scan(until, write)):
            if (yield from cursor.take(quote, "\\")) == quote:
                self._judge(backslashes)
                out('"')
                return
            text, kind = yield from self._escape(quote)
            if kind is not backslashes:  # which spares a slow operator for nearly every escape
                backslashes |= kind
            out(text)
        raise Mismatch("a string is never closed")

    def _inner_quotes(self, write: Sink) -> Reader[None]:
        """Raw text has no escapes, so a quote that no separator follows may be a part of it.

        It is if a later one closes the string, after those that pair up as a quoted call's do.
        """
        cursor, quote = self._cursor, self._raw_quote
        yield from cursor.scan(markers(quote), write)
        start, depth = cursor.tell(), 0
        while not cursor.is_worn and (yield from cursor.scan(markers(quote), discard)):
            at = cursor.tell()
            before = cursor.behind(at, _MAX_KEY).rstrip()
            cursor.advance(len(quote))
            may_close = (yield from cursor.comes(*",:}]", quote)) or (yield from cursor.at_end())
            if (may_close and not depth) or (at == start and before.endswith(quote)):
                write(cursor.slice(start, at))
                cursor.seek(at)
                return
            if depth and (may_close or (yield from cursor.sees("`"))):
                depth -= 1
            elif before.endswith((*":=[{,", quote)):
                depth += 1
        cursor.go_back(start)  # which counts the look ahead
        cursor.seek(start)

    def _escape(self, quote: str) -> Reader[tuple[str, _Backslash]]:
        """The JSON for what follows a backslash, and what that backslash was."""
        letter = yield from self._cursor.char()
        if letter == "'":
            return letter, _Backslash.NEITHER
        if letter in ('"', "/"):
            return "\\" + letter, _Backslash.NEITHER
        if letter in _ESCAPE_LETTERS:
            return "\\" + letter, _Backslash.ESCAPE
        size = _HEX_DIGITS.get(letter)
        if size is None:
            return escape("\\" + letter), _Backslash.LITERAL
        digits = yield from self._cursor.run(_HEX, size)
        if len(digits) < size or int(digits, 16) > sys.maxunicode:
            return escape("\\" + letter + digits), _Backslash.LITERAL
        if letter == "u":
            return "\\u" + digits, _Backslash.ESCAPE
        code = int(digits, 16)
        text = json.dumps(chr(code))[1:-1]
        if quote == '"' and code in _NEVER_ESCAPED:  # `bin\x64` is a path sooner than it is Python
            return text, _Backslash.EITHER
        self._not_json("Python literals")
        return text, _Backslash.ESCAPE

    def _judge(self, backslashes: _Backslash) -> None:
        """`\\d` alone keeps its backslash. Beside it, `\\n` has two readings."""
        if backslashes is _Backslash.EITHER:
            self._listener.open_string = None
            raise Mismatch("a string's backslashes may or may not be escapes")
        if backslashes is _Backslash.LITERAL:
            self._listener.repair("a backslash that was not escaped")

    def _not_json(self, phrase: str) -> None:
        if self._expects_json:
            self._listener.repair(phrase)


def leading_value(text: str) -> tuple[str | None, int]:
    """The value that `text` begins with as strict JSON, if there is one, and where it ends."""
    cursor, parts = Cursor.over(text), list[str]()
    next(cursor.spaces(), None)
    try:
        next(ValueReader(cursor, parts.append).value(), None)
    except Mismatch:
        return None, 0
    return "".join(parts), cursor.tell()


def to_json(text: str, *, whole: bool = True) -> str | None:
    """The value that `text` is (or, unless `whole`, begins with) as strict JSON, or None."""
    value, end = leading_value(text)
    return None if whole and text[end:].strip(" \t\r\n") else value


def load(text: str) -> Any:
    """The value that `text` begins with, or None."""
    return json.loads(to_json(text, whole=False) or "null")
