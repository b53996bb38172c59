"""What a turn hands to a dialect. A reply that is not streamed is these, folded."""

from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import Literal

from parsers import CallStart, Fragment, Reasoning, Text
from proxy.backends.base import Logprob, PromptProgress, Timings, Usage
from proxy.conversation import Message, ToolCall

Reason = Literal["stop", "tool_calls", "length"]


@dataclass(frozen=True, slots=True)
class Heading:
    """What a reply says ahead of its content. It begins no reply, and a later one corrects it."""

    model: str = ""
    prompt_tokens: int = 0  # an estimate, until the server has counted
    notes: tuple[str, ...] = ()  # what the prompt lacks of the conversation
    server_build: str = ""

    def corrected_by(self, later: "Heading") -> "Heading":
        """What a later one leaves empty stays as it was."""
        notes, build = later.notes or self.notes, later.server_build or self.server_build
        return Heading(later.model, later.prompt_tokens, notes, build)


@dataclass(frozen=True, slots=True)
class ScoredText:
    """Stands in for `Text` when the client asked for logprobs."""

    text: str
    logprobs: tuple[Logprob, ...]


@dataclass(frozen=True, slots=True)
class CallEnd:
    """Ends the call that a `CallStart` began."""

    whole: bool = True  # false only for streamed arguments that broke off


@dataclass(frozen=True, slots=True)
class ChoiceEnd:
    """Ends one of several choices. The next follows, and the last ends with `Done`."""

    reason: Reason


@dataclass(frozen=True, slots=True)
class Done:
    reason: Reason
    usage: Usage  # of all choices
    stop_string: str | None = None  # the client's own, if one ended the turn
    timings: Mapping[str, float] = field(default_factory=dict)  # by llama-server's names
    outgrown_context: int = 0  # the context's size, if the conversation was truncated to fit it
    # By our own clock, for servers that give no timings: until the first token, and after it.
    reading_seconds: float = 0.0
    writing_seconds: float = 0.0
    stored_keys: tuple[str, ...] = ()  # of the entries that replay has made of this reply


StatusEvent = Heading | PromptProgress | Timings  # no part of what the model says
TurnEvent = (
    StatusEvent | Text | ScoredText | Reasoning | CallStart | Fragment | CallEnd | ChoiceEnd | Done
)
# Takes events as they happen. While it waits for a slow client, the backend is not read.
Emit = Callable[[Iterable[TurnEvent]], Awaitable[None]]


@dataclass(frozen=True)
class SentCall:
    """A call in the shape that its dialect gives it, where that is not a plain function's."""

    id: str
    name: str
    arguments: str  # or a custom tool's text
    type: str = ""
    namespace: str = ""


class TextBuffer:
    """Text that comes a token at a time. A list of the tokens would take ten times the memory."""

    def __init__(self) -> None:
        self._bytes = bytearray()

    def add(self, text: str) -> None:
        self._bytes += text.encode("utf-8", "surrogatepass")

    def __str__(self) -> str:
        return self._bytes.decode(errors="surrogatepass")


class Received:
    """One choice's events, folded into the message that the client holds so far."""

    def __init__(self) -> None:
        self.ended_calls = 0
        self._text = TextBuffer()
        self._reasoning = TextBuffer()
        self._calls: list[tuple[CallStart, TextBuffer]] = []

    def add(self, event: TurnEvent) -> None:
        if isinstance(event, (Text, ScoredText)):
            self._text.add(event.text)
        elif isinstance(event, Reasoning):
            self._reasoning.add(event.text)
        elif isinstance(event, CallStart):
            self._calls.append((event, TextBuffer()))
        elif isinstance(event, Fragment):
            self._calls[-1][1].add(event.text)
        elif isinstance(event, CallEnd):
            self.ended_calls += 1

    def message(self) -> Message:
        text = str(self._text)
        calls = [ToolCall(start.id, start.name, str(arguments)) for start, arguments in self._calls]
        parts = (text,) if text else ()
        return Message("assistant", parts, reasoning=str(self._reasoning), calls=tuple(calls))
