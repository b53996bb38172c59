"""Prose: the reasoning, and then the answer with calls and the format's other markers in it."""

from dataclasses import replace
from functools import lru_cache

from parsers.damage.judge import HeldEvents, Judge
from parsers.damage.shapes import CALL_WORD
from parsers.format import Span
from parsers.pattern import MARKER, NAMESPACE, is_element, is_markup, take_tag
from parsers.read.calls import peek_call
from parsers.read.cursor import Reader, discard, markers
from parsers.read.state import Source

_TURN_HEADER = 64  # characters at the end of a prompt that a model may repeat
_NEAR = 2048  # characters of an answer that may wait for a later closer


def echoes(source: Source, prompt: str) -> list[str]:
    """The ends of the prompt's header for this turn, with which some models begin their reply."""
    tail, grammar = prompt[-_TURN_HEADER:].rstrip(), source.grammar
    ends = [
        tail[found.start() :] for found in MARKER.finditer(tail) if not is_element(found.group())
    ]
    meaningful = (*grammar.triggers, *grammar.content, *grammar.format.stops)
    meaningful += tuple(pair.open for pair in grammar.thoughts)
    return [end for end in ends if not any(text in end for text in meaningful)]


def read_preamble(source: Source, prompt: str, used: Span | None = None) -> Reader[Span | None]:
    """Read up to the answer. Returns the pair of reasoning markers that the model used."""
    cursor = source.cursor
    noise = (*echoes(source, prompt), *source.grammar.noise)
    closed = {pair.close: pair for pair in reversed(source.grammar.thoughts)}
    while True:
        gap = yield from cursor.spaces()
        start = cursor.tell()
        opened = yield from _open(source)
        closer = "" if opened else (yield from cursor.take(*closed))
        pair = opened or closed.get(closer)
        if (
            pair
            and (used or source.output.called)
            and gap
            and (yield from _begins_a_sentence(source, opened))
        ):
            cursor.seek(start)
            pair = None
        if pair and opened:
            yield from ReasoningReader(source, pair).read()
        elif pair:
            source.output.end_reasoning(cursor.tell())
        elif (yield from cursor.take(*noise)):
            yield from cursor.take("\n")
        else:
            source.output.text(gap)
            return used
        used = pair or used


def _begins_a_sentence(source: Source, opened: Span | None) -> Reader[bool]:
    """Whether a marker of reasoning, after the reasoning, is the answer's first word."""
    line = yield from source.cursor.line(_TURN_HEADER)
    if not line.strip() or MARKER.match(line):
        return False
    return not (opened and (yield from closer_comes(source, opened)))


def closer_comes(source: Source, pair: Span) -> Reader[bool]:
    """Whether the closer of `pair` is anywhere ahead. Consumes nothing."""
    cursor, start = source.cursor, source.cursor.tell()
    yield from cursor.scan(markers(pair.close, *cursor.stops), discard)
    found = yield from cursor.sees(pair.close)
    cursor.seek(start)
    return found


def _open(source: Source) -> Reader[Span | None]:
    cursor, start = source.cursor, source.cursor.tell()
    initial = yield from cursor.peek()
    for pair in source.grammar.thoughts:
        if pair.open[0] == initial and (yield from cursor.take(pair.open)):
            return pair
    if not source.grammar.format.reasoning:
        return None
    own = source.grammar.thoughts[0]
    # By itself the second half of an opener is only a word, so it needs the closer.
    if (yield from cursor.take(_second_half(own))) and (yield from closer_comes(source, own)):
        return own
    cursor.seek(start)
    return None


@lru_cache(maxsize=64)
def _second_half(pair: Span) -> str:
    """What follows the opener's first marker, as `thought` does in `<|channel>thought`."""
    first = MARKER.match(pair.open)
    rest = pair.open[first.end() :] if first else ""
    return rest + "\n" if rest.isalpha() else rest


