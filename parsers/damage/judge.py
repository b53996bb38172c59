"""Tries each shape at a place where calls may begin, and decides what the text there is.

Each function returns False if it is no call. The cursor is then left after the text that was tried,
so that a flood of openers is not read again and again.
"""

from collections.abc import Callable, Sequence

from parsers.arguments.partial import Draft
from parsers.damage.closers import skip_strays
from parsers.damage.extent import Wreck
from parsers.damage.shapes import Shape
from parsers.events import Event, Malformed
from parsers.pattern import follows
from parsers.read.calls import CallReader
from parsers.read.cursor import Cursor, Reader, discard, markers
from parsers.read.grammar import is_markup
from parsers.read.state import Run
from parsers.source import Source

Emit = Callable[[Event], object]

_SURE_CALLS = 3  # so many in a row are no prose, and the rest of a loop need not be waited for
_CODE_ENDINGS = ("}", "]", ")", "```", "~~~")


def marked_calls(source: Source, emit: Emit, origin: int | None = None) -> Reader[bool]:
    """Calls after a marker. The first is said to begin at `origin`, if a header came before it."""
    cursor = source.cursor
    start = cursor.tell()
    shapes = yield from _plausible(cursor, source.grammar.marked)
    failures: list[tuple[Wreck, CallReader]] = []
    for shape in shapes:
        cursor.seek(start)
        reader = CallReader(source, shape, emit)
        wreck = yield from reader.first(start if origin is None else origin)
        if wreck is None or wreck.draft.announced:
            yield from _finish_run(source, reader, wreck, emit)
            return True
        failures.append((wreck, reader))
    if not failures:
        return False
    wreck, reader = max(failures, key=lambda failure: (failure[0].is_named, failure[0].offset))
    if (yield from _is_meant(source, wreck, start, shapes)):
        yield from _finish_run(source, reader, wreck, emit)
        return True
    cursor.seek(wreck.offset)
    return False


def _is_meant(source: Source, wreck: Wreck, start: int, shapes: Sequence[Shape]) -> Reader[bool]:
    """Whether text that failed before its first argument set out to be a call."""
    cursor, shape = source.cursor, wreck.shape
    cursor.seek(wreck.offset)
    if (yield from cursor.at_cut()):
        return True
    if not is_markup(shape.trigger):  # a word such as `Action:` proves nothing by itself
        return wreck.draft.begun or wreck.is_named
    if (yield from wreck.is_talk(start)):
        return False
    if wreck.draft.begun or wreck.is_named:
        yield from wreck.find_name()
        return True
    return (yield from _opener_is_meant(source, wreck, start, shapes))


def _opener_is_meant(
    source: Source, wreck: Wreck, start: int, shapes: Sequence[Shape]
) -> Reader[bool]:
    """Whether an opener after which nothing could be read set out to be a call."""
    cursor, shape = source.cursor, wreck.shape
    cursor.seek(start)
    opened = []
    for other in shapes:
        if other.opener and (yield from follows(cursor, other.opener)):
            opened.append(other)
    if not opened:
        return (yield from _names_a_tool_after_trigger(cursor, wreck))
    if (yield from wreck.find_name()):
        return True
    is_models_choice = start >= source.reply_at or source.forced
    is_idle = shape.trigger in source.grammar.idle_openers
    is_own = any(other.trusted for other in opened)
    return is_own and is_models_choice and not (is_idle or source.in_reasoning)


def _names_a_tool_after_trigger(cursor: Cursor, wreck: Wreck) -> Reader[bool]:
    """For a shape with no opener of its own, whose trigger may only begin a longer word."""
    shape = wreck.shape
    cursor.advance(len(shape.trigger))
    is_longer_word = shape.trigger[-1].isalpha() and (yield from cursor.peek()).isalpha()
    if shape.opener or is_longer_word:
        return False
    return (yield from wreck.find_name())


def _finish_run(
    source: Source, reader: CallReader, wreck: Wreck | None, emit: Emit
) -> Reader[None]:
    """Report `wreck`, and read on: a damaged call does not harm the ones after it."""
    if wreck is None:
        wreck = yield from reader.rest()
    while wreck:
        yield from wreck.find_name()
        malformed = yield from wreck.read()
        if source.cursor.tell() <= wreck.draft.start:  # nothing was left of the run
            break
        if malformed:
            emit(malformed)
        if wreck.closed_section or not malformed:
            break
        wreck = yield from reader.rest()
    yield from skip_strays(source)


