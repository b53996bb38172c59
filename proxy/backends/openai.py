"""Any server with `POST /v1/completions` and `GET /v1/models`."""

from collections.abc import Callable, Iterable, Iterator

from proxy.backends.base import Completion, Finish, Piece, Token, Usage
from proxy.backends.remote import Record, RemoteBackend
from proxy.errors import BackendError
from proxy.models.abilities import Abilities
from proxy.models.info import ModelInfo

_CONTEXT_KEYS = ("max_model_len", "max_context_length", "context_length")


class OpenAiCompletions(RemoteBackend):
    kind = "openai"
    path = "/v1/completions"
    usual_abilities = Abilities()

    async def listed(self) -> dict[str, Record]:
        entries = (await self.link.json("/v1/models")).get("data") or []
        return {entry["id"]: entry for entry in entries}

    async def models(self) -> dict[str, str]:
        listed = await self.listed()
        return {name: str((entry.get("root"), _context(entry))) for name, entry in listed.items()}

    async def describe(self, model: str) -> ModelInfo:
        entry = (await self.listed()).get(model, {})
        # llama-cpp-python, which calls itself "me", has no switch to keep control tokens.
        return ModelInfo(
            context=_context(entry), drops_control_tokens=entry.get("owned_by") == "me"
        )

    def body(self, request: Completion, cap: int) -> Record:
        return {
            **request.options,
            "model": request.model,
            "prompt": request.without_bos(),
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_tokens": cap,
            "stop": request.stop[:4],  # OpenAI's limit; the parser watches for the rest
            # Each server ignores the other's way to ask for special tokens.
            "skip_special_tokens": False,
            "preserved_tokens": request.special_tokens,
        }

    def reader(self, request: Completion) -> Callable[[Record], Iterable[Piece]]:
        return _read


def _context(entry: Record) -> int | None:
    return next((entry[key] for key in _CONTEXT_KEYS if isinstance(entry.get(key), int)), None)


def _read(record: Record) -> Iterator[Piece]:
    for choice in record.get("choices") or ():
        if text := choice.get("text"):
            yield Token(text)
        if reason := choice.get("finish_reason"):
            if reason in ("abort", "error"):
                raise BackendError(f"the backend ended the reply with the reason {reason!r}")
            yield Finish("length" if reason in ("length", "repetition") else "stop")
    if usage := record.get("usage"):
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens") or 0
        yield Usage(usage.get("prompt_tokens") or 0, usage.get("completion_tokens") or 0, cached)
