"""vLLM: `POST /v1/completions`, or `POST /inference/v1/generate` for a prompt with images."""

import re
from dataclasses import replace

from cachetools import LRUCache

from proxy.backends import fields
from proxy.backends.base import TOKENS_FOR_MEDIA, Completion
from proxy.backends.fields import Record
from proxy.backends.link import Link
from proxy.backends.openai import OpenAiCompletions, base_entry, context_of
from proxy.backends.options import AS_REPETITION_PENALTY, USUAL, Options
from proxy.conversation import Media
from proxy.models.info import Abilities, ModelInfo
from proxy.models.sources import from_config

_OWN_OPTIONS = {
    *("repetition_penalty", "min_tokens", "ignore_eos", "stop_token_ids", "allowed_token_ids"),
    *("bad_words", "repetition_detection", "cache_salt", "priority", "vllm_xargs"),
}
_OPTIONS = Options(USUAL | _OWN_OPTIONS, AS_REPETITION_PENALTY)
_ABILITIES = Abilities(
    constraints=True,
    logprobs=True,
    max_stops=4,
    keeps_prompts=True,
    no_empty_reply=(("min_tokens", 1),),
)
_MOST_ALTERNATIVES = 20
_MEDIA_PATH = "/inference/v1/generate"
_BLIND = re.compile(r"multi-?modal|at most 0 image", re.IGNORECASE)
_BLANK = Media(  # a black square of 64 pixels
    "image",
    "image/png",
    "iVBORw0KGgoAAAANSUhEUgAAAEAAAABAAQAAAACCEkxzAAAAD0lEQVR42mNgGAWjgHwAAAJAAAHgTR1EAAAAAElFTkSuQmCC",
)
_CONTROL_SPELLING = re.compile(r"<[|｜].+[|｜]>")


class Vllm(OpenAiCompletions):
    kind = "vllm"
    clamps_cap = True  # older versions refuse instead, and are asked again

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._sees: LRUCache[str, bool] = LRUCache(64)

    async def describe(self, model: str) -> ModelInfo:
        listed = await self.listed()
        # Served only with --enable-tokenizer-info-endpoint.
        told = await self.link.maybe_json("/tokenizer_info")
        info = from_config(_as_config(told), "vLLM")
        location = fields.text(base_entry(model, listed), "root") or model
        return replace(info, context=context_of(model, listed), location=location)

    async def abilities_of(self, entry: Record) -> Abilities:
        model = fields.text(entry, "parent") or fields.name(entry, "id")
        if model not in self._sees:
            self._sees[model] = await self._takes_images(model)
        if self._sees[model]:
            return replace(_ABILITIES, media=frozenset({"image"}))
        return _ABILITIES

    async def _takes_images(self, model: str) -> bool:
        """No field tells, so two requests ask. Neither runs the model."""
        empty = await self.link.fetch(_MEDIA_PATH, {})
        if empty.status_code not in (400, 422):  # the route needs --enable-scale-out
            return False
        content = [{"type": "image_url", "image_url": {"url": _address(_BLANK)}}]
        body = {"model": model, "messages": [{"role": "user", "content": content}]}
        reply = await self.link.fetch("/tokenize", body, slow=True)
        return reply.status_code == 200 or not _BLIND.search(reply.text)

    async def count(self, request: Completion) -> int | None:
        tokens = fields.size(await self.link.maybe_json("/tokenize", _prompt(request)), "count")
        if tokens is None:
            return None
        return tokens + len(request.media) * TOKENS_FOR_MEDIA

    def route(self, request: Completion) -> str:
        return _MEDIA_PATH if request.media else self.path

    async def body(self, request: Completion, cap: int) -> Record:
        sampling = {
            **_OPTIONS.select(request, self.kind),
            "max_tokens": cap,
            "stop": request.server_stops,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }
        if request.schema is not None:  # the older `guided_json` is ignored, with status 200
            sampling["structured_outputs"] = {"json": request.schema}
        if request.logprobs is not None:
            sampling["logprobs"] = min(request.logprobs, _MOST_ALTERNATIVES)
        streamed = {"stream": True, "stream_options": {"include_usage": True}}
        if request.media:
            return await self._media_body(request, sampling) | streamed
        return sampling | _prompt(request) | streamed

    async def _media_body(self, request: Completion, sampling: Record) -> Record:
        """The route takes only token ids, and expands the template's placeholders itself."""
        tokenized = await self.link.json("/tokenize", _prompt(request), slow=True)
        beside = {key: sampling.pop(key) for key in sampling.keys() & {"cache_salt", "priority"}}
        if "vllm_xargs" in sampling:
            sampling["extra_args"] = sampling.pop("vllm_xargs")
        return {
            **beside,
            "model": request.model,
            "token_ids": fields.items(tokenized, "tokens", int),
            "content_parts": [{"type": "image_url", "url": _address(m)} for m in request.media],
            "sampling_params": sampling,
            "output_mode": "text",
        }


def _prompt(request: Completion) -> Record:
    return {
        "model": request.model,
        "prompt": request.prompt,
        "add_special_tokens": request.lacks_bos,
    }


def _address(media: Media) -> str:
    return f"data:{media.media_type};base64,{media.data}"


def _as_config(told: Record) -> Record:
    """It gives added tokens as plain strings, so only their spelling says which are special."""
    added = {}
    for key, token in fields.table(told, "added_tokens_decoder").items():
        if isinstance(token, str):
            token = {"content": token, "special": bool(_CONTROL_SPELLING.fullmatch(token))}
        added[key] = token
    return told | {"added_tokens_decoder": added}
