"""A request as every dialect reads it, and as the rest of the service sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "developer", "user", "assistant", "tool"]


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    arguments: str  # as the client sent them: JSON, if all went well


@dataclass(frozen=True)
class Message:
    role: Role
    parts: tuple[str, ...] = ()  # none at all is null content
    name: str = ""
    reasoning: str = ""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""  # the call that a tool message answers

    @property
    def text(self) -> str:
        return "\n\n".join(part for part in self.parts if part)


@dataclass(frozen=True)
class Tool:
    """`entry` has OpenAI's chat shape with the client's key order, since templates print it."""

    entry: dict[str, Any]
    sent_whole: bool = False  # its dialect has no way to stream its arguments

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
    def parameters(self) -> dict[str, Any]:
        return self.entry["function"].get("parameters") or {}

    @property
    def strict(self) -> bool:
        return self.entry["function"].get("strict") is True


@dataclass(frozen=True)
class Conversation:
    messages: tuple[Message, ...]
    model: str = ""
    tools: tuple[Tool, ...] = ()
    tool_choice: Literal["auto", "none", "required"] = "auto"
    only_tools: tuple[str, ...] | None = None  # a named tool, or `allowed_tools`
    parallel_calls: bool = True
    response_schema: dict[str, Any] | None = None
    prefill: str = ""  # the reply's first words
    max_tokens: int | None = None
    stop: tuple[str, ...] = ()
    options: Mapping[str, Any] = field(default_factory=dict)  # sampling, by OpenAI's names
    reasoning_effort: str | None = None
    template_kwargs: Mapping[str, Any] = field(default_factory=dict)
    stream: bool = False

    @property
    def callable_tools(self) -> tuple[Tool, ...]:
        if self.tool_choice == "none":
            return ()
        only = self.only_tools
        return tuple(tool for tool in self.tools if only is None or tool.name in only)
