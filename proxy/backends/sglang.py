"""SGLang: `POST /generate`."""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace

from proxy.backends.base import Completion, Finish, Piece, Token, Usage
from proxy.backends.openai import OpenAiCompletions
from proxy.backends.remote import Record, server_options
from proxy.errors import BackendError
from proxy.models.abilities import Abilities
from proxy.models.info import ModelInfo
from proxy.wire import dumps

# It rejects a request with any other sampling key.
_OPTIONS = (
    *("temperature", "top_p", "top_k", "min_p", "seed", "logit_bias", "min_new_tokens"),
    *("frequency_penalty", "presence_penalty", "repetition_penalty", "ignore_eos"),
)


class Sglang(OpenAiCompletions):
    kind = "sglang"
    path = "/generate"
    usual_abilities = Abilities(constraints=True)
    _incremental: bool | None = None

    async def describe(self, model: str) -> ModelInfo:
        told = await self._either("model_info")
        self._incremental = (await self._either("server_info")).get("incremental_streaming_output")
        location = told.get("tokenizer_path") or told.get("model_path") or ""
        return replace(await super().describe(model), location=location)

    async def _either(self, route: str) -> Record:
        return await self.link.maybe_json(f"/{route}") or await self.link.maybe_json(
            f"/get_{route}"
        )

    def body(self, request: Completion, cap: int) -> Record:
        options = server_options(request.options, self.kind, "repetition_penalty", _OPTIONS)
        if "seed" in options:
            options["sampling_seed"] = options.pop("seed")
        if request.schema is not None:
            options["json_schema"] = dumps(request.schema).decode()
        options |= {
            "max_new_tokens": cap,
            "stop": request.stop,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }
        return {"text": request.without_bos(), "sampling_params": options, "stream": True}

    def reader(self, request: Completion) -> Callable[[Record], Iterable[Piece]]:
        seen = ""
        incremental = self._incremental

        def read(record: Record) -> Iterator[Piece]:
            nonlocal seen, incremental
            text, meta = record["text"], record["meta_info"]
            if incremental is None and seen and text:  # the server did not say, so look
                incremental = not text.startswith(seen)
            if new := text if incremental else text[len(seen) :]:
                seen = text
                yield Token(new)
            if finish := meta.get("finish_reason"):
                if finish["type"] == "abort":
                    raise BackendError(f"the backend aborted the reply: {finish.get('message')}")
                counts = (
                    meta.get(f"{key}_tokens") or 0 for key in ("prompt", "completion", "cached")
                )
                yield Usage(*counts)
                yield Finish("length" if finish["type"] == "length" else "stop")

        return read
