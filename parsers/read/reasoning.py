"""The model's reasoning, and whatever else comes before its answer."""

from dataclasses import replace

from parsers.damage.judge import HeldEvents, Judge
from parsers.format import Span
from parsers.pattern import MARKER, is_element, take_tag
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


def read_preamble(source: Source, prompt: str) -> Reader[Span | None]:
    """Read up to the answer. Returns the pair of reasoning markers that the model used."""
    cursor = source.cursor
    noise = (*echoes(source, prompt), *source.grammar.noise)
    used = None
    while True:
        gap = yield from cursor.spaces()
        start = cursor.tell()
        opened = yield from _open(source)
        pair = opened or (yield from _close_unopened(source))
        if pair and used and gap and (yield from _begins_a_sentence(source, opened)):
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
    for pair in source.grammar.thoughts:
        if (yield from cursor.take(pair.open)):
            return pair
    if not source.grammar.format.reasoning:
        return None
    own = source.grammar.thoughts[0]
    # By itself the second half of an opener is only a word, so it needs the closer.
    if (yield from cursor.take(_second_half(own))) and (yield from closer_comes(source, own)):
        return own
    cursor.seek(start)
    return None


def _close_unopened(source: Source) -> Reader[Span | None]:
    for pair in source.grammar.thoughts:
        if (yield from source.cursor.take(pair.close)):
            return pair
    return None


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
        # How a variant of the closer begins, as `</thinking>` is one of `</think>`.
        self._stem = pair.close.removesuffix(">") if is_element(pair.close) else ""
        self._has_own_lines = False  # the model gives each marker of its reasoning a line
        self._closer_comes = False

    def read(self) -> Reader[None]:
        cursor, source = self._cursor, self._source
        self._has_own_lines = "\n" in (yield from cursor.spaces()) and is_element(self._pair.close)
        while (yield from cursor.take(*self._noise, _second_half(self._pair))):
            yield from cursor.spaces()
        self._markdown.restart()
        until = markers(*self._ends, self._stem, *source.grammar.triggers, *cursor.stops)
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
        elif (yield from self._final_calls()):
            return True
        else:
            is_over = cursor.tell() == start and (yield from self._variant_closer())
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
        if marker != close:
            return is_element(marker) and (yield from self._real_closer_comes())
        is_in_a_line = self._has_own_lines and markdown.follows_a_word
        is_out_of_place = is_in_a_line or markdown.follows_a_space
        return is_out_of_place and (yield from self._another_closer_is_near())

    def _another_closer_is_near(self) -> Reader[bool]:
        """Meanwhile the reasoning counts as closed, for what comes is most likely the answer."""
        cursor, output, close = self._cursor, self._output, self._pair.close
        before, output.reasoning_end = output.reasoning_end, cursor.tell()
        ahead = yield from cursor.preview(markers(close, self._pair.open), _NEAR)
        output.reasoning_end = before
        return (yield from cursor.sees(ahead + close))

    def _real_closer_comes(self) -> Reader[bool]:
        if not self._closer_comes:
            self._closer_comes = yield from closer_comes(self._source, self._pair)
        return self._closer_comes

    def _variant_closer(self) -> Reader[bool]:
        """Consume one. It counts only if the real closer never comes."""
        cursor, markdown = self._cursor, self._markdown
        if not self._stem or not (yield from cursor.sees(self._stem)):
            return False
        tag = yield from take_tag(cursor)
        if not tag.endswith(">") or markdown.has_opened(tag) or (yield from markdown.quotes()):
            return False
        return not (yield from self._real_closer_comes())

    def _final_calls(self) -> Reader[bool]:
        """A call in here is a draft, unless the turn ends with it."""
        cursor, close, start = self._cursor, self._pair.close, self._cursor.tell()
        held = HeldEvents(self._output.emit)
        are_calls = yield from Judge(self._source, held.add).marked_calls()
        end = cursor.tell()
        if not are_calls or held.has_cut:  # an open value may have run over the closer
            cursor.seek(start + len(cursor.slice(start, end).partition(close)[0]))
            return False
        yield from cursor.spaces()
        yield from cursor.take(close)
        if (yield from cursor.at_end()) and not cursor.cut:
            self._output.end_reasoning(start)
            held.release()
            return True
        self._output.remarks["call_in_reasoning"] = "a call inside the reasoning stayed there"
        cursor.seek(end)
        return False
