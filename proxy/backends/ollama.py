"""Ollama: `POST /api/generate` in raw mode."""

import asyncio
from collections.abc import AsyncGenerator, Iterator
from contextlib import aclosing
from dataclasses import replace
from functools import partial
from typing import Any

from proxy.backends import fields, scores
from proxy.backends.base import Completion, Finish, Piece, Served, Summary, Token, Usage, timing
from proxy.backends.fields import Record
from proxy.backends.link import Link
from proxy.backends.ollama_show import is_local_chat_model, read_abilities, read_context, read_info
from proxy.backends.options import AS_REPEAT_PENALTY, BASIC, Options
from proxy.backends.remote import Reader, RemoteBackend, StreamCutError, by_id
from proxy.errors import CallwrightError, RequestError
from proxy.models.abilities import Abilities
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


class Ollama(RemoteBackend):
    kind = "ollama"
    ollama_api = True
    path = "/api/generate"
    clamps_cap = True

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._summaries: dict[tuple[str, Served], Summary] = {}
        self._showing = asyncio.Semaphore(_SHOWS_AT_ONCE)

    async def _version(self) -> str:
        return fields.text(await self.link.maybe_json("/api/version"), "version")

    async def _running(self) -> dict[str, Record]:
        entries = fields.tables(await self.link.maybe_json("/api/ps"), "models")
        return {fields.name(entry, "name"): entry for entry in entries}

    async def models(self) -> dict[str, Served]:
        entries = fields.tables(await self.link.json("/api/tags"), "models")
        version = await self._version()
        return {
            fields.name(entry, "name"): Served(f"{entry.get('digest')} {version}")
            for entry in entries
        }

    async def summaries(self) -> dict[str, Summary]:
        models = await self.models()
        entries = by_id(await self.link.maybe_json("/v1/models"))
        running = await self._running()
        self._summaries = {
            key: summary for key, summary in self._summaries.items() if key in models.items()
        }
        shown = await asyncio.gather(*(self._summary(*model) for model in models.items()))
        return {
            name: replace(summary, entry=entries.get(name, {}), loaded=name in running)
            for name, summary in zip(models, shown, strict=True)
        }

    async def _summary(self, model: str, served: Served) -> Summary:
        if known := self._summaries.get((model, served)):
            return known
        summary = Summary()
        try:
            async with self._showing:
                shown = await self.link.json("/api/show", {"model": model})
            if is_local_chat_model(shown):
                summary = Summary(context=read_context(shown), abilities=read_abilities(shown))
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

    def reader(self, request: Completion) -> Reader:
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
