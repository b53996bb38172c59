"""Reads a request to `/api/chat`."""

import re
from dataclasses import dataclass
from typing import Any

from pydantic import ConfigDict, Field, StrictBool

from proxy.conversation import Conversation, Effort, Message, Tool
from proxy.dialects.fields import MOST_LOGPROBS, Fields, Json, read_effort, validate
from proxy.dialects.notes import Notes
from proxy.dialects.ollama.history import ROLES, ChatMessage, is_sound, read_history
from proxy.dialects.options import refuse_infinite
from proxy.dialects.pairing import pair_results
from proxy.errors import RequestError

_RANDOM_SEED = -1


class _Options(Fields):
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

    def sampling(self) -> Json:
        names = type(self).model_fields.keys() - {"num_predict", "num_ctx", "stop"}
        return self.model_dump(include=names, exclude_defaults=True)

    def for_ollama(self) -> Json:
        options = dict(self.model_extra or {})
        if self.num_ctx > 0:
            options["num_ctx"] = self.num_ctx
        refuse_infinite(options, "options")
        return options


class _Function(Fields):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: Json = {}


class _Request(Fields):
    model: str = ""
    messages: list[ChatMessage] = Field(min_length=1)
    tools: list[Json] = []
    format: Any = ""
    options: _Options = Field(default_factory=_Options.model_construct)
    think: StrictBool | str = ""
    keep_alive: int | float | str | None = None
    stream: bool = True
    truncate: bool = True
    logprobs: bool = False
    top_logprobs: int = Field(0, ge=0, le=MOST_LOGPROBS)

    def server_options(self) -> Json:
        options = self.options.sampling()
        if own := self.options.for_ollama():
            options["options"] = own
        if self.keep_alive is not None:
            options["keep_alive"] = self.keep_alive
        return options


class _Shown(Fields):
    system: str = ""
    messages: list[ChatMessage] = []
    parameters: str = ""


@dataclass(frozen=True)
class ModelDefaults:
    """What a Modelfile's SYSTEM, MESSAGE and `num_predict` lines say."""

    system: str = ""
    messages: tuple[ChatMessage, ...] = ()
    num_predict: int | None = None

    @classmethod
    def of(cls, shown: Json) -> "ModelDefaults | None":
        fields = validate(_Shown, shown, "Ollama's description of the model")
        limit = re.search(r"^num_predict +(\d+)$", fields.parameters, re.MULTILINE)
        defaults = cls(fields.system, tuple(fields.messages), int(limit[1]) if limit else None)
        return None if defaults == cls() else defaults

    def before(self, messages: list[ChatMessage]) -> list[ChatMessage]:
        """A request's own system message replaces the model's."""
        if messages[0].role == "system":
            return [messages[0], *self.messages, *messages[1:]]
        system = [ChatMessage(role="system", content=self.system)] if self.system else []
        return [*system, *self.messages, *messages]


def read_chat(body: Json, defaults: ModelDefaults) -> Conversation:
    request, notes = validate(_Request, body), Notes()
    messages = read_history(defaults.before(request.messages), notes)
    prefill = messages.pop().text if _is_continued(messages) else ""
    stop = request.options.stop
    return Conversation(
        pair_results(messages),
        request.model,
        tuple(_tool(entry, f"tools.{at}") for at, entry in enumerate(request.tools)),
        response_schema=_schema(request.format),
        prefill=prefill,
        max_tokens=_limit(request.options.num_predict, defaults),
        stop=(stop,) if isinstance(stop, str) else tuple(stop),
        options=request.server_options(),
        reasoning_effort=_effort(request.think, notes),
        stream=request.stream,
        logprobs=request.top_logprobs if request.logprobs else None,
        truncate=request.truncate,
        notes=notes.all(),
    )


def _is_continued(messages: list[Message]) -> bool:
    last = messages[-1]
    return len(messages) > 1 and last.role == "assistant" and not last.calls


def _tool(entry: Json, where: str) -> Tool:
    validate(_Function, entry.get("function"), f"{where}.function")
    function = {key: value for key, value in entry["function"].items() if value is not None}
    return Tool({"type": "function", "function": function}, sent_whole=True)


def _schema(wanted: object) -> Json | None:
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


def _effort(think: bool | str, notes: Notes) -> Effort | None:
    if isinstance(think, str):
        return read_effort(think, notes)
    return "medium" if think else "none"


def uses_rare_features(body: Json) -> bool:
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
