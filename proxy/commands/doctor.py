"""`callwright doctor`: checks a backend and its model, and says how to fix what fails."""

import asyncio
import json as json_module
import logging
from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import asdict, dataclass, replace
from enum import StrEnum

from parsers.markup import MARKER
from parsers.phases import enter_answer
from parsers.values import load
from parsers.writer import write_opening
from proxy.backends.base import Completion, Token, Usage
from proxy.commands.discovery import chat_models, resolve_backend
from proxy.commands.in_process import InProcessTurn, find_target
from proxy.commands.terminal import show
from proxy.conversation import Conversation, Message, Tool
from proxy.errors import CallwrightError, ConfigError, NotFoundError
from proxy.models.profile import Concern
from proxy.models.registry import Registry, Target
from proxy.observe.logs import configure_logging
from proxy.pipeline import Pipeline
from proxy.prompt.rendering import render
from proxy.settings import Settings
from proxy.turn.leading import is_led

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
_KEEP_TOKENS = "Use llama-server, which can keep control tokens."
_OLLAMA_CURE = (
    "On Ollama 0.32.14 or later, put the lines `[*]` and `special = true` into "
    "/etc/llama.cpp/config.ini on its host, then restart Ollama and callwright. "
    "Its other clients may then see control tokens too. Or use llama-server."
)


