"""Text Generation Inference: `POST /generate_stream`."""

from collections.abc import Callable, Iterable, Iterator

from proxy.backends.base import Completion, Finish, Piece, Token, Usage
from proxy.backends.remote import Record, RemoteBackend, server_options
from proxy.models.info import ModelInfo

_OPTIONS = (
    *("temperature", "top_p", "top_k", "typical_p", "seed"),
    *("repetition_penalty", "frequency_penalty", "adapter_id"),
)
_MAX_STOPS = 4  # the parser watches for the rest


class Tgi(RemoteBackend):
    kind = "tgi"
    path = "/generate_stream"

    async def models(self) -> dict[str, str]:
        told = await self.link.json("/info")
        return {told["model_id"]: str((told.get("model_sha"), told.get("max_total_tokens")))}

    async def describe(self, model: str) -> ModelInfo:
        told = await self.link.json("/info")
        return ModelInfo(context=told.get("max_total_tokens"), location=told["model_id"])

    def body(self, request: Completion, cap: int) -> Record:
        options = server_options(request.options, self.kind, "repetition_penalty", _OPTIONS)
        # It rejects temperature 0 and top_p 1, and samples as soon as any sampling option is set.
        greedy = options.get("temperature") == 0
        for key in ("temperature", "top_p", "top_k", "typical_p"):
            if greedy or (key.endswith("_p") and options.get(key) == 1):
                options.pop(key, None)
        if request.schema is not None:
            options["grammar"] = {"type": "json", "value": request.schema}
        options |= {
            "do_sample": not greedy,
            "max_new_tokens": cap,
            "stop": request.stop[:_MAX_STOPS],
            "details": True,
        }
        # With a vision model it would fetch the address in `![](...)`, whoever wrote it.
        return {"inputs": request.without_bos().replace("![](", "![ ]("), "parameters": options}

    def reader(self, request: Completion) -> Callable[[Record], Iterable[Piece]]:
        return _read


def _read(record: Record) -> Iterator[Piece]:
    # `generated_text` lacks the special tokens. The tokens have them, EOS included.
    details = record.get("details") or {}
    token = record["token"]
    if token["text"] and not (token.get("special") and details.get("finish_reason") == "eos_token"):
        yield Token(token["text"])
    if details:
        yield Usage(details.get("input_length", 0), details.get("generated_tokens", 0))
        yield Finish("length" if details["finish_reason"] == "length" else "stop")
