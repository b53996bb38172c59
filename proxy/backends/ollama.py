"""Ollama: `POST /api/generate` in raw mode, and what `/api/show` tells of a model."""

import asyncio
import re
from collections.abc import AsyncGenerator, Iterator, Mapping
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
from proxy.errors import BackendError, CallwrightError, ConfigError, RefusedError, RequestError
from proxy.models.gguf import from_metadata, read_gguf
from proxy.models.info import Abilities, ModelInfo

_LOAD_OPTIONS = ("num_ctx", "num_batch", "num_gpu", "main_gpu", "num_thread", "use_mmap")
_OWN_OPTIONS = {
    *("min_p", "typical_p", "presence_penalty", "repeat_penalty", "repeat_last_n", "num_keep"),
    *("mirostat", "mirostat_tau", "mirostat_eta", "tfs_z", "penalize_newline"),
    *(*_LOAD_OPTIONS, "use_mlock", "low_vram", "numa", "keep_alive"),
}
_OPTIONS = Options(BASIC | _OWN_OPTIONS, AS_REPEAT_PENALTY, lacks=frozenset({"logit_bias"}))
_MOST_ALTERNATIVES = 20
_REPEAT_LIMIT = 30  # after this many equal tokens Ollama ends the stream without a word
_REPEAT_ERROR = "token repeat limit reached"  # from 0.34.1, after about 100 of them
_MAX_RESUMES = 256
_SHOWS_AT_ONCE = 4
_MOST_MODELS = 1024

_AGENT_CONTEXT = 32768  # Ollama's own default of 4096 hardly holds an agent's tools

