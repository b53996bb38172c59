"""Ollama: `POST /api/generate` in raw mode."""

import asyncio
import re
from collections.abc import AsyncGenerator, Callable, Iterable, Iterator
from contextlib import aclosing, suppress
from dataclasses import replace
from pathlib import Path

from proxy.backends.base import Completion, Finish, Piece, Token, Usage
from proxy.backends.remote import Record, RemoteBackend, StreamCutError, server_options
from proxy.errors import ConfigError, RequestError
from proxy.models.abilities import Abilities
from proxy.models.gguf import from_metadata, read_gguf
from proxy.models.info import ModelInfo

AGENT_CONTEXT = 32768  # Ollama's own default of 4096 hardly holds an agent's tools

_DROPS_CONTROL_TOKENS = (0, 30)
_REPEAT_LIMIT = 30  # after this many equal tokens Ollama ends the stream without a word
_MAX_RESUMES = 256


class Ollama(RemoteBackend):
    kind = "ollama"
    usual_abilities = Abilities(constraints=True, personal=True)
    path = "/api/generate"
    clamps_cap = True

    async def models(self) -> dict[str, str]:
        listed = (await self.link.json("/api/tags")).get("models") or []
        version = (await self.link.maybe_json("/api/version")).get("version")
        return {entry["name"]: f"{entry.get('digest')} {version}" for entry in listed}

    async def describe(self, model: str) -> ModelInfo:
        shown = await self.link.json("/api/show", {"model": model, "verbose": True}, slow=True)
        info = from_metadata(shown.get("model_info") or {}, "Ollama")
        if "{%" in (template := shown.get("template") or ""):  # otherwise it is a Go template
            info = replace(info, templates={"default": template})
        # The Jinja template is only in the GGUF file, which is of use if it is on this host.
        blob = re.search(r"^FROM (.+)$", shown.get("modelfile") or "", re.MULTILINE)
        with suppress(ConfigError, OSError):
            if blob and not info.templates and (path := Path(blob[1].strip())).is_file():
                info = info.over(await asyncio.to_thread(read_gguf, path))
        parameters = dict(re.findall(r"^(\w+) +([\d.]+)$", shown.get("parameters") or "", re.M))
        version = str((await self.link.maybe_json("/api/version")).get("version", ""))
        numbers = tuple(int(number) for number in re.findall(r"\d+", version)[:2])
        context = min(info.context or AGENT_CONTEXT, AGENT_CONTEXT)
        return replace(
            info,
            name=info.name or model,
            context=int(parameters.get("num_ctx", context)),
            drops_control_tokens=numbers >= _DROPS_CONTROL_TOKENS,
            # The default of older versions, 1.1, punishes the repeated keys of JSON.
            sampling={"repeat_penalty": 1.0} | dict.fromkeys(parameters),
        )

    def body(self, request: Completion, cap: int) -> Record:
        options = server_options(request.options, self.kind, "repeat_penalty")
        if options.pop("logit_bias", None):
            raise RequestError("the ollama backend cannot honour 'logit_bias'")
        top_level = {key: options.pop(key) for key in ("keep_alive",) if key in options}
        options |= options.pop("options", None) or {}
        options |= {"num_ctx": request.info.context, "num_predict": cap, "stop": request.stop}
        return {
            **top_level,
            "model": request.model,
            "prompt": request.without_bos(),
            "raw": True,
            "stream": True,
            "think": False,  # or it cuts the reasoning out of the text
            "truncate": False,  # or it silently cuts a long prompt, tools and all
            "shift": False,
            "options": options,
            **({} if request.schema is None else {"format": request.schema}),
        }

    def reader(self, request: Completion) -> Callable[[Record], Iterable[Piece]]:
        return _read

    async def complete(self, request: Completion) -> AsyncGenerator[Piece, None]:
        """Goes on where Ollama takes a run of equal tokens, such as a ruled line, for a loop."""
        written: list[str] = []
        for _ in range(_MAX_RESUMES):
            before = len(written)
            left = request.max_tokens and request.max_tokens - before
            resumed = replace(request, prompt=request.prompt + "".join(written), max_tokens=left)
            try:
                async with aclosing(super().complete(resumed)) as pieces:
                    async for piece in pieces:
                        if isinstance(piece, Token):
                            written.append(piece.text)
                        elif isinstance(piece, Usage):
                            piece = Usage(piece.prompt - before, piece.completion + before)
                        yield piece
                return
            except StreamCutError:
                run = written[before:][-_REPEAT_LIMIT:]
                if len(run) < _REPEAT_LIMIT or len({text.strip() for text in run}) > 1:
                    raise
            if request.schema is not None or len(written) >= (request.max_tokens or 1 << 30):
                break  # a constraint cannot start halfway
        yield Finish("length")


def _read(record: Record) -> Iterator[Piece]:
    if text := record.get("response"):
        yield Token(text)
    if record.get("done"):
        yield Usage(record.get("prompt_eval_count", 0), record.get("eval_count", 0))
        yield Finish("length" if record.get("done_reason") == "length" else "stop")
