"""The one place that decides what the model meant.

| The text | The verdict |
|---|---|
| A call that Markdown quotes | An example: text |
| A call in one of the format's shapes, with its opener, anywhere else | `Call` |
| A call with no opener, in another format or in a wrapper | `Call`, if the answer holds no more |
| An opener, the start of a call, and then something unreadable | `DamagedCall` |
| An opener, and then words | A mention: text |
| The template's header for a turn, or its opener for a result after a call | The reply's end |

The evidence is structure alone: markers, brackets, the offered names and the layout of lines.
A missed call costs the user one turn and an invented one can cost their files, so doubt means text.
"""

import re
import sys
from collections.abc import Iterable
from dataclasses import replace

from parsers.arguments.partial import PartialCall
from parsers.damage import extent
from parsers.damage.closers import skip_scraps
from parsers.damage.names import names_in
from parsers.damage.shapes import CALL_WORD, Shape
from parsers.events import Call, DamagedCall, Event, Fragment
from parsers.pattern import HOLE, MARKER, follows, is_markup, skip, take_tag
from parsers.read.calls import CallReader, Failure
from parsers.read.cursor import Reader, discard, markers
from parsers.read.grammar import foreign_grammar
from parsers.read.state import Emit, Source
from parsers.schema import Schema

_SKETCH = 256  # characters of arguments, beyond which a call in a sentence is no mere sketch
_PARAGRAPH = 1024  # how far to look for the end of a sketch or an example
_HEADER = 200
_SURE_CALLS = 3  # so many in a row are no prose, and the rest of a loop need not be waited for
_MOST_WRAPPERS = 3
_FENCES = ("```", "~~~")
_REST_OF_FENCE = re.compile(r"[`~\w]*")
_CODE_ENDINGS = ("}", "]", ")", ">", *_FENCES)
# What a header may hold besides a name: tags, or what is left of them, keys, numbers and signs.
_HEADER_SCRAPS = re.compile(
    r"""<[^<>\s]*|[^<>\n]{0,40}>|\[\w*|\w*\]|\w+["']?[:=]|```\w*|functions|\d+|"\w+["']|[\W_]"""
)
_ARGUMENTS_BEGIN = re.compile(r"[<{]|(?<!\s)\(")
_NAME_IN_JSON = re.compile(r"""name["']?\s*:\s*["']?([\w.:/-]+)""")


class HeldEvents:
    """The events of what may yet be text. They flow after so many `calls` or `chars` in one."""

    def __init__(self, emit: Emit, calls: int = sys.maxsize, chars: int = sys.maxsize) -> None:
        self.released = False
        self._emit = emit
        self._calls = calls
        self._chars = chars
        self._held: list[Event] = []

    def add(self, event: Event) -> None:
        if self.released:
            self._emit(event)
            return
        self._held.append(event)
        if isinstance(event, Call):
            self._calls -= 1
        elif isinstance(event, Fragment):
            self._chars -= len(event.text)
        if self._calls <= 0 or self._chars <= 0:
            self.release()

    @property
    def has_cut(self) -> bool:
        return any(isinstance(event, DamagedCall) and event.cut for event in self._held)

    def forget(self) -> None:
        self._held.clear()

    def release(self) -> None:
        self.released = True
        for event in self._held:
            self._emit(event)
        self._held.clear()


