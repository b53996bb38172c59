"""`callwright doctor`: checks a backend and its model, and says how to fix what fails."""

import asyncio
import json as json_module
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import asdict, dataclass, replace
from typing import Literal

from parsers.arguments.values import load
from parsers.pattern import MARKER
from parsers.phases import enter_answer
from parsers.writer import write_opening
from proxy.api.observe import configure_logging
from proxy.backends.base import Completion, Token, Usage
from proxy.commands.local import Exchange, find_target
from proxy.commands.terminal import show
from proxy.conversation import Conversation, Message, Tool
from proxy.errors import CallwrightError, ConfigError, NotFoundError
from proxy.pipeline import Pipeline
from proxy.registry import Registry, Target
from proxy.rendering import render
from proxy.settings import Settings

_SECONDS = 50  # for all the checks that generate
_AGENT_CONTEXT = 8192
_CITY = {"type": "string", "description": "The name of the city."}
_WEATHER = Tool.of(
    "get_weather",
    "Get the weather in a city.",
    {"type": "object", "properties": {"city": _CITY}, "required": ["city"]},
)
_ASKED = Conversation(
    (Message("user", ("What is the weather in Oslo? Use the tool.",)),),
    tools=(_WEATHER,),
    max_tokens=256,
    options={"temperature": 0},
    reasoning_effort="none",
)
_SLOW = "Run the doctor again once the model is loaded, or give the server more threads or a GPU."


@dataclass(frozen=True)
class Finding:
    status: Literal["ok", "warn", "fail", "skip"]
    detail: str
    fix: str = ""


