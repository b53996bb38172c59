"""Reads a request to `/api/chat`."""

import binascii
import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Annotated, Any

from pydantic import ConfigDict, Field, StrictBool, StringConstraints

from proxy.conversation import (
    Conversation,
    Message,
    Part,
    Role,
    Tool,
    ToolCall,
    join_messages,
)
from proxy.dialects import media
from proxy.dialects.fields import (
    BACKEND_FIELDS,
    MOST_LOGPROBS,
    Fields,
    JsonObject,
    Notes,
    SharedFields,
    quoted,
    refuse_infinite,
    validate,
)
from proxy.dialects.openai import FunctionDefinition
from proxy.dialects.pairing import pair_results
from proxy.errors import RequestError

ROLES: dict[str, Role] = {
    "system": "system",
    "developer": "developer",
    "user": "user",
    "assistant": "assistant",
    "tool": "tool",
}
_RANDOM_SEED = -1
_THINKING_SWITCHES = ("enable_thinking", "thinking")
_IGNORED_FIELDS = BACKEND_FIELDS - {"format"}


class _OllamaFunction(Fields):
    name: str = ""
    arguments: Any = {}


class _OllamaCall(Fields):
    id: str = ""
    function: _OllamaFunction

    def read(self) -> ToolCall:
        arguments = self.function.arguments
        if not isinstance(arguments, str):
            arguments = json.dumps(arguments, ensure_ascii=False)
        return ToolCall(self.id, self.function.name, arguments)


class OllamaMessage(Fields):
    role: Annotated[str, StringConstraints(to_lower=True)]
    content: str = ""
    thinking: str = ""
    images: list[str] = []
    tool_calls: list[_OllamaCall] = []
    tool_name: str = ""
    name: str = ""  # Ollama's early examples put a result's tool here
    tool_call_id: str = ""

    def parts(self) -> tuple[Part, ...]:
        """Ollama puts a message's images before its text."""
        images = [
            media.inline(data, "audio" if is_sound(data) else "image") for data in self.images
        ]
        return (*images, self.content) if self.content or not images else tuple(images)

    def as_reply(self) -> Message:
        parts = tuple(part for part in self.parts() if part != "")
        calls = tuple(call.read() for call in self.tool_calls)
        return Message("assistant", parts, reasoning=self.thinking, calls=calls)

    def as_result(self) -> Message:
        return Message("tool", self.parts(), self.tool_name or self.name, call_id=self.tool_call_id)


def is_sound(data: object) -> bool:
    try:
        return isinstance(data, str) and binascii.a2b_base64(data[:16]).endswith(b"WAVE")
    except ValueError:
        return False


def read_history(messages: Iterable[OllamaMessage], notes: Notes) -> list[Message]:
    history: list[Message] = []
    for role, run in groupby(messages, lambda message: message.role):
        if role == "assistant":  # clients send a message for a reply's text and one for each call
            history.append(join_messages([message.as_reply() for message in run]))
        elif role == "tool":
            history += (message.as_result() for message in run)
        elif role in ROLES:
            history += (Message(ROLES[role], message.parts(), message.name) for message in run)
        else:
            notes.add(f"a message with the role {quoted(role)} is shown as the user's")
            history += (Message("user", message.parts(), role) for message in run)
    return history


class _OllamaOptions(Fields):
    """Those that are not declared here, such as `num_gpu`, are for Ollama alone."""

    model_config = ConfigDict(extra="allow")

    num_predict: int | None = None
    num_ctx: int = 0
    stop: list[str] | str = []
    seed: int = _RANDOM_SEED
    temperature: float | None = Field(None, ge=0)
    top_k: int | None = None
    top_p: float | None = Field(None, ge=0, le=1)
    min_p: float | None = None
    typical_p: float | None = None
    repeat_last_n: int | None = None
    repeat_penalty: float | None = None
    presence_penalty: float | None = None
    frequency_penalty: float | None = None
    mirostat: int | None = None
    mirostat_tau: float | None = None
    mirostat_eta: float | None = None
    cache_salt: str | None = None

    def sampling(self) -> JsonObject:
        names = type(self).model_fields.keys() - {"num_predict", "num_ctx", "stop"}
        return self.model_dump(include=names, exclude_defaults=True)

    def for_ollama(self) -> JsonObject:
        options = dict(self.model_extra or {})
        if self.num_ctx > 0:
            options["num_ctx"] = self.num_ctx
        refuse_infinite(options, "options")
        return options


class OllamaRequest(SharedFields):
    messages: list[OllamaMessage] = Field(min_length=1)
    tools: list[JsonObject] = []
    format: Any = ""
    options: _OllamaOptions = Field(default_factory=_OllamaOptions.model_construct)
    think: StrictBool | str = ""
    keep_alive: int | float | str | None = None
    stream: bool = True
    truncate: bool = True
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MOST_LOGPROBS)
    tool_choice: Any = None
    shift: Any = None  # callwright decides this, since a change makes Ollama load the model again

    def effort_word(self) -> str:
        if isinstance(self.think, str):
            return self.think
        return "medium" if self.think else "none"

    def template_variables(self) -> JsonObject:
        """`think` is this API's own switch, so it wins over the template's."""
        if self.think == "":
            return self.chat_template_kwargs
        given = self.chat_template_kwargs.items()
        return {name: value for name, value in given if name not in _THINKING_SWITCHES}

    def server_options(self) -> JsonObject:
        options = self.options.sampling()
        if own := self.options.for_ollama():
            options["options"] = own
        if self.keep_alive is not None:
            options["keep_alive"] = self.keep_alive
        return options


class _ShowReply(Fields):
    system: str = ""
    messages: list[OllamaMessage] = []
    parameters: str = ""


@dataclass(frozen=True)
class ModelDefaults:
    """What a Modelfile's SYSTEM, MESSAGE and `num_predict` lines say."""

    system: str = ""
    messages: tuple[OllamaMessage, ...] = ()
    num_predict: int | None = None

    @classmethod
    def of(cls, shown: JsonObject) -> "ModelDefaults | None":
        fields = validate(_ShowReply, shown, "Ollama's description of the model")
        limit = re.search(r"^num_predict +(\d+)$", fields.parameters, re.MULTILINE)
        defaults = cls(fields.system, tuple(fields.messages), int(limit[1]) if limit else None)
        return None if defaults == cls() else defaults

    def before(self, messages: list[OllamaMessage]) -> list[OllamaMessage]:
        """A request's own system message replaces the model's."""
        if messages[0].role == "system":
            return [messages[0], *self.messages, *messages[1:]]
        system = [OllamaMessage(role="system", content=self.system)] if self.system else []
        return [*system, *self.messages, *messages]


def read_chat(body: JsonObject, defaults: ModelDefaults) -> Conversation:
    # Ollama ignores those of `/api/generate`, such as `raw`, which the other dialects refuse.
    fields = {key: value for key, value in body.items() if key not in _IGNORED_FIELDS}
    request, notes = validate(OllamaRequest, fields), Notes()
    messages = pair_results(read_history(defaults.before(request.messages), notes))
    shared = request.shared(messages, request.effort_word(), notes)
    if request.tool_choice is not None:
        notes.add("tool_choice is ignored, since Ollama's API has no such field")
    stop = request.options.stop
    conversation = replace(
        shared,
        tools=tuple(_tool(entry, f"tools.{at}") for at, entry in enumerate(request.tools)),
        response_schema=_schema(request.format),
        max_tokens=_limit(request.options.num_predict, defaults),
        template_kwargs=request.template_variables(),
        stop=(stop,) if isinstance(stop, str) else tuple(stop),
        options={**shared.options, **request.server_options()},
        logprobs=request.top_logprobs if request.logprobs else None,
        truncate=request.truncate,
        ignored_tool_choice=request.tool_choice is not None,
        notes=notes.all(),
    )
    return conversation.continuing_last_reply()


def _tool(entry: JsonObject, where: str) -> Tool:
    validate(FunctionDefinition, entry.get("function"), f"{where}.function")
    function = {key: value for key, value in entry["function"].items() if value is not None}
    return Tool({"type": "function", "function": function}, sent_whole=True)


def _schema(wanted: object) -> JsonObject | None:
    if isinstance(wanted, dict):
        refuse_infinite(wanted, "format")
        return wanted
    if wanted == "":
        return None
    if isinstance(wanted, str) and wanted.lower() == "json":
        return {"type": "object"}
    raise RequestError("format: it should be 'json' or a JSON schema")


def _limit(tokens: int | None, defaults: ModelDefaults) -> int | None:
    if tokens is None:
        tokens = defaults.num_predict
    return tokens if tokens is not None and tokens > 0 else None


def uses_rare_features(body: JsonObject) -> bool:
    """Whether a request needs something that only Ollama's own chat route has."""
    messages = body.get("messages")
    if body.get("_debug_render_only"):
        return True
    return isinstance(messages, list) and any(map(_is_rare, messages))


def _is_rare(message: object) -> bool:
    """Some of its templates have roles of their own, and it takes sounds among the images."""
    if not isinstance(message, dict):
        return False
    if str(message.get("role")).lower() not in ROLES:
        return True
    images = message.get("images")
    return isinstance(images, list) and any(map(is_sound, images))
