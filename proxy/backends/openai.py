"""Servers with `POST /v1/completions`: any such server, KoboldCpp and TabbyAPI."""

import os
from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from typing import ClassVar

from proxy.backends import fields, scores
from proxy.backends.base import (
    Completion,
    Finish,
    ModelSummary,
    Piece,
    ServedModel,
    Token,
    Usage,
    estimate_tokens,
)
from proxy.backends.fields import Record
from proxy.backends.options import EXOTIC, USUAL, Options
from proxy.backends.remote import RecordReader, RemoteBackend, by_id, entry_of
from proxy.errors import BackendError, ContextOverflowError
from proxy.models.info import Abilities, ModelInfo

_OWN_OPTIONS = {
    *("repeat_penalty", "repetition_penalty", "repetition_range", "rep_pen", "rep_pen_range"),
    *("top_a", "tfs", "typical", "smoothing_factor", "temperature_last", "sampler_order"),
    *("mirostat_mode", "min_tokens", "ignore_eos", "cache_prompt", "cache_salt", "ttl"),
}
_OPTIONS = Options(USUAL | EXOTIC | _OWN_OPTIONS)
_CONTEXT_KEYS = ("max_model_len", "max_context_length", "context_length")
_MOST_STOPS = 4  # OpenAI's limit
_LLAMA_CPP_PYTHON = "me"  # what it calls itself

CALL_TAKEN_OUT = (
    "the model wrote a tool call, but the backend took it out of the text. "
    "For mlx_lm.server, start it with: --chat-template plain"
)

_KOBOLD_MARGIN = 8  # tokens, since it cuts the prompt before the context is quite full


class OpenAiCompletions(RemoteBackend):
    kind = "openai"
    path = "/v1/completions"

    async def listed(self) -> dict[str, Record]:
        return by_id(await self.link.json("/v1/models"))

    async def models(self) -> dict[str, ServedModel]:
        listed = await self.listed()
        return {
            name: ServedModel(str((entry.get("root"), context_of(name, listed))))
            for name, entry in listed.items()
        }

    async def summaries(self) -> dict[str, ModelSummary]:
        listed = await self.listed()
        return {
            name: ModelSummary(entry, context_of(name, listed), await self.abilities_of(entry))
            for name, entry in listed.items()
        }

    async def describe(self, model: str) -> ModelInfo:
        listed = await self.listed()
        # llama-cpp-python has no switch to keep control tokens.
        drops = entry_of(model, listed).get("owned_by") == _LLAMA_CPP_PYTHON
        # It and mlx_lm.server call a model by its path, which has the template on the same host.
        location = model if PurePath(model).is_absolute() and os.access(model, os.R_OK) else ""
        context = context_of(model, listed)
        return ModelInfo(context=context, drops_control_tokens=drops, location=location)

    async def abilities(self, model: str) -> Abilities:
        return await self.abilities_of(entry_of(model, await self.listed()) or {"id": model})

    async def abilities_of(self, entry: Record) -> Abilities:
        # llama-cpp-python fails a request for logprobs, unless it was started for them.
        logprobs = entry.get("owned_by") != _LLAMA_CPP_PYTHON
        return Abilities(logprobs=logprobs, max_stops=_MOST_STOPS)

    async def body(self, request: Completion, cap: int) -> Record:
        body = {
            **_OPTIONS.select(request, self.kind),
            "model": request.model,
            "prompt": request.without_bos(),
            "stream": True,
            "stream_options": {"include_usage": True},
            "max_tokens": cap,
            "stop": request.server_stops,
            # Each server ignores the others' ways to ask for special tokens.
            "skip_special_tokens": False,
            "preserved_tokens": request.special_tokens,
            "render_special": True,
        }
        if request.logprobs is not None:
            body["logprobs"] = max(request.logprobs, 1)  # some take 0 for "none"
        return body

    def reader(self, request: Completion) -> RecordReader:
        return partial(_read, request.logprobs)


def base_entry(model: str, listed: dict[str, Record]) -> Record:
    """A LoRA adapter is listed with its `parent`, and with no facts of its own."""
    entry = entry_of(model, listed)
    return listed.get(fields.text(entry, "parent"), entry)


