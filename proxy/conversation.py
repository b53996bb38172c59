"""A request as every dialect reads it, and as the rest of the service sees it."""

import re
import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

Role = Literal["system", "developer", "user", "assistant", "tool"]
INSTRUCTING_ROLES = ("system", "developer")
Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]
MediaKind = Literal["image", "audio"]

# The id that callwright gives a call. It may carry the one that the model wrote.
OUR_CALL_ID = re.compile(r"call_[0-9a-f]{16}(?:-(\w+))?")
_LONGEST_CARRIED_ID = 16


@dataclass(frozen=True)
class Media:
    """An inline picture or sound."""

    kind: MediaKind
    media_type: str  # such as image/png
    data: str = field(repr=False)  # bare base64, with no `data:` before it


@dataclass(frozen=True)
class FoundTools:
    """Deferred tools that a search found. The model learns of them at this place."""

    names: tuple[str, ...]


Part = str | Media | FoundTools


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the client sent them: JSON, if all went well


def new_call_id(written_id: str) -> str:
    """It is always unique. It carries the model's own, so the next prompt can repeat that."""
    unique = f"call_{secrets.token_hex(8)}"
    is_plain = written_id.isascii() and written_id.isalnum()
    if is_plain and len(written_id) <= _LONGEST_CARRIED_ID:
        return f"{unique}-{written_id}"
    return unique


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[Part, ...] = ()  # none at all is null content
    name: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # the call that a tool message answers
    stray: bool = False  # a tool message that answers no open call of the reply before it
    redacted: bool = False  # the client has blanked out its reasoning, and not merely left it out

    @property
    def is_instruction(self) -> bool:
        return self.role in INSTRUCTING_ROLES

    @property
    def texts(self) -> tuple[str, ...]:
        return tuple(part for part in self.parts if isinstance(part, str))

    @property
    def text(self) -> str:
        return "\n\n".join(text for text in self.texts if text)

    @property
    def media(self) -> tuple[Media, ...]:
        return tuple(part for part in self.parts if isinstance(part, Media))


def join_messages(pieces: Sequence[Message], *, between_thoughts: str = "") -> Message:
    """One message for several of the same role."""
    if len(pieces) == 1:
        return pieces[0]
    return replace(
        pieces[-1],
        parts=tuple(part for piece in pieces for part in piece.parts if part != ""),
        name=pieces[0].name,
        reasoning=between_thoughts.join(piece.reasoning for piece in pieces if piece.reasoning),
        calls=tuple(call for piece in pieces for call in piece.calls),
        redacted=any(piece.redacted for piece in pieces),
    )


def to_be_answered(messages: tuple[Message, ...]) -> Message | None:
    """The latest user message, unless the model has spoken since."""
    for message in reversed(messages):
        if message.role == "user":
            return message
        if message.role == "assistant":
            break
    return None


@dataclass(frozen=True)
class Tool:
    """`entry` has OpenAI's chat shape with the client's key order, since templates print it."""

    entry: dict[str, Any]
    sent_whole: bool = False  # its dialect has no way to stream its arguments
    deferred: bool = False  # it stays out of the prompt until a `FoundTools` part names it

    @classmethod
    def of(
        cls, name: str, description: str | None, parameters: Any, strict: bool = False
    ) -> "Tool":
        function = {"name": name, "description": description, "parameters": parameters}
        function |= {"strict": True} if strict else {}
        given = {key: value for key, value in function.items() if value is not None}
        return cls({"type": "function", "function": given})

    @property
    def name(self) -> str:
        return str(self.entry["function"]["name"])

    @property
    def description(self) -> str:
        return str(self.entry["function"].get("description") or "")

    @property
    def parameters(self) -> dict[str, Any]:
        return self.entry["function"].get("parameters") or {}

    @property
    def strict(self) -> bool:
        return self.entry["function"].get("strict") is True


@dataclass(frozen=True)
class Conversation:
    """Its history is in order, which `dialects.pairing` sees to and later stages trust.

    The calls of one reply have ids, all different. Its results follow it directly, in the client's
    order, each with the id of its own call. A call has at most one result, and may have none.
    Every other tool message is marked `stray`.
    """

    messages: tuple[Message, ...]
    model: str = ""
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    only_tools: tuple[str, ...] | None = None  # a named tool, or `allowed_tools`
    parallel_calls: bool = True
    response_schema: dict[str, Any] | None = None
    prefill: str = ""  # the reply's first words
    prefill_reasoning: str = ""  # the reply's reasoning so far
    may_continue: bool = False  # a final assistant message is a prefill, if it is to the server
    echo: bool = False  # the reply repeats its prefill
    reasoning_in_text: bool | None = None  # with its markers; None leaves it to the server's flag
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # sampling, by OpenAI's names
    reasoning_effort: Effort | None = None
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    stream: bool = False
    reports_progress: bool = False  # a stream tells how much of the prompt the server has read
    reports_timings: bool = False  # a stream tells the server's timings with each token
    reasoning_budget: int | None = None  # tokens
    logprobs: int | None = None  # how many alternatives to give for each token; None for no scores
    choices: int = 1
    truncate: bool = False  # old results and messages go when the context is full
    spared_tools: frozenset[str] = frozenset()  # a task's calls to these are never truncated
    user: str = ""  # whom the client says that it speaks for
    storable: bool = True  # if false, none of its text may be written outside this service
    hosted_tools: tuple[str, ...] = ()  # the types of those that cannot run here, and are left out
    ignored_tool_choice: bool = False  # it was sent in a dialect that has none
    notes: tuple[str, ...] = ()  # what the dialect could not read as it was sent

    @property
    def resumes_reasoning(self) -> bool:
        return bool(self.prefill_reasoning) and not self.prefill and self.reasoning_budget != 0

    def continuing_last_reply(self) -> "Conversation":
        """With a final assistant message as the prefill. One that has calls is complete."""
        *earlier, last = self.messages
        if not earlier or last.role != "assistant" or last.calls:
            return self
        return replace(
            self, messages=tuple(earlier), prefill=last.text, prefill_reasoning=last.reasoning
        )

    @property
    def callable_tools(self) -> tuple[Tool, ...]:
        if self.tool_choice == "none":
            return ()
        only = self.only_tools
        return tuple(tool for tool in self.tools if only is None or tool.name in only)