class Doctor:
    def __init__(self, target: Target, pipeline: Pipeline) -> None:
        self._target = target
        self._profile = target.profile
        self._pipeline = pipeline
        self._call: Exchange | None = None
        self._answer: Exchange | None = None

    def checks(self) -> dict[str, Callable[[], Awaitable[Finding]]]:
        return {
            "template": self.template,
            "format": self.format,
            "context size": self.context,
            "one BOS": self.bos,
            "schema constraint": self.constraint,
            "tool call": self.call,
            "markers": self.markers,
            "follow-up": self.follow_up,
            "cache reuse": self.cache,
        }

    async def template(self) -> Finding:
        source = self._profile.info.source
        if source.startswith("built-in") and not self._target.settings.template:
            return Finding("warn", f"{source}, a guess", "Give the model's own with --template.")
        return Finding("ok", source)

    async def format(self) -> Finding:
        found = self._profile.builder.prober.detection
        detail = f"{self._profile.format.name} ({found.method}: {found.reason})"
        if found.method == "fallback":
            fix = (
                "A model trained for tools does better. If this one is, set --template or --format."
            )
            return Finding("warn", detail, fix)
        return Finding("ok", detail)

    async def context(self) -> Finding:
        size = self._profile.info.context
        if not size:
            return Finding("warn", "the server does not tell", "Set --context-size.")
        if size < _AGENT_CONTEXT:
            fix = "Raise it: -c on llama-server (shared by its slots), --context-size for Ollama."
            return Finding("warn", f"{size} tokens, which agents soon fill", fix)
        return Finding("ok", f"{size} tokens")

    async def _complete(self, request: Completion) -> tuple[str, Usage]:
        text, usage = "", Usage()
        request = replace(request, options={"temperature": 0})
        async with aclosing(self._target.backend.complete(request)) as pieces:
            async for piece in pieces:
                text += piece.text if isinstance(piece, Token) else ""
                usage = piece if isinstance(piece, Usage) else usage
        return text, usage

    async def bos(self) -> Finding:
        """By the server's own count: one short word is one token, or two with a BOS."""
        bos = self._profile.info.bos
        prompt = (await render(self._target, _ASKED)).text
        lead = bos if bos and prompt.startswith(bos) else ""
        _, usage = await self._complete(replace(self._target.completion(lead + "a"), max_tokens=1))
        if not usage.prompt:
            return Finding("skip", "the server reports no token counts")
        found = usage.prompt - 1
        if found > 1 or (lead and not found):
            fix = "Check --bos-token, and add_bos_token in the tokenizer_config.json of --template."
            return Finding("fail", f"the model sees {found} BOS tokens", fix)
        return Finding("ok", "the model sees exactly one" if found else "the model uses none")

    async def constraint(self) -> Finding:
        if not self._profile.abilities.constraints:
            fix = (
                "Mending is less sure without one. Set --backend-kind if the server is a known one."
            )
            return Finding("warn", "this kind of server has none", fix)
        hello = replace(_ASKED, messages=(Message("user", ("Say hello.",)),), tools=())
        prompt = (await render(self._target, hello)).text
        prompt += enter_answer(self._profile.format, prompt)
        schema = {"type": "object", "properties": {"q": {"const": 7}}, "required": ["q"]}
        request = replace(self._target.completion(prompt), max_tokens=24, schema=schema)
        text, _ = await self._complete(request)
        if load(text) == {"q": 7}:
            return Finding("ok", "honoured")
        return Finding("fail", f"ignored: the model wrote {text[:60]!r}", "Upgrade the server.")

    async def _ask(self, conversation: Conversation) -> Exchange:
        return await Exchange(self._pipeline, replace(conversation, model=self._target.model)).run()

    async def call(self) -> Finding:
        exchange = await self._ask(_ASKED)
        if calls := exchange.message.calls:
            self._call = exchange
            mended = " (mended)" if exchange.trace.calls["mended"] else ""
            return Finding("ok", f"{calls[0].name} {calls[0].arguments}{mended}")
        fix = "If that is a call, set --format. If not, use tool_choice or a stronger model."
        return Finding("fail", f"none: the model wrote {exchange.message.text[:80]!r}", fix)

    async def markers(self) -> Finding:
        fix = "Use llama-server, which can keep control tokens."
        if dropped := [warning for warning in self._profile.warnings if "drops" in warning]:
            return Finding("warn", dropped[0], fix)
        if self._call is None:
            return Finding("skip", "there was no call to look at")
        step = self._call.trace.steps[0]
        wanted = MARKER.findall(write_opening(self._profile.format, _WEATHER.name))
        seen = self._call.trace.prompt[-64:] + step.added + str(step.output)
        missing = [marker for marker in wanted if marker not in seen]
        if missing and not step.constrained:
            return Finding("warn", f"the call arrived without {' '.join(missing)}", fix)
        return Finding("ok", "they arrive" if wanted and not step.added else "none are needed")

    async def follow_up(self) -> Finding:
        if self._call is None:
            return Finding("skip", "there was no call to answer")
        made = self._call.message
        results = [Message("tool", ("Snow, -3 degrees.",), call_id=call.id) for call in made.calls]
        asked = replace(_ASKED, messages=(*_ASKED.messages, made, *results), max_tokens=48)
        self._answer = await self._ask(asked)
        if text := self._answer.message.text:
            return Finding("ok", repr(text[:80]))
        fix = "Look at the prompt with `callwright chat --show-prompt`, or use a stronger model."
        return Finding("fail", "the model gave no answer after the result", fix)

    async def cache(self) -> Finding:
        if self._call is None or self._answer is None:
            return Finding("skip", "there was no follow-up")
        first, second = self._call.trace, self._answer.trace
        if not second.prompt.startswith(first.prompt[: len(first.prompt) * 3 // 4]):
            return Finding(
                "warn", "the template rewrites earlier turns", "See `callwright inspect`."
            )
        if cached := second.usage.cached:
            return Finding("ok", f"{cached} of {second.usage.prompt} prompt tokens")
        if self._target.backend.kind in ("llamacpp", "sglang", "embedded"):
            return Finding("warn", "nothing was reused", "Turn on the server's prompt cache.")
        times = f"{first.first_token or 0:.2f} s, then {second.first_token or 0:.2f} s"
        return Finding("ok", f"the prompt extends; no count from the server (first token: {times})")


async def examine(settings: Settings, tell: Callable[[str, Finding], None]) -> None:
    registry = Registry(settings)
    try:
        try:
            target = await find_target(registry)
        except (ConfigError, NotFoundError) as error:
            if registry.link:
                tell("reachable", Finding("ok", registry.link.url))
            name = "model" if isinstance(error, NotFoundError) or not registry.link else "template"
            tell(name, Finding("fail", "it cannot be used", error.message))
            return
        except CallwrightError as error:
            tell(
                "reachable",
                Finding("fail", error.message, "Start the server, or correct --backend."),
            )
            return
        tell("reachable", Finding("ok", f"{target.backend.kind}, model {target.model}"))
        deadline = asyncio.get_running_loop().time() + _SECONDS
        for name, check in Doctor(target, Pipeline(registry)).checks().items():
            try:
                async with asyncio.timeout_at(deadline):
                    tell(name, await check())
            except TimeoutError:
                tell(name, Finding("fail", f"no result within {_SECONDS} s in all", _SLOW))
            except CallwrightError as error:
                tell(name, Finding("fail", error.message, "See the server's own log."))
    finally:
        await registry.close()


def run(settings: Settings, *, json: bool) -> int:
    configure_logging(as_json=False, level=logging.ERROR)
    findings: dict[str, Finding] = {}

    def tell(name: str, finding: Finding) -> None:
        findings[name] = finding
        if not json:
            show(f"{finding.status:5} {name:18} {finding.detail}")
            if finding.fix:
                show(f"{'':25}fix: {finding.fix}")

    asyncio.run(examine(settings, tell))
    passed = all(finding.status != "fail" for finding in findings.values())
    if json:
        checks = [{"name": name, **asdict(finding)} for name, finding in findings.items()]
        show(json_module.dumps({"ok": passed, "checks": checks}, indent=2))
    return 0 if passed else 1
