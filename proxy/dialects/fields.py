"""The fields of a request that the dialects share, and how any of them is validated."""

import math
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar, get_args

from pydantic import (
    AliasChoices,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from proxy.conversation import Conversation, Effort, Message
from proxy.errors import RequestError
from proxy.observe.log_once import log_once
from proxy.prompt.pacing import safepoint
from proxy.settings import explain

_MOST_IN_A_REQUEST = 32
_LONGEST_NAME = 60
JsonObject = dict[str, Any]

MOST_LOGPROBS = 20  # alternatives for a token; the limit of OpenAI, Ollama and vLLM
ANY_CASE = BeforeValidator(lambda word: word.lower() if isinstance(word, str) else word)

_EFFORTS: dict[str, Effort] = {
    **{effort: effort for effort in get_args(Effort)},
    "off": "none",
    "disabled": "none",
}
# vLLM's name, and those of llama-server.
_BUDGET_NAMES = AliasChoices(
    "thinking_token_budget", "thinking_budget_tokens", "reasoning_budget_tokens"
)
_SAMPLING = ("temperature", "top_p", "top_k", "seed")
# With these a client could undo what callwright asks of the backend.
BACKEND_FIELDS = frozenset(
    {
        *("prompt", "raw", "echo", "suffix", "template", "chat_template", "prompt_embeds"),
        *("n_predict", "num_predict", "max_new_tokens", "truncate_prompt_tokens"),
        *("grammar", "json_schema", "format", "structured_outputs", "guided_json"),
        *("preserved_tokens", "skip_special_tokens", "add_special_tokens"),
        *("n_cmpl", "best_of", "n_probs", "images", "image_data", "multimodal_data"),
    }
)
# These concern only a hosted service's accounts, storage and routing, and change no reply.
_BOOKKEEPING = frozenset(
    {
        *("user", "user_profile_id", "workspace_id", "safety_identifier", "api_key"),
        *("metadata", "client_metadata", "diagnostics", "betas", "stream_options"),
        *("store", "storage_routing", "resumption", "background_options", "container"),
        *("service_tier", "speed", "inference_geo", "server_timeout_minutes", "access_programs"),
        *("billing_policy", "fallbacks", "fallback_credit_token", "prediction"),
        *("cache_control", "prompt_cache_key", "prompt_cache_options", "prompt_cache_retention"),
        *("max_tool_calls", "verbosity"),
    }
)
# A hosted service would act on these, so the user is told that nothing does here.
_HOSTED = frozenset({"mcp_servers", "moderation", "compaction", "image"})
# One dialect reads these. From any other they would reach the server behind the turn's back.
_OF_A_DIALECT = frozenset(
    {
        *("n", "logprobs", "top_logprobs", "stop", "max_tokens", "max_completion_tokens"),
        *("response_format", "reasoning_effort", "messages", "input", "functions"),
        *("thinking_budget_tokens", "reasoning_budget_tokens"),
        *("parallel_tool_calls", "return_progress", "timings_per_token"),
    }
)
T = TypeVar("T")

_TRUNCATION_FIELDS = frozenset({"truncation", "context_management", "transforms", "plugins"})


class Notes:
    """What a dialect could not read as it was sent, for the reply's header and the inspector.

    They are logged too, so they name kinds and never quote a conversation.
    """

    def __init__(self, earlier: tuple[str, ...] = ()) -> None:
        self._texts = list(earlier)

    def add(self, text: str) -> None:
        if text in self._texts or len(self._texts) >= _MOST_IN_A_REQUEST:
            return
        self._texts.append(text)
        log_once("%s", text)

    def all(self) -> tuple[str, ...]:
        return tuple(self._texts)


def quoted(name: object) -> str:
    """A name that a client chose, short and on one line."""
    return repr(str(name)[:_LONGEST_NAME])


class Fields(BaseModel):
    """A piece of a request. Null means absent, as clients echo every field of a reply."""

    model_config = ConfigDict(defer_build=True, allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        safepoint()  # every message of every dialect passes here
        if isinstance(value, dict) and None in value.values():
            return {key: item for key, item in value.items() if item is not None}
        return value


class ReasoningOptions(Fields):
    effort: str = ""


class _Thinking(Fields):
    """Anthropic's switch, which clients of other providers also send to OpenAI's routes."""

    type: str = ""
    budget_tokens: int | None = Field(None, ge=-1)

    def is_on(self) -> bool | None:
        """None if it only sets a budget."""
        if not self.type:
            return None
        return self.type != "disabled"


class SharedFields(Fields):
    """Fields that no dialect declares are the server's own options."""

    model_config = ConfigDict(extra="allow")

    model: str = ""
    stream: bool = False
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = None
    seed: int | None = None
    chat_template_kwargs: JsonObject = Field(default_factory=dict)
    thinking: _Thinking | bool | None = None
    thinking_token_budget: int | None = Field(None, ge=-1, validation_alias=_BUDGET_NAMES)
    user: Any = ""
    safety_identifier: Any = ""
    metadata: Any = None
    store: bool = True
    reasoning_format: Any = None  # hosted services have words of their own, such as `parsed`

    def shared(self, messages: Iterable[Message], effort: str, notes: Notes) -> Conversation:
        """What every dialect says alike. `effort` is the level that its own field names."""
        return Conversation(
            tuple(messages),
            self.model,
            options=self._options(notes),
            reasoning_effort=self._effort(effort, notes),
            reasoning_budget=self._budget(),
            reasoning_in_text=self.reasoning_format == "none" if self.reasoning_format else None,
            template_kwargs=self.chat_template_kwargs,
            stream=self.stream,
            user=self._end_user(),
            storable=self.store,
            truncate=_asks_for_truncation(self.model_extra or {}),
            spared_tools=_spared_tools(self.model_extra or {}),
        )

    def _end_user(self) -> str:
        """By OpenAI's two names, or by Anthropic's."""
        in_metadata = self.metadata.get("user_id") if isinstance(self.metadata, dict) else ""
        return str(self.user or self.safety_identifier or in_metadata or "")

    def _effort(self, word: str, notes: Notes) -> Effort | None:
        thinks = self.thinking
        if isinstance(thinks, _Thinking):
            thinks = thinks.is_on()
        if thinks is False:
            return "none"
        level = read_effort(word, notes)
        return "medium" if thinks and level is None else level

    def _budget(self) -> int | None:
        if isinstance(self.thinking, _Thinking) and self.thinking.budget_tokens is not None:
            return read_limit(self.thinking.budget_tokens)
        return read_limit(self.thinking_token_budget)

    def _options(self, notes: Notes) -> JsonObject:
        options = server_options(self.model_extra or {}, notes)
        for key in _SAMPLING:
            if (value := getattr(self, key)) is not None:
                options[key] = value
        return options


F = TypeVar("F", bound=Fields)


def validate(model: type[F], value: object, where: str = "") -> F:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        problems = explain(error.errors())
        raise RequestError(f"{where}: {problems}" if where else problems) from error


def model_name(body: JsonObject) -> str:
    name = body.get("model")
    return name if isinstance(name, str) else ""


def read_effort(word: str, notes: Notes) -> Effort | None:
    """Hosted services add levels, and a client that knows a new one sends it every time."""
    if not word:
        return None
    effort = _EFFORTS.get(word.strip().lower())
    if effort is None:
        notes.add(f"the reasoning effort {quoted(word)} is unknown, so the default is used")
    return effort


def read_limit(tokens: int | None) -> int | None:
    """llama.cpp and Ollama say "no limit" with -1."""
    return None if tokens == -1 else tokens


def reply_limit(tokens: int | None) -> int | None:
    """A limit of 0 has the prompt read. As on llama-server, one token is written all the same."""
    return 1 if tokens == 0 else read_limit(tokens)


def response_schema(spec: Mapping[str, Any] | None) -> JsonObject | None:
    """The schema of a response format, in the shape of any dialect."""
    if not spec or spec.get("type") == "text":
        return None
    kind = spec.get("type")
    if kind not in ("json_object", "json_schema"):
        raise RequestError(f"a response format of type {quoted(kind)} is not supported")
    holder = spec.get("json_schema") or spec
    schema = holder.get("schema") if isinstance(holder, dict) else holder
    if schema is None:
        return {"type": "object"}
    if not isinstance(schema, dict):
        raise RequestError("a response format's 'schema' must be an object")
    refuse_infinite(schema, "the response format's schema")
    return schema


def server_options(fields: Mapping[str, Any], notes: Notes) -> dict[str, Any]:
    """Those of a request's remaining fields that may be options. Each backend takes its own."""
    options = {}
    for key, value in fields.items():
        if value is None or key in _BOOKKEEPING or key in _TRUNCATION_FIELDS:
            continue
        if key in BACKEND_FIELDS:
            if value not in (False, "", []):
                raise RequestError(f"{key!r} is not supported: callwright sets it for the backend")
        elif key in _HOSTED or key in _OF_A_DIALECT:
            notes.add(f"the field {quoted(key)} has no meaning here, and is not passed on")
        else:
            refuse_infinite(value, key)
            options[key] = value
    return options


def refuse_infinite(value: object, key: str) -> None:
    """JSON has no spelling for what `1e999` becomes, so no server could be sent it."""
    waiting = [value]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict):
            waiting += node.values()
        elif isinstance(node, list):
            waiting += node
        elif isinstance(node, float) and not math.isfinite(node):
            raise RequestError(f"{key}: a number is too large")


def _asks_for_truncation(fields: Mapping[str, Any]) -> bool:
    """In the words of OpenAI, of Anthropic or of OpenRouter."""
    if _TRUNCATION_FIELDS.isdisjoint(fields):
        return False
    if fields.get("truncation") == "auto" or "middle-out" in _items(fields.get("transforms"), str):
        return True
    for plugin in _items(fields.get("plugins"), dict):
        if plugin.get("id") == "context-compression":
            return plugin.get("enabled") is not False
    # Claude Code always sends `clear_thinking`, and counts on the error to make its own summary.
    kinds = (str(edit.get("type")) for edit in _edits(fields))
    return any(kind.startswith(("clear_tool_uses", "compact")) for kind in kinds)


def _spared_tools(fields: Mapping[str, Any]) -> frozenset[str]:
    """Those whose results the client wants kept."""
    edits = _edits(fields)
    return frozenset(name for edit in edits for name in _items(edit.get("exclude_tools"), str))


def _edits(fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    """OpenAI's `context_management` is the list that Anthropic's has under `edits`."""
    edits = fields.get("context_management")
    return _items(edits.get("edits") if isinstance(edits, dict) else edits, dict)


def _items(value: object, kind: type[T]) -> list[T]:
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []
