"""What a client dialect is: a reader of requests, and a writer of replies and errors."""

import logging
import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any, Literal, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from parsers import CallStart, Fragment, Reasoning, Text
from proxy.conversation import Conversation, Effort
from proxy.errors import CallwrightError, RequestError
from proxy.events import CallEnd, Done, TurnEvent, Written
from proxy.settings import explain
from proxy.trace import Trace
from proxy.wire import dumps

log = logging.getLogger("callwright")

Json = dict[str, Any]

# With these a client could undo what callwright asks of the backend.
_OURS = (
    *("prompt", "raw", "echo", "suffix", "n_predict", "num_predict", "max_new_tokens", "template"),
    *("grammar", "json_schema", "format", "structured_outputs", "guided_json", "preserved_tokens"),
    *("skip_special_tokens", "add_special_tokens", "n_cmpl", "best_of", "n_probs", "chat_template"),
    "truncate_prompt_tokens",
)


class Part(BaseModel):
    """A piece of a request. Null means absent, as clients echo every field of a reply."""

    model_config = ConfigDict(defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _without_nulls(cls, value: Any) -> Any:
        if isinstance(value, dict):
            return {key: item for key, item in value.items() if item is not None}
        return value


class ReasoningOptions(Part):
    effort: Effort | None = None


class Request(Part):
    """The fields that the dialects share. Those that none declares are the server's own options."""

    model_config = ConfigDict(extra="allow")

    model: str = ""
    stream: bool = False
    temperature: float | None = Field(None, ge=0)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = None
    seed: int | None = None
    chat_template_kwargs: Json = {}

    def options(self, ignored: Iterable[str]) -> Json:
        """`ignored` fields concern only a hosted service, and change no reply."""
        extra = {
            key: value for key, value in (self.model_extra or {}).items() if key not in ignored
        }
        for key in _OURS:
            if extra.pop(key, None) not in (None, False, ""):
                raise RequestError(f"{key!r} is not supported: callwright sets it for the backend")
        declared = {key: getattr(self, key) for key in ("temperature", "top_p", "top_k", "seed")}
        return extra | {key: value for key, value in declared.items() if value is not None}


P = TypeVar("P", bound=Part)


def validate(model: type[P], value: object, where: str = "") -> P:
    try:
        return model.model_validate(value)
    except ValidationError as error:
        raise RequestError(f"{where}{': ' if where else ''}{explain(error.errors())}") from error


def text_parts(content: object, where: str) -> tuple[str, ...]:
    """The texts of a string or a list of parts. Any other kind of part is refused."""
    if content is None or isinstance(content, str):
        return () if content is None else (content,)
    texts = []
    for part in content if isinstance(content, list) else [content]:
        kind = part.get("type", "text") if isinstance(part, dict) else None
        if kind is not None and not str(kind).endswith("text") and kind != "refusal":
            raise RequestError(
                f"{where}: content of type {kind!r} is not supported. "
                "callwright takes text only, and no images, audio or files"
            )
        text = part.get("text", part.get("refusal")) if isinstance(part, dict) else part
        if not isinstance(text, str):
            raise RequestError(f"{where}: content must be a string or a list of text parts")
        texts.append(text)
    return tuple(texts)


def response_schema(spec: Mapping[str, Any] | None) -> Json | None:
    """The schema of a response format, in the shape of any dialect."""
    kind = spec.get("type") if spec else "text"
    if spec is None or kind == "text":
        return None
    if kind not in ("json_object", "json_schema"):
        raise RequestError(f"a response format of type {kind!r} is not supported")
    holder = spec.get("json_schema", spec)
    schema = holder.get("schema") if isinstance(holder, dict) else None
    if isinstance(schema, dict):
        return schema
    if kind == "json_schema":
        raise RequestError("a response format of type 'json_schema' needs a 'schema' object")
    return {"type": "object"}


@lru_cache(maxsize=64)
def warn_of_hosted_tool(kind: str) -> None:
    """Once for each kind, since agents send theirs with every request."""
    log.warning("the hosted tool %r cannot run here, so the model is not told of it", kind[:80])


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def sse(data: object, event: str = "") -> bytes:
    return (f"event: {event}\ndata: ".encode() if event else b"data: ") + dumps(data) + b"\n\n"


@dataclass
class Block:
    """A stretch of one kind of output."""

    kind: Literal["reasoning", "text", "call"]
    name: str = ""
    call_id: str = ""
    written: Written = field(default_factory=Written)
    whole: bool = True
    id: str = field(default_factory=lambda: secrets.token_hex(12))

    @property
    def text(self) -> str:
        return str(self.written)


class Writer(ABC):
    """Folds a turn's events into blocks, and writes them as a stream or as one reply."""

    def __init__(self, conversation: Conversation, trace: Trace) -> None:
        self.conversation = conversation
        self.trace = trace
        self.blocks: list[Block] = []
        self._open: Block | None = None

    @property
    def model(self) -> str:
        return self.conversation.model or self.trace.model

    def write(self, event: TurnEvent) -> bytes:
        """The stream's next bytes."""
        block, before = self._open, b""
        if isinstance(event, Text | Reasoning):
            kind: Literal["text", "reasoning"] = "text" if isinstance(event, Text) else "reasoning"
            if block is None or block.kind != kind:
                before = self._begin(block := Block(kind))
        elif isinstance(event, CallStart):
            return self._begin(Block("call", event.name, event.id))
        elif isinstance(event, CallEnd):
            assert block is not None
            block.whole = event.whole
            return self._close()
        elif isinstance(event, Done):
            return self._close() + self.finish(event)
        assert block is not None and isinstance(event, Text | Reasoning | Fragment)
        block.written.add(event.text)
        return before + self.delta(block, event.text) if self.conversation.stream else b""

    def _begin(self, block: Block) -> bytes:
        closed = self._close()
        self.blocks.append(block)
        self._open = block
        return closed + self.open(block)

    def _close(self) -> bytes:
        block, self._open = self._open, None
        return self.close(block) if block else b""

    @abstractmethod
    def start(self) -> bytes: ...

    @abstractmethod
    def open(self, block: Block) -> bytes: ...

    @abstractmethod
    def delta(self, block: Block, text: str) -> bytes: ...

    @abstractmethod
    def close(self, block: Block) -> bytes: ...

    @abstractmethod
    def finish(self, done: Done) -> bytes: ...

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def failure(self, error: CallwrightError) -> bytes:
        """The end of a stream that has already begun."""

    @abstractmethod
    def reply(self, done: Done) -> Json:
        """The whole reply, once every event is written."""

    def streams_error(self, error: CallwrightError) -> bool:
        """Whether clients expect this error inside a stream, even before it has begun."""
        return False


@dataclass(frozen=True)
class Dialect:
    read: Callable[[Json], tuple[Conversation, Callable[[Conversation, Trace], Writer]]]
    error: Callable[[CallwrightError], Json]


def openai_error(error: CallwrightError) -> Json:
    kinds = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
    kind = kinds.get(
        error.status, "invalid_request_error" if error.status < 500 else "server_error"
    )
    return {"error": {"message": error.message, "type": kind, "param": None, "code": error.code}}


def tool_choice(choice: object, name_of: Callable[[Json], str]) -> Json:
    """OpenAI's `tool_choice`, as fields of a `Conversation`."""
    if isinstance(choice, str) and choice.lower() in ("auto", "none", "required", "any"):
        return {"tool_choice": choice.lower().replace("any", "required")}
    try:
        if isinstance(choice, dict) and choice.get("type") == "allowed_tools":
            allowed = choice.get("allowed_tools", choice)
            ours = (t for t in allowed["tools"] if t.get("type") in (None, "function", "custom"))
            names = [name_of(tool) for tool in ours]
            return tool_choice(allowed.get("mode", "auto"), name_of) | {"only_tools": tuple(names)}
        if isinstance(choice, dict):
            return {"tool_choice": "required", "only_tools": (name_of(choice),)}
    except (KeyError, TypeError, AttributeError):
        pass
    raise RequestError(
        "tool_choice must be 'auto', 'none', 'required', a named function or 'allowed_tools'"
    )
