"""What a plan can ask of its driver. `yield from` a step to carry it out and get its result."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from proxy.backends.base import Token
from proxy.conversation import Conversation
from proxy.events import TurnEvent
from proxy.observe.trace import NoteKind
from proxy.prompt.builder import Prompt
from proxy.schema.validation import Checked
from proxy.turn.outcome import Outcome
from proxy.turn.terms import Terms

T = TypeVar("T")
Plan = Generator["Step[Any]", Any, T]
# Sees a completion piece by piece, and says when the rest is of no use.
Watcher = Callable[[str], bool]


class Step(Generic[T]):
    """An error of the step is raised in the plan, at the place that waits for it."""

    def __iter__(self) -> Plan[T]:
        result: T = yield self
        return result


@dataclass(frozen=True)
class Read(Step[Outcome]):
    """A completion that goes through a gate to the client."""

    terms: Terms
    purpose: str
    prompt: Prompt
    opening: str = ""  # the start of a call, which we write for the model
    reasoning_budget: int | None = None
    after_reasoning: bool = False  # the prompt ends with this reply's own reasoning
    second_try: bool = False  # the client has had the reasoning of the first


@dataclass(frozen=True)
class Written:
    tokens: tuple[Token, ...]
    cut: bool  # a limit ended it

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)


@dataclass(frozen=True)
class Ask(Step[Written]):
    """A completion that only the plan gets to see."""

    purpose: str
    prompt: Prompt
    constraint: Mapping[str, Any] | None = None
    until: Watcher | None = None
    retry: int = 0  # above 0 it is sampled anew, to come out differently
    logprobs: int | None = None


@dataclass(frozen=True)
class Poll(Step[Written]):
    """The model's likeliest few tokens, with their rivals where the server gives logprobs.

    It is a question of ours and no part of the reply, so the client's usage and limit leave it out.
    """

    purpose: str
    prompt: Prompt
    max_tokens: int
    until: Watcher | None = None


@dataclass(frozen=True)
class Render(Step[Prompt]):
    conversation: Conversation


@dataclass(frozen=True)
class Check(Step[Checked]):
    """Validation, which is a step since a very long value must not stall other streams."""

    schema: Any
    json: str
    strict: bool


@dataclass(frozen=True)
class Send(Step[None]):
    events: tuple[TurnEvent, ...]


@dataclass(frozen=True)
class Note(Step[None]):
    kind: NoteKind
    text: str


@dataclass(frozen=True)
class Count(Step[None]):
    """One call, for the metrics."""

    verdict: Literal["parsed", "mended", "failed"]


def continued(prompt: Prompt, text: str) -> Prompt:
    return replace(prompt, text=prompt.text + text)
