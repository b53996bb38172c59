"""Reads a run of calls in one shape. What to make of a failure is for the judge to say."""

import re
from collections.abc import Iterable
from dataclasses import dataclass

from parsers.arguments import code, envelope, literal
from parsers.arguments.partial import PartialCall
from parsers.arguments.tags import TagReader
from parsers.damage.closers import BRACKETS, Closers, skip_scraps, skip_stump
from parsers.damage.names import GLUED
from parsers.damage.shapes import Shape
from parsers.events import Call, Emit, Event
from parsers.format import Code, Envelope, Json, Literal, Tags
from parsers.pattern import follows, match, skip, trigger
from parsers.read.cursor import Cursor, Mismatch, Reader
from parsers.read.state import Source

_MAX_NOISE = 80  # characters between a section's opener and its first call
_WORDS = re.compile(r"[\w ]*")


@dataclass(frozen=True)
class Failure:
    """A call that could not be read in `shape` beyond `offset`."""

    shape: Shape
    call: PartialCall
    offset: int
    reason: str


class CallReader:
    """Unless it only `peeks`, it looks past a call with no closer, which may be a false start."""

    def __init__(self, source: Source, shape: Shape, emit: Emit, *, peeks: bool = False) -> None:
        self.shape = shape
        self.count = 0
        self.is_over = False  # the section has been closed, or something else has ended the run
        self._source = source
        self._cursor = source.cursor
        self._emit = emit
        self._peeks = peeks

    def first(self, start: int) -> Reader[Failure | None]:
        """The section's opener and the first call, which is said to begin at `start`."""
        call = PartialCall(self._source.tools, self._emit, start)
        try:
            yield from self._open_section()
            if not self.is_over:
                yield from self._call(call)
        except Mismatch as fault:
            return Failure(self.shape, call, self._cursor.tell(), str(fault))
        return None

    def next(self) -> Reader[Failure | None]:
        """One more call, or else the end of the run."""
        cursor, shape = self._cursor, self.shape
        self.is_over = self.is_over or not (yield from cursor.peek())
        if (yield from self._close_section()):
            return None
        end = cursor.tell()
        if not (yield from skip(cursor, shape.separator)) and shape.bare:
            yield from skip(cursor, ";")
        if (yield from self._close_section()):  # after a trailing comma
            return None
        yield from cursor.spaces()
        call = PartialCall(self._source.tools, self._emit, cursor.tell())
        try:
            yield from self._call(call)
        except Mismatch as fault:
            failure = Failure(shape, call, cursor.tell(), str(fault))
            if (yield from self._belongs_to_run(failure)):
                return failure
            cursor.seek(end)
            for piece in shape.split(shape.section.close):
                yield from skip(cursor, piece)
            self.is_over = True
        return None

    def _belongs_to_run(self, failure: Failure) -> Reader[bool]:
        """Whether what could not be read is one more call, and not what comes after the calls."""
        cursor, shape, source, call = self._cursor, self.shape, self._source, failure.call
        if call.announced or (failure.offset > call.start and (yield from cursor.at_cut())):
            return True
        is_list = shape.section.close.lstrip().startswith(BRACKETS)
        if is_list and (shape.bare or call.begun or call.name):
            return True
        cursor.seek(call.start)
        if not shape.section.close or (yield from source.call_follows()):
            return False
        # In an open section, a tag or a bracket begins a call whose header is damaged.
        return not (yield from source.at_end()) and (yield from cursor.comes("<", "{"))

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
        cursor, close = self._cursor, self.shape.section.close
        self.is_over = self.is_over or (yield from skip(cursor, close))
        if not (self.is_over or self.shape.bare):
            self.is_over = yield from skip_stump(cursor, close)
            yield from skip_scraps(self._source, awaited=close)
            self.is_over |= yield from skip(cursor, close)
        return self.is_over

    def _call(self, call: PartialCall) -> Reader[None]:
        shape, source = self.shape, self._source
        is_self_closing = yield from self._header(call)
        if shape.repair and (not self.count or shape.heads != source.grammar.shapes[0].heads):
            call.repair(shape.repair)
        has_own_syntax = isinstance(shape.arguments, type(source.grammar.format.arguments))
        call.has_own_header &= has_own_syntax and not shape.repair
        # A word and a bracket with no marker are a call only if they show one of its parameters.
        call.is_data = shape.bare and bool(shape.repair and call.name)
        yield from self.read_body(call, is_self_closing=is_self_closing)

    def read_body(self, call: PartialCall, *, is_self_closing: bool = False) -> Reader[None]:
        """The arguments and the closers, once the header has been read."""
        source = self._source
        closers = Closers(source, self.shape, call.name, needed=not is_self_closing)
        source.output.in_call = True
        try:
            if not is_self_closing:
                yield from self._arguments(call, closers)
        finally:
            source.output.in_call = False
        if call.is_data and call.keys:
            raise Mismatch("the tool has none of these parameters")
        is_closed = yield from closers.read(call)
        if call.has_arguments and not (is_closed or self._peeks):
            following = yield from peek_call(source)
            if following and following.name == call.name and call.is_begun_again_by(following):
                raise Mismatch("the call is never closed")
        if not self.count and (yield from self._is_word_between_markers(call)):
            raise Mismatch("the call names no tool")
        self._emit(call.finish(self._cursor.tell()))
        self.count += 1

    def _is_word_between_markers(self, call: PartialCall) -> Reader[bool]:
        """In prose, `<tool_call>and</tool_call>` is no call to a tool that nobody offered."""
        source = self._source
        if call.name in source.tools or not source.tools:
            return False
        goes_on = (yield from self._cursor.line(1)) not in "<[],"
        if call.has_arguments:
            return goes_on and not source.markdown.starts_line
        return goes_on or source.output.in_prose

    def _header(self, call: PartialCall) -> Reader[bool]:
        """True if it closes itself. After a Mismatch the cursor is as far as any spelling went."""
        cursor, shape, source = self._cursor, self.shape, self._source
        start = furthest = cursor.tell()
        for head in (*shape.heads, *_self_closing(shape)):
            try:
                holes = yield from match(cursor, head, source.names, any_name=shape.trusted)
            except Mismatch:
                furthest = max(furthest, cursor.tell())
                cursor.seek(start)
            else:
                self._name(call, holes)
                return head not in shape.heads
        cursor.seek(furthest)
        raise Mismatch("the call's header cannot be read")

    def _name(self, call: PartialCall, holes: dict[str, str]) -> None:
        # Where an index or an id is missing, it may have stuck to the name.
        missing = (hole for hole in GLUED if f"{{{hole}}}" in self.shape.heads[0])
        glued = next((GLUED[hole] for hole in missing if hole not in holes), "")
        must_be_offered = glued == GLUED["index"] and bool(self._source.tools)
        call.id = holes.get("id", "")
        if "name" in holes:
            call.set_name(holes["name"], glued, must_be_offered=must_be_offered)

    def _arguments(self, call: PartialCall, closers: Closers) -> Reader[None]:
        cursor, syntax, ends = self._cursor, self.shape.arguments, self._source.ends
        if isinstance(syntax, Envelope):
            yield from envelope.EnvelopeReader(cursor, syntax, call, self.shape.trusted).read()
            return
        call.arguments_at = cursor.tell()
        match syntax:
            case Json():
                if not (yield from cursor.comes(trigger(closers.close))):
                    yield from envelope.read_object(cursor, call)
            case Literal():
                yield from literal.read(cursor, syntax, call)
            case Code():
                yield from code.read(cursor, syntax, call, (trigger(closers.close), *ends))
            case Tags():
                if (yield from follows(cursor, "{")):
                    call.repair("JSON in place of the format's own syntax")
                    yield from envelope.read_object(cursor, call)
                else:
                    yield from TagReader(syntax, call, closers).read()


