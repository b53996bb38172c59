"""Ollama: `POST /api/generate` in raw mode, and what `/api/show` tells of a model."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

from cachetools import LRUCache

from proxy.backends import fields, scores
from proxy.backends.base import (
    Completion,
    Finish,
    ModelSummary,
    Piece,
    ServedModel,
    Token,
    Usage,
    timing,
)
from proxy.backends.fields import Record
from proxy.backends.link import Link
from proxy.backends.options import AS_REPEAT_PENALTY, BASIC, Options
from proxy.backends.remote import RecordReader, RemoteBackend, StreamCutError, by_id
from proxy.errors import BackendError, CallwrightError, ConfigError, RequestError
from proxy.models.abilities import Abilities
from proxy.models.gguf import from_metadata, read_gguf
from proxy.models.info import ModelInfo

_OWN_OPTIONS = {
    *("min_p", "typical_p", "presence_penalty", "repeat_penalty", "repeat_last_n", "num_keep"),
    *("mirostat", "mirostat_tau", "mirostat_eta", "tfs_z", "penalize_newline"),
    *("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap", "use_mlock"),
    *("low_vram", "numa", "keep_alive"),
}
_OPTIONS = Options(BASIC | _OWN_OPTIONS, AS_REPEAT_PENALTY, lacks=frozenset({"logit_bias"}))
_MOST_ALTERNATIVES = 20
_REPEAT_LIMIT = 30  # after this many equal tokens Ollama ends the stream without a word
_MAX_RESUMES = 256
_SHOWS_AT_ONCE = 4
_MOST_MODELS = 1024

AGENT_CONTEXT = 32768  # Ollama's own default of 4096 hardly holds an agent's tools

_DROPS_CONTROL_TOKENS = (0, 30)
_NO_TEMPLATE = "{{ .Prompt }}"
# The model's own page comes first: its base may be a model with another template.
_HUB_KEYS = (
    *("general.source.repo_url", "general.source.url", "general.repo_url", "general.url"),
    *("general.license.link", "general.base_model.0.repo_url"),
)
_HUB_PAGE = re.compile(r"https://(?:huggingface\.co|hf\.co)/(\w[\w.-]*/\w[\w.-]*)")


class Ollama(RemoteBackend):
    kind = "ollama"
    ollama_api = True
    path = "/api/generate"
    clamps_cap = True

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._summaries: LRUCache[tuple[str, ServedModel], ModelSummary] = LRUCache(_MOST_MODELS)
        self._showing = asyncio.Semaphore(_SHOWS_AT_ONCE)

    async def _version(self) -> str:
        return fields.text(await self.link.maybe_json("/api/version"), "version")

    async def _running(self) -> dict[str, Record]:
        entries = fields.tables(await self.link.maybe_json("/api/ps"), "models")
        return {fields.name(entry, "name"): entry for entry in entries}

    async def models(self) -> dict[str, ServedModel]:
        entries = fields.tables(await self.link.json("/api/tags"), "models")
        version = await self._version()
        return {
            fields.name(entry, "name"): ServedModel(f"{entry.get('digest')} {version}")
            for entry in entries
        }

    async def summaries(self) -> dict[str, ModelSummary]:
        models = await self.models()
        entries = by_id(await self.link.maybe_json("/v1/models"))
        running = await self._running()
        shown = await asyncio.gather(*(self._summary(*model) for model in models.items()))
        return {
            name: replace(summary, entry=entries.get(name, {}), loaded=name in running)
            for name, summary in zip(models, shown, strict=True)
        }

    async def _summary(self, model: str, served: ServedModel) -> ModelSummary:
        if known := self._summaries.get((model, served)):
            return known
        summary = ModelSummary()
        try:
            async with self._showing:
                shown = await self.link.json("/api/show", {"model": model})
            if is_local_chat_model(shown):
                summary = ModelSummary(context=read_context(shown), abilities=read_abilities(shown))
        except CallwrightError:  # one damaged model must not hide the others
            return summary
        self._summaries[model, served] = summary
        return summary

    async def describe(self, model: str) -> ModelInfo:
        shown = await self.link.json("/api/show", {"model": model, "verbose": True}, slow=True)
        return await asyncio.to_thread(read_info, shown, model, await self._version())

    async def abilities(self, model: str) -> Abilities:
        return read_abilities(await self.link.json("/api/show", {"model": model}, slow=True))

    async def is_loaded(self, request: Completion) -> bool:
        if not await self.link.is_running():
            return False
        entry = (await self._running()).get(request.model)
        if entry is None:
            return False
        # It loads the model again for another size of context.
        return fields.size(entry, "context_length") in (None, request.info.context)

    async def body(self, request: Completion, cap: int) -> Record:
        options = _OPTIONS.select(request, self.kind)
        body = {
            "model": request.model,
            "prompt": request.without_bos(),
            "raw": True,
            "stream": True,
            "think": False,  # or it cuts the reasoning out of the text
            "truncate": False,  # or it silently cuts a long prompt, tools and all
            "shift": False,
            "options": options,
        }
        if "keep_alive" in options:
            body["keep_alive"] = options.pop("keep_alive")
        options.update(num_ctx=request.info.context, num_predict=cap, stop=request.stop)
        if request.media:
            body["images"] = [each.data for each in request.media]
        if request.schema is not None and request.abilities.constraints:
            body["format"] = request.schema
        if request.logprobs is not None:
            body.update(logprobs=True, top_logprobs=min(request.logprobs, _MOST_ALTERNATIVES))
        return body

    def reader(self, request: Completion) -> RecordReader:
        return partial(_read, request.logprobs)

    async def complete(self, request: Completion) -> AsyncGenerator[Piece, None]:
        """Goes on where Ollama takes a run of equal tokens, such as a ruled line, for a loop."""
        request = _with_own_options(request)
        written: list[str] = []
        for _ in range(_MAX_RESUMES):
            before = len(written)
            try:
                async with aclosing(super().complete(_resumed(request, written))) as pieces:
                    async for piece in pieces:
                        if isinstance(piece, Token):
                            written.append(piece.text)
                        elif isinstance(piece, Usage):
                            piece = Usage(max(piece.prompt - before, 0), piece.completion + before)
                        yield piece
                return
            except StreamCutError:
                if not _ends_in_a_run(written[before:]):
                    raise
            if request.schema is not None:  # a constraint cannot start halfway
                break
            if request.max_tokens is not None and len(written) >= request.max_tokens:
                break
        yield Finish("length")


def _with_own_options(request: Completion) -> Completion:
    """Ollama's clients send their options in a table, and may name the context's size there."""
    options: dict[str, Any] = dict(request.options)
    nested = options.pop("options", None) or {}
    if not isinstance(nested, dict):
        raise RequestError("'options' should be an object")
    options |= nested
    context = options.pop("num_ctx", None)
    if context is not None and type(context) is not int:
        raise RequestError("'num_ctx' should be a whole number")
    if context is None or context <= 0:
        return replace(request, options=options)
    return replace(request, options=options, info=replace(request.info, context=context))


def _resumed(request: Completion, written: list[str]) -> Completion:
    if not written:
        return request
    left = None if request.max_tokens is None else request.max_tokens - len(written)
    return replace(request, prompt=request.prompt + "".join(written), max_tokens=left)


def _ends_in_a_run(written: list[str]) -> bool:
    run = written[-_REPEAT_LIMIT:]
    return len(run) == _REPEAT_LIMIT and len({text.strip() for text in run}) == 1


def _read(wanted: int | None, record: Record) -> Iterator[Piece]:
    text = fields.text(record, "response")
    if wanted is not None and record.get("logprobs"):
        yield Token(text, scores.from_entries(fields.tables(record, "logprobs"), wanted))
    elif text:
        yield Token(text)
    if fields.flag(record, "done"):
        usage = Usage(fields.count(record, "prompt_eval_count"), fields.count(record, "eval_count"))
        yield usage
        timings = {
            **timing("prompt", usage.prompt, fields.count(record, "prompt_eval_duration") / 1e9),
            **timing("predicted", usage.completion, fields.count(record, "eval_duration") / 1e9),
        }
        cut = fields.text(record, "done_reason") == "length"
        yield Finish("length" if cut else "stop", timings)


def read_info(shown: Record, model: str, version: str) -> ModelInfo:
    """From a verbose reply. It may read the model's file."""
    _check_is_local_chat_model(shown, model)
    metadata = fields.table(shown, "model_info")
    try:
        info = from_metadata(metadata, "Ollama")
    except (TypeError, ValueError) as error:
        raise BackendError(f"the backend's description of {model} is unreadable") from error
    # `model_info` keeps the named templates, such as `tool_use`, but never the default one.
    templates = dict(info.templates)
    template = fields.text(shown, "template")
    if "{%" in template:
        templates["default"] = template
    else:
        if template.strip() != _NO_TEMPLATE:
            info = replace(info, go_template=template)
        if file := _model_file(shown):
            info = info.over(file)
            templates = {**file.templates, **templates}
    numbers = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
    return replace(
        info,
        templates=templates,
        name=info.name or model,
        parameters=fields.size(metadata, "general.parameter_count") or info.parameters,
        context=read_context(shown),
        hub_id=_hub_id(metadata),
        renderer=_built_in(shown, "renderer"),
        parser=_built_in(shown, "parser"),
        drops_control_tokens=numbers >= _DROPS_CONTROL_TOKENS and not _is_mlx(shown),
        # The default of older versions, 1.1, punishes the repeated keys of JSON.
        sampling={"repeat_penalty": 1.0} | dict.fromkeys(_parameters(shown)),
    )


