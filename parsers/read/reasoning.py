"""The model's reasoning, and whatever else comes before its answer."""

from dataclasses import replace

from parsers.damage.closers import take_tag
from parsers.damage.judge import marked_calls
from parsers.format import Span
from parsers.pattern import MARKER
from parsers.read.cursor import Reader, discard, markers
from parsers.read.grammar import is_element
from parsers.read.markdown import is_mentioned
from parsers.read.state import Run
from parsers.source import Source

_TURN_HEADER = 64  # characters at the end of a prompt that a model may repeat


def echoes(source: Source, prompt: str) -> list[str]:
    """The ends of the prompt's header for this turn, with which some models begin their reply."""
    tail, grammar = prompt[-_TURN_HEADER:].rstrip(), source.grammar
    ends = [
        tail[found.start() :] for found in MARKER.finditer(tail) if not is_element(found.group())
    ]
    meaningful = (*grammar.triggers, *grammar.content, *source.cursor.stops)
    meaningful += tuple(pair.open for pair in grammar.thoughts)
    return [end for end in ends if not any(text in end for text in meaningful)]


def read_preamble(source: Source, prompt: str) -> Reader[Span | None]:
    """Read up to the answer. Returns the pair of reasoning markers that the model used."""
    cursor = source.cursor
    noise = (*echoes(source, prompt), *source.grammar.noise)
    used = None
    while True:
        gap = yield from cursor.spaces()
        if pair := (yield from _open(source)):
            yield from ReasoningReader(source, pair).read()
        elif pair := (yield from _close_unopened(source)):
            source.output.end_reasoning(cursor.tell())
        elif (yield from cursor.take(*noise)):
            yield from cursor.take("\n")
        else:
            source.output.text(gap)
            return used
        used = pair or used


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
        self._pair = pair
        grammar = source.grammar
        # An answer may open with no closer before it.
        self._ends = (pair.close, *grammar.content[:1])
        reopeners = [other.open for other in grammar.thoughts if other.close == pair.close]
        self._noise = (*reopeners, *grammar.noise)
        self._quoted_until = 0
        # How a variant of the closer begins, as `</thinking>` is one of `</think>`.
        self._stem = pair.close.removesuffix(">") if is_element(pair.close) else ""
        self._closer_comes = False

    def read(self) -> Reader[None]:
        cursor, source = self._cursor, self._source
        yield from cursor.spaces()
        yield from cursor.take(_second_half(self._pair))
        source.quoting.restart()
        until = markers(
            *self._ends, self._stem, *self._noise, *source.grammar.triggers, *cursor.stops
        )
        is_over = False
        while not is_over and (yield from cursor.scan(until, self._output.reasoning)):
            is_over = yield from self._markup()
        if not (is_over or cursor.cut):
            self._output.end_reasoning(cursor.tell())
        source.quoting.restart()

    def _markup(self) -> Reader[bool]:
        """Read the marker at the cursor. True if the reasoning ends with it."""
        cursor, quoting = self._cursor, self._source.quoting
        start = cursor.tell()
        quoting.reach(start)
        if end := (yield from cursor.take(*self._ends)):
            if not (yield from self._is_quoted(start, end)):
                self._output.end_reasoning(cursor.tell())
                return True
        elif (yield from cursor.at_end()):
            self._output.end_reasoning(start)
            return True
        elif (yield from self._variant_closer(start)):
            self._output.end_reasoning(cursor.tell())
            return True
        elif (yield from cursor.take(*self._noise)):
            is_code = quoting.fence or (yield from quoting.span_closes())
            if not (is_code or (yield from is_mentioned(cursor, start))):
                return False
        elif (yield from self._final_calls()):
            return True
        if cursor.tell() == start:
            yield from cursor.char()
        self._output.reasoning(cursor.slice(start, cursor.tell()))
        return False

    def _variant_closer(self, start: int) -> Reader[bool]:
        """Consume one. It counts only if the real closer never comes."""
        cursor, quoting = self._cursor, self._source.quoting
        if not self._stem or self._closer_comes or not (yield from cursor.sees(self._stem)):
            return False
        tag = yield from take_tag(cursor)
        is_quoted = quoting.fence or quoting.span or quoting.has_opened(tag)
        if tag and not is_quoted and not (yield from is_mentioned(cursor, start)):
            self._closer_comes = yield from closer_comes(self._source, self._pair)
            if not self._closer_comes:
                return True
        cursor.seek(start)
        return False

    def _is_quoted(self, start: int, marker: str) -> Reader[bool]:
        cursor, quoting = self._cursor, self._source.quoting
        if start < self._quoted_until:
            return True
        is_answer_tag = marker != self._pair.close and is_element(marker)
        if is_answer_tag and (yield from is_mentioned(cursor, start)):
            return True
        if not quoting.fence:
            return (yield from quoting.span_closes())
        # Models leave fences open, so this one has to close, and the reasoning after it.
        resume = cursor.tell()
        end = yield from quoting.fence_end()
        if end is None:
            return False
        cursor.seek(end)
        if (yield from closer_comes(self._source, self._pair)):
            self._quoted_until = end
        cursor.seek(resume)
        return start < self._quoted_until

    def _final_calls(self) -> Reader[bool]:
        """A call in here is a draft, unless the turn ends with it."""
        cursor, close = self._cursor, self._pair.close
        start = cursor.tell()
        run = Run(self._output.emit)
        are_calls = yield from marked_calls(self._source, run.add)
        end = cursor.tell()
        before, ran_over, _ = cursor.slice(start, end).partition(close)
        if ran_over and (run.is_damaged or not are_calls):
            cursor.seek(start + len(before))
            return False
        yield from cursor.spaces()
        yield from cursor.take(close)
        if are_calls and (yield from cursor.at_end()) and not cursor.cut:
            self._output.end_reasoning(start)
            run.release()
            return True
        cursor.seek(end)
        return False
