"""The closers after a call's arguments: missing, doubled, misspelt or invented."""

import re
from enum import Enum, auto

from parsers.arguments.partial import Draft
from parsers.damage.shapes import Shape
from parsers.format import Envelope, Tags
from parsers.pattern import fill, follows, match, pieces, skip
from parsers.read.cursor import Cursor, Mismatch, Reader, markers
from parsers.read.grammar import is_markup, resembles
from parsers.source import Source

BRACKETS = ("}", "]", ")", '"', "'")

_JSON_GOES_ON = (",", ":", '"')
_TAG_NAME = re.compile(r"[^\n<>\u2060]*")
_MAX_TAG = 64


class Ending(Enum):
    """What follows a point at which the arguments might end."""

    OPEN = auto()  # no closer
    PARTLY = auto()  # some closers, or unknown ones, and then other text
    CLOSED = auto()  # all the closers, and then other text
    OVER = auto()  # closers, and then another call or the end of the turn


def take_tag(cursor: Cursor) -> Reader[str]:
    """Consume whatever comes next between angle brackets."""
    start = cursor.tell()
    if (yield from cursor.take("<")):
        name = yield from cursor.run(_TAG_NAME, _MAX_TAG)
        if name and (yield from cursor.take(">")):
            return f"<{name}>"
    cursor.seek(start)
    return ""


def skip_strays(source: Source, awaited: str = "") -> Reader[bool]:
    """Consume the closers that come next, up to the pattern `awaited`. True if there were any."""
    cursor = source.cursor
    start = end = cursor.tell()
    while not (awaited.strip() and (yield from follows(cursor, awaited))):
        yield from cursor.spaces()
        if not (yield from _take_stray(source)):
            break
        end = cursor.tell()
    cursor.seek(end)
    return end > start


def skip_closer(source: Source, closer: str) -> Reader[bool]:
    """Consume `closer`, or a misspelling of it after which the call is plainly over."""
    if (yield from skip(source.cursor, closer)):
        return True
    start = source.cursor.tell()
    if is_markup(closer) and (yield from _take_misspelt(source, closer.strip())):
        return True
    source.cursor.seek(start)
    return False


def _take_misspelt(source: Source, closer: str) -> Reader[bool]:
    cursor, closers = source.cursor, source.grammar.closers
    if (yield from source.at_end()) or (yield from cursor.comes(*closers)):
        return False
    may_open_a_call = yield from source.call_follows()
    yield from cursor.spaces()
    written = yield from cursor.char()
    rest = yield from cursor.preview(markers(" ", "\n", "<", *cursor.stops), len(closer) + 2)
    cursor.advance(len(rest))
    if not resembles(written + rest, closer) or (yield from cursor.at_cut()):
        return False
    if (yield from source.at_end()):
        return True
    if may_open_a_call:
        return False
    return (yield from cursor.comes(*closers)) or (yield from source.call_follows())


def _take_stray(source: Source) -> Reader[bool]:
    cursor, grammar = source.cursor, source.grammar
    if (yield from source.at_end()) or (yield from source.call_follows()):
        return False
    if (yield from cursor.take(*grammar.closers)):
        return True
    if (yield from cursor.comes(*grammar.triggers)):
        return False
    tag = yield from take_tag(cursor)
    if not tag or source.quoting.has_opened(tag):
        return False
    if tag.startswith(("</", "<|/")):
        return True
    is_opener = any(resembles(tag, trigger) for trigger in grammar.triggers)
    return not is_opener and any(resembles(tag, closer) for closer in grammar.closers)


