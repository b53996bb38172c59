"""SGLang: `POST /generate`."""

import json
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from types import NoneType
from typing import Any

from proxy.backends import fields, scores
from proxy.backends.base import TOKENS_FOR_MEDIA, Completion, Finish, Logprob, Piece, Token, Usage
from proxy.backends.fields import Record
from proxy.backends.link import Link, encode, explain
from proxy.backends.openai import OpenAiCompletions
from proxy.backends.options import AS_REPETITION_PENALTY, USUAL, Options, is_off
from proxy.backends.remote import RecordReader
from proxy.models.info import Abilities, ModelInfo

_OPTIONS = Options(
    USUAL | {"sampling_seed", "repetition_penalty", "min_new_tokens", "ignore_eos", "cache_salt"},
    AS_REPETITION_PENALTY | {"seed": "sampling_seed", "min_tokens": "min_new_tokens"},
    lacks=frozenset({"typical_p"}),
    closed=True,
)
_ABILITIES = Abilities(
    constraints=True,
    logprobs=True,
    counts_cached=True,
    max_stops=32,
    keeps_prompts=True,
    no_empty_reply=(("min_tokens", 1),),
)


class Sglang(OpenAiCompletions):
    kind = "sglang"
    path = "/generate"

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._incremental: bool | None = None  # None where the server does not say
        self._adapters: frozenset[str] = frozenset()

    async def listed(self) -> dict[str, Record]:
        listed = await super().listed()
        self._adapters = frozenset(name for name, entry in listed.items() if entry.get("parent"))
        return listed

    async def _ask(self, route: str) -> Record:
        if told := await self.link.maybe_json(f"/{route}"):
            return told
        return await self.link.maybe_json(f"/get_{route}")  # its older name

    async def describe(self, model: str) -> ModelInfo:
        told = await self._ask("model_info")
        server = await self._ask("server_info")
        if "incremental_streaming_output" in server:
            self._incremental = fields.flag(server, "incremental_streaming_output")
        return replace(
            await super().describe(model),
            location=fields.text(told, "tokenizer_path") or fields.text(told, "model_path"),
            # Its chat route applies them, unless told to use OpenAI's. This route never does.
            ignores_generation_config=server.get("sampling_defaults") != "openai",
            sampling=dict.fromkeys(_preferred(told)),
        )

    async def abilities_of(self, entry: Record) -> Abilities:
        if fields.flag(await self._ask("model_info"), "has_image_understanding"):
            return replace(_ABILITIES, media=frozenset({"image"}))
        return _ABILITIES

    async def count(self, request: Completion) -> int | None:
        body = {"model": request.model, "prompt": request.without_bos()}
        tokens = fields.size(await self.link.maybe_json("/tokenize", body), "count")
        if tokens is None:
            return None
        return tokens + len(request.media) * TOKENS_FOR_MEDIA

    async def body(self, request: Completion, cap: int) -> Record:
        options = _OPTIONS.select(request, self.kind)
        if is_off(options.get("top_k")):
            options["top_k"] = -1
        if request.schema is not None:
            options["json_schema"] = encode(request.schema)
        options |= {
            "max_new_tokens": cap,
            "stop": request.server_stops,
            "skip_special_tokens": False,
            "spaces_between_special_tokens": False,
        }
        body = {"text": request.without_bos(), "sampling_params": options, "stream": True}
        if salt := options.pop("cache_salt", None):
            body.update(cache_salt=salt, extra_key=salt)  # older versions know only the second
        if request.model in self._adapters:  # or the base model answers, with status 200
            body["lora_path"] = request.model
        if request.media:
            # Bare base64 that begins with a slash, as a JPEG's does, could be taken for a path.
            body["image_data"] = [f"data:{m.media_type};base64,{m.data}" for m in request.media]
        if request.logprobs is not None:
            body["top_logprobs_num"] = request.logprobs
            body.update(return_logprob=True, return_text_in_logprobs=True)
        return body

    def reader(self, request: Completion) -> RecordReader:
        return _Records(self._incremental, request.logprobs).read


class _Records:
    """Unless the server is told otherwise, each record repeats all that came before."""

    def __init__(self, incremental: bool | None, alternatives: int | None) -> None:
        self._incremental = incremental
        self._alternatives = alternatives
        self._seen = ""
        self._scored = 0

    def read(self, record: Record) -> Iterator[Piece]:
        meta = fields.table(record, "meta_info")
        finish = fields.table(meta, "finish_reason")
        reason = fields.text(finish, "type")
        if reason == "abort":  # its scheduler's refusals come under status 200
            raise explain(fields.count(finish, "status_code") or 500, finish)
        text = self._new_text(fields.text(record, "text"))
        logprobs = self._new_scores(meta)
        if text or logprobs:
            yield Token(text, logprobs)
        if finish:
            yield Usage(
                fields.count(meta, "prompt_tokens"),
                fields.count(meta, "completion_tokens"),
                fields.count(meta, "cached_tokens"),
            )
            yield Finish("length" if reason == "length" else "stop")

    def _new_text(self, text: str) -> str:
        if not text:
            return ""
        if self._incremental is None and self._seen:
            self._incremental = not text.startswith(self._seen)
        if self._incremental:
            return text
        new = text[len(self._seen) :]
        if new:
            self._seen = text
        return new

    def _new_scores(self, meta: Record) -> tuple[Logprob, ...]:
        if self._alternatives is None:
            return ()
        chosen = fields.items(meta, "output_token_logprobs", list)
        tops = fields.items(meta, "output_top_logprobs", list, NoneType)
        cumulative = len(chosen) == fields.count(meta, "completion_tokens")
        found = []
        for at in range(self._scored if cumulative else 0, len(chosen)):
            top = tops[at] if at < len(tops) else None
            alternatives = scores.best(map(_score, top or ()), self._alternatives)
            found.append(replace(_score(chosen[at]), alternatives=tuple(alternatives)))
        self._scored += len(found)
        return tuple(found)


def _score(entry: Any) -> Logprob:
    match entry:
        case [logprob, _, str(text)]:
            return scores.score(text, logprob)
    raise fields.misshapen("output_token_logprobs", "a list of logprob, id and text")


def _preferred(told: Record) -> list[str]:
    """The options that `--preferred-sampling-params` sets. Older versions give its JSON text."""
    preferred = told.get("preferred_sampling_params")
    if isinstance(preferred, str):
        with suppress(ValueError):
            preferred = json.loads(preferred)
    return list(preferred) if isinstance(preferred, dict) else []