class CheckStatus(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


@dataclass(frozen=True)
class CheckResult:
    status: CheckStatus
    detail: str
    fix: str = ""


class ModelChecks:
    def __init__(self, target: Target, pipeline: Pipeline, name: str) -> None:
        self._name = name  # as a client would ask for it, which brings its table's settings
        self._target = target
        self._profile = target.profile
        self._pipeline = pipeline
        self._call: InProcessTurn | None = None
        self._answer: InProcessTurn | None = None

    def by_name(self) -> dict[str, Callable[[], Awaitable[CheckResult]]]:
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

    def _caveats(self, concern: Concern) -> list[str]:
        return [caveat.text for caveat in self._profile.caveats if caveat.concern is concern]

    async def template(self) -> CheckResult:
        source = self._profile.info.source
        if self._caveats(Concern.GUESSED_TEMPLATE):
            own = self._profile.info.hub_id or "HUB_ID"
            fix = f"Give the model's own: --template {own}"
            return CheckResult(CheckStatus.WARN, f"{source}, a guess", fix)
        return CheckResult(CheckStatus.OK, source)

    async def format(self) -> CheckResult:
        found = self._profile.builder.analysis.detection
        detail = f"{self._profile.format.name} ({found.method}: {found.reason})"
        if self._caveats(Concern.GENERIC_FORMAT):
            fix = (
                "A model trained for tools does better. If this one is, set --template or --format."
            )
            return CheckResult(CheckStatus.WARN, detail, fix)
        return CheckResult(CheckStatus.OK, detail)

    async def context(self) -> CheckResult:
        size = self._profile.info.context
        if not size:
            return CheckResult(CheckStatus.WARN, "the server does not tell", "Set --context-size.")
        if size < _AGENT_CONTEXT:
            fix = "Raise it: -c on llama-server (shared by its slots), --context-size for Ollama."
            return CheckResult(CheckStatus.WARN, f"{size} tokens, which agents soon fill", fix)
        return CheckResult(CheckStatus.OK, f"{size} tokens")

    async def _complete(self, request: Completion) -> tuple[str, Usage]:
        text, usage = "", Usage()
        request = replace(request, options={"temperature": 0})
        async with aclosing(self._target.backend.complete(request)) as pieces:
            async for piece in pieces:
                if isinstance(piece, Token):
                    text += piece.text
                elif isinstance(piece, Usage):
                    usage = piece
        return text, usage

    async def bos(self) -> CheckResult:
        """By the server's own count: one short word is one token, or two with a BOS."""
        bos = self._profile.info.bos
        prompt = (await render(self._target, _ASKED)).text
        wants_one = bool(bos) and prompt.startswith(bos)
        word = f"{bos}a" if wants_one else "a"
        _, usage = await self._complete(replace(self._target.completion(word), max_tokens=1))
        if not usage.prompt:
            return CheckResult(CheckStatus.SKIP, "the server reports no token counts")
        found = usage.prompt - 1
        is_missing = wants_one and found == 0
        if is_missing or found > 1:
            fix = "Check --bos-token, and add_bos_token in the tokenizer_config.json of --template."
            return CheckResult(CheckStatus.FAIL, f"the model sees {found} BOS tokens", fix)
        return CheckResult(
            CheckStatus.OK, "the model sees exactly one" if found else "the model uses none"
        )

    async def constraint(self) -> CheckResult:
        if not self._profile.abilities.constraints:
            fix = (
                "Mending is less sure without one. Set --backend-kind if the server is a known one."
            )
            return CheckResult(CheckStatus.WARN, "this kind of server has none", fix)
        hello = replace(_ASKED, messages=(Message("user", ("Say hello.",)),), tools=())
        prompt = (await render(self._target, hello)).text
        prompt += enter_answer(self._profile.format, prompt)
        schema = {"type": "object", "properties": {"q": {"const": 7}}, "required": ["q"]}
        request = replace(self._target.completion(prompt), max_tokens=24, schema=schema)
        text, _ = await self._complete(request)
        if load(text) == {"q": 7}:
            return CheckResult(CheckStatus.OK, "honoured")
        return CheckResult(
            CheckStatus.FAIL, f"ignored: the model wrote {text[:60]!r}", "Upgrade the server."
        )

    async def _ask(self, conversation: Conversation) -> InProcessTurn:
        return await InProcessTurn(self._pipeline, replace(conversation, model=self._name)).run()

    async def call(self) -> CheckResult:
        turn = await self._ask(_ASKED)
        if calls := turn.message.calls:
            self._call = turn
            mended = " (mended)" if turn.trace.calls["mended"] else ""
            on_one_line = " ".join(calls[0].arguments.split())
            return CheckResult(CheckStatus.OK, f"{calls[0].name} {on_one_line}{mended}")
        fix = "If that is a call, set --format. If not, use tool_choice or a stronger model."
        return CheckResult(
            CheckStatus.FAIL, f"none: the model wrote {turn.message.text[:80]!r}", fix
        )

    async def markers(self) -> CheckResult:
        fix = _OLLAMA_CURE if self._target.backend.ollama_api else _KEEP_TOKENS
        if dropped := self._caveats(Concern.DROPPED_TOKENS):
            return CheckResult(CheckStatus.WARN, "; ".join(dropped), fix)
        if self._call is None:
            return CheckResult(CheckStatus.SKIP, "there was no call to look at")
        if is_led(self._target.settings.lead, self._profile, _ASKED):
            return CheckResult(CheckStatus.OK, "none are needed, since the model is led")
        step = self._call.trace.steps[0]
        wanted = MARKER.findall(write_opening(self._profile.format, _WEATHER.name))
        seen = self._call.trace.prompt[-64:] + step.added + str(step.output)
        missing = [marker for marker in wanted if marker not in seen]
        if missing and not step.constrained:
            return CheckResult(
                CheckStatus.WARN, f"the call arrived without {' '.join(missing)}", fix
            )
        if step.added or not wanted:
            return CheckResult(CheckStatus.OK, "none are needed")
        return CheckResult(CheckStatus.OK, "they arrive")

    async def follow_up(self) -> CheckResult:
        if self._call is None:
            return CheckResult(CheckStatus.SKIP, "there was no call to answer")
        made = self._call.message
        results = [Message("tool", ("Snow, -3 degrees.",), call_id=call.id) for call in made.calls]
        asked = replace(_ASKED, messages=(*_ASKED.messages, made, *results), max_tokens=48)
        self._answer = await self._ask(asked)
        if text := self._answer.message.text:
            return CheckResult(CheckStatus.OK, repr(text[:80]))
        fix = "Look at the prompt with `callwright chat --show-prompt`, or use a stronger model."
        return CheckResult(CheckStatus.FAIL, "the model gave no answer after the result", fix)

    async def cache(self) -> CheckResult:
        if self._call is None or self._answer is None:
            return CheckResult(CheckStatus.SKIP, "there was no follow-up")
        first, second = self._call.trace, self._answer.trace
        if not second.prompt.startswith(first.prompt[: len(first.prompt) * 3 // 4]):
            return CheckResult(
                CheckStatus.WARN, "the template rewrites earlier turns", "See `callwright inspect`."
            )
        if cached := second.usage.cached:
            return CheckResult(CheckStatus.OK, f"{cached} of {second.usage.prompt} prompt tokens")
        if self._profile.abilities.counts_cached:
            return CheckResult(
                CheckStatus.WARN, "nothing was reused", "Turn on the server's prompt cache."
            )
        times = ", then ".join(f"{trace.first_token or 0:.2f} s" for trace in (first, second))
        return CheckResult(
            CheckStatus.OK, f"the prompt extends; no count from the server (first token: {times})"
        )


_SECONDS = 50  # for all the checks that generate
_SLOW = "Run the doctor again once the model is loaded, or give the server more threads or a GPU."


class ModelReport:
    """The results for one model, which are shown as they come unless it is `quiet`."""

    def __init__(self, model: str, quiet: bool) -> None:
        self.model = model
        self._quiet = quiet
        self._results: dict[str, CheckResult] = {}
        if model and not quiet:
            show(f"\n{model}", style="bold")

    def add(self, name: str, result: CheckResult) -> None:
        self._results[name] = result
        if self._quiet:
            return
        show(f"{result.status:5} {name:18} {result.detail}")
        if result.fix:
            show(f"{'':25}fix: {result.fix}")

    @property
    def passed(self) -> bool:
        return all(result.status is not CheckStatus.FAIL for result in self._results.values())

    def as_json(self) -> dict[str, object]:
        checks = [{"name": name, **asdict(result)} for name, result in self._results.items()]
        return {"ok": self.passed, "checks": checks}


async def _examine(settings: Settings, all_models: bool, quiet: bool) -> list[ModelReport]:
    registry = Registry(settings)
    pipeline = Pipeline(registry)
    reports = []
    try:
        for name in await _model_names(registry) if all_models else [""]:
            reports.append(report := ModelReport(name, quiet))
            if target := await _reach(registry, report):
                await _run_checks(ModelChecks(target, pipeline, name), report)
    finally:
        await registry.close()
    return reports


async def _model_names(registry: Registry) -> list[str]:
    """Each model that can chat. The empty name is the default, whose check says what is wrong."""
    names = list(registry.settings.models)
    server = registry.relay_server if registry.settings.backend else None
    if server:
        try:
            names += await chat_models(*await server.current())
        except CallwrightError:
            names.append("")
    return list(dict.fromkeys(names)) or [""]


async def _reach(registry: Registry, report: ModelReport) -> Target | None:
    try:
        target = await find_target(registry, report.model)
    except (ConfigError, NotFoundError) as error:
        at_fault, fix = "model", error.message
        if registry.link:
            report.add("reachable", CheckResult(CheckStatus.OK, registry.link.url))
            if isinstance(error, ConfigError):
                at_fault = "template"
        if isinstance(error, NotFoundError) and not report.model:
            fix = f"{fix.rstrip('.')}. To check them all, add --all-models."
        report.add(at_fault, CheckResult(CheckStatus.FAIL, "it cannot be used", fix))
        return None
    except CallwrightError as error:
        fix = "Start the server, or correct --backend."
        report.add("reachable", CheckResult(CheckStatus.FAIL, error.message, fix))
        return None
    inputs = ", ".join(["text", *sorted(target.profile.builder.media_support.kinds)])
    detail = f"{target.backend.kind}, model {target.model}, which takes {inputs}"
    report.add("reachable", CheckResult(CheckStatus.OK, detail))
    return target


async def _run_checks(checks: ModelChecks, report: ModelReport) -> None:
    deadline = asyncio.get_running_loop().time() + _SECONDS
    for name, check in checks.by_name().items():
        try:
            async with asyncio.timeout_at(deadline):
                result = await check()
        except TimeoutError:
            result = CheckResult(CheckStatus.FAIL, f"no result within {_SECONDS} s in all", _SLOW)
        except CallwrightError as error:
            result = CheckResult(CheckStatus.FAIL, error.message, "See the server's own log.")
        report.add(name, result)


def run(settings: Settings, *, json: bool, all_models: bool) -> int:
    configure_logging(as_json=False, level=logging.ERROR)
    settings = resolve_backend(settings, needs_model=not all_models)
    reports = asyncio.run(_examine(settings, all_models, quiet=json))
    failed = [report.model for report in reports if not report.passed]
    if json and all_models:
        models = [{"model": report.model} | report.as_json() for report in reports]
        show(json_module.dumps({"ok": not failed, "models": models}, indent=2))
    elif json:
        show(json_module.dumps(reports[0].as_json(), indent=2))
    elif all_models:
        show(f"\n{len(reports) - len(failed)} of {len(reports)} models passed.", style="bold")
    return 1 if failed else 0