class Closers:
    """The closers of one call."""

    def __init__(self, source: Source, shape: Shape, name: str, *, needed: bool = True) -> None:
        self.source = source
        self.close = fill(shape.close, name=name) if needed else ""
        self.section_close = shape.section.close
        self._cursor = source.cursor
        self._shape = shape
        self._tags = shape.arguments if isinstance(shape.arguments, Tags) else None
        self.pieces = self.split(self.close)

    def split(self, closer: str) -> tuple[str, ...]:
        return pieces(closer, self._tags.open if self._tags else "")

    def read(self, draft: Draft) -> Reader[bool]:
        """Consume them. False if all are missing from a call that is plainly over."""
        if not self._tags:
            yield from self._skip_spare_brackets(draft)
        found = 0
        for piece in self.pieces:
            if (yield from skip(self._cursor, piece)):
                found += 1
                continue
            if piece.lstrip().startswith(BRACKETS) and not is_markup(piece):
                raise Mismatch("a closing bracket is missing")
            draft.repair("a missing or misspelt closer")
            if draft.has_arguments and (yield from skip_closer(self.source, piece)):
                found += 1
        if (yield from self._arguments_go_on(draft, is_closed=0 < found == len(self.pieces))):
            raise Mismatch("the arguments go on after a closer")
        if self.pieces and not found:
            yield from self._allow_unclosed(draft)
            return False
        return True

    def ending(self) -> Reader[Ending]:
        """What would follow the arguments if they ended here. Consumes nothing."""
        start = self._cursor.tell()
        ending = yield from self._ending()
        self._cursor.seek(start)
        return ending

    def _ending(self) -> Reader[Ending]:
        cursor, source, shape = self._cursor, self.source, self._shape
        found = 0
        for piece in self.pieces:
            if (yield from skip(cursor, piece)):
                found += 1
        section_closed = yield from skip(cursor, shape.section.close)
        if self.pieces and not (found or section_closed):
            has_strays = yield from skip_strays(source)
            return Ending.PARTLY if has_strays else Ending.OPEN
        if (yield from source.at_end()) or (yield from source.call_follows()):
            return Ending.OVER
        if (yield from follows(cursor, shape.separator + shape.heads[0], source.names)):
            return Ending.OVER
        if not (found or section_closed):
            return Ending.OPEN
        if found < len(self.pieces):
            return Ending.PARTLY
        # A draft in the reasoning is not worth holding the rest of the reply back for.
        return Ending.OVER if source.in_reasoning else Ending.CLOSED

    def _skip_spare_brackets(self, draft: Draft) -> Reader[None]:
        expected = (self.close + self._shape.section.close).lstrip()[:1]
        spare = [bracket for bracket in "}]" if bracket != expected]
        while (yield from self._cursor.take(*spare)):
            draft.repair("a spare bracket")

    def _arguments_go_on(self, draft: Draft, *, is_closed: bool) -> Reader[bool]:
        if not self._tags:  # a spare bracket may have ended the object early
            return not self.pieces and (yield from follows(self._cursor, ',"'))
        key = yield from self._next_key(self._tags)
        if not key:
            return False
        is_another_calls = draft.has(key) or not draft.may_take(key)  # whose header is missing
        return not (is_closed and is_another_calls and self.section_close)

    def _next_key(self, syntax: Tags) -> Reader[str]:
        """The key of an argument that comes next, stray closers aside. Consumes nothing."""
        cursor, start, holes = self._cursor, self._cursor.tell(), None
        yield from skip_strays(self.source)
        if (yield from follows(cursor, syntax.open)) and not (yield from self._next_call()):
            holes = yield from match(cursor, syntax.open)
        cursor.seek(start)
        return holes["key"] if holes else ""

    def _allow_unclosed(self, draft: Draft) -> Reader[None]:
        cursor, source, shape = self._cursor, self.source, self._shape
        if (yield from self._is_cut_in_closer()):
            raise Mismatch
        has_arguments = draft.has_arguments or isinstance(shape.arguments, Envelope)
        if (yield from source.at_end()):
            is_named = draft.name in source.tools and not shape.bare
            if has_arguments or is_named:
                return
        elif has_arguments:
            if not self._tags and not (yield from cursor.comes(*_JSON_GOES_ON)):
                return
            if (yield from self.ending()) is not Ending.OPEN or (yield from self._next_call()):
                return
        if has_arguments:
            raise Mismatch("the call is never closed")
        raise Mismatch("neither arguments nor a closer follow the name")

    def _next_call(self) -> Reader[bool]:
        shape = self._shape
        if (yield from self.source.call_follows()):
            return True
        if isinstance(shape.arguments, Envelope):
            return (yield from follows(self._cursor, ",{"))
        return (yield from follows(self._cursor, shape.heads[0], self.source.names))

    def _is_cut_in_closer(self) -> Reader[bool]:
        """Whether all that is left may be the start of a closer that the token limit cut."""
        cursor, start = self._cursor, self._cursor.tell()
        yield from cursor.spaces()
        rest = yield from cursor.preview(markers(), len(self.close) + 1)
        cursor.advance(len(rest))
        if len(rest) <= len(self.close) and cursor.cut:
            return True
        cursor.seek(start)
        return False