def context_of(model: str, listed: dict[str, Record]) -> int | None:
    entry = base_entry(model, listed)
    for key in _CONTEXT_KEYS:
        if type(size := entry.get(key)) is int and size > 0:
            return size
    return None


def _read(wanted: int | None, record: Record) -> Iterator[Piece]:
    for choice in fields.tables(record, "choices"):
        text = fields.text(choice, "text")
        logprobs = () if wanted is None else scores.from_choice(choice, wanted)
        if text or logprobs:
            yield Token(text, logprobs)
        if choice.get("finish_reason") is not None:
            yield from _finish(fields.text(choice, "finish_reason"))
    if record.get("usage") is not None:
        yield from _usage(fields.table(record, "usage"))


def _finish(reason: str) -> Iterator[Finish]:
    if reason in ("abort", "error"):
        raise BackendError(f"the backend ended the reply with the reason {reason!r}")
    if reason == "tool_calls":
        raise BackendError(CALL_TAKEN_OUT)
    if reason in ("length", "repetition"):
        yield Finish("length")
    elif reason:
        yield Finish("stop")


def _usage(told: Record) -> Iterator[Usage]:
    if told:
        yield Usage(
            fields.count(told, "prompt_tokens"),
            fields.count(told, "completion_tokens"),
            fields.count(fields.table(told, "prompt_tokens_details"), "cached_tokens"),
        )


class _WithProps(OpenAiCompletions):
    title: ClassVar[str]

    async def models(self) -> dict[str, ServedModel]:
        props = await self.link.maybe_json("/props")
        signature = str((props.get("model_path"), _context(props), props.get("chat_template")))
        return {name: ServedModel(signature) for name in await self.listed()}

    async def summaries(self) -> dict[str, ModelSummary]:
        context = _context(await self.link.maybe_json("/props"))
        return {
            name: ModelSummary(entry, context, await self.abilities_of(entry))
            for name, entry in (await self.listed()).items()
        }

    async def describe(self, model: str) -> ModelInfo:
        props = await self.link.maybe_json("/props")
        template = fields.text(props, "chat_template")
        return ModelInfo(
            source=self.title,
            templates={"default": template} if template else {},
            bos=fields.text(props, "bos_token"),
            eos=fields.text(props, "eos_token"),
            context=_context(props),
        )


class KoboldCpp(_WithProps):
    kind = "koboldcpp"
    title = "KoboldCpp"
    clamps_cap = True

    async def abilities_of(self, entry: Record) -> Abilities:
        return Abilities(max_stops=16)

    async def count(self, request: Completion) -> int | None:
        body = {"prompt": request.without_bos()}
        return fields.size(await self.link.maybe_json("/api/extra/tokencount", body), "value")

    async def body(self, request: Completion, cap: int) -> Record:
        """It silently cuts the prompt's start until the cap fits, so the cap has to fit."""
        context = request.info.context
        if not context:
            return await super().body(request, cap)
        tokens = await self.count(request) or estimate_tokens(request.prompt)
        free = context - tokens - _KOBOLD_MARGIN
        if free <= 0:
            raise ContextOverflowError("the prompt does not fit", max(tokens, context), context)
        return await super().body(request, min(cap, free)) | {"max_context_length": context}


class TabbyApi(_WithProps):
    kind = "tabbyapi"
    title = "TabbyAPI"

    async def listed(self) -> dict[str, Record]:
        """For an admin key it lists every model on its disk, though it runs only one."""
        listed = await super().listed()
        if len(listed) <= 1:
            return listed
        folder = fields.text(await self.link.maybe_json("/props"), "model_path")
        running = PurePath(folder.replace("\\", "/")).name
        return {running: listed[running]} if running in listed else listed

    async def abilities_of(self, entry: Record) -> Abilities:
        return Abilities(constraints=True, logprobs=True)

    async def count(self, request: Completion) -> int | None:
        body = {"text": request.without_bos()}
        return fields.size(await self.link.maybe_json("/v1/token/encode", body), "length")

    async def body(self, request: Completion, cap: int) -> Record:
        body = await super().body(request, cap)
        if request.schema is not None:
            body["json_schema"] = request.schema
        return body


def _context(props: Record) -> int | None:
    defaults = fields.table(props, "default_generation_settings")
    return fields.size(defaults, "n_ctx") or fields.size(props, "n_ctx")