_DROPS_CONTROL_TOKENS = (0, 30)
_CONSTRAINS_MLX = (0, 34)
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
        self._asked: LRUCache[str, int | None] = LRUCache(_MOST_MODELS)  # our last `num_ctx`
        self._found: LRUCache[str, int] = LRUCache(_MOST_MODELS)  # the size that others loaded
        self._showing = asyncio.Semaphore(_SHOWS_AT_ONCE)

    async def _version(self) -> tuple[int, ...]:
        told = fields.text(await self.link.maybe_json("/api/version"), "version")
        return tuple(int(number) for number in re.findall(r"\d+", told)[:3])

    async def _running(self) -> dict[str, Record]:
        entries = fields.tables(await self.link.maybe_json("/api/ps"), "models")
        return {fields.name(entry, "name"): entry for entry in entries}

    async def models(self) -> dict[str, ServedModel]:
        entries = fields.tables(await self.link.json("/api/tags"), "models")
        version, running = await self._version(), await self._running()
        digests = {fields.name(entry, "name"): entry.get("digest") for entry in entries}
        return {
            name: ServedModel(f"{digest} {version} {self._usual_context(name, running)}")
            for name, digest in digests.items()
        }

    def _usual_context(self, model: str, running: dict[str, Record]) -> int:
        """Never less than the model is loaded with.

        A size that we did not ask for is the user's own, and still holds after the model has left.
        """
        loaded = fields.count(running.get(model, {}), "context_length")
        if loaded and loaded != self._asked.get(model):
            self._found[model] = loaded
        return max(_AGENT_CONTEXT, loaded, self._found.get(model, 0))

    async def larger_context(self, model: str, wanted: int) -> int | None:
        """The size for a client that needs `wanted`, if it exceeds what a turn would get."""
        shown = await self.link.json("/api/show", {"model": model}, slow=True)
        usual = self._usual_context(model, await self._running())
        size = _context(shown, wanted)
        return size if size > _context(shown, usual) else None

    async def summaries(self) -> dict[str, ModelSummary]:
        models = await self.models()
        entries = by_id(await self.link.maybe_json("/v1/models"))
        running = await self._running()
        shown = await asyncio.gather(*(self._summary(*model, running) for model in models.items()))
        return {
            name: replace(summary, entry=entries.get(name, {}), loaded=name in running)
            for name, summary in zip(models, shown, strict=True)
        }

    async def _summary(
        self, model: str, served: ServedModel, running: dict[str, Record]
    ) -> ModelSummary:
        if known := self._summaries.get((model, served)):
            return known
        summary = ModelSummary()
        try:
            async with self._showing:
                shown = await self.link.json("/api/show", {"model": model})
            if _is_local_chat_model(shown):
                summary = ModelSummary(
                    context=_context(shown, self._usual_context(model, running)),
                    abilities=_abilities(shown, await self._version()),
                    max_context=_trained_context(shown),
                )
        except CallwrightError:  # one damaged model must not hide the others
            return summary
        self._summaries[model, served] = summary
        return summary

    async def describe(self, model: str) -> ModelInfo:
        brief = await self.link.json("/api/show", {"model": model}, slow=True)
        _check_is_local_chat_model(brief, model)  # before its whole vocabulary is fetched
        shown = await self.link.json("/api/show", {"model": model, "verbose": True}, slow=True)
        info = await asyncio.to_thread(_read_info, shown, model, await self._version())
        context = _context(shown, self._usual_context(model, await self._running()))
        return replace(info, context=context, max_context=_trained_context(shown))

    async def abilities(self, model: str) -> Abilities:
        shown = await self.link.json("/api/show", {"model": model}, slow=True)
        return _abilities(shown, await self._version())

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
            "shift": False,  # or it silently drops the prompt's start from a full context
            "options": options,
        }
        if "keep_alive" in options:
            body["keep_alive"] = options.pop("keep_alive")
        options.update(num_ctx=request.info.context, stop=request.stop)
        self._asked[request.model] = request.info.context
        if request.max_tokens is not None or "num_predict" not in request.info.sampling:
            options["num_predict"] = cap  # or the Modelfile's holds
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
                            piece = _whole_usage(piece, before)
                        yield piece
                return
            except BackendError as error:
                if _refuses_constraint(error, request) and not written:
                    raise RefusedError(error.message) from error
                if not _is_repeat_limit(error, written[before:]):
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
    asked = options.pop("num_ctx", None)
    if asked is not None and type(asked) is not int:
        raise RequestError("'num_ctx' should be a whole number")
    info = replace(request.info, context=turn_context(request.info, request.options))
    return replace(request, options=options, info=info)


def turn_context(info: ModelInfo, options: Mapping[str, Any]) -> int | None:
    """A client may choose its own, up to the size that the model was trained on."""
    nested = options.get("options")
    asked = (
        {**options, **nested}.get("num_ctx") if isinstance(nested, dict) else options.get("num_ctx")
    )
    if type(asked) is not int or asked <= 0:
        return info.context
    return min(asked, info.max_context or asked)


def as_for_a_turn(body: Record, info: ModelInfo, defaults: Mapping[str, Any]) -> Record:
    """A request for Ollama's own route, with those values of our turns that it loads a model by."""
    options = body.get("options") or {}
    if isinstance(options, dict):
        ours = {name: defaults[name] for name in _LOAD_OPTIONS if name in defaults}
        context = options.get("num_ctx") or turn_context(info, defaults)
        body = body | {"options": ours | options | {"num_ctx": context}}
    return body | {"shift": body.get("shift") or False}


def _resumed(request: Completion, written: list[str]) -> Completion:
    if not written:
        return request
    left = None if request.max_tokens is None else request.max_tokens - len(written)
    return replace(request, prompt=request.prompt + "".join(written), max_tokens=left)


def _whole_usage(usage: Usage, resumed_after: int) -> Usage:
    """What the cache had for the first request is not known once a reply has been resumed."""
    if not resumed_after:
        return usage
    return Usage(max(usage.prompt - resumed_after, 0), usage.completion + resumed_after)


