"""Where a value between tags ends. Tags have no escaping, so structure has to decide.

Almost always the first closer is followed by another argument or by the end of the call, and that
is the end. Otherwise each place where the value could end is noted, with the number of tags that
the value would leave open there, and the scan goes on:

    <parameter=content>
    <parameter=a>1</parameter></function>      could end here, leaving one tag open
    more
    </parameter></function></tool_call>        ends here, leaving none

The end that leaves the fewest tags open wins, so a file that looks like the format arrives whole.
A tag that a line of the value only mentions is open no longer than that line. An end with no closer
at all, before another declared key or the call's closers, leaves the value's own tag open. So it
wins only where there is no well-formed reading.
"""

import re
import sys
from dataclasses import dataclass, field, replace

from parsers.arguments.loose_json import to_json
from parsers.arguments.partial import PartialCall
from parsers.damage.closers import Closers, Sequel
from parsers.format import Span, Tags
from parsers.pattern import MARKER, fill, follows, skip, take, trigger
from parsers.read.cursor import Cursor, Markers, Mismatch, Reader, Sink, markers
from parsers.schema import Schema

CDATA = Span("<![CDATA[", "]]>")

_EDGE = 80  # characters at either end of a value in which damaged markup is looked for
# Each later call that lacks a closer leaves a tag open, so this keeps the scan linear.
_MAX_OPEN = 6
_MAX_LATER_CALLS = 8  # openers after a well-formed end, among which a better one is looked for
_CLOSING_TAG = re.compile(r"</([^<>{}]+)>")
_BITS_OF_MARKUP = re.compile(r"<[^\s\d=]|[^\s=-]>|</")
_QUOTES = ("`", '"', "'")


@dataclass(frozen=True)
class Tag:
    """An argument's opener, as it was written."""

    key: str
    type: str
    text: str


@dataclass(frozen=True)
class Parent:
    """The object or list that a value is in."""

    schema: Schema
    close: str = ""  # its own closer, where tags nest
    seen: set[str] = field(default_factory=set)

    def missing(self) -> list[str]:
        return [key for key in self.schema.keys() if key not in self.seen]  # noqa: SIM118

    def was_lost_in(self, text: str, syntax: Tags) -> bool:
        """Whether `text`, after a closer inside a value, may be an argument with no opener."""
        start, missing = trigger(syntax.open), self.missing()
        if start and text.lstrip().startswith(start):
            return True
        required = [branch["required"] for branch in self.schema.branches if "required" in branch]
        if any(not required or key in str(required) for key in missing):
            return True
        padding = _trailing_space(syntax.close) + _trailing_space(syntax.open)
        is_one_line = text.startswith(padding) and "\n" not in text.removeprefix(padding)
        if missing and padding and is_one_line:
            return True
        is_literal = to_json(text) is not None
        return any(
            key in text.lstrip().partition("\n")[0]
            or (is_literal and "string" not in self.schema.member(key).types())
            for key in missing
        )


def open_tag(cursor: Cursor, syntax: Tags) -> Reader[Tag | None]:
    """Consume an argument's opener."""
    start = cursor.tell()
    holes = yield from take(cursor, syntax.open)
    if holes is None:
        return None
    return Tag(holes["key"], holes.get("type", ""), cursor.slice(start, cursor.tell()).strip())


def _trailing_space(text: str) -> str:
    return text.removeprefix(text.rstrip())


@dataclass(frozen=True)
class _End:
    """A place where the value may end."""

    offset: int
    resume: int  # after the closer
    left_open: int
    is_clean: bool  # nothing before it speaks against this reading
    has_closer: bool = True
    survives_a_cut: bool = False


