"""Reads a run of calls in one shape."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from parsers.arguments import code, envelope, literal
from parsers.arguments.draft import Draft
from parsers.arguments.tags import TagReader
from parsers.cursor import Cursor, Mismatch, Reader, markers
from parsers.events import Event
from parsers.format import Code, Envelope, Json, Literal, Tags
from parsers.pattern import fill, follows, match, pieces, skip, trigger
from parsers.tolerance import Shape

_BRACKETS = ("}", "]", ")", '"', "'")
_JSON_GOES_ON = (",", ":", '"')
_MAX_STRAY = 80  # characters of noise between a section's opener and its first call
_WORDS = re.compile(r"[\w ]*")


@dataclass
class CallReader:
    cursor: Cursor
    shape: Shape
    tools: Mapping[str, Any]
    names: Sequence[str]  # of the tools, longest first
    emit: Callable[[Event], object]
    draft: Draft | None = None  # the call being read; after a Mismatch, the one that failed
    count: int = 0
    unclosed: bool = False  # the last call lacked its closer, so the next may share its opener

    def read(self) -> Reader[None]:
        cursor, shape = self.cursor, self.shape
        start = cursor.tell()
        yield from match(cursor, shape.section.open)
        if trigger(shape.section.open) and not shape.bare:
            if (yield from skip(cursor, shape.section.close)):
                return
            opener = trigger(shape.heads[0])
            if opener.startswith("<") and not (yield from follows(cursor, opener)):
                yield from cursor.run(_WORDS, _MAX_STRAY)
        yield from self._call(start)
        while not (yield from skip(cursor, shape.section.close)):
            end = cursor.tell()
            if not (yield from skip(cursor, shape.separator)) and shape.bare:
                yield from skip(cursor, ";")
            if (yield from skip(cursor, shape.section.close)):  # after a trailing comma
                return
            yield from cursor.spaces()
            try:
                yield from self._call(cursor.tell())
            except Mismatch:
                if shape.bare and shape.section.close.lstrip().startswith(_BRACKETS):
                    raise
                if self.draft and (self.draft.begun or (yield from self._cut())):
                    raise
                self.draft = None
                cursor.seek(end)
                for piece in self._pieces(shape.section.close):
                    yield from skip(cursor, piece)
                return

    def _pieces(self, closer: str) -> tuple[str, ...]:
        syntax = self.shape.arguments
        return pieces(closer, syntax.open if isinstance(syntax, Tags) else "")

    def _cut(self) -> Reader[bool]:
        began = self.draft is not None and self.cursor.tell() > self.draft.start
        return began and (yield from self.cursor.at_end()) and self.cursor.cut

    def _call(self, start: int) -> Reader[None]:
        cursor, syntax = self.cursor, self.shape.arguments
        draft = self.draft = Draft(self.tools, self.emit, start)
        holes = yield from self._head()
        draft.name, draft.id = holes.get("name", ""), holes.get("id", "")
        close = fill(self.shape.close, name=draft.name)
        if isinstance(syntax, Envelope):
            yield from envelope.read(cursor, syntax, draft, trusted=self.shape.trusted)
        else:
            draft.arguments_at = cursor.tell()
            if "self_closing" in holes:
                close = ""
            elif isinstance(syntax, Json):
                if not close.strip() or not (yield from follows(cursor, trigger(close))):
                    yield from envelope.read_object(cursor, draft)
            elif isinstance(syntax, Literal):
                yield from literal.read(cursor, syntax, draft)
            elif isinstance(syntax, Code):
                yield from code.read(cursor, syntax, draft, (trigger(close),))
            else:
                yield from TagReader(cursor, syntax, draft, close, lambda: self._ends(close)).read()
        yield from self._close(close, draft)
        self.emit(draft.finish(cursor.tell()))
        self.draft = None
        self.count += 1

    def _head(self) -> Reader[dict[str, str]]:
        cursor, shape = self.cursor, self.shape
        start = furthest = cursor.tell()
        spellings: list[tuple[str, dict[str, str]]] = [(head, {}) for head in shape.heads]
        if isinstance(shape.arguments, Tags) and (head := shape.heads[0].rstrip()).endswith('">'):
            spellings.append((head[:-1] + "/>", {"self_closing": "yes"}))
        if self.unclosed and isinstance(shape.arguments, Envelope):
            spellings.append(("", {}))
        for head, extra in spellings:
            try:
                return extra | (yield from match(cursor, head, self.names, any_name=shape.trusted))
            except Mismatch:
                furthest = max(furthest, cursor.tell())
                cursor.seek(start)
        cursor.seek(furthest)
        raise Mismatch

    def _close(self, close: str, draft: Draft) -> Reader[None]:
        cursor, shape = self.cursor, self.shape
        expected = (close + shape.section.close).lstrip()[:1]
        if not isinstance(shape.arguments, Tags):
            spare = [bracket for bracket in "}]" if bracket != expected]
            while (yield from cursor.take(*spare)):
                pass
        parts = self._pieces(close)
        closed = not parts
        for part in parts:
            if (yield from skip(cursor, part)):
                closed = True
            elif part.lstrip().startswith(_BRACKETS):
                raise Mismatch
        self.unclosed = not closed
        if not closed:
            yield from self._allow_unclosed(draft)
        elif not parts and not shape.separator.strip() and (yield from follows(cursor, ',"')):
            raise Mismatch  # a spare bracket ended the object early

    def _allow_unclosed(self, draft: Draft) -> Reader[None]:
        """A closing tag may be missing only where the call is plainly over."""
        cursor, shape = self.cursor, self.shape
        end = cursor.tell()
        yield from cursor.spaces()
        # What is left may be the start of a closer that the token limit cut.
        rest = yield from cursor.attempt(self._rest(len(shape.close)))
        if rest is not None and cursor.cut:
            raise Mismatch
        cursor.seek(end)
        has_arguments = bool(draft.parts) or isinstance(shape.arguments, Envelope)
        if (yield from cursor.at_end()):
            if has_arguments or draft.name in self.tools:
                return
        elif has_arguments:
            yield from cursor.spaces()
            ahead = yield from cursor.peek()
            if not isinstance(shape.arguments, Tags) and ahead not in _JSON_GOES_ON:
                cursor.seek(end)
                return
            for pattern in (shape.section.close, shape.heads[0]):
                if pattern and (yield from follows(cursor, pattern, self.names)):
                    return
        raise Mismatch

    def _rest(self, limit: int) -> Reader[str]:
        """All that is left of the input, if that is at most `limit` characters."""
        rest = ""
        while char := (yield from self.cursor.char()):
            rest += char
            if len(rest) > limit:
                raise Mismatch
        return rest

    def _ends(self, close: str) -> Reader[bool]:
        """Whether the call's closers come next with no prose after them. Consumes nothing."""
        cursor, shape = self.cursor, self.shape
        start = cursor.tell()
        closed = not close.strip()
        for part in self._pieces(close):
            closed |= yield from skip(cursor, part)
        next_call = shape.separator + shape.heads[0]
        if closed and not (yield from follows(cursor, next_call, self.names)):
            yield from skip(cursor, shape.section.close)
            closed = (yield from cursor.at_end()) and not cursor.cut
        cursor.seek(start)
        return closed

    def skip_wreck(self) -> Reader[None]:
        """After a Mismatch inside a call, move past its closers or up to the next call."""
        cursor, shape = self.cursor, self.shape
        closers = [
            part.strip()
            for part in self._pieces(shape.close) + self._pieces(shape.section.close)
            if not part.lstrip().startswith(_BRACKETS)
        ]
        opener = shape.heads[0] or shape.section.open
        until = markers(*closers, trigger(opener), *cursor.stops)
        while (yield from cursor.scan(until, lambda _: None)):
            start = cursor.tell()
            if (yield from cursor.at_end()) or (yield from follows(cursor, opener, self.names)):
                return
            for closer in closers:
                yield from skip(cursor, closer)
            if cursor.tell() > start:
                return
            yield from cursor.char()
