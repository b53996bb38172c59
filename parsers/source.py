"""What every reader of one reply shares."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from parsers.pattern import follows
from parsers.read.cursor import Cursor, Reader
from parsers.read.grammar import Grammar
from parsers.read.markdown import Quoting
from parsers.read.state import Output


@dataclass(frozen=True)
class Source:
    cursor: Cursor
    output: Output
    quoting: Quoting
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
        """Whether the turn, or the part of it that is being read, ends here."""
        return (yield from self.cursor.at_end()) or (yield from self.cursor.comes(*self.ends))

    def call_follows(self) -> Reader[bool]:
        """Whether a marked call begins here. Consumes nothing."""
        if not (yield from self.cursor.comes(*self.grammar.triggers)):
            return False
        for opening in self.grammar.openings:
            if (yield from follows(self.cursor, opening, self.names, any_name=True)):
                return True
        return False
