"""Reads a request of the Responses API."""

from collections.abc import Mapping
from typing import Any, Literal

from pydantic import Field

from proxy.conversation import Conversation, Message
from proxy.dialects.fields import (
    MOST_LOGPROBS,
    Fields,
    Json,
    ReasoningOptions,
    Request,
    response_schema,
)
from proxy.dialects.openai import read_tool_choice
from proxy.dialects.responses.history import History
from proxy.dialects.responses.tools import Origin, ToolReader, chosen_name
from proxy.dialects.responses.writer import ReplyForm
from proxy.errors import RequestError

_SECRETS = ("authorization", "headers")  # of a hosted MCP tool


class _Text(Fields):
    format: Json = Field(default_factory=lambda: {"type": "text"})


class ResponsesRequest(Request):
    input: str | list[Json] = Field(default_factory=list)
    instructions: str | None = None
    tools: list[Json] = Field(default_factory=list)
    tool_choice: Any = "auto"
    parallel_tool_calls: bool = True
    text: _Text = Field(default_factory=_Text)
    reasoning: ReasoningOptions | None = None
    max_output_tokens: int | None = Field(None, gt=0)
    include: tuple[str, ...] = ()
    top_logprobs: int = Field(0, ge=0, le=MOST_LOGPROBS)
    previous_response_id: str | None = None
    store: bool = True
    truncation: Literal["auto", "disabled"] = "disabled"
    conversation: Any = None
    background: bool = False

    def items(self) -> list[Json]:
        if isinstance(self.input, str):
            return [{"role": "user", "content": self.input}]
        return self.input

    def as_conversation(
        self, stored: list[Json], items: list[Json], tools: ToolReader
    ) -> Conversation:
        """`stored` is the history that `items`, the request's own, continue."""
        self._refuse_unsupported()
        tools.read_listed(self.tools)
        messages = self._messages(stored, items, tools)
        if not tools.can_search():
            tools.toolbox.load_deferred()
        choice = read_tool_choice(self.tool_choice, chosen_name)
        wants_scores = self.top_logprobs > 0 or "message.output_text.logprobs" in self.include
        effort = self.reasoning.effort if self.reasoning else ""
        conversation = Conversation(
            messages,
            self.model,
            tool_choice=choice.mode,
            only_tools=choice.only,
            parallel_calls=self.parallel_tool_calls,
            response_schema=response_schema(self.text.format),
            max_tokens=self.max_output_tokens,
            options=self.options(tools.notes),
            reasoning_effort=self.effort(effort, tools.notes),
            reasoning_budget=self.budget(),
            template_kwargs=self.chat_template_kwargs,
            stream=self.stream,
            user=self.end_user(),
            logprobs=self.top_logprobs if wants_scores else None,
            truncate=self.truncation == "auto",
        )
        return tools.toolbox.equip(conversation)

    def reply_form(self, origins: Mapping[str, Origin]) -> ReplyForm:
        echo = {
            "instructions": self.instructions,
            "max_output_tokens": self.max_output_tokens,
            "metadata": self.metadata or {},
            "parallel_tool_calls": self.parallel_tool_calls,
            "previous_response_id": self.previous_response_id,
            "temperature": self.temperature,
            "top_p": self.top_p,
            "text": {"format": self.text.format},
            "tool_choice": self.tool_choice,
            "tools": [_without_secrets(tool) for tool in self.tools],
            "truncation": self.truncation,
        }
        packs_reasoning = "reasoning.encrypted_content" in self.include or not self.store
        return ReplyForm(echo, origins, packs_reasoning)

    def _refuse_unsupported(self) -> None:
        if self.conversation:
            raise RequestError(
                "conversation is not supported. Use previous_response_id, or send all of `input`",
                param="conversation",
            )
        if self.background:
            raise RequestError("background responses are not supported", param="background")

    def _messages(
        self, stored: list[Json], items: list[Json], tools: ToolReader
    ) -> tuple[Message, ...]:
        history = History(tools)
        if self.instructions:
            history.transcript.add(Message("system", (self.instructions,)))
        for item in stored:
            history.add(item, "previous_response_id")
        for at, item in enumerate(items):
            history.add(item, f"input.{at}")
        messages = history.transcript.finish()
        if not messages:
            raise RequestError("input: there is nothing to answer", param="input")
        return messages


def _without_secrets(tool: Json) -> Json:
    return {key: value for key, value in tool.items() if key not in _SECRETS}