class Judge:
    """Each public method returns True if it has read calls, and has emitted them.

    Otherwise whatever it has consumed is text. The source's `markdown` has reached the cursor.
    """

    def __init__(self, source: Source, emit: Emit | None = None) -> None:
        self._source = source
        self._cursor = source.cursor
        self._markdown = source.markdown
        self._emit = emit or source.output.emit

    def marked_calls(self, origin: int | None = None) -> Reader[bool]:
        """Calls after an opener. The first begins at `origin`, if a header came before it."""
        cursor, start = self._cursor, self._cursor.tell()
        shapes = yield from self._plausible(self._source.grammar.marked)
        if not shapes or (yield from self._skip_example(shapes)):
            return False
        held = HeldEvents(self._emit, calls=1, chars=_SKETCH)
        emit = self._emit if self._markdown.starts_line else held.add
        reader, failure = yield from self._first_call(shapes, emit, origin)
        has_flowed = held.released or self._markdown.starts_line
        is_in_doubt = failure and not (failure.call.announced and has_flowed)
        if failure and is_in_doubt and not (yield from self._was_begun(failure, start)):
            cursor.seek(failure.offset)
            cursor.go_back(start)
            return False
        held.release()
        yield from self._read_on(reader, failure, emit)
        return True

    def whole_answer(self) -> Reader[bool]:
        """Calls in any known format or wrapper, which count if nothing else is in the answer."""
        cursor, source, start = self._cursor, self._source, self._cursor.tell()
        if not source.grammar.shapes or (yield from source.call_follows()):
            return False
        yield from cursor.spaces()
        if (yield from self._bare_calls(source.grammar.bare, 1 if source.forced else _SURE_CALLS)):
            return True
        if (yield from self._wrapped_calls()):
            return True
        cursor.go_back(start)
        source.say(start)
        return False

    def last_calls(self) -> Reader[bool]:
        """Calls with no opener after text, in a format that has them. They have to end the turn."""
        shapes = yield from self._plausible(self._source.grammar.bare)
        if not shapes or (yield from self._skip_example(shapes)):
            return False
        return (yield from self._bare_calls(shapes, _SURE_CALLS))

    def ends_turn(self) -> Reader[bool]:
        """Whether a marker at the cursor ends the reply. If it is text, it is consumed."""
        cursor, source, start = self._cursor, self._source, self._cursor.tell()
        results = source.grammar.result_openers if source.output.called else ()
        marker = yield from cursor.take(*cursor.stops, *results)
        if not marker:
            return False
        is_stop = marker in source.grammar.format.stops
        is_in_place = not (yield from self._markdown.quotes()) and (
            yield from self._stands_as_boundary(marker)
        )
        if not is_in_place and not (is_stop and (yield from cursor.at_input_end())):
            return False
        if not is_stop or (is_in_place and (yield from cursor.peek())):
            source.output.remarks["made_up_turn_cut"] = f"the model went on past {marker.strip()}"
        cursor.seek(start)
        return True

    def _stands_as_boundary(self, marker: str) -> Reader[bool]:
        """Whether a marker stands as a template would write it, and not as a word."""
        source, markdown = self._source, self._markdown
        is_after_call = source.output.called and not source.output.in_prose
        if is_after_call or not MARKER.fullmatch(marker):
            return True
        if markdown.follows_a_space:
            return False
        if marker in source.grammar.format.turn_headers:
            return True
        rest = yield from self._cursor.line(_HEADER)
        if marker in source.grammar.format.stops:
            is_last = not rest.strip() or bool(MARKER.match(rest.lstrip()))
            return is_last or markdown.follows_a_sentence
        return markdown.starts_line and not rest.startswith(" ")

    # Reading

    def _plausible(self, shapes: Iterable[Shape]) -> Reader[list[Shape]]:
        cursor, found = self._cursor, []
        initial = yield from cursor.peek()
        for shape in shapes:
            if shape.trigger[:1] in ("", initial) and (yield from cursor.sees(shape.trigger)):
                found.append(shape)
        return found

    def _first_call(
        self, shapes: list[Shape], emit: Emit, origin: int | None = None
    ) -> Reader[tuple[CallReader, Failure | None]]:
        """In the first shape that fits as far as an argument, or else in the one that fits best."""
        cursor, source, start = self._cursor, self._source, self._cursor.tell()
        tried = []
        for shape in shapes:
            cursor.seek(start)
            reader = CallReader(source, shape, emit, self._is_false_start)
            failure = yield from reader.first(start if origin is None else origin)
            if failure is None or failure.call.announced:
                return reader, failure
            tried.append((reader, failure))
        return max(tried, key=lambda each: (each[1].call.name in source.tools, each[1].offset))

    def _read_on(self, reader: CallReader, failure: Failure | None, emit: Emit) -> Reader[None]:
        """The rest of a run. A damaged call does not harm the ones after it."""
        while failure or not reader.is_over:
            if failure:
                damaged = yield from self.damaged_call(failure)
                if failure.call.announced or not damaged.abandoned:
                    emit(damaged)
                is_stuck = self._cursor.tell() <= failure.call.start
                close = reader.shape.section.close.strip()[-2:]
                reader.is_over = is_stuck or bool(close and damaged.text.endswith(close))
            failure = yield from reader.next()
        yield from skip_scraps(self._source)

    def _next_call(self) -> Reader[Call | None]:
        """The whole call that comes next, if one does. Consumes nothing."""
        cursor, start = self._cursor, self._cursor.tell()
        yield from cursor.spaces()
        at, events = cursor.tell(), list[Event]()
        for shape in (yield from self._plausible(self._source.grammar.marked)):
            cursor.seek(at)
            failure = yield from CallReader(self._source, shape, events.append).first(at)
            if failure is None or failure.call.announced:
                break
        cursor.seek(start)
        return next((event for event in events if isinstance(event, Call)), None)

    def _is_false_start(self, call: PartialCall) -> Reader[bool]:
        following = yield from self._next_call()
        return following is not None and call.has_arguments and call.is_begun_again_by(following)

    # Examples and mentions

    def _skip_example(self, shapes: list[Shape]) -> Reader[bool]:
        """Consume a call that Markdown quotes, for its later lines may not look quoted."""
        cursor, markdown, start = self._cursor, self._markdown, self._cursor.tell()
        if not markdown.may_be_quoted:
            return False
        if markdown.in_fence:
            if (yield from self._source.call_follows()):
                self._source.output.remarks["example"] = "a call in a code fence stayed text"
            return True
        reader, failure = yield from self._first_call(shapes, discard)
        end = cursor.tell()
        while not (failure or reader.is_over or (yield from self._paragraph_ends())):
            failure = yield from reader.next()
            end = end if failure else cursor.tell()
        if not reader.count:
            if not cursor.go_back(start):
                return True
            size = yield from self._size_in_paragraph(reader.shape)
            end = start + (size or len(reader.shape.trigger))
        cursor.seek(end)
        if not (yield from markdown.quotes()):
            cursor.seek(start)
            return False
        if reader.count:
            self._source.output.remarks["example"] = "a call that the answer quotes stayed text"
        return True

    def _paragraph_ends(self) -> Reader[bool]:
        start = self._cursor.tell()
        gap = yield from self._cursor.spaces()
        self._cursor.seek(start)
        return gap.count("\n") > 1

    def _size_in_paragraph(self, shape: Shape, name: str = "") -> Reader[int | None]:
        """The length of the unreadable call at the cursor, if it is closed nearby."""
        text = yield from self._cursor.preview(markers("\n\n", *self._source.ends), _PARAGRAPH)
        return extent.section_end(text, shape) or extent.call_end(text, shape, name)

    def _was_begun(self, failure: Failure, start: int) -> Reader[bool]:
        """Whether the model plainly began a call at `start`, and did not just speak of one."""
        cursor, source, call = self._cursor, self._source, failure.call
        is_first = not source.output.in_prose
        cursor.seek(failure.offset)
        if source.forced and is_first:
            return True
        if (yield from cursor.at_cut()):
            return call.begun or bool(call.name) or not self._markdown.follows_a_space
        is_unfinished = yield from source.at_end()
        if not (call.announced or (yield from self._header_begins_a_call(failure, start))):
            return False
        cursor.seek(start)
        size = yield from self._size_in_paragraph(failure.shape, call.name)
        is_named = call.name in source.tools
        if size is None:
            has_substance = call.has_arguments or (is_named and not is_unfinished)
            return self._markdown.starts_line or has_substance
        cursor.advance(size)
        yield from skip_scraps(source, failure.shape.section.close)
        rest = yield from cursor.line(_HEADER)
        sentence_goes_on = not _is_scraps(rest) if is_first else bool(rest.strip())
        if sentence_goes_on and not (yield from self._markup_follows(failure.shape)):
            return False
        # After prose, a closed call that names no tool shows the format's outline.
        return is_named or is_first or call.announced

    def _markup_follows(self, shape: Shape) -> Reader[bool]:
        if (yield from self._source.at_end()) or (yield from self._source.call_follows()):
            return True
        return (yield from self._cursor.comes(shape.separator.strip(), shape.section.close.strip()))

    def _header_begins_a_call(self, failure: Failure, start: int) -> Reader[bool]:
        """Whether an offered name, or the format's next marker or key, follows the opener."""
        cursor, source, shape, call = self._cursor, self._source, failure.shape, failure.call
        if not is_markup(shape.trigger) and not (call.begun or call.name in source.tools):
            return False  # a word such as `Action:` proves nothing by itself
        cursor.seek(start)
        lead = HOLE.split(shape.section.open + shape.heads[0])[0].strip()
        has_next_marker = lead not in (shape.opener, shape.trigger) and (
            yield from follows(cursor, lead)
        )
        if not ((yield from self._find_name(failure)) or call.begun or has_next_marker):
            return False
        cursor.seek(failure.offset)
        return call.begun or _is_scraps((yield from self._rest_of_header(call.name)))

    def _rest_of_header(self, name: str) -> Reader[str]:
        """From the cursor to where the arguments would begin, less the name and the tool's keys."""
        source = self._source
        until = markers("\n\n", *source.grammar.closers, *source.ends, *self._cursor.stops)
        text = yield from self._cursor.preview(until, _HEADER)
        before, _, after = text.partition(name) if name and name in text else ("", "", text)
        after = _ARGUMENTS_BEGIN.split(after, maxsplit=1)[0]
        for key in sorted(Schema.of(source.tools.get(name)).keys(), key=len, reverse=True):
            after = after.removeprefix(key)
        return f"{before} {after}"

    def _find_name(self, failure: Failure) -> Reader[bool]:
        """Name the call after the first offered tool in its header, if only markup precedes."""
        cursor, source, call = self._cursor, self._source, failure.call
        if call.name in source.tools or call.announced:
            return call.name in source.tools
        cursor.seek(call.start)
        text = yield from cursor.preview(markers("\n\n", *source.grammar.closers), _HEADER)
        words = source.grammar.header_words
        found = [name for name in source.names if name in text and name not in words]
        name = min(found, key=text.find, default="")
        before, _, after = text.partition(name or "\0")
        keys = Schema.of(source.tools.get(name)).keys()
        is_whole = not re.match(r"[\w.-]*[^\W\d]", after, re.ASCII) or after.startswith((*keys,))
        in_json = _NAME_IN_JSON.search(text) if call.begun else None
        if in_json:
            name = in_json[1]
        elif not is_whole or not _is_scraps(before, words) or re.search(r"\{.*\{", before[:-12]):
            return False
        if name in source.tools:
            call.name, call.has_own_header = name, False
        return name in source.tools

    # Calls with no opener of the format's

    def _bare_calls(self, shapes: Iterable[Shape], sure: int) -> Reader[bool]:
        cursor, start = self._cursor, self._cursor.tell()
        held = yield from self._held_run(shapes, self._emit, sure)
        if held and (held.released or (yield from self._ends_like_calls())):
            held.release()
            return True
        cursor.go_back(start)
        return False

    def _ends_like_calls(self) -> Reader[bool]:
        """Whether the turn ends here, or the closers show that only an opener was missing."""
        cursor, source = self._cursor, self._source
        has_closer = cursor.behind(cursor.tell(), _HEADER).endswith(source.grammar.closers)
        return (yield from source.at_end()) or (has_closer and (yield from source.call_follows()))

    def _held_run(
        self, shapes: Iterable[Shape], emit: Emit, sure: int = sys.maxsize
    ) -> Reader[HeldEvents | None]:
        """The calls at the cursor, in the first of `shapes` that fits."""
        start = self._cursor.tell()
        for shape in (yield from self._plausible(shapes)):
            held = HeldEvents(emit, sure)
            if (yield from self._run_in(shape, held)):
                return held
            if not self._cursor.go_back(start):
                break
        return None

    def _run_in(self, shape: Shape, held: HeldEvents) -> Reader[bool]:
        """Read calls to offered tools into `held`. False if the text is something else."""
        cursor, start = self._cursor, self._cursor.tell()
        reader, failure = yield from self._first_call([shape], held.add)
        while not (failure or reader.is_over):
            failure = yield from reader.next()
        if failure:
            cursor.seek(failure.offset)
            has_begun = reader.count or (failure.call.name and failure.call.has_arguments)
            is_cut = has_begun and (yield from cursor.at_cut())
            if is_cut and reader.count and reader.shape.section.close and not held.released:
                # With no marker and no closing bracket, nothing shows that a list was one of calls.
                held.forget()
                held.add(DamagedCall(cursor.slice(start, cursor.tell()), start=start, cut=True))
                return True
            if not (is_cut or failure.call.announced):
                cursor.seek(failure.call.start if held.released else failure.offset)
                return held.released
        yield from self._read_on(reader, failure, held.add)
        if not failure or held.released or cursor.cut or cursor.tell() <= failure.offset:
            return bool(reader.count or failure)
        return cursor.behind(cursor.tell(), _HEADER).rstrip().endswith(_CODE_ENDINGS)

    def _wrapped_calls(self) -> Reader[bool]:
        """Runs of calls up to the turn's end, each in another format, a fence or a tag."""
        cursor, source = self._cursor, self._source
        held = HeldEvents(self._emit)
        while (wrappers := (yield from self._wrapped_run(held))) is not None:
            is_open = False
            for wrapper in reversed(wrappers):
                is_open = not (yield from self._close_wrapper(wrapper))
            if (yield from (cursor.at_end() if is_open else source.at_end())):
                if is_open and cursor.cut and not held.has_cut:  # prose may have been to come
                    return False
                held.release()
                return True
            yield from cursor.spaces()
        return False

    def _wrapped_run(self, held: HeldEvents) -> Reader[list[str] | None]:
        """Read one run, and return the wrappers that were opened before it."""
        cursor, source, wrappers = self._cursor, self._source, list[str]()
        foreign = replace(source, grammar=foreign_grammar())
        while len(wrappers) <= _MOST_WRAPPERS:
            start = cursor.tell()
            readings = [(self, source.grammar.wrapped)] if wrappers else []
            if (yield from cursor.peek()) in foreign.grammar.initials:
                readings.append((Judge(foreign), foreign.grammar.shapes))
            for judge, shapes in readings:
                if run := (yield from judge._held_run(shapes, held.add)):
                    run.release()
                    return wrappers
                cursor.seek(start)
            if not (wrapper := (yield from self._open_wrapper())):
                break
            wrappers.append(wrapper)
        return None

    def _open_wrapper(self) -> Reader[str]:
        cursor = self._cursor
        if wrapper := (yield from cursor.take(*_FENCES)):
            yield from cursor.run(_REST_OF_FENCE, _HEADER)
        elif not CALL_WORD.search(wrapper := (yield from take_tag(cursor))):
            return ""
        yield from cursor.spaces()
        return wrapper

    def _close_wrapper(self, wrapper: str) -> Reader[bool]:
        cursor = self._cursor
        if wrapper not in _FENCES:
            yield from skip_scraps(self._source, awaited="</>")
            return True
        if (yield from cursor.comes(*self._source.ends)):  # of a message, inside the fence
            yield from cursor.spaces()
            yield from cursor.take(*self._source.ends)
        if not (yield from cursor.comes(wrapper)):
            return False
        yield from cursor.spaces()
        yield from cursor.run(re.compile(f"{wrapper[0]}*"))
        return True

    # Damage

    def damaged_call(self, failure: Failure) -> Reader[DamagedCall]:
        """Move past a call that cannot be read, and say all that is known of it."""
        cursor, source, call = self._cursor, self._source, failure.call
        yield from self._find_name(failure)
        if failure.shape.heads != source.grammar.shapes[0].heads and not call.has_arguments:
            call.has_own_header = False  # a variant's header may be the start of the usual one
        cursor.seek(failure.offset)
        if (yield from cursor.at_cut()):
            return call.fail(cursor.slice(call.start, cursor.tell()), failure.reason, cut=True)
        if (yield from source.at_end()) or (yield from cursor.comes(*source.grammar.closers)):
            call.confirm_last()
        text = yield from self._rest_of_reply(failure)
        size, following = yield from self._extent(failure, text)
        is_cut = cursor.cut and size is None
        cursor.seek(call.start + len(text))
        if size is not None and cursor.go_back(call.start + size) and not following:
            for closer in (failure.shape.close, failure.shape.section.close):
                yield from skip_scraps(source, awaited=failure.shape.section.close)
                yield from skip(cursor, closer)
        text = cursor.slice(call.start, cursor.tell()).rstrip()
        others = list(names_in(text, source.names))
        if call.name in others:
            others.remove(call.name)
        return replace(
            call.fail(text, failure.reason or "its markup cannot be read", cut=is_cut),
            abandoned=following is not None and call.is_begun_again_by(following),
            other_names=tuple(others),
        )

    def _rest_of_reply(self, failure: Failure) -> Reader[str]:
        """From the call's start. A draft in the reasoning ends with the reasoning."""
        cursor, source, start = self._cursor, self._source, failure.call.start
        cursor.seek(start)
        source.output.in_call = not source.in_reasoning
        yield from cursor.scan(markers(*source.ends if source.in_reasoning else ()), discard)
        source.output.in_call = False
        text = cursor.slice(start, cursor.tell()).rstrip()
        for stop in cursor.stops:
            text = text.removesuffix(stop)
        return text

    def _extent(self, failure: Failure, text: str) -> Reader[tuple[int | None, Call | None]]:
        """The call's length in `text`, if it ends, and the whole call that it broke off for."""
        shape, call = failure.shape, failure.call
        read = failure.offset - call.start
        size = extent.call_end(text, shape, call.name)
        if size is not None and read >= len(text) and call.open_string is not None:
            # A value is still open at the reply's end, so a call after `size` may be in it.
            return (None if any(names_in(text[size:], self._source.names)) else size), None
        if size is not None and size > read:
            return size, None
        for trigger in self._source.grammar.triggers:
            at = text.find(trigger, max(read - len(trigger) + 1, 1), read + _HEADER // 2)
            is_alone = len(list(names_in(text[:at], self._source.names))) <= 1
            if at > 0 and is_alone and (size is None or not text[size:at].strip()):
                self._cursor.seek(call.start + at)
                if following := (yield from self._next_call()):
                    return at, following
        return size or extent.section_end(text, shape), None


def _is_scraps(text: str, words: Iterable[str] = ()) -> bool:
    """Whether `text` holds nothing but markup and `words`."""
    return set(_HEADER_SCRAPS.sub(" ", text).split()) <= set(words)
