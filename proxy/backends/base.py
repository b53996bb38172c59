"""What the service asks of a completion server."""

from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, Protocol

from proxy.backends import fields
from proxy.conversation import Media
from proxy.models.info import Abilities, ModelInfo, ReasoningTags

TOKENS_FOR_MEDIA = 1024  # an allowance: models spend from 64 to several thousand on a picture

_COMMON_BOS = ("<|begin_of_text|>", "<s>", "<bos>", "<BOS_TOKEN>", "<｜begin▁of▁sentence｜>")


@dataclass(frozen=True)
class Completion:
    model: str
    prompt: str  # as the template wrote it, BOS included
    info: ModelInfo = field(default_factory=ModelInfo)
    max_tokens: int | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    stop: tuple[str, ...] = ()
    schema: Mapping[str, Any] | None = None  # for the whole output
    special_tokens: tuple[str, ...] = ()  # these have to arrive
    lacks_bos: bool = False  # the template would have written a BOS, had we known its spelling
    media: tuple[Media, ...] = ()  # in the order of their places in the prompt
    logprobs: int | None = None  # how many alternatives to give for each token; None for no scores
    reports_progress: bool = False  # with `PromptProgress`, if the server tells it
    reports_timings: bool = False  # with `Timings`, likewise
    may_load: bool = True  # if false, a model that would have to be loaded is a `NotReadyError`
    abilities: Abilities = field(default_factory=Abilities)  # those that the prompt was made for
    own_options: frozenset[str] = frozenset()  # keys of `options` that the settings name
    reasoning_tags: ReasoningTags | None = None  # None if the server's budget is not to hold
    reasoning_opener: str = ""  # the marker with which the model may begin to reason
    call_opener: str = ""  # and the one with which its calls begin

    @property
    def server_stops(self) -> tuple[str, ...]:
        """As many as the server takes. The parser watches for all of them."""
        return self.stop[: self.abilities.max_stops]

    def without_bos(self) -> str:
        """The prompt for a server whose tokenizer adds BOS, even to a text that has it."""
        if self.info.adds_bos is False:
            return self.prompt
        spellings = (self.info.bos,) if self.info.bos else _COMMON_BOS
        for spelling in spellings:
            if self.prompt.startswith(spelling):
                return self.prompt.removeprefix(spelling)
        return self.prompt


@dataclass(frozen=True, slots=True)
class Logprob:
    token: str
    logprob: float
    raw: bytes  # a token may be only a part of a character
    alternatives: tuple["Logprob", ...] = ()


@dataclass(frozen=True, slots=True)
class Token:
    """The next piece of a completion's text, which is nearly always one token.

    The scores of all pieces together spell the text, but a server that holds text back sends
    them ahead of it. Only a piece that has scores can have no text.
    """

    text: str
    logprobs: tuple[Logprob, ...] = ()  # of the tokens that `text` came from, if asked for


@dataclass(frozen=True, slots=True)
class Usage:
    prompt: int = 0  # cached tokens included
    completion: int = 0
    cached: int = 0
    reasoning: int = 0  # of the completion; callwright counts them, and no backend does


@dataclass(frozen=True, slots=True)
class Finish:
    reason: Literal["stop", "length"]
    timings: Mapping[str, float] = field(default_factory=dict)  # by llama-server's names
    own_cap: bool = False  # cut by a cap that callwright chose, so the model could go on


@dataclass(frozen=True, slots=True)
class PromptProgress:
    """How far the server has read a prompt, in tokens and by llama-server's names."""

    total: int
    cache: int
    processed: int  # those from the cache included
    time_ms: int

    @classmethod
    def of(cls, told: fields.Record) -> "PromptProgress":
        total, cache, processed = (
            fields.count(told, key) for key in ("total", "cache", "processed")
        )
        return cls(total, cache, processed, round(fields.number(told, "time_ms") or 0))


ReportProgress = Callable[[PromptProgress], Awaitable[None]]


@dataclass(frozen=True, slots=True)
class Timings:
    """The server's timings so far. They come ahead of the piece that they belong to."""

    values: Mapping[str, float]


# Text as it comes; the usage whenever it is known, each replacing the last; and one `Finish`.
Piece = Token | Usage | Finish | PromptProgress | Timings


@dataclass(frozen=True)
class ServedModel:
    """A model in a server's list."""

    signature: str = ""  # changes when the model does
    aliases: tuple[str, ...] = ()
    loads_to_describe: bool = field(default=False, compare=False)  # it is not in memory now
    upstream: str = ""  # its name under llama-swap's `/upstream`, where it has a server of its own


@dataclass(frozen=True)
class ModelSummary:
    """What a server tells of a model without loading it."""

    entry: Mapping[str, Any] = field(default_factory=dict)  # its own record in `/v1/models`
    context: int | None = None
    abilities: Abilities | None = None
    loaded: bool = True
    card: Mapping[str, Any] | None = None  # llama-server lists a model again, in Ollama's shape
    max_context: int | None = None


class Backend(Protocol):
    kind: str
    ollama_api: bool  # it serves Ollama's own API

    async def models(self) -> dict[str, ServedModel]:
        """By name. This is asked before most turns, so it has to be cheap."""

    def unlisted(self, model: str) -> ServedModel | None:
        """A model that the settings name and the list lacks, if the server may have such."""

    async def summaries(self) -> dict[str, ModelSummary]: ...

    async def describe(self, model: str) -> ModelInfo: ...

    async def abilities(self, model: str) -> Abilities: ...

    async def is_loaded(self, request: Completion) -> bool:
        """Whether the server would run `request` without loading a model. Asking loads none."""

    def complete(self, request: Completion) -> AsyncGenerator[Piece, None]:
        """Closing the generator ends the server's work."""

    async def count(self, request: Completion) -> int | None:
        """The prompt's tokens; None if the server has no tokenizer to ask."""


def is_named(model: str, name: str) -> bool:
    """In any letter case, and with or without Ollama's default tag."""
    return model.lower() in (name.lower(), f"{name.lower()}:latest")


def estimate_tokens(text: str, media: Sequence[Media] = ()) -> int:
    """A little too high for English, and about right for JSON and code."""
    return round(len(text.encode(errors="replace")) / 3.5) + 1 + len(media) * TOKENS_FOR_MEDIA


def timing(phase: Literal["prompt", "predicted"], tokens: int, seconds: float) -> dict[str, float]:
    """One half of `Finish.timings`."""
    if not tokens or not seconds:
        return {}
    return {
        f"{phase}_n": tokens,
        f"{phase}_ms": seconds * 1000,
        f"{phase}_per_token_ms": seconds * 1000 / tokens,
        f"{phase}_per_second": tokens / seconds,
    }
