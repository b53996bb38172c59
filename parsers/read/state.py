"""What the readers of one reply share: its text, its grammar, and the events so far."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal

from parsers.damage.shapes import Shape
from parsers.events import Call, DamagedCall, Event, Fragment, Reasoning, Text
from parsers.pattern import follows
from parsers.read.cursor import Cursor, Reader
from parsers.read.grammar import Grammar
from parsers.read.markdown import Markdown

# What the judge has decided that leaves no event.
Remark = Literal["example", "call_in_reasoning", "made_up_turn_cut"]


class Output:
    """Collects events, and keeps the whitespace that only frames markup out of them."""

    def __init__(self) -> None:
        self.events: list[Event] = []
        self.reasoning_end = 0
        self._gap: list[str] = []  # whitespace that counts only if more text follows
        self._reasoning_gap: list[str] = []
        self.has_text = False
        self._has_reasoning = False
        self._has_markup = False
        self.called = False  # a call has been read, whole or not
        self.in_call = False
        self.in_prose = False  # there has been text since the last call or reasoning
        self.remarks: dict[Remark, str] = {}

    def emit(self, event: Event) -> None:
        if isinstance(event, Fragment):
            if event.text:
                self.events.append(event)
            return
        if isinstance(event, Call | DamagedCall):
            self._has_markup = self.called = True
            self.in_prose = False
        self.events.append(event)

    def text(self, text: str) -> None:
        body = text.rstrip()
        if not body:
            self._gap.append(text)
            return
        tail = text[len(body) :]
        if self._gap:
            body = "".join(self._gap) + body
        if self._has_markup and not self.has_text:
            body = _without_gap(body)
        self.has_text = self.in_prose = True
        self._gap = [tail] if tail else []
        self.events.append(Text(body))

    def reasoning(self, text: str) -> None:
        if not self._has_reasoning:
            text = text.lstrip()
        body = text.rstrip()
        if body:
            self._has_reasoning = True
            self.events.append(Reasoning("".join(self._reasoning_gap) + body))
            self._reasoning_gap = []
        self._reasoning_gap.append(text[len(body) :])

    def end_reasoning(self, offset: int) -> None:
        if not (self.has_text or self.called):  # a later thought is part of the answer
            self.reasoning_end = offset
        self._has_markup, self.in_prose = True, False
        self._reasoning_gap = ["\n"] if self._has_reasoning else []

    def finish(self) -> None:
        gap = "".join(self._gap)
        if gap and self.has_text and not self.called:
            self.events.append(Text(gap))
        self._gap = []

    def drain(self) -> list[Event]:
        events, self.events = self.events, []
        return events


def _without_gap(text: str) -> str:
    """`text` less the whitespace that parts it from markup. Indentation stays."""
    body = text.lstrip()
    _, newline, indentation = text.removesuffix(body).rpartition("\n")
    return indentation + body if newline else body


@dataclass(frozen=True)
class Source:
    cursor: Cursor
    output: Output
    markdown: Markdown
    grammar: Grammar
    tools: Mapping[str, Any]  # each offered tool's parameter schema, by name
    names: Sequence[str]  # of the tools, longest first
    reply_at: int  # the text before this offset is the prompt's
    forced: bool  # the reply begins with a call, even if it has no marker
    ends: tuple[str, ...] = ()  # what closes the message or the reasoning that is being read
    in_reasoning: bool = False

    def say(self, start: int) -> None:
        """Pass on the text from `start` to the cursor as part of the answer."""
        start = max(start, self.reply_at)
        if start < self.cursor.tell():
            self.output.text(self.cursor.slice(start, self.cursor.tell()))

    def at_end(self) -> Reader[bool]:
        """Whether the turn, or the part of it that is being read, would end after a call here."""
        if (yield from self.cursor.at_end()):
            return True
        return (yield from self.cursor.comes(*self.ends, *self.grammar.result_openers))

    def ends_call(self, shape: Shape) -> Reader[bool]:
        """Whether the turn ends here or another call begins, be it marked or next in a run."""
        if (yield from self.at_end()) or (yield from self.call_follows()):
            return True
        next_call = shape.separator + (shape.heads[0] or "{")
        return (yield from follows(self.cursor, next_call, self.names))

    def call_follows(self) -> Reader[bool]:
        """Whether a marked call begins here. Consumes nothing."""
        if not (yield from self.cursor.comes(*self.grammar.triggers)):
            return False
        for opening in self.grammar.openings:
            if (yield from follows(self.cursor, opening, self.names, any_name=True)):
                return True
        return False