def read_context(shown: Record) -> int:
    """The `num_ctx` that callwright asks for, unless a setting or the client names one."""
    chosen = _parameters(shown).get("num_ctx")
    if chosen and chosen >= 1:
        return int(chosen)
    metadata = fields.table(shown, "model_info")
    architecture = fields.text(metadata, "general.architecture")
    trained = fields.size(metadata, f"{architecture}.context_length")
    return min(trained or AGENT_CONTEXT, AGENT_CONTEXT)


def read_abilities(shown: Record) -> Abilities:
    abilities = Abilities(constraints=True, logprobs=True, personal=True)
    if _is_mlx(shown):  # its runner ignores `format` and stop strings
        abilities = replace(abilities, constraints=False, max_stops=0)
    if "vision" not in fields.texts(shown, "capabilities"):
        return abilities
    return replace(
        abilities, media=frozenset({"image"}), media_marker="[img-{index}]", reserved=("[img-",)
    )


def is_local_chat_model(shown: Record) -> bool:
    capabilities = fields.texts(shown, "capabilities")
    writes_text = "completion" in capabilities or not capabilities  # older versions list none
    return writes_text and not shown.get("remote_host")


def _check_is_local_chat_model(shown: Record, model: str) -> None:
    if shown.get("remote_host"):
        raise ConfigError(f"{model} runs in Ollama's cloud, which takes no raw prompt")
    if not is_local_chat_model(shown):
        raise ConfigError(f"{model} is not a model that writes text")


