"""What follows a call's arguments: closers that may be missing or doubled, and scraps."""

import re
from enum import Enum, auto

from parsers.arguments.partial import PartialCall
from parsers.damage.shapes import Shape
from parsers.format import Envelope, Tags
from parsers.pattern import fill, follows, is_markup, skip, take, take_tag
from parsers.read.cursor import Cursor, Mismatch, Reader, markers
from parsers.read.state import Source

BRACKETS = ("}", "]", ")", '"', "'")

_JSON_GOES_ON = (",", ":", '"')
_MAX_SCRAP = 64
# One tag or marker, even with a bracket missing. U+2060 marks text that the model has copied.
_SCRAP = re.compile(r"<[^<>\s\u2060]*>?|[^<>\s\u2060]*>|\[/[A-Z_]*\]?")


class Sequel(Enum):
    """What follows a point at which the arguments might end."""

    OPEN = auto()  # no closer
    PARTLY = auto()  # some closers, or unknown ones, and then other text
    CLOSED = auto()  # all the closers, and then other text
    OVER = auto()  # closers, and then another call or the end of the turn


def skip_scraps(source: Source, awaited: str = "", until: tuple[str, ...] = ()) -> Reader[bool]:
    """Consume the closers that come next, up to the pattern `awaited`. True if there were any."""
    cursor = source.cursor
    if cursor.is_used_up:
        return False
    start = end = cursor.tell()
    while not (awaited.strip() and (yield from follows(cursor, awaited))):
        yield from cursor.spaces()
        is_known = yield from cursor.comes(*until)
        if is_known or not (yield from _take_scrap(source, is_due=is_markup(awaited))):
            break
        end = cursor.tell()
    cursor.seek(end)
    return end > start


def skip_stump(cursor: Cursor, closer: str) -> Reader[bool]:
    """Consume the start of `closer`, if the model ended its turn in the middle of that."""
    start = cursor.tell()
    for char in "".join(closer.split()):
        if not (yield from cursor.take_next(char)):
            break
    if cursor.tell() > start and (yield from cursor.at_input_end()) and not cursor.cut:
        return True
    cursor.seek(start)
    return False


def _take_scrap(source: Source, *, is_due: bool) -> Reader[bool]:
    """Any closing tag; or, where a closer `is_due`, any markup after which the call is over."""
    cursor, grammar, start = source.cursor, source.grammar, source.cursor.tell()
    if (yield from source.at_end()):
        return False
    may_open_a_call = yield from source.call_follows()
    if not may_open_a_call and (yield from cursor.take(*grammar.closers)):
        return True
    tag = yield from take_tag(cursor)
    if tag.startswith(("</", "<|/")) and not may_open_a_call:
        return not source.markdown.has_opened(tag)
    cursor.seek(start)
    scrap = is_due and _SCRAP.match((yield from cursor.preview(markers("\n"), _MAX_SCRAP)))
    if not scrap:
        return False
    cursor.advance(scrap.end())
    if (yield from source.at_end()):
        return not cursor.cut
    if may_open_a_call:
        return False
    return (yield from cursor.comes(*grammar.closers)) or (yield from source.call_follows())


class Closers:
    """The closers of one call."""

    def __init__(self, source: Source, shape: Shape, name: str, *, needed: bool = True) -> None:
        self.source = source
        self.close = fill(shape.close, name=name) if needed else ""
        self.section_close = shape.section.close
        self._cursor = source.cursor
        self._shape = shape
        self._tags = shape.arguments if isinstance(shape.arguments, Tags) else None
        self.pieces = shape.split(self.close)

    def read(self, call: PartialCall) -> Reader[bool]:
        """Consume them. False if the format ends its calls with a marker, and none has come yet."""
        source, found = self.source, 0
        if not self._tags:
            expected = (self.close + self.section_close).lstrip()[:1]
            while (yield from self._cursor.take(*"}]".replace(expected, ""))):
                call.repair("a spare bracket")
        for piece in self.pieces:
            if (yield from skip(self._cursor, piece)):
                found += 1
                continue
            if piece.lstrip().startswith(BRACKETS) and not is_markup(piece):
                raise Mismatch("a closing bracket is missing")
            call.repair("a missing or misspelt closer")
            if call.has_arguments and is_markup(piece):
                found += yield from skip_scraps(source, piece, until=source.grammar.closers)
        if (yield from self._cursor.look(self._arguments_go_on(call, found))):
            raise Mismatch("the arguments go on after a closer")
        if self.pieces and not found and not (yield from self._may_be_unclosed(call)):
            raise Mismatch("the call is never closed")
        return bool(found) or not (self.pieces or is_markup(self.section_close))

    def sequel(self) -> Reader[Sequel]:
        """What would follow the arguments if they ended here. Consumes nothing."""
        return self._cursor.look(self._sequel())

    def _sequel(self) -> Reader[Sequel]:
        cursor, source, found = self._cursor, self.source, 0
        for piece in self.pieces:
            found += yield from skip(cursor, piece)
        is_open = not (yield from skip(cursor, self.section_close)) and not found
        if is_open and self.pieces:
            return Sequel.PARTLY if (yield from skip_scraps(source)) else Sequel.OPEN
        if (yield from source.ends_call(self._shape)):
            return Sequel.OVER
        if is_open:
            return Sequel.OPEN
        if found < len(self.pieces):
            return Sequel.PARTLY
        # A draft in the reasoning is not worth holding the rest of the reply back for.
        return Sequel.OVER if source.in_reasoning else Sequel.CLOSED

    def _arguments_go_on(self, call: PartialCall, closers_found: int) -> Reader[bool]:
        if not self._tags:  # a spare bracket may have ended the object early
            return not closers_found and (yield from follows(self._cursor, ',"'))
        yield from skip_scraps(self.source)
        if (yield from self.source.ends_call(self._shape)):
            return False
        holes = yield from take(self._cursor, self._tags.open)
        if not holes:
            return False
        # In a section, it may belong to a further call whose header is missing.
        is_closed = bool(self.section_close) and 0 < closers_found == len(self.pieces)
        return not is_closed or (call.may_take(holes["key"]) and holes["key"] not in call.keys)

    def _may_be_unclosed(self, call: PartialCall) -> Reader[bool]:
        cursor, start = self._cursor, self._cursor.tell()
        yield from cursor.spaces()
        cursor.advance(len((yield from cursor.preview(markers(), len(self.close)))))
        if (yield from cursor.at_cut()):  # perhaps in a closer
            return False
        cursor.seek(start)
        if not (call.has_arguments or isinstance(self._shape.arguments, Envelope)):
            return False
        if (yield from self.source.ends_call(self._shape)):
            return True
        may_go_on = self._tags or (yield from cursor.comes(*_JSON_GOES_ON))
        return not may_go_on or (yield from self.sequel()) is not Sequel.OPEN

    def header_follows(self) -> Reader[bool]:
        """Whether a whole header comes next, and the first of its arguments."""
        pattern = self._shape.heads[0] + (self._tags.open if self._tags else "")
        return (yield from follows(self._cursor, pattern, self.source.names, any_name=True))
