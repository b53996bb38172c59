"""Reads a run of calls in one shape."""

import re
from collections.abc import Callable

from parsers.arguments import code, envelope, literal
from parsers.arguments.partial import Draft
from parsers.arguments.tags import TagReader
from parsers.damage.closers import BRACKETS, Closers, skip_closer, skip_strays
from parsers.damage.extent import Wreck
from parsers.damage.shapes import Shape
from parsers.events import Event
from parsers.format import Code, Envelope, Json, Literal, Tags
from parsers.header import Header, read_header
from parsers.pattern import follows, match, pieces, skip, trigger
from parsers.read.cursor import Mismatch, Reader
from parsers.source import Source

_MAX_NOISE = 80  # characters between a section's opener and its first call
_WORDS = re.compile(r"[\w ]*")


class CallReader:
    """`first` and `rest` return the wreck of the call that they could not read, if there is one."""

    def __init__(self, source: Source, shape: Shape, emit: Callable[[Event], object]) -> None:
        self.shape = shape
        self.count = 0
        self.is_over = False  # the section has been closed
        self._source = source
        self._cursor = source.cursor
        self._emit = emit
        self._unclosed = False  # the last call lacked its closer, so the next may share its opener

    def first(self, start: int) -> Reader[Wreck | None]:
        """The section's opener and the first call, which is said to begin at `start`."""
        draft = Draft(self._source.tools, self._emit, start)
        try:
            yield from self._open_section()
            if not self.is_over:
                yield from self._call(draft)
        except Mismatch as fault:
            return Wreck(self._source, self.shape, draft, str(fault))
        return None

    def rest(self) -> Reader[Wreck | None]:
        """The calls after that, up to the section's closer or whatever else ends the run."""
        cursor, shape = self._cursor, self.shape
        while not (yield from self._close_section()):
            end = cursor.tell()
            if not (yield from skip(cursor, shape.separator)) and shape.bare:
                yield from skip(cursor, ";")
            if (yield from self._close_section()):  # after a trailing comma
                break
            yield from cursor.spaces()
            draft = Draft(self._source.tools, self._emit, cursor.tell())
            try:
                yield from self._call(draft)
            except Mismatch as fault:
                wreck = Wreck(self._source, shape, draft, str(fault))
                if (yield from self._belongs_to_run(wreck)):
                    return wreck
                cursor.seek(end)
                for piece in pieces(shape.section.close):
                    yield from skip_closer(self._source, piece)
                break
        return None

    def _belongs_to_run(self, wreck: Wreck) -> Reader[bool]:
        """Whether what could not be read is one more call, and not what comes after the calls."""
        shape, draft = self.shape, wreck.draft
        if draft.begun:
            return True
        if shape.bare and shape.section.close.lstrip().startswith(BRACKETS):
            return True
        if wreck.offset > draft.start and (yield from self._cursor.at_cut()):
            return True
        is_in_section = bool(shape.section.close) and not shape.bare
        return is_in_section and (yield from wreck.looks_like_a_call())

    def _open_section(self) -> Reader[None]:
        cursor, shape = self._cursor, self.shape
        yield from match(cursor, shape.section.open)
        if shape.bare or not trigger(shape.section.open):
            return
        self.is_over = yield from skip(cursor, shape.section.close)
        opener = trigger(shape.heads[0])
        if opener.startswith("<") and not self.is_over:
            start = cursor.tell()
            yield from cursor.run(_WORDS, _MAX_NOISE)
            if not (yield from cursor.comes(opener)):
                cursor.seek(start)

    def _close_section(self) -> Reader[bool]:
        if not self.is_over:
            close = self.shape.section.close
            if not self.shape.bare:
                yield from skip_strays(self._source, awaited=close)
            self.is_over = yield from skip(self._cursor, close)
        return self.is_over

    def _call(self, draft: Draft) -> Reader[None]:
        shape = self.shape
        header = yield from self._header()
        draft.name, draft.id = header.name, header.id
        repairs = [header.repair]
        if not self.count or shape.heads != self._source.grammar.shapes[0].heads:
            repairs.append(shape.repair)
        for repair in filter(None, repairs):
            draft.repair(repair)
        has_own_syntax = isinstance(shape.arguments, type(self._source.grammar.format.arguments))
        draft.has_own_header = has_own_syntax and not (header.repair or shape.repair)
        closers = Closers(self._source, shape, draft.name, needed=not header.self_closing)
        if not header.self_closing:
            yield from self._arguments(draft, closers)
        self._unclosed = not (yield from closers.read(draft))
        self._emit(draft.finish(self._cursor.tell()))
        self.count += 1

    def _header(self) -> Reader[Header]:
        shares_opener = self._unclosed and isinstance(self.shape.arguments, Envelope)
        if shares_opener:
            yield from skip(self._cursor, ",")
            if (yield from self._cursor.comes("{")):
                return Header(repair="two calls between one pair of markers")
        return (yield from read_header(self._source, self.shape))

    def _arguments(self, draft: Draft, closers: Closers) -> Reader[None]:
        cursor, syntax = self._cursor, self.shape.arguments
        if isinstance(syntax, Envelope):
            yield from envelope.EnvelopeReader(
                cursor, syntax, draft, trusted=self.shape.trusted
            ).read()
            return
        draft.arguments_at = cursor.tell()
        match syntax:
            case Json():
                if not (yield from cursor.comes(trigger(closers.close))):
                    yield from envelope.read_object(cursor, draft)
            case Literal():
                yield from literal.read(cursor, syntax, draft)
            case Code():
                yield from code.read(cursor, syntax, draft, (trigger(closers.close),))
            case Tags():
                if (yield from follows(cursor, "{")):
                    draft.repair("JSON in place of the format's own syntax")
                    yield from envelope.read_object(cursor, draft)
                else:
                    yield from TagReader(syntax, draft, closers).read()