def _refuses_constraint(error: BackendError, request: Completion) -> bool:
    """The MLX runner fails a request with `format` if its grammar library is missing."""
    is_mlx = request.abilities.max_stops == 0
    return is_mlx and request.schema is not None and type(error) is BackendError


def _is_repeat_limit(error: BackendError, written: list[str]) -> bool:
    if not isinstance(error, StreamCutError):
        return bool(written) and _REPEAT_ERROR in error.message
    run = written[-_REPEAT_LIMIT:]
    return len(run) == _REPEAT_LIMIT and len({text.strip() for text in run}) == 1


def _read(wanted: int | None, record: Record) -> Iterator[Piece]:
    text = fields.text(record, "response")
    if wanted is not None and record.get("logprobs"):
        yield Token(text, scores.from_entries(fields.tables(record, "logprobs"), wanted))
    elif text:
        yield Token(text)
    if fields.flag(record, "done"):
        keys = ("prompt_eval_count", "eval_count", "prompt_eval_cached_count")
        usage = Usage(*(fields.count(record, key) for key in keys))
        yield usage
        timings = {
            **timing(
                "prompt",
                usage.prompt - usage.cached,
                fields.count(record, "prompt_eval_duration") / 1e9,
            ),
            **timing("predicted", usage.completion, fields.count(record, "eval_duration") / 1e9),
        }
        cut = fields.text(record, "done_reason") == "length"
        yield Finish("length" if cut else "stop", timings)


def _read_info(shown: Record, model: str, version: tuple[int, ...]) -> ModelInfo:
    """From a verbose reply. It may read the model's file."""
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
    return replace(
        info,
        templates=templates,
        name=info.name or model,
        parameters=fields.size(metadata, "general.parameter_count") or info.parameters,
        hub_id=_hub_id(metadata),
        renderer=_built_in(shown, "renderer"),
        parser=_built_in(shown, "parser"),
        drops_control_tokens=version >= _DROPS_CONTROL_TOKENS and not _is_mlx(shown),
        # The default of older versions, 1.1, punishes the repeated keys of JSON.
        sampling={"repeat_penalty": 1.0} | dict.fromkeys(_parameters(shown)),
    )


def _context(shown: Record, usual: int) -> int:
    """The `num_ctx` that callwright asks for, unless a setting or the client names one."""
    chosen = int(_parameters(shown).get("num_ctx", 0))
    wanted = chosen if chosen >= 1 else usual
    return min(wanted, _trained_context(shown) or wanted)


def _trained_context(shown: Record) -> int | None:
    """Ollama never serves more, whatever it is asked for."""
    metadata = fields.table(shown, "model_info")
    return fields.size(metadata, fields.text(metadata, "general.architecture") + ".context_length")


def _abilities(shown: Record, version: tuple[int, ...]) -> Abilities:
    own_tools = "tools" in fields.texts(shown, "capabilities") or bool(_built_in(shown, "parser"))
    abilities = Abilities(
        constraints=True, logprobs=True, personal=True, own_chat=True, own_tools=own_tools
    )
    if _is_mlx(shown):  # its runner ignores stop strings, and used to ignore `format`
        abilities = replace(abilities, constraints=version >= _CONSTRAINS_MLX, max_stops=0)
    if "vision" not in fields.texts(shown, "capabilities"):
        return abilities
    return replace(
        abilities, media=frozenset({"image"}), media_marker="[img-{index}]", reserved=("[img-",)
    )


def _is_local_chat_model(shown: Record) -> bool:
    capabilities = fields.texts(shown, "capabilities")
    writes_text = "completion" in capabilities or not capabilities  # older versions list none
    return writes_text and not shown.get("remote_host")


def _check_is_local_chat_model(shown: Record, model: str) -> None:
    if shown.get("remote_host"):
        raise ConfigError(f"{model} runs in Ollama's cloud, which takes no raw prompt")
    if not _is_local_chat_model(shown):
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