def _is_mlx(shown: Record) -> bool:
    return fields.table(shown, "details").get("format") == "safetensors"


def _parameters(shown: Record) -> dict[str, float]:
    """The Modelfile's numeric parameters."""
    lines = fields.text(shown, "parameters")
    found = re.findall(r"^(\w+) +(-?\d+(?:\.\d+)?(?:e[+-]\d\d?)?)$", lines, re.MULTILINE)
    return {key: float(value) for key, value in found}


def _instructions(shown: Record, word: str) -> list[str]:
    lines = re.findall(rf"^{word} (.+)$", fields.text(shown, "modelfile"), re.MULTILINE)
    return [line.strip() for line in lines]


def _built_in(shown: Record, role: str) -> str:
    """The name of the renderer or parser in Ollama's own code that the model uses."""
    for name in (fields.text(shown, role), *_instructions(shown, role.upper())):
        if name:
            return name.lower()
    return ""


def _model_file(shown: Record) -> ModelInfo | None:
    """The GGUF file holds the Jinja template, which is of use if it is on this host."""
    for name in _instructions(shown, "FROM"):  # one of two may be a projector
        with suppress(ConfigError, OSError):
            if Path(name).is_file() and (info := read_gguf(Path(name))).templates:
                return info
    return None


def _hub_id(metadata: Record) -> str:
    for key in _HUB_KEYS:
        if page := _HUB_PAGE.match(str(metadata.get(key))):
            return page[1]
    return ""