class ReasoningReader:
    """Reads one block of reasoning, from just after its opener."""

    def __init__(self, source: Source, pair: Span) -> None:
        self._source = replace(source, ends=(pair.close,), in_reasoning=True)
        self._cursor = source.cursor
        self._output = source.output
        self._markdown = source.markdown
        self._pair = pair
        grammar = source.grammar
        # An answer may open with no closer before it.
        self._ends = (pair.close, *grammar.content[:1])
        if pair in grammar.format.more_reasoning:  # models close these as they do the usual one
            self._ends += (grammar.thoughts[0].close,)
        reopeners = [other.open for other in grammar.thoughts if other.close == pair.close]
        self._noise = (*reopeners, *grammar.noise)
        self._has_own_lines = False  # the model gives each marker of its reasoning a line

    def read(self) -> Reader[None]:
        cursor, source = self._cursor, self._source
        self._has_own_lines = "\n" in (yield from cursor.spaces()) and is_element(self._pair.close)
        while (yield from cursor.take(*self._noise, _second_half(self._pair))):
            yield from cursor.spaces()
        self._markdown.restart()
        until = markers(*self._ends, *source.grammar.triggers, *cursor.stops)
        is_over = False
        while not is_over and (yield from cursor.scan(until, self._output.reasoning)):
            is_over = yield from self._markup()
        if not (is_over or cursor.cut):
            self._output.end_reasoning(cursor.tell())
        self._markdown.restart()

    def _markup(self) -> Reader[bool]:
        """Read the marker at the cursor. True if the reasoning ends with it."""
        cursor, start = self._cursor, self._cursor.tell()
        self._markdown.reach(start)
        if end := (yield from cursor.take(*self._ends)):
            is_over = not (yield from self._is_shown(end))
        elif (yield from cursor.at_end()):
            is_over = yield from Judge(self._source).ends_turn()
        elif is_over := (yield from self._final_calls()):
            return True
        if is_over:
            self._output.end_reasoning(cursor.tell())
            return True
        if cursor.tell() == start:
            yield from cursor.char()
        self._output.reasoning(cursor.slice(start, cursor.tell()))
        return False

    def _is_shown(self, marker: str) -> Reader[bool]:
        """Whether a marker that would end the reasoning is only quoted or mentioned in it."""
        markdown, close = self._markdown, self._pair.close
        if markdown.in_fence:  # models leave fences open, so this one has to close
            return (yield from markdown.fence_ends_before(close))
        if (yield from markdown.span_closes()):
            return True
        if markdown.starts_line or not (yield from self._cursor.line(1)):
            return False
        is_in_a_line = self._has_own_lines and markdown.follows_a_word
        opens_element = marker != close and is_element(marker)
        is_out_of_place = is_in_a_line or opens_element or markdown.follows_a_space
        return is_out_of_place and (yield from self._another_closer_is_near())

    def _another_closer_is_near(self) -> Reader[bool]:
        """Meanwhile the reasoning counts as closed, for what comes is most likely the answer."""
        cursor, output, close = self._cursor, self._output, self._pair.close
        before, output.reasoning_end = output.reasoning_end, cursor.tell()
        ahead = yield from cursor.preview(markers(close, self._pair.open), _NEAR)
        output.reasoning_end = before
        return (yield from cursor.sees(ahead + close))

    def _final_calls(self) -> Reader[bool]:
        """A call in here is a draft, unless the turn ends with it."""
        cursor, close, start = self._cursor, self._pair.close, self._cursor.tell()
        held = HeldEvents(self._output.emit)
        are_calls = yield from Judge(self._source, held.add).marked_calls()
        end = cursor.tell()
        if not are_calls or held.has_cut:  # an open value may have run over the closer
            cursor.seek(start + len(cursor.slice(start, end).partition(close)[0]))
            return False
        yield from cursor.take_next(close)
        if (yield from cursor.at_end()) and not cursor.cut:
            self._output.end_reasoning(start)
            held.release()
            return True
        self._output.remarks["call_in_reasoning"] = "a call inside the reasoning stayed there"
        cursor.seek(end)
        return False


