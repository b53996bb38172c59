"""A scripted completion server, with the traps of whichever real one it imitates."""

import asyncio
import json
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from starlette.requests import Request
from starlette.responses import JSONResponse, Response, StreamingResponse

from tests.fakes.base import BOS, CACHED, EOS, PLACEHOLDER, Seen, Step, count, refuse
from tests.fakes.desktop import Docker, Lemonade, LmStudio, Mlx
from tests.fakes.llamacpp import LlamaCpp
from tests.fakes.ollama import Ollama
from tests.fakes.openai import KoboldCpp, OpenAi, TabbyApi, Vllm
from tests.fakes.sglang import Sglang
from tests.fakes.tgi import Tgi
from tests.samples import TEMPLATE

__all__ = ["BOS", "CACHED", "EOS", "KINDS", "PLACEHOLDER", "FakeServer", "Reply", "Seen", "count"]

IMITATIONS = {
    "llamacpp": LlamaCpp,
    "ollama": Ollama,
    "vllm": Vllm,
    "sglang": Sglang,
    "tgi": Tgi,
    "openai": OpenAi,
    "koboldcpp": KoboldCpp,
    "tabbyapi": TabbyApi,
}
DESKTOP = {"docker": Docker, "lemonade": Lemonade, "lmstudio": LmStudio, "mlx": Mlx}
KINDS = ("llamacpp", "ollama", "vllm", "sglang", "tgi", "openai")  # one for each protocol
MARKER = "<__media_A6swbqAJm7TW__>"


@dataclass
class Reply:
    text: str = ""
    finish: str = "stop"
    ending: str | dict = "normal"  # or "error", "cut", "garbage", "hang", or the last record
    wait: float = 0.0  # before the first token
    pace: float = 0.0
    status: int = 200
    tokens: list | None = None
    top: dict | None = None  # the first token's alternatives, with their logprobs
    edit: Callable | None = None  # changes each record before it is sent


def logprob_at(index):
    """The score that the token at `index` of a reply gets."""
    return -(index + 1) / 8


