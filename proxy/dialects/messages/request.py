"""Reads a request of the Messages API."""

from typing import Any, Literal

from pydantic import Field

from proxy.conversation import Conversation, Message, Part
from proxy.dialects.content import joined, read_content
from proxy.dialects.fields import Fields, Json, Request, response_schema
from proxy.dialects.messages.history import History, WireMessage
from proxy.dialects.messages.tools import read_tools
from proxy.dialects.notes import Notes

_BILLING = "x-anthropic-billing-header:"  # changes with each request, which defeats prefix caches


class _Choice(Fields):
    type: Literal["auto", "any", "tool", "none"] = "auto"
    name: str = ""
    disable_parallel_tool_use: bool = False

    def mode(self) -> Literal["auto", "none", "required"]:
        if self.type in ("any", "tool"):
            return "required"
        return self.type


class _Output(Fields):
    format: Json | None = None
    effort: str = ""


class MessagesRequest(Request):
    messages: list[WireMessage] = Field(min_length=1)
    system: Any = None
    max_tokens: int | None = Field(None, gt=0)
    tools: list[Json] = Field(default_factory=list)
    tool_choice: _Choice = Field(default_factory=_Choice)
    stop_sequences: tuple[str, ...] = ()
    output_config: _Output = Field(default_factory=_Output)
    output_format: Json | None = None

    def as_conversation(self) -> Conversation:
        notes = Notes()
        toolbox = read_tools(self.tools, notes)
        history = History(toolbox)
        for at, message in enumerate(self.messages):
            history.add(message, f"messages.{at}")
        messages = self._system(notes) + history.messages
        prefill = messages.pop().text if _ends_in_prefill(messages) else ""
        choice = self.tool_choice
        conversation = Conversation(
            tuple(messages),
            self.model,
            tool_choice=choice.mode(),
            only_tools=(choice.name,) if choice.type == "tool" else None,
            parallel_calls=not choice.disable_parallel_tool_use,
            response_schema=response_schema(self.output_config.format or self.output_format),
            prefill=prefill,
            max_tokens=self.max_tokens,
            stop=self.stop_sequences,
            options=self.options(notes),
            reasoning_effort=self.effort(self.output_config.effort, notes),
            reasoning_budget=self.budget(),
            template_kwargs=self.chat_template_kwargs,
            stream=self.stream,
            user=self.end_user(),
        )
        return toolbox.equip(conversation)

    def _system(self, notes: Notes) -> list[Message]:
        parts = map(_without_billing, read_content(self.system, "system", notes))
        kept = joined(filter(None, parts), "\n\n")
        return [Message("system", kept)] if kept else []


def _without_billing(part: Part) -> Part:
    if isinstance(part, str) and part.startswith(_BILLING):
        return part.partition("\n")[2].lstrip("\n")
    return part


def _ends_in_prefill(messages: list[Message]) -> bool:
    return len(messages) > 1 and messages[-1].role == "assistant" and not messages[-1].calls