def _self_closing(shape: Shape) -> tuple[str, ...]:
    head = shape.heads[0].rstrip()
    if isinstance(shape.arguments, Tags) and head.endswith('">'):
        return (head.removesuffix(">") + "/>",)
    return ()


def shapes_here(cursor: Cursor, shapes: Iterable[Shape]) -> Reader[list[Shape]]:
    """Those of `shapes` that may begin at the cursor."""
    initial, found = (yield from cursor.peek()), []
    for shape in shapes:
        if shape.trigger[:1] in ("", initial) and (yield from cursor.sees(shape.trigger)):
            found.append(shape)
    return found


def first_call(
    source: Source,
    shapes: list[Shape],
    emit: Emit,
    origin: int | None = None,
    *,
    peeks: bool = False,
) -> Reader[tuple[CallReader, Failure | None]]:
    """Read in the first shape that fits as far as an argument, or else in the one that fits best.

    The call is said to begin at `origin`, if a message's header came before it.
    """
    start, tried = source.cursor.tell(), []
    for shape in shapes:
        source.cursor.seek(start)
        reader = CallReader(source, shape, emit, peeks=peeks)
        failure = yield from reader.first(start if origin is None else origin)
        if failure is None or failure.call.announced:
            return reader, failure
        tried.append((reader, failure))
    reader, failure = max(
        tried, key=lambda each: (each[1].call.name in source.tools, each[1].offset)
    )
    source.cursor.seek(failure.offset)
    return reader, failure


def peek_call(source: Source) -> Reader[Call | None]:
    """The whole marked call that comes next, if one does. Consumes nothing."""
    cursor, start, events = source.cursor, source.cursor.tell(), list[Event]()
    yield from cursor.spaces()
    if shapes := (yield from shapes_here(cursor, source.grammar.marked)):
        yield from first_call(source, shapes, events.append, peeks=True)
    cursor.seek(start)
    return next((event for event in events if isinstance(event, Call)), None)