@dataclass
class FakeServer:
    kind: str = "llamacpp"
    script: list = field(default_factory=list)  # the last entry repeats
    template: str | dict = TEMPLATE  # or one for each model
    models: tuple = ("tiny",)
    control: tuple = ("<tool_call>", "</tool_call>", "<think>", "</think>", EOS, BOS)
    context: int = 32768
    parameters: int | None = None  # the model's size
    modalities: tuple = ()  # "vision", "audio"
    marker: str = MARKER  # llama-server's, for media
    version: str = "0.24.0"
    special: bool = False  # Ollama from 0.30 was set to print control tokens
    loading: bool = False
    router: bool = False
    loaded: set | None = None  # the models in memory; None for all
    flags: dict | None = None  # llama-server's template variables; None for no /apply-template
    prefills: bool = True  # it continues a final assistant message
    aliases: dict = field(default_factory=dict)
    adapters: dict = field(default_factory=dict)  # LoRAs among `models`, with their parents
    location: str = ""
    show: dict = field(default_factory=dict)  # further fields of the model's description
    incremental: bool = False
    loads: list = field(default_factory=list)  # Ollama's, each with its context and `shift`
    seen: list = field(default_factory=list)
    probes: list = field(default_factory=list)  # completions that asked for control tokens
    others: list = field(default_factory=list)

    def __post_init__(self):
        self._imitation = (IMITATIONS | DESKTOP)[self.kind](self)

    def is_loaded(self, model):
        return self.loaded is None or model in self.loaded

    def load(self, model):
        if self.loaded is not None:
            self.loaded.add(model.removesuffix(":latest"))

    def template_of(self, model):
        return self.template[model] if isinstance(self.template, dict) else self.template

    async def __call__(self, scope, receive, send):
        request = Request(scope, receive)
        response = self._answer(request, await request.body())
        await response(scope, receive, send)

    def _answer(self, request, raw):
        if self.loading:
            return refuse("Loading model", 503)
        path = request.url.path
        route = self._imitation.routes().get(path)
        if route is None and path not in self._imitation.paths:
            return self._echo(request, raw)
        body = json.loads(raw) if raw.startswith(b"{") else {}
        if path in self._imitation.paths and (route is None or body):
            return self._complete(self._imitation.read(body, dict(request.headers)))
        found = route(body, request.query_params)
        return found if isinstance(found, Response) else JSONResponse(found)

    def _echo(self, request, raw):
        path, query = request.scope["raw_path"], request.scope["query_string"]
        self.others.append((request.method, path, request.headers, raw))
        echo = {"path": path.decode(), "query": query.decode(), "size": len(raw)}
        hop = {"connection": "x-hop", "x-hop": "1", "x-kept": "1"}
        known = request.url.path.startswith(("/echo", "/v1/completions", "//"))
        return JSONResponse(echo, 200 if known else 404, hop)

    def _complete(self, seen):
        if refusal := self._imitation.refusal(seen):
            return refusal
        self.load(seen.body.get("model", ""))
        reply = self._next_reply(seen)
        if reply.status != 200:
            return JSONResponse({"error": {"message": reply.text}}, reply.status)
        return StreamingResponse(self._stream(reply, seen), media_type="text/event-stream")

    def _next_reply(self, seen):
        if seen.prompt == f"{BOS}JSON:":  # the probe for control tokens, which scripts leave out
            self.probes.append(seen)
            return Reply(tokens=['{"a": 1}', EOS] if self.special else ['{"a": 1}'])
        self.seen.append(seen)
        reply = self.script.pop(0) if len(self.script) > 1 else (self.script or ["Hello."])[0]
        reply = reply(seen) if callable(reply) else reply
        return Reply(reply) if isinstance(reply, str) else reply

    def _steps(self, reply, seen):
        pattern = "|".join([*map(re.escape, self.control), r"[^<\[]{1,4}", "."])
        for token in reply.tokens or re.findall(pattern, reply.text, re.DOTALL):
            if seen.sent == seen.cap:
                yield Step("", finish="length")
                return
            seen.sent += 1
            if token in self.control and not self._imitation.keeps(token, seen):
                continue
            if token in seen.stop and self._imitation.matches_stops:
                break
            yield _step(token, seen.sent - 1, reply, seen.logprobs or 0)
        yield Step("", finish=reply.finish)

    async def _stream(self, reply, seen):
        def send(record):
            return self._imitation.line(reply.edit(record) if reply.edit else record)

        try:
            for record in self._imitation.opening(seen):
                yield send(record)
            await asyncio.sleep(reply.wait)
            for step in self._steps(reply, seen):
                if not step.finish:
                    yield send(self._imitation.record(step, seen))
                    await asyncio.sleep(reply.pace)
            if reply.ending == "hang":
                await asyncio.sleep(30)
            if reply.ending != "normal":
                yield self._bad_ending(reply.ending)
                return
            yield send(self._imitation.record(step, seen))
            for record in self._imitation.closing(step, seen):
                yield send(record)
        finally:
            seen.closed_at = time.monotonic()

    def _bad_ending(self, ending):
        if isinstance(ending, dict):
            return self._imitation.line(ending)
        if ending == "error":
            return self._imitation.line({"error": {"message": "out of memory"}})
        return b"data: \xff{{{\n\n" if ending == "garbage" else b""


def _step(token, index, reply, alternatives):
    logprob = logprob_at(index)
    top = {token: logprob} | {f"alt{rank}": logprob - rank for rank in range(1, alternatives)}
    if reply.top and index == 0:
        top, logprob = reply.top, reply.top.get(token, logprob)
    return Step(token, logprob, sorted(top.items(), key=lambda pair: -pair[1])[:alternatives])
