"""Where a value between tags ends. Tags have no escaping, so structure has to decide.

Almost always the first closer is followed by another argument or by the end of the call, and that
is the end. Otherwise each place where the value could end is noted, with the number of tags that
the value would leave open there, and the scan goes on:

    <parameter=content>
    <parameter=a>1</parameter></function>      could end here, leaving one tag open
    more
    </parameter></function></tool_call>        ends here, leaving none

The end that leaves the fewest tags open wins, so a file that looks like the format arrives whole.
An end with no closer at all, before another declared key or the call's closers, leaves the value's
own tag open. So it wins only where there is no well-formed reading.
"""

import sys
from dataclasses import dataclass, replace

from parsers.arguments.partial import Draft
from parsers.arguments.tag import Place, Tag, leading_space, open_tag, trailing_space
from parsers.arguments.tag_damage import Suspect, begins_with_opener, ends_with_wreck_of, mirror
from parsers.damage.closers import Closers, Ending
from parsers.format import Span, Tags
from parsers.pattern import fill, follows, skip, trigger
from parsers.read.cursor import Markers, Mismatch, Reader, Sink, markers
from parsers.read.markdown import is_mentioned, is_mid_sentence

CDATA = Span("<![CDATA[", "]]>")

_EDGE = 80  # characters at either end of a value in which damaged markup is looked for
# Each later call that lacks a closer leaves a tag open, so this keeps the scan linear.
_MAX_OPEN = 6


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
        self, syntax: Tags, tag: Tag, place: Place, closers: Closers, draft: Draft
    ) -> None:
        self.suspects: list[Suspect] = []
        self.has_strays = False  # it holds its own closer
        self.is_plain = True  # it has its closer, and holds no argument's opener
        self._source = closers.source
        self._cursor = closers.source.cursor
        self._syntax = syntax
        self._tag = tag
        self._place = place
        self._closers = closers
        self._draft = draft
        self._close = fill(syntax.close, key=tag.key)
        self._padding = leading_space(self._close)
        # A closer that was left out may leave the whitespace on either side of it behind.
        trailing = trailing_space(self._close)
        self._gaps = (self._padding + trailing, self._padding, trailing)
        self._mirror = mirror(syntax)
        self._best: _End | None = None
        self._open = 0
        self._has_markup = False
        self._has_call = False
        self._strays: list[int] = []  # the offset after each closer that closes nothing
        self._first_opener = self._first_closer = sys.maxsize
        self._sent = 0

    def read(self, sink: Sink) -> Reader[None]:
        """Hand the value to `sink`, without exactly the format's padding."""
        cursor, until = self._cursor, self._markers()
        yield from cursor.take(trailing_space(self._syntax.open))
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
            self._draft.open_string = start
            raise Mismatch("a value is never closed")
        cursor.seek(end.resume)
        sink(cursor.slice(self._sent, end.offset))
        self._judge(start, end)

    def _markers(self) -> Markers:
        patterns = (self._syntax.open, self._closers.close, self._closers.section_close)
        beyond = [trigger(pattern) for pattern in patterns]
        padded = [gap + text for gap in self._gaps for text in beyond if text]
        closer = trigger(self._close)
        triggers = self._source.grammar.triggers
        return markers(closer, self._padding + closer, self._mirror, *beyond, *padded, *triggers)

    def _marker(self, here: int) -> Reader[bool]:
        """Move past the markup at `here`. True if no later end can be better than the best."""
        cursor = self._cursor
        yield from cursor.take(self._padding)
        at = cursor.tell()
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
        cursor, left_open = self._cursor, self._open
        ending = yield from self._after_closer()
        end = _End(here, cursor.tell(), left_open, is_clean=not (left_open and self._has_call))
        self._has_markup = True
        self._first_closer = min(self._first_closer, here)
        if left_open:
            self._open -= 1
            if ending is not Ending.OPEN:
                self._offer(end)
            return False
        if ending is not Ending.OPEN:
            self._best = replace(end, survives_a_cut=ending is Ending.CLOSED)
        if not is_mid_sentence(cursor, at):
            self._strays.append(cursor.tell())
        return ending is Ending.OVER

    def _after_closer(self) -> Reader[Ending]:
        cursor, start = self._cursor, self._cursor.tell()
        if self._place.close and (yield from follows(cursor, self._place.close)):
            return Ending.OVER
        yield from skip(cursor, self._syntax.separator)
        has_next = yield from open_tag(cursor, self._syntax, self._place.schema)
        cursor.seek(start)
        if has_next:
            return Ending.OVER
        ending = yield from self._closers.ending()
        if ending is Ending.OVER:
            return ending
        # The call's own closers may be missing, unless they came earlier and this one is a stray.
        is_closed = self._best is not None and self._best.left_open == 0
        if not is_closed and (
            (yield from cursor.at_end()) or (yield from self._source.call_follows())
        ):
            return Ending.OVER
        return ending

    def _other_markup(self, here: int) -> Reader[bool | None]:
        """None if there is no markup here after all."""
        cursor, at = self._cursor, self._cursor.tell()
        if (yield from self._source.call_follows()):
            yield from cursor.take(*self._source.grammar.triggers)
            if not is_mid_sentence(cursor, at):
                self._has_call = True
            self._has_markup = True
            return self._has_call and self._best is not None and self._best.left_open == 0
        if (yield from self._call_is_over()):
            self._offer_without_closer(here)
            return None
        if tag := (yield from open_tag(cursor, self._syntax, self._place.schema)):
            return (yield from self._opener(here, at, tag.key))
        if (yield from cursor.take(self._mirror)):
            return (yield from self._opener(here, at, ""))
        if "{key}" in self._syntax.close and (yield from skip(cursor, self._syntax.close)):
            self._open = max(self._open - 1, 0)
            self._has_markup = True
            return False
        return None

    def _call_is_over(self) -> Reader[bool]:
        return not self._place.close and (yield from self._closers.ending()) is Ending.OVER

    def _opener(self, here: int, at: int, key: str) -> Reader[bool]:
        cursor = self._cursor
        is_last_word = is_mid_sentence(cursor, at) and (yield from follows(cursor, self._close))
        if not (is_last_word or (yield from is_mentioned(cursor, at))):
            if self._place.awaits(key):
                self._offer_without_closer(here)
            elif key and not self._place.schema.keys():  # nothing tells an argument from text
                self._offer(_End(here, here, self._open + 1, is_clean=False, has_closer=False))
            self._open += 1
            self._first_opener = min(self._first_opener, here)
        self._has_markup = True
        return self._open > _MAX_OPEN and (self._has_call or self._best is not None)

    def _offer_without_closer(self, here: int) -> None:
        self._offer(_End(here, here, self._open + 1, not self._has_markup, has_closer=False))

    def _offer(self, end: _End) -> None:
        if self._best is None or end.left_open < self._best.left_open:
            self._best = end

    def _judge(self, start: int, end: _End) -> None:
        """Refuse a reading that leaves a piece of the format's markup in the value."""
        cursor = self._cursor
        if not end.is_clean:
            self._draft.open_string = start
            raise Mismatch("a value's closer is missing, and it holds markup")
        head = cursor.slice(start, min(start + _EDGE + len(self._tag.text), end.offset)).lstrip()
        tail = cursor.slice(max(end.offset - _EDGE, start), end.offset)
        if begins_with_opener(self._syntax, self._tag, head, tail, left_open=bool(end.left_open)):
            raise Mismatch("an argument's opener is doubled or misspelt")
        if self._ends_with_closer(tail, end):
            raise Mismatch("an argument's closer is doubled or misspelt")
        self.has_strays = self._first_closer < end.offset
        self.is_plain = end.has_closer and self._first_opener >= end.offset
        if not end.has_closer:
            self._draft.repair("a value's missing closer")
        if not self._tag.is_whole:
            self._draft.repair("a value's missing opener")
        for stray in self._strays:
            if stray <= end.offset:
                after = cursor.slice(stray, min(stray + _EDGE, end.offset))
                self.suspects.append(Suspect(self._tag.key, after, self._syntax))

    def _ends_with_closer(self, tail: str, end: _End) -> bool:
        close = self._close.strip()
        if not end.has_closer:
            return ends_with_wreck_of(close, tail)
        first = trigger(close)
        if first != close and tail.endswith(first):
            return not is_mid_sentence(self._cursor, end.offset - len(first))
        strays = [stray for stray in self._strays if end.offset - _EDGE <= stray <= end.offset]
        if not strays:
            return False
        rest = self._cursor.slice(strays[-1], end.offset)
        for closer in self._source.grammar.closers:
            rest = rest.replace(closer, "")
        return not rest.strip()
