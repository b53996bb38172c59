"""What a plan can ask of its driver. `yield from` a step to carry it out and get its result."""

from collections.abc import Callable, Generator, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Generic, Literal, TypeVar

from parsers.values import ValueEnd
from proxy.backends.base import Token
from proxy.conversation import Conversation, Message
from proxy.errors import RefusedError
from proxy.events import TurnEvent
from proxy.observe.notes import NoteKind
from proxy.prompt.builder import Prompt
from proxy.schema.constraint import Relaxer
from proxy.schema.validation import Checked, Fault
from proxy.turn.job import Turn
from proxy.turn.outcome import Outcome

T = TypeVar("T")
Plan = Generator["Step[Any]", Any, T]
# Sees a completion piece by piece, and says when the rest is of no use.
Watcher = Callable[[str], bool]
Constraint = Mapping[str, Any]


class Step(Generic[T]):
    """An error of the step is raised in the plan, at the place that waits for it."""

    def __iter__(self) -> Plan[T]:
        result: T = yield self
        return result


@dataclass(frozen=True)
class Read(Step[Outcome]):
    """A completion that goes through a gate to the client."""

    turn: Turn
    purpose: str
    prompt: Prompt
    opening: str = ""  # the start of a call, which we write for the model
    thought: str = ""  # the start of the reasoning, which the client wrote and does not get again
    reasoning_budget: int | None = None
    minds_context: bool = False  # its reasoning also has to leave a reserve of the context
    after_reasoning: bool = False  # the prompt ends with this reply's own reasoning
    second_try: bool = False  # the client has had the reasoning of the first
    until_answer: bool = False  # only the reasoning is wanted
    must_write: bool = False  # the server is to hold back the end of the turn, if it can
    retry: int = 0  # above 0 it is sampled anew, to come out differently
    fallback: Outcome | None = None  # what stands if the server fails before its first token


@dataclass(frozen=True)
class Generated:
    tokens: tuple[Token, ...]
    cut: bool  # a limit ended it

    @property
    def text(self) -> str:
        return "".join(token.text for token in self.tokens)


@dataclass(frozen=True)
class Ask(Step[Generated]):
    """A completion that only the plan gets to see, unless `relay` makes events of its tokens."""

    purpose: str
    prompt: Prompt
    constraint: Mapping[str, Any] | None = None
    until: Watcher | None = None
    retry: int = 0  # above 0 it is sampled anew, to come out differently
    logprobs: int | None = None
    relay: Callable[[Token], Iterable[TurnEvent]] | None = None
    is_parsed: bool = False  # `until` is a parser's, and knows where the model's turn ends


@dataclass(frozen=True)
class Poll(Step[Generated]):
    """The model's likeliest few tokens, with their rivals where the server gives logprobs.

    It is a question of ours and no part of the reply, so the client's usage and limit leave it out.
    """

    purpose: str
    prompt: Prompt
    max_tokens: int
    until: Watcher | None = None


@dataclass(frozen=True)
class BuildPrompt(Step[Prompt]):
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


def relaxations(build: Callable[[Relaxer], Constraint], fault: Fault | None) -> list[Constraint]:
    """The fullest constraint that servers usually take, and then the barest."""
    # A pattern is the keyword most likely to break a grammar, so it comes in only when needed.
    needs_pattern = fault is not None and fault.keyword == "pattern"
    full, bare = build(Relaxer(patterns=needs_pattern)), build(Relaxer(bare=True))
    return [full] if full == bare else [full, bare]


def ask_value(step: Ask, constraints: Sequence[Constraint]) -> Plan[Generated]:
    """Under the first of `constraints` that the server takes, or under none."""
    step = replace(step, until=step.until or ValueEnd())
    for constraint in constraints:
        try:
            return (yield from replace(step, constraint=constraint))
        except RefusedError as error:
            yield from Note("rejected", f"the server refused a constraint: {error.message}")
            step = replace(step, relay=None)  # a weaker constraint vouches for less
    return (yield from step)


def with_request(conversation: Conversation, request: str) -> Conversation:
    """Adds a request of ours at the very end, where it costs the server's cache the least."""
    *earlier, last = conversation.messages
    if last.role == "user":
        # Parts are joined by a newline at most, and ours has to stand apart.
        ending = [replace(last, parts=(*last.parts, "\n" + request))]
    else:
        ending = [last, Message("user", (request,))]
    return replace(conversation, messages=(*earlier, *ending), prefill="", prefill_reasoning="")