class AnswerReader:
    """`reasoned_in` is the pair of reasoning markers that this reply has used, if any."""

    def __init__(self, source: Source, reasoned_in: Span | None = None) -> None:
        self.judge = Judge(source)
        self._source = source
        self._cursor = source.cursor
        self._markdown = source.markdown
        self._grammar = grammar = source.grammar
        closers = [pair.close.strip() for pair in (grammar.format.reasoning, reasoned_in) if pair]
        self._thought_closers = list(filter(is_markup, closers))
        self._frames = markers(*grammar.noise, *grammar.content, *self._thought_closers).all
        self._is_framed = False  # the answer began with its opener

    def markers(self) -> list[str]:
        """Every string at which `markup` has to be called."""
        grammar = self._grammar
        found = [*self._frames, *grammar.triggers, *grammar.wrapper_stems, *self._cursor.stops]
        found += grammar.result_openers if grammar.shapes else ()
        if grammar.format.after_text:
            found += [shape.trigger for shape in grammar.bare]
            found += [prefix + name for name in self._source.names for prefix in ("", NAMESPACE)]
        return found

    def read(self) -> Reader[None]:
        yield from self.begin()
        until = markers(*self.markers())
        while (yield from self._cursor.scan(until, self._source.output.text)):
            if not (yield from self.markup()):
                return

    def begin(self) -> Reader[None]:
        """What counts only at the start: the answer's own opener, and calls with no opener."""
        cursor, source = self._cursor, self._source
        if content := self._grammar.format.content:
            self._is_framed = bool((yield from cursor.take(content.open.lstrip())))
        self._markdown.restart()
        if (yield from self.judge.whole_answer()):
            self._markdown.pass_over()
        elif cursor.tell() < source.reply_at:  # the prompt began an opener, which is never text
            yield from self.markup()
            cursor.seek(max(cursor.tell(), source.reply_at))
            self._markdown.pass_over()

    def markup(self) -> Reader[bool]:
        """Read what begins at the cursor, as text if it is no markup. False if the reply ends."""
        cursor, start = self._cursor, self._cursor.tell()
        self._markdown.reach(start)
        if (yield from self.judge.ends_turn()):
            return False
        for read in (self._frame, self._calls, self._spare_opener):
            if cursor.tell() > start:
                break
            if (yield from read()):
                self._markdown.pass_over()
                return True
        if cursor.tell() == start:
            yield from cursor.char()
        self._source.say(start)
        return True

    # Each of the following returns True if it has read markup. Otherwise whatever it has consumed
    # is text, and if it has consumed nothing, the next is tried.

    def _frame(self) -> Reader[bool]:
        """A marker that stands around prose. In the midst of prose it is only mentioned."""
        cursor, source = self._cursor, self._source
        marker = yield from cursor.take(*self._frames)
        if not marker or (self._markdown.has_opened(marker) and not self._is_framed):
            return False
        ends_thought = marker in self._thought_closers and marker not in self._grammar.noise
        if not ends_thought and (yield from cursor.at_input_end()):
            return True
        if (yield from self._markdown.quotes()):
            return False
        if not source.output.in_prose:
            return not ends_thought
        if self._markdown.follows_a_space and ends_thought:
            return False
        if (yield from source.call_follows()) or (yield from cursor.comes(*self._frames)):
            return True
        return not ends_thought and (yield from source.at_end())

    def _calls(self) -> Reader[bool]:
        start = self._cursor.tell()
        if (yield from self.judge.marked_calls()):
            self._markdown.pass_over()
            if (yield from self._cursor.peek()):
                yield from read_preamble(self._source, "")  # the model may reason again
                yield from self.judge.whole_answer()  # more calls, which lack their opener
            return True
        if self._cursor.tell() > start or not self._grammar.format.after_text:
            return False
        return (yield from self.judge.last_calls())

    def _spare_opener(self) -> Reader[bool]:
        """A doubled opener, or a variant of the tag around the calls, right before a call."""
        cursor, source, start = self._cursor, self._source, self._cursor.tell()
        if self._markdown.is_quoted:
            return False
        if not source.output.in_prose and (yield from cursor.take(*self._grammar.idle_openers)):
            return True
        opener = yield from cursor.take(*filter(MARKER.fullmatch, self._grammar.triggers))
        is_spare = opener or CALL_WORD.search((yield from take_tag(cursor)).partition("/")[0])
        ends_sentence = not self._markdown.starts_line and (yield from cursor.sees("\n"))
        if is_spare and not (opener and ends_sentence) and (yield from source.call_follows()):
            is_first = not (opener or source.output.in_prose)
            if is_first or (yield from peek_call(source)):
                return True
        cursor.seek(start)
        return False
