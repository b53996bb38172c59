"""A call that cannot be read: where it ends, and what is known of it.

Its quotes cannot be trusted, so only nesting is: openers and closers are counted, and the call ends
at the closer that matches its own opener. A call that one of its values quotes is then inside it.
A later closer that matches nothing shows that the earlier one was in a value too.

    <tool_call>{... "text": "Close with </tool_call>, as in <tool_call>{...}</tool_call>" ...}
    </tool_call>                        ^ matches           ^ balanced
    ^ matches nothing, so the call ends here

In doubt the extent is the longer one. That costs a completion, where the shorter could run a call
that was only quoted.
"""

import re
from collections.abc import Iterator, Sequence
from dataclasses import replace

from parsers.damage.closers import skip_scraps
from parsers.damage.names import is_scraps, name_in_header, names_in
from parsers.damage.shapes import Shape
from parsers.events import Call, DamagedCall, Emit, Text
from parsers.format import Envelope, Json, Literal, Span
from parsers.pattern import fill, is_markup, skip, trigger
from parsers.read.calls import CallReader, Failure, peek_call
from parsers.read.cursor import Reader, discard, markers
from parsers.read.state import Source

MAX_HEADER = 200

_MAX_STUMP = 100  # characters between the point of failure and an opener that begins anew
# What may follow the last closer of a call. After a closer that prose mentions, words do.
_AFTER_A_CALL = re.compile(r"[ \t\r]*(?:$|[\n<\[\]>`;]|,\s*(?:\{|[\w.-]+\())")


def read_on(
    source: Source, reader: CallReader, failure: Failure | None, emit: Emit
) -> Reader[None]:
    """The rest of a run of calls. A damaged call does not harm the ones after it."""
    section_close = reader.shape.section.close.strip()[-2:]
    while failure or not reader.is_over:
        if failure:
            damaged = yield from damaged_call(source, failure)
            is_begun = failure.call.begun or damaged.name or damaged.other_names or damaged.cut
            if reader.count and not is_begun:  # if it were asked for, the model would add a call
                if not is_scraps(damaged.text, source.grammar.header_words):
                    emit(Text(damaged.text))
            elif failure.call.announced or not damaged.abandoned:
                emit(damaged)
            ends_section = bool(section_close) and damaged.text.endswith(section_close)
            reader.is_over = ends_section or damaged.abandoned or not damaged.text
        failure = yield from reader.next()
    if (yield from source.cursor.peek()):
        yield from skip_scraps(source)


def damaged_call(source: Source, failure: Failure) -> Reader[DamagedCall]:
    """Move past the call."""
    cursor, shape, call = source.cursor, failure.shape, failure.call
    yield from find_name(source, failure)
    if shape.heads != source.grammar.shapes[0].heads and not call.has_arguments:
        call.has_own_header = False  # a variant's header may be the start of the usual one
    cursor.seek(failure.offset)
    if (yield from cursor.at_cut()):
        return call.fail(cursor.slice(call.start, cursor.tell()), failure.reason, cut=True)
    if (yield from source.at_end()) or (yield from cursor.comes(*source.grammar.closers)):
        call.confirm_last()
    rest = yield from rest_of_reply(source, call.start)
    size, following = yield from _size(source, failure, rest)
    cursor.seek(call.start + len(rest))
    if size is not None and cursor.go_back(call.start + size) and not following:
        for closer in (shape.close, shape.section.close):
            yield from skip_scraps(source, awaited=shape.section.close)
            yield from skip(cursor, closer)
    text = cursor.slice(call.start, cursor.tell()).rstrip()
    other_names = list(names_in(text, source.names))
    if call.name in other_names:
        other_names.remove(call.name)
    reason = failure.reason or "its markup cannot be read"
    return replace(
        call.fail(text, reason, cut=cursor.cut and size is None),
        abandoned=following is not None and call.is_begun_again_by(following),
        other_names=tuple(other_names),
    )


