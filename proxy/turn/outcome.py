"""What came of one completion."""

from dataclasses import dataclass, replace
from enum import Enum, auto

from parsers import Call, DamagedCall, Format
from parsers.phases import close_reasoning, closed_reasoning
from proxy.backends.base import Token
from proxy.events import TurnEvent
from proxy.prompt.builder import Prompt

_NEARLY_ONE = 1.2  # tokens in a piece, on average; with more, characters are the better measure


class StopCause(Enum):
    NATURAL = auto()  # the model ended its turn
    LIMIT = auto()  # of tokens, of the context or of output
    LOOP = auto()
    REASONING_CUT = auto()  # it looped, or had used its budget
    STOP_STRING = auto()  # one of the client's
    NO_CALL = auto()  # the model began prose, where a call or a formatted answer has to come
    ENOUGH = auto()  # one call was allowed, and the model began another


@dataclass(frozen=True)
class Passed:
    """A call that the client has."""

    name: str
    arguments: str
    found: Call | DamagedCall  # what the model first wrote for it
    rewritten: bool  # it is not what that text plainly says


@dataclass(frozen=True)
class Outcome:
    prompt: Prompt
    # The reply, which is what the offsets of calls count. It begins with `lead`, which is the end
    # of the prompt, such as a reasoning block that the template opens.
    reply: str = ""
    lead: str = ""
    reasoning_end: int = 0
    ending: StopCause = StopCause.NATURAL
    passed: tuple[Passed, ...] = ()
    held: tuple[Call | DamagedCall, ...] = ()  # each needs mending, or waits behind one that does
    has_text: bool = False
    text_after_calls: bool = False
    withheld: str = ""  # text that has to fit a response format before it goes out
    tokens: tuple[Token, ...] = ()  # kept only where withheld text needs its logprobs
    stop_string: str | None = None
    refused: str | None = None  # the latest tool that the model called and may not
    left_out: bool = False  # some part of the reply, other than markup, reached nobody
    held_back: tuple[TurnEvent, ...] = ()  # checked, but not sent: see `Turn.holds_back`
    pieces: int = 0  # of the completion, which are nearly always tokens
    reasoning_pieces: int = 0

    @property
    def cut(self) -> bool:
        return self.ending in (StopCause.LIMIT, StopCause.LOOP)

    @property
    def has_calls(self) -> bool:
        return bool(self.passed or self.held)

    @property
    def is_blank(self) -> bool:
        """The client has had nothing but reasoning, and nothing else is waiting for it."""
        return not (self.has_calls or self.has_text or self.withheld or self.stop_string)

    def reasoning_tokens(self, tokens: int) -> int:
        """How many of the completion's `tokens` were reasoning. No server counts those for us."""
        if not self.reasoning_pieces:
            return 0
        if tokens <= self.pieces * _NEARLY_ONE:
            return min(self.reasoning_pieces, tokens)
        lead = len(self.lead)
        reasoning_end = self.reasoning_end or len(self.reply)
        return round(tokens * (reasoning_end - lead) / max(len(self.reply) - lead, 1))

    def up_to(self, offset: int | None = None) -> Prompt:
        """The prompt and the reply up to `offset`."""
        return self._with_reply(self.reply[:offset])

    def after_reasoning(self, fmt: Format) -> Prompt:
        """The prompt and the reply up to where the answer begins, with any reasoning closed."""
        if self.reasoning_end:
            return self._with_reply(closed_reasoning(fmt, self.reply, self.reasoning_end))
        return self._with_reply(self.lead + close_reasoning(fmt, self.prompt.text))

    def _with_reply(self, reply: str) -> Prompt:
        return replace(self.prompt, text=self.prompt.text.removesuffix(self.lead) + reply)