def bare_calls(source: Source, *, whole_reply: bool) -> Reader[bool]:
    """Calls with no marker, which count only where they cannot be prose."""
    cursor = source.cursor
    start = furthest = cursor.tell()
    sure = 1 if source.forced and whole_reply else _SURE_CALLS
    for shape in (yield from _plausible(cursor, source.grammar.bare)):
        run = Run(source.output.emit, sure)
        reader = CallReader(source, shape, run.add)
        wreck = yield from reader.first(start)
        if wreck is None:
            wreck = yield from reader.rest()
        if wreck is None and (run.released or (yield from _ends_like_calls(source))):
            run.release()
            return True
        if wreck and (
            yield from _broken_bare_calls(source, reader, wreck, run, start, whole_reply)
        ):
            return True
        furthest = max(furthest, cursor.tell())
        cursor.seek(start)
    cursor.seek(furthest)
    return False


def _ends_like_calls(source: Source) -> Reader[bool]:
    """Whether the turn ends here, or the format's closers show that only an opener was missing."""
    cursor = source.cursor
    has_closer = cursor.behind(cursor.tell(), 64).endswith(source.grammar.closers)
    has_closer |= yield from skip_strays(source)
    if (yield from source.at_end()):
        return True
    return has_closer and (yield from source.call_follows())


def _broken_bare_calls(
    source: Source, reader: CallReader, wreck: Wreck, run: Run, start: int, whole_reply: bool
) -> Reader[bool]:
    """Whether a run that broke off was meant as calls. If so, what is whole of it goes out."""
    cursor, draft = source.cursor, wreck.draft
    if draft.announced and (run.released or whole_reply):
        if run.released or (yield from _ends_like_code(source, draft.start)):
            run.release()
            yield from _finish_run(source, reader, wreck, run.add)
            return True
    elif run.released and not (yield from cursor.at_cut()):
        cursor.seek(draft.start)
        return True
    if not (yield from _is_unfinished(cursor, reader, draft, whole_reply)):
        return False
    _report_unfinished(source, reader, wreck, run, start)
    return True


def _is_unfinished(
    cursor: Cursor, reader: CallReader, draft: Draft, whole_reply: bool
) -> Reader[bool]:
    """Whether the turn ends in the middle of calls that had begun."""
    has_begun = reader.count or (draft.name and draft.has_arguments)
    if not has_begun or not (yield from cursor.at_end()):
        return False
    ends_like_prose = draft.announced and whole_reply and not cursor.cut
    return not ends_like_prose


def _report_unfinished(
    source: Source, reader: CallReader, wreck: Wreck, run: Run, start: int
) -> None:
    cursor, draft = source.cursor, wreck.draft
    # With no marker and no closing bracket, nothing shows that a list was one of calls.
    is_list = bool(reader.shape.section.close)
    is_certain = run.released or (not is_list and (cursor.cut or draft.announced))
    if is_certain or not reader.count:
        run.release()
        run.add(draft.fail(cursor.slice(draft.start, cursor.tell()), wreck.reason, cut=cursor.cut))
    else:
        text = cursor.slice(start, cursor.tell())
        reason = "the list of calls is never closed"
        source.output.emit(Malformed(text, start=start, cut=cursor.cut, reason=reason))


def _ends_like_code(source: Source, start: int) -> Reader[bool]:
    """Move to the end of the turn, and say whether it ends as a call would."""
    cursor = source.cursor
    yield from cursor.scan(markers(*source.ends, *cursor.stops), discard)
    text = cursor.slice(start, cursor.tell()).rstrip()
    return not cursor.cut and text.endswith((*_CODE_ENDINGS, *source.grammar.closers))


def _plausible(cursor: Cursor, shapes: Sequence[Shape]) -> Reader[list[Shape]]:
    initial = yield from cursor.peek()
    found = []
    for shape in shapes:
        if shape.trigger[:1] in ("", initial) and (yield from cursor.sees(shape.trigger)):
            found.append(shape)
    return found