def find_name(source: Source, failure: Failure) -> Reader[bool]:
    """Look for an offered tool in a header that could not be read. True if the call has one."""
    cursor, grammar, call = source.cursor, source.grammar, failure.call
    if call.name not in source.tools and not call.announced:
        cursor.seek(call.start)
        until = markers("\n\n", (grammar.value or Span()).open, *grammar.closers)
        header = yield from cursor.preview(until, MAX_HEADER)
        if name := name_in_header(header, source.tools, grammar.header_words):
            call.name, call.has_own_header = name, False
    return call.name in source.tools


def rest_of_reply(source: Source, start: int) -> Reader[str]:
    """Consume the text from `start` on. For a draft, the end of the reasoning is the end."""
    cursor = source.cursor
    cursor.seek(start)
    source.output.in_call = not source.in_reasoning
    yield from cursor.scan(markers(*source.ends if source.in_reasoning else ()), discard)
    source.output.in_call = False
    text = cursor.slice(start, cursor.tell()).rstrip()
    for stop in cursor.stops:
        text = text.removesuffix(stop)
    return text


def _size(source: Source, failure: Failure, text: str) -> Reader[tuple[int | None, Call | None]]:
    """The call's length in `text`, if it ends, and the whole call that it broke off for."""
    shape, call = failure.shape, failure.call
    read = failure.offset - call.start
    size = _call_end(text, shape, call.name)
    if size is not None and read >= len(text) and call.open_string is not None:
        # A value is still open at the reply's end, so a call after `size` may be in it.
        return (None if any(names_in(text[size:], source.names)) else size), None
    for opener in source.grammar.triggers:
        at = text.find(opener, max(read - len(opener) + 1, 1), read + _MAX_STUMP)
        is_past_end = size is not None and read < size <= at
        if at > 0 and not is_past_end and _may_break_off(text, at, size, source.names):
            source.cursor.seek(call.start + at)
            if following := (yield from peek_call(source)):
                return at, following
    return size or _section_end(text, shape), None


def _may_break_off(text: str, at: int, size: int | None, names: Sequence[str]) -> bool:
    """Whether the opener `at` interrupts a call that would end at `size`, as no part of it."""
    if len(list(names_in(text[:at], names))) > 1:
        return False
    if size is None or size <= at:
        return not text[size or at : at].strip()
    # The brackets that would end it are the next call's.
    return text[size - 1] in "})" and not re.search(r"[{(]", text[:at])


def closed_at(text: str, shape: Shape, name: str) -> int | None:
    """The end of the calls with which `text` begins."""
    return _section_end(text, shape) or _call_end(text, shape, name)


def _call_end(text: str, shape: Shape, name: str) -> int | None:
    """The end of the call with which `text` begins, by its own markers or else its brackets."""
    ends = (_matching_end(text, pair) for pair in _call_pairs(shape, name))
    return next(filter(None, ends), None)


def _section_end(text: str, shape: Shape) -> int | None:
    closers = [piece.strip() for piece in shape.split(shape.section.close) if is_markup(piece)]
    return _matching_end(text, Span(trigger(shape.section.open), closers[-1])) if closers else None


def _call_pairs(shape: Shape, name: str) -> Iterator[Span]:
    for piece in reversed(shape.split(fill(shape.close, name=name))):
        if is_markup(piece):
            yield Span(shape.call_opener, piece.strip())
    if isinstance(shape.arguments, Literal):
        yield Span(shape.arguments.open.strip(), shape.arguments.close.strip())
    elif isinstance(shape.arguments, Json | Envelope):
        yield Span("{", "}")


def _matching_end(text: str, pair: Span) -> int | None:
    end, depth = None, 0
    for found in re.finditer("|".join(map(re.escape, filter(None, (pair.close, pair.open)))), text):
        if found.group() != pair.close:
            depth += 1
            continue
        is_first = end is None and depth <= 1
        if is_first or (depth == 0 and _AFTER_A_CALL.match(text, found.end())):
            end = found.end()
        depth = max(depth - 1, 0)
    return end
