"""The one place that decides what the model meant.

| The text | The verdict |
|---|---|
| A call that Markdown or a value quotes | An example: text |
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

from parsers.damage import extent
from parsers.damage.closers import skip_scraps
from parsers.damage.extent import MAX_HEADER
from parsers.damage.names import is_rest_of_header, is_scraps
from parsers.damage.shapes import CALL_WORD, Shape
from parsers.events import Call, DamagedCall, Emit, Event, Fragment
from parsers.pattern import HOLE, MARKER, NAMESPACE, follows, is_markup, skip, take_tag
from parsers.read.calls import CallReader, Failure, first_call, peek_call, shapes_here
from parsers.read.cursor import Reader, discard, markers
from parsers.read.grammar import foreign_grammar
from parsers.read.state import Source

_SKETCH = 256  # characters of arguments, beyond which a call in a sentence is no mere sketch
_PARAGRAPH = 1024  # how far to look for the end of a sketch or an example
_SURE_CALLS = 3  # so many in a row are no prose, and the rest of a loop need not be waited for
_MOST_WRAPPERS = 3
_FENCES = ("```", "~~~")
_REST_OF_FENCE = re.compile(r"[`~\w]*")
_ELLIPSES = ("...", "…")  # where a sketch leaves the arguments out
_CODE_ENDINGS = ("}", "]", ")", ">", *_FENCES)


class HeldEvents:
    """The events of what may yet be text. They flow after so many `calls` or `chars` in one."""

    def __init__(self, emit: Emit, calls: int = sys.maxsize, chars: int = sys.maxsize) -> None:
        self.events: list[Event] = []
        self.released = False
        self.has_cut = False
        self._emit = emit
        self._calls = calls
        self._chars = chars

    def add(self, event: Event) -> None:
        if self.released:
            self._emit(event)
            return
        self.events.append(event)
        self.has_cut |= isinstance(event, DamagedCall) and event.cut
        if isinstance(event, Call):
            self._calls -= 1
        elif isinstance(event, Fragment):
            self._chars -= len(event.text)
        if self._calls <= 0 or self._chars <= 0:
            self.release()

    def release(self) -> None:
        self.released = True
        for event in self.events:
            self._emit(event)
        self.events.clear()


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
        shapes = yield from shapes_here(cursor, self._source.grammar.marked)
        if not shapes or (yield from self._skip_example(shapes)):
            return False
        if self._markdown.open_values and (yield from self._skip_value()):
            return False
        held, starts_line = HeldEvents(self._emit, 1, _SKETCH), self._markdown.starts_line
        emit = self._emit if starts_line else held.add
        reader, failure = yield from first_call(self._source, shapes, emit, origin)
        has_flowed = held.released or (starts_line and failure and failure.call.announced)
        if failure and not has_flowed and not (yield from self._was_begun(failure, start)):
            cursor.seek(failure.offset)
            cursor.go_back(start)
            return False
        is_empty_section = not (failure or reader.count)
        if is_empty_section and not is_scraps((yield from cursor.line(MAX_HEADER))):
            return False
        held.release()
        yield from extent.read_on(self._source, reader, failure, emit)
        return True

    def whole_answer(self) -> Reader[bool]:
        """Calls in any known format or wrapper, which count if nothing else is in the answer."""
        cursor, source, start = self._cursor, self._source, self._cursor.tell()
        yield from cursor.spaces()
        if (yield from self._may_be_unmarked()):
            sure = 1 if source.forced else _SURE_CALLS
            if (yield from self._bare_calls(source.grammar.bare, sure)):
                return True
            if not source.output.called and (yield from self._wrapped_calls()):
                return True
        cursor.go_back(start)
        source.say(start)
        return False

    def last_calls(self) -> Reader[bool]:
        """Calls with no opener after text, in a format that has them. They have to end the turn."""
        shapes = yield from shapes_here(self._cursor, self._source.grammar.bare)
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
        is_last = marker in source.grammar.format.stops and (yield from cursor.at_input_end())
        if not is_last:
            if not (yield from self._is_boundary(marker)):
                return False
            source.output.remarks["made_up_turn_cut"] = f"the model went on past {marker.strip()}"
        cursor.seek(start)
        return True

    def _is_boundary(self, marker: str) -> Reader[bool]:
        """Whether a marker stands as a template would write it, and not as a word."""
        output, markdown = self._source.output, self._markdown
        is_header, is_stop = marker in self._source.grammar.headers, marker in self._cursor.stops
        # Templates set a header straight after the answer, though that may end in a block quote.
        is_glued = is_header and markdown.is_glued and not markdown.in_fence
        if (yield from (markdown.span_closes() if is_glued else markdown.quotes())):
            return False
        follows_a_call = output.called and not output.in_prose
        is_more_than_a_marker = is_stop and not MARKER.fullmatch(marker)
        if follows_a_call or is_more_than_a_marker:
            return True
        return (yield from self._line_shows_boundary(is_header=is_header, is_stop=is_stop))

    def _line_shows_boundary(self, *, is_header: bool, is_stop: bool) -> Reader[bool]:
        """For a lone marker in unquoted prose, which only its line can tell from a mention."""
        output, markdown = self._source.output, self._markdown
        rest = yield from self._cursor.line(MAX_HEADER)
        if markdown.follows_a_space:
            touches_a_word = rest[:1].isalnum()
            return is_header and touches_a_word and (yield from self._call_comes())
        opens_line = markdown.starts_line and not rest.startswith(" ")
        if opens_line and (is_header or output.called):
            return True
        closes_line = not rest.strip() or MARKER.match(rest.lstrip())
        if is_stop and closes_line:
            return True
        return is_header and (markdown.follows_a_sentence or (yield from self._call_comes()))

    def _call_comes(self) -> Reader[bool]:
        """Whether an opener and an offered name are still to come. Consumes nothing."""
        source, start = self._source, self._cursor.tell()
        if self._cursor.is_worn:
            return True
        rest = yield from extent.rest_of_reply(source, start)
        self._cursor.go_back(start)
        self._cursor.seek(start)
        has_opener = any(shape.trigger in rest for shape in source.grammar.shapes[:1])
        return has_opener and any(name in rest for name in source.names)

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
        reader, failure = yield from first_call(self._source, shapes, discard)
        end = cursor.tell()
        while not (failure or reader.is_over):
            if (yield from cursor.look(cursor.spaces())).count("\n") > 1:  # the paragraph ends
                break
            failure = yield from reader.next()
            end = end if failure else cursor.tell()
        if failure and not reader.count:
            if not cursor.go_back(start):
                return True
            text = markdown.within_span((yield from self._paragraph(start)))
            size = None
            if failure.call.begun or failure.call.has_arguments:
                size = extent.closed_at(text, reader.shape, failure.call.name)
            end = start + (size or max(len(text[: end - start]), len(reader.shape.trigger)))
        cursor.seek(end)
        if not (yield from markdown.quotes()):
            cursor.seek(start)
            return False
        if reader.count:
            self._source.output.remarks["example"] = "a call that the answer quotes stayed text"
        return True

    def _skip_value(self) -> Reader[bool]:
        """Consume the reply, if it closes a value that a call with an unreadable opener began."""
        cursor, start = self._cursor, self._cursor.tell()
        rest = yield from extent.rest_of_reply(self._source, start)
        if self._markdown.open_values_after(rest) and cursor.go_back(start):
            return False
        cursor.seek(start + len(rest))
        return True

    def _paragraph(self, start: int) -> Reader[str]:
        self._cursor.seek(start)
        return self._cursor.preview(markers("\n\n", *self._source.ends), _PARAGRAPH)

    def _was_begun(self, failure: Failure, start: int) -> Reader[bool]:
        """Whether the model plainly began a call at `start`, and did not just speak of one."""
        cursor, source, call = self._cursor, self._source, failure.call
        if source.forced and not source.output.in_prose:
            return True
        cursor.seek(failure.offset)
        if (yield from cursor.at_cut()):
            return call.begun or bool(call.name) or not self._markdown.follows_a_space
        if source.output.in_prose and (yield from self._is_elided(failure)):
            return False
        if not (call.begun or call.is_under_way or (yield from self._is_header(failure, start))):
            return False
        yield from extent.find_name(source, failure)
        return (yield from self._ends_as_a_call(failure, start))

    def _ends_as_a_call(self, failure: Failure, start: int) -> Reader[bool]:
        """Whether what began like a call at `start` also ends like one, closed or left open."""
        cursor, source, shape, call = self._cursor, self._source, failure.shape, failure.call
        if call.has_arguments and not cursor.is_worn:
            text = yield from extent.rest_of_reply(source, start)
            cursor.go_back(start)
        else:
            text = yield from self._paragraph(start)
        size = extent.closed_at(text, shape, call.name)
        if size is None:
            return (yield from self._is_left_open(failure, text))
        cursor.seek(start + size)
        # After prose, a closed call that names no tool is the format's outline.
        quotes_a_name = any(f'"{name}"' in text[:size] for name in source.names)
        is_named = call.announced or call.name in source.tools or quotes_a_name
        is_outline = source.output.in_prose and not is_named
        return not (is_outline or (yield from self._sentence_goes_on(shape)))

    def _is_elided(self, failure: Failure) -> Reader[bool]:
        """Whether reading failed at an ellipsis, as it does in a sketch."""
        read = self._cursor.behind(failure.offset, MAX_HEADER).rstrip()
        if read.endswith(_ELLIPSES) or failure.call.name.endswith(_ELLIPSES):
            return True
        return (yield from self._cursor.comes(*_ELLIPSES))

    def _is_header(self, failure: Failure, start: int) -> Reader[bool]:
        """Whether an offered name or the format's next marker follows the opener, and no prose."""
        source, shape = self._source, failure.shape
        if not is_markup(shape.trigger) and failure.call.name not in source.tools:
            return False  # a word such as `Action:` proves nothing by itself
        if failure.call.name in source.tools and not source.output.in_prose:
            text = (yield from self._paragraph(start)).rstrip()
            if text.endswith(source.grammar.closers) and text.count(shape.trigger) == 1:
                return True  # the answer holds no more than a header, something, and a closer
        self._cursor.seek(start + len(shape.trigger))
        if not self._markdown.starts_line and (yield from self._cursor.sees("\n")):
            following = yield from peek_call(source)
            if following and not following.repairs:  # it is a whole call without this opener
                return False
        self._cursor.seek(start)
        lead = HOLE.split(shape.section.open + shape.heads[0])[0].removesuffix(NAMESPACE).strip()
        has_next_marker = lead not in (shape.opener, shape.trigger)
        goes_on = has_next_marker and (yield from follows(self._cursor, lead))
        is_named = yield from extent.find_name(source, failure)
        return (is_named or goes_on) and (yield from self._only_markup_follows(failure))

    def _only_markup_follows(self, failure: Failure) -> Reader[bool]:
        cursor, source = self._cursor, self._source
        cursor.seek(failure.offset)
        until = markers("\n\n", *source.grammar.closers, *source.ends, *cursor.stops)
        text = yield from cursor.preview(until, MAX_HEADER)
        name = failure.call.name
        if name not in cursor.slice(failure.call.start, failure.offset):
            before, _, after = text.partition(name)
            text = after if is_scraps(before, source.grammar.header_words) else text
        for opener in source.grammar.triggers:  # at which the model may have begun again
            text = text.partition(opener)[0]
        return is_rest_of_header(text, source.tools.get(name))

    def _is_left_open(self, failure: Failure, text: str) -> Reader[bool]:
        """Whether `text`, which no closer ends, is a call. A sentence may show an opening."""
        call = failure.call
        self._cursor.seek(failure.offset)
        is_all = yield from self._source.at_end()
        if not (call.has_arguments or (yield from self._only_markup_follows(failure))):
            return False
        if self._markdown.starts_line or len(call.keys) > 1:  # that is more than an opening
            return True
        line = text.partition("\n")[0].rstrip()
        has_substance = call.has_arguments or (call.name in self._source.tools and not is_all)
        return has_substance and line.endswith((*'>]{}(",:', call.name or ">"))

    def _sentence_goes_on(self, shape: Shape) -> Reader[bool]:
        """Whether more than markup follows a closer on its line."""
        cursor, source = self._cursor, self._source
        yield from skip_scraps(source, shape.section.close)
        yield from skip(cursor, shape.section.close)
        rest = yield from cursor.line(MAX_HEADER)
        is_markup_alone = not rest.strip() or (self._markdown.starts_line and is_scraps(rest))
        return not (is_markup_alone or (yield from source.ends_call(shape)))

    # Calls with no opener of the format's

    def _may_be_unmarked(self) -> Reader[bool]:
        source, initial = self._source, (yield from self._cursor.peek())
        names = (*source.names, NAMESPACE) if "" in source.grammar.initials else ()
        is_word = initial.isalnum() and not any(
            name[0] in initial.lower() + initial.upper() for name in names
        )
        if is_word and initial not in source.grammar.initials | foreign_grammar().initials:
            return False  # as most answers are, at once
        is_other = (yield from source.call_follows()) or (yield from source.at_end())
        return bool(source.grammar.shapes) and not is_other

    def _bare_calls(self, shapes: Iterable[Shape], sure: int) -> Reader[bool]:
        cursor, source, start = self._cursor, self._source, self._cursor.tell()
        if held := (yield from self._unmarked_run(shapes, self._emit, sure)):
            # Before a marked call, the closers have to show that only an opener was missing.
            has_closer = cursor.behind(cursor.tell(), MAX_HEADER).endswith(source.grammar.closers)
            is_over = held.released or (yield from source.at_end())
            if is_over or (has_closer and (yield from source.call_follows())):
                held.release()
                return True
        cursor.go_back(start)
        return False

    def _unmarked_run(
        self, shapes: Iterable[Shape], emit: Emit, sure: int = sys.maxsize
    ) -> Reader[HeldEvents | None]:
        """The calls to offered tools at the cursor, in the first of `shapes` that fits."""
        start = self._cursor.tell()
        for shape in (yield from shapes_here(self._cursor, shapes)):
            held = HeldEvents(emit, sure)
            reader, failure = yield from first_call(self._source, [shape], held.add)
            while not (failure or reader.is_over):
                failure = yield from reader.next()
            if failure and (yield from self._is_damaged_run(reader, failure, held, start)):
                return held
            if reader.count and not failure:
                yield from extent.read_on(self._source, reader, None, held.add)
                return held
            if not self._cursor.go_back(start):
                break
        return None

    def _is_damaged_run(
        self, reader: CallReader, failure: Failure, held: HeldEvents, start: int
    ) -> Reader[bool]:
        """Whether a run with no opener, which broke off at `failure`, is one of calls."""
        cursor, call = self._cursor, failure.call
        cursor.seek(failure.offset)
        is_sure = self._source.forced or held.released
        if call.is_data and not is_sure:
            return False
        has_a_call = reader.count or call.is_under_way
        is_cut = has_a_call and (yield from cursor.at_cut())
        is_open_list = reader.count and reader.shape.section.close
        if is_cut and is_open_list and not held.released:
            # With no marker and no closing bracket, nothing shows that a list was one of calls.
            held.events.clear()
            held.add(DamagedCall(cursor.slice(start, cursor.tell()), start=start, cut=True))
            return True
        if not (is_cut or call.is_under_way):
            cursor.seek(call.start if held.released else failure.offset)
            return held.released
        yield from extent.read_on(self._source, reader, failure, held.add)
        return held.released or self._ends_as_code(failure)

    def _ends_as_code(self, failure: Failure) -> bool:
        """False if what was read past `failure` ends as prose does."""
        cursor = self._cursor
        if cursor.cut or cursor.tell() <= failure.offset:
            return True
        return cursor.behind(cursor.tell(), MAX_HEADER).rstrip().endswith(_CODE_ENDINGS)

    def _wrapped_calls(self) -> Reader[bool]:
        """Runs of calls up to the turn's end, each in another format, a fence or a tag."""
        cursor, source, wrappers = self._cursor, self._source, list[str]()
        foreign = Judge(replace(source, grammar=foreign_grammar()))
        held = HeldEvents(self._emit)
        while len(wrappers) <= _MOST_WRAPPERS:
            own = source.grammar.wrapped if wrappers else ()
            run = yield from self._unmarked_run(own, held.add)
            run = run or (yield from foreign._unmarked_run(foreign_grammar().shapes, held.add))
            if run:
                run.release()
                is_closed = yield from self._close_wrappers(wrappers)
                if (yield from (source.at_end() if is_closed else cursor.at_end())):
                    break
                wrappers = []
            elif wrapper := (yield from self._open_wrapper()):
                wrappers.append(wrapper)
            else:
                return False
            yield from cursor.spaces()
        if not run or (cursor.cut and not held.has_cut):  # prose may have been to come
            return False
        held.release()
        return True

    def _open_wrapper(self) -> Reader[str]:
        if fence := (yield from self._cursor.take(*_FENCES)):
            yield from self._cursor.run(_REST_OF_FENCE, MAX_HEADER)
            return fence
        tag = yield from take_tag(self._cursor)
        return tag if CALL_WORD.search(tag) else ""

    def _close_wrappers(self, wrappers: list[str]) -> Reader[bool]:
        """False if a fence stays open."""
        cursor = self._cursor
        for wrapper in reversed(wrappers):
            if wrapper not in _FENCES:
                yield from skip_scraps(self._source, awaited="</>")
                continue
            yield from cursor.take_next(*self._source.ends)  # of a message, inside the fence
            if not (yield from cursor.take_next(wrapper)):
                return False
            yield from cursor.run(re.compile(f"{wrapper[0]}*"))
        return True
