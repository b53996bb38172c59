"""The answer: text, with calls and stray markup in it."""

import re

from parsers.damage.closers import take_tag
from parsers.damage.judge import bare_calls, marked_calls
from parsers.format import Span
from parsers.pattern import MARKER, NAMESPACE
from parsers.read.cursor import Reader, markers
from parsers.read.grammar import is_element, is_markup, resembles
from parsers.read.markdown import is_mentioned, is_mid_sentence
from parsers.read.reasoning import ReasoningReader, closer_comes
from parsers.read.state import Run
from parsers.source import Source

_WRAPPER = re.compile(r"<[^\s=/]*(?:tool|call|function)[^\s=]*>", re.IGNORECASE)


class AnswerReader:
    """`reasoned_in` is the pair of reasoning markers that this reply has used, if any."""

    def __init__(self, source: Source, reasoned_in: Span | None = None) -> None:
        self._source = source
        self._cursor = source.cursor
        self._quoting = source.quoting
        self._grammar = grammar = source.grammar
        closers = [pair.close.strip() for pair in (grammar.format.reasoning, reasoned_in) if pair]
        self._thoughts = [p for p in grammar.thoughts if p.close in closers and is_markup(p.close)]
        thought_closers = [pair.close for pair in self._thoughts]
        self._strays = markers(*grammar.noise, *grammar.content, *thought_closers, *grammar.closers)
        # What one look ahead has shown to hold for the rest of the reply.
        self._has_no_more_prose = False
        self._has_no_more_thoughts = False

    def markers(self) -> list[str]:
        """Every string at which `markup` has to be called."""
        grammar = self._grammar
        found = [*self._strays.all, *grammar.triggers, *grammar.wrapper_stems]
        found += [pair.open for pair in self._thoughts]
        if grammar.format.after_text:
            found += [shape.trigger for shape in grammar.bare]
            found += [prefix + name for name in self._source.names for prefix in ("", NAMESPACE)]
        return found

    def read(self) -> Reader[None]:
        cursor = self._cursor
        yield from self.begin()
        until = markers(*self.markers(), *cursor.stops)
        while (yield from cursor.scan(until, self._source.output.text)):
            if (yield from cursor.take(*cursor.stops)):
                return
            yield from self.markup()

    def begin(self) -> Reader[None]:
        """What counts only at the start: calls with no marker, and the answer's own opener."""
        cursor, source = self._cursor, self._source
        self._quoting.restart()
        if (yield from self._whole_bare_calls()):
            return
        if content := self._grammar.format.content:
            yield from cursor.take(content.open.lstrip())
        self._quoting.restart()
        if cursor.tell() < source.reply_at:  # the prompt began an opener, which is never text
            yield from self.markup()
            cursor.seek(max(cursor.tell(), source.reply_at))

    def markup(self) -> Reader[None]:
        """Read what begins at the cursor, and pass it on as text if it is not markup after all."""
        cursor, start = self._cursor, self._cursor.tell()
        self._quoting.reach(start)
        for read in (
            self._stray,
            self._thought,
            self._calls,
            self._wrapper,
            self._calls_after_text,
        ):
            if (yield from read(start)):
                self._quoting.pass_over()
                return
            if cursor.tell() > start:
                break
        else:
            yield from cursor.char()
        self._source.say(start)

    # Each of the following returns True if it has read markup. Otherwise whatever it has consumed
    # is text, and if it has consumed nothing, the next is tried.

    def _stray(self, start: int) -> Reader[bool]:
        """A marker that opens or closes nothing here."""
        grammar, quoting = self._grammar, self._quoting
        marker = yield from self._cursor.take(*self._strays.all)
        if not marker or quoting.has_opened(marker) or (yield from self._is_code()):
            return False
        if marker in grammar.noise:
            return True
        if marker in grammar.content:
            opens_an_element = is_element(marker) and not marker.startswith("</")
            return not (opens_an_element and self._source.output.has_text)
        if marker in grammar.closers and quoting.has_markup and not self._source.output.called:
            return False  # it belongs to something that has gone out as text
        return not (yield from is_mentioned(self._cursor, start))

    def _thought(self, start: int) -> Reader[bool]:
        """Reasoning that the model takes up again."""
        for pair in self._thoughts:
            if (yield from self._cursor.take(pair.open)):
                break
        else:
            return False
        if (yield from self._is_code()) or (yield from is_mentioned(self._cursor, start)):
            return False
        # With no closer, the rest of the answer would vanish into the reasoning.
        if not self._has_no_more_thoughts and (yield from closer_comes(self._source, pair)):
            yield from ReasoningReader(self._source, pair).read()
        else:
            self._has_no_more_thoughts = True
        return True

    def _calls(self, start: int) -> Reader[bool]:
        source = self._source
        if self._quoting.fence or self._quoting.span:
            return (yield from self._calls_in_code(start))
        if (yield from marked_calls(source, source.output.emit)):
            yield from self._whole_bare_calls()  # one more, which lacks its opener
            return True
        return (yield from self._idle_opener(start))

    def _idle_opener(self, start: int) -> Reader[bool]:
        """A control token that might have opened a call, and has not."""
        cursor, grammar, tried = self._cursor, self._grammar, self._cursor.tell()
        cursor.seek(start)
        if (yield from cursor.take(*grammar.idle_openers)):
            return True
        own = [shape.trigger for shape in grammar.marked if shape.trusted]
        token = yield from cursor.take(*filter(MARKER.fullmatch, own))
        if token and (yield from self._source.call_follows()):
            return True
        if token and not is_mid_sentence(cursor, start) and (yield from cursor.at_end()):
            return True
        cursor.seek(tried)
        return False

    def _calls_in_code(self, start: int) -> Reader[bool]:
        """Calls in a code span or a fence count only if they are no example."""
        cursor, source = self._cursor, self._source
        run = Run(source.output.emit)
        if not (yield from marked_calls(source, run.add)):
            return False
        end = cursor.tell()
        if run.is_damaged:  # a wreck may have run over the end of the code
            cursor.seek(start + 1)
        if self._quoting.fence:
            is_example = yield from self._skip_example()
        else:
            is_example = cursor.behind(start, 1) == "`" or (yield from self._quoting.span_closes())
        if is_example:
            return False
        cursor.seek(end)
        run.release()
        return True

    def _skip_example(self) -> Reader[bool]:
        """Move to the end of the fence, if the answer goes on after it."""
        cursor, quoting = self._cursor, self._quoting
        if self._has_no_more_prose:
            return False
        if (yield from quoting.prose_follows()):
            cursor.seek((yield from quoting.fence_end()) or cursor.tell())
            return True
        if cursor.cut:  # the prose may have been yet to come
            return True
        self._has_no_more_prose = True
        return False

    def _wrapper(self, start: int) -> Reader[bool]:
        """A variant of the tag around the calls, such as `<toolcalls>`, right before a call."""
        cursor, source = self._cursor, self._source
        if self._quoting.fence or self._quoting.span:
            return False
        tag = yield from take_tag(cursor)
        is_wrapper = _WRAPPER.fullmatch(tag) or any(
            resembles(tag, shape.opener) for shape in self._grammar.marked if tag
        )
        if is_wrapper and (
            (yield from source.call_follows()) or (yield from self._whole_bare_calls())
        ):
            return True
        cursor.seek(start)
        return False

    def _calls_after_text(self, _: int) -> Reader[bool]:
        if not self._grammar.format.after_text:
            return False
        return (yield from bare_calls(self._source, whole_reply=False))

    def _whole_bare_calls(self) -> Reader[bool]:
        cursor, start = self._cursor, self._cursor.tell()
        if not self._grammar.bare or (yield from self._source.call_follows()):
            return False
        yield from cursor.spaces()
        if (yield from bare_calls(self._source, whole_reply=True)):
            return True
        cursor.seek(start)
        return False

    def _is_code(self) -> Reader[bool]:
        """Whether the marker that has just been read is quoted in code."""
        if self._quoting.fence:  # one that the turn ends in was left open
            return not (yield from self._cursor.at_end())
        return (yield from self._quoting.span_closes())