class TagValue:
    """Reads one value, from just after its opener to just after its closer."""

    def __init__(
        self, syntax: Tags, tag: Tag, parent: Parent, closers: Closers, call: PartialCall
    ) -> None:
        self.after_strays: list[str] = []  # what follows each closer in it that closes nothing
        self.has_strays = False  # it holds its own closer
        self.is_plain = True  # it has its closer, and holds no argument's opener
        self._source = closers.source
        self._cursor = closers.source.cursor
        self._syntax = syntax
        self._tag = tag
        self._parent = parent
        self._closers = closers
        self._call = call
        self._close = fill(syntax.close, key=tag.key)
        self._padding = self._close.removesuffix(self._close.lstrip())
        # A closer that was left out may leave the whitespace on either side of it behind.
        trailing = _trailing_space(self._close)
        self._gaps = (self._padding + trailing, self._padding, trailing)
        # In plain XML, the closer closes an element with any attributes or none.
        element = _CLOSING_TAG.fullmatch(syntax.close.strip())
        self._elements = (f"<{element[1]}>", f"<{element[1]} ") if element else ()
        self._best: _End | None = None
        self._open = 0
        self._mentioned = 0  # further tags, which are open to the end of their line
        self._mentioned_at = 0
        self._has_markup = False
        self._in_call = False  # a call has begun inside the value, or after it
        self._later_calls = 0
        self._strays: list[int] = []  # the offset after each closer that closes nothing
        self._first_opener = self._first_closer = sys.maxsize
        self._sent = 0

    def read(self, sink: Sink) -> Reader[None]:
        """Hand the value to `sink`, without exactly the format's padding."""
        cursor, padding = self._cursor, _trailing_space(self._syntax.open)
        if "\r" in (yield from cursor.take(padding, padding.replace("\n", "\r\n"))):
            self._padding = self._padding.replace("\n", "\r\n")
        until = self._markers()
        start = self._sent = cursor.tell()

        def send(text: str) -> None:
            if self._best is None:  # what comes after a possible end has to wait
                self._sent += len(text)
                sink(text)

        if self._syntax.strings == "cdata" and (yield from cursor.sees(CDATA.open)):
            yield from cursor.scan(markers(CDATA.close), send)
        is_settled = False
        while not is_settled and (yield from cursor.scan(until, send)):
            here = cursor.tell()
            is_settled = yield from self._marker(here)
            send(cursor.slice(here, cursor.tell()))
        end = self._best
        if end is None or not (is_settled or end.survives_a_cut or not cursor.cut):
            self._call.open_string = start
            raise Mismatch("a value is never closed")
        cursor.seek(end.resume)
        sink(cursor.slice(self._sent, end.offset))
        self._check(start, end)

    def _markers(self) -> Markers:
        patterns = (self._syntax.open, self._closers.close, self._closers.section_close)
        beyond = [trigger(pattern) for pattern in patterns]
        padded = [gap + text for gap in self._gaps for text in beyond if text]
        closer = trigger(self._close)
        triggers = self._source.grammar.triggers
        return markers(closer, self._padding + closer, *self._elements, *beyond, *padded, *triggers)

    def _marker(self, here: int) -> Reader[bool]:
        """Move past the markup at `here`. True if no later end can be better than the best."""
        cursor = self._cursor
        yield from cursor.take(self._padding)
        at = cursor.tell()
        if self._mentioned and "\n" in cursor.slice(self._mentioned_at, at):
            self._mentioned = 0
        self._mentioned_at = at
        if (yield from cursor.sees(trigger(self._close))) and (
            yield from skip(cursor, self._close)
        ):
            return (yield from self._closer(here, at))
        cursor.seek(here)
        yield from cursor.take(*self._gaps)
        if not (yield from cursor.peek()).isspace():
            is_settled = yield from self._other_markup(here)
            if is_settled is not None:
                return is_settled
        cursor.seek(here)
        yield from cursor.char()
        return False

    def _closer(self, here: int, at: int) -> Reader[bool]:
        cursor, left_open = self._cursor, self._open + self._mentioned
        sequel = yield from self._after_closer()
        end = _End(here, cursor.tell(), left_open, is_clean=not (left_open and self._in_call))
        self._has_markup = True
        self._first_closer = min(self._first_closer, here)
        if left_open:
            is_mention = self._mentioned > 0
            self._close_one()
            if sequel is Sequel.OVER and is_mention and (yield from self._call_ends_turn()):
                self._best = replace(end, left_open=0)
            elif sequel is not Sequel.OPEN:
                self._offer(end)
            return False
        if sequel is not Sequel.OPEN:
            self._best = replace(end, survives_a_cut=sequel is Sequel.CLOSED)
        if not self._is_in_quotes(at) and (at > here or not self._padding):
            self._strays.append(cursor.tell())
        return sequel is Sequel.OVER

    def _close_one(self) -> None:
        if self._mentioned:
            self._mentioned -= 1
        elif self._open:
            self._open -= 1

    def _call_ends_turn(self) -> Reader[bool]:
        start = self._cursor.tell()
        for closer in (self._closers.close, self._closers.section_close):
            yield from skip(self._cursor, closer)
        is_over = yield from self._cursor.at_input_end()
        self._cursor.seek(start)
        return is_over

    def _after_closer(self) -> Reader[Sequel]:
        cursor, start = self._cursor, self._cursor.tell()
        if self._parent.close and (yield from follows(cursor, self._parent.close)):
            return Sequel.OVER
        yield from skip(cursor, self._syntax.separator)
        has_next = yield from open_tag(cursor, self._syntax)
        cursor.seek(start)
        if has_next:
            return Sequel.OVER
        sequel = yield from self._closers.sequel()
        if sequel is Sequel.OVER:
            return sequel
        # The call's own closers may be missing, unless they came earlier and this one is a stray.
        is_closed = self._best is not None and self._best.left_open == 0
        if not is_closed and (
            (yield from cursor.at_end()) or (yield from self._source.call_follows())
        ):
            return Sequel.OVER
        return sequel

    def _other_markup(self, here: int) -> Reader[bool | None]:
        """None if there is no markup here after all."""
        cursor, source, at = self._cursor, self._source, self._cursor.tell()
        if (yield from source.call_follows()):
            self._in_call |= yield from self._closers.header_follows()
            yield from cursor.take(*source.grammar.triggers)
            self._has_markup = True
            self._later_calls += self._best is not None and self._best.left_open == 0
            return self._later_calls > _MAX_LATER_CALLS
        if not self._parent.close and (yield from self._closers.sequel()) is Sequel.OVER:
            self._offer_without_closer(here)
            return None
        if self._closers.close and (yield from follows(cursor, self._closers.close)):
            self._in_call &= self._open > 0
        if tag := (yield from open_tag(cursor, self._syntax)):
            return (yield from self._opener(here, at, tag.key))
        if (yield from cursor.take(*self._elements)):
            return (yield from self._opener(here, at, ""))
        if "{key}" in self._syntax.close and (yield from skip(cursor, self._syntax.close)):
            self._close_one()
            self._has_markup = True
            return False
        return None

    def _opener(self, here: int, at: int, key: str) -> Reader[bool]:
        before = self._cursor.behind(at, _EDGE).rstrip(" \t")
        follows_markup = before.endswith(("\n", ">"))
        # Where the format gives an opener a line of its own, one amid words is no argument.
        is_laid_out = yield from self._cursor.sees(_trailing_space(self._syntax.open))
        may_be_real = follows_markup or (is_laid_out and not self._is_in_quotes(at))
        is_awaited = may_be_real and key in self._parent.missing()
        if is_awaited:
            self._offer_without_closer(here)
        elif may_be_real and key and not self._parent.schema.keys():  # nothing tells it from text
            self._offer(_End(here, here, self._open + 1, is_clean=False, has_closer=False))
        if is_awaited or follows_markup or self._in_call:
            self._open += 1
        else:
            self._mentioned += 1
        self._first_opener = min(self._first_opener, here)
        self._has_markup = True
        return self._open > _MAX_OPEN and (self._in_call or self._best is not None)

    def _is_in_quotes(self, at: int) -> bool:
        """Whether a quote that opens, as that of a code span does, stands just before `at`."""
        line = self._cursor.behind(at, _EDGE).rpartition("\n")[2]
        return line.endswith(_QUOTES) and line.count(line[-1]) % 2 == 1

    def _offer_without_closer(self, here: int) -> None:
        self._offer(_End(here, here, self._open + 1, not self._has_markup, has_closer=False))

    def _offer(self, end: _End) -> None:
        if self._best is None or end.left_open < self._best.left_open:
            self._best = end

    def _check(self, start: int, end: _End) -> None:
        """Refuse a reading that leaves a piece of the format's markup at an end of the value."""
        cursor = self._cursor
        if not end.is_clean:
            self._call.open_string = start
            raise Mismatch("a value's closer is missing, and it holds markup")
        head = cursor.slice(start, min(start + _EDGE + len(self._tag.text), end.offset)).lstrip()
        tail = cursor.slice(max(end.offset - _EDGE, start), end.offset)
        if self._begins_with_opener(head, tail):
            raise Mismatch("an argument's opener is doubled or misspelt")
        if self._ends_with_closer(tail, end):
            raise Mismatch("an argument's closer is doubled or misspelt")
        self.has_strays = self._first_closer < end.offset
        self.is_plain = end.has_closer and self._first_opener >= end.offset
        if not end.has_closer:
            self._call.repair("a value's missing closer")
        strays = (stray for stray in self._strays if stray <= end.offset)
        self.after_strays = [cursor.slice(at, min(at + _EDGE, end.offset)) for at in strays]

    def _begins_with_opener(self, head: str, tail: str) -> bool:
        """`head` and `tail` are the two ends of the value."""
        if head.startswith(self._tag.text):
            return self._close.strip() not in head + tail
        repeated = next(filter(head.startswith, MARKER.findall(self._tag.text)[1:]), "")
        # `<html>` may begin the value of `html`, if the value closes it too.
        return bool(repeated) and repeated.replace("<", "</") not in head + tail

    def _ends_with_closer(self, tail: str, end: _End) -> bool:
        close = self._close.strip()
        if not end.has_closer:
            return bool(_BITS_OF_MARKUP.search(tail.rstrip().rpartition("\n")[2]))
        first = trigger(close)
        if first != close and tail.endswith(first):
            return not tail.endswith(" " + first)
        strays = [stray for stray in self._strays if end.offset - _EDGE <= stray <= end.offset]
        if not strays or tail.endswith(" " + close):
            return False
        rest = self._cursor.slice(strays[-1], end.offset)
        for closer in self._source.grammar.closers:
            rest = rest.replace(closer, "")
        return not rest.strip()
