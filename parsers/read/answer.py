"""The answer: prose, with calls and the format's other markers in it."""

from parsers.damage.judge import Judge
from parsers.damage.shapes import CALL_WORD
from parsers.format import Span
from parsers.pattern import MARKER, NAMESPACE, is_markup, take_tag
from parsers.read.calls import peek_call
from parsers.read.cursor import Reader, markers
from parsers.read.reasoning import ReasoningReader, closer_comes
from parsers.read.state import Source


class AnswerReader:
    """`reasoned_in` is the pair of reasoning markers that this reply has used, if any."""

    def __init__(self, source: Source, reasoned_in: Span | None = None) -> None:
        self.judge = Judge(source)
        self._source = source
        self._cursor = source.cursor
        self._markdown = source.markdown
        self._grammar = grammar = source.grammar
        closers = [pair.close.strip() for pair in (grammar.format.reasoning, reasoned_in) if pair]
        self._thoughts = [p for p in grammar.thoughts if p.close in closers and is_markup(p.close)]
        self._thought_closers = [pair.close for pair in self._thoughts]
        self._frames = markers(*grammar.noise, *grammar.content, *self._thought_closers).all
        self._is_framed = False  # the answer began with its opener
        self._has_no_more_thoughts = False  # as one look ahead has shown

    def markers(self) -> list[str]:
        """Every string at which `markup` has to be called."""
        grammar = self._grammar
        found = [*self._frames, *grammar.triggers, *grammar.wrapper_stems, *self._cursor.stops]
        found += [pair.open for pair in self._thoughts]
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
        for read in (self._frame, self._thought, self._calls, self._spare_opener):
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
            return not ends_thought or source.output.called
        if self._markdown.follows_a_space and ends_thought:
            return False
        if (yield from source.call_follows()) or (yield from cursor.comes(*self._frames)):
            return True
        return not ends_thought and (yield from source.at_end())

    def _thought(self) -> Reader[bool]:
        """Reasoning that the model takes up again after a call."""
        output = self._source.output
        if output.in_prose or not output.called or self._has_no_more_thoughts:
            return False
        for pair in self._thoughts:
            if (yield from self._cursor.take(pair.open)):
                # With no closer, the rest of the answer would vanish into the reasoning.
                self._has_no_more_thoughts = not (yield from closer_comes(self._source, pair))
                if not self._has_no_more_thoughts:
                    yield from ReasoningReader(self._source, pair).read()
                return not self._has_no_more_thoughts
        return False

    def _calls(self) -> Reader[bool]:
        start = self._cursor.tell()
        if (yield from self.judge.marked_calls()):
            self._markdown.pass_over()
            yield from self.judge.whole_answer()  # more of them, which lack their opener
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
        if is_spare and (yield from source.call_follows()):
            is_first = not (opener or source.output.in_prose)
            if is_first or (yield from peek_call(source)):
                return True
        cursor.seek(start)
        return False
