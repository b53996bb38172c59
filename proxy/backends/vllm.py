"""vLLM: `POST /v1/completions`, with its own switches."""

from dataclasses import replace

from proxy.backends.base import Completion
from proxy.backends.openai import OpenAiCompletions
from proxy.backends.remote import Record, server_options
from proxy.models.abilities import Abilities
from proxy.models.info import ModelInfo
from proxy.models.sources import from_config


class Vllm(OpenAiCompletions):
    kind = "vllm"
    usual_abilities = Abilities(constraints=True, counts_tokens=True)

    async def describe(self, model: str) -> ModelInfo:
        entry = (await self.listed()).get(model, {})
        # Served only with --enable-tokenizer-info-endpoint.
        info = from_config(await self.link.maybe_json("/tokenizer_info"), "vLLM")
        location = entry.get("root") or model
        return replace(info, context=entry.get("max_model_len"), location=location)

    async def count(self, request: Completion) -> int | None:
        counted = await self.link.maybe_json("/tokenize", _prompt(request))
        return counted.get("count")

    def body(self, request: Completion, cap: int) -> Record:
        # The older `guided_json` is ignored, with status 200.
        constraint = (
            {} if request.schema is None else {"structured_outputs": {"json": request.schema}}
        )
        return {
            **server_options(request.options, self.kind, "repetition_penalty"),
            **_prompt(request),
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_tokens": cap,
            "stop": request.stop,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
            **constraint,
        }


def _prompt(request: Completion) -> Record:
    return {
        "model": request.model,
        "prompt": request.prompt,
        "add_special_tokens": request.lacks_bos,
    }
