"""The doctor's checks of one model. Each says what it found, and how to fix that."""

from collections.abc import Awaitable, Callable
from contextlib import aclosing
from dataclasses import dataclass, replace
from enum import StrEnum

from parsers.markup import MARKER
from parsers.phases import enter_answer
from parsers.values import load
from parsers.writer import write_opening
from proxy.backends.base import Completion, Token, Usage
from proxy.commands.local import Exchange
from proxy.conversation import Conversation, Message, Tool
from proxy.models.profile import Concern
from proxy.models.registry import Target
from proxy.pipeline import Pipeline
from proxy.prompt.rendering import render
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


class Status(StrEnum):
    OK = "ok"
    WARN = "warn"
    FAIL = "fail"
    SKIP = "skip"


@dataclass(frozen=True)
class Finding:
    status: Status
    detail: str
    fix: str = ""


class Checks:
    def __init__(self, target: Target, pipeline: Pipeline) -> None:
        self._target = target
        self._profile = target.profile
        self._pipeline = pipeline
        self._call: Exchange | None = None
        self._answer: Exchange | None = None

    def by_name(self) -> dict[str, Callable[[], Awaitable[Finding]]]:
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

    async def template(self) -> Finding:
        source = self._profile.info.source
        if self._caveats(Concern.GUESSED_TEMPLATE):
            own = self._profile.info.hub_id or "HUB_ID"
            fix = f"Give the model's own: --template {own}"
            return Finding(Status.WARN, f"{source}, a guess", fix)
        return Finding(Status.OK, source)

    async def format(self) -> Finding:
        found = self._profile.builder.prober.detection
        detail = f"{self._profile.format.name} ({found.method}: {found.reason})"
        if self._caveats(Concern.GENERIC_FORMAT):
            fix = (
                "A model trained for tools does better. If this one is, set --template or --format."
            )
            return Finding(Status.WARN, detail, fix)
        return Finding(Status.OK, detail)

    async def context(self) -> Finding:
        size = self._profile.info.context
        if not size:
            return Finding(Status.WARN, "the server does not tell", "Set --context-size.")
        if size < _AGENT_CONTEXT:
            fix = "Raise it: -c on llama-server (shared by its slots), --context-size for Ollama."
            return Finding(Status.WARN, f"{size} tokens, which agents soon fill", fix)
        return Finding(Status.OK, f"{size} tokens")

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

    async def bos(self) -> Finding:
        """By the server's own count: one short word is one token, or two with a BOS."""
        bos = self._profile.info.bos
        prompt = (await render(self._target, _ASKED)).text
        wants_one = bool(bos) and prompt.startswith(bos)
        word = f"{bos}a" if wants_one else "a"
        _, usage = await self._complete(replace(self._target.completion(word), max_tokens=1))
        if not usage.prompt:
            return Finding(Status.SKIP, "the server reports no token counts")
        found = usage.prompt - 1
        is_missing = wants_one and found == 0
        if is_missing or found > 1:
            fix = "Check --bos-token, and add_bos_token in the tokenizer_config.json of --template."
            return Finding(Status.FAIL, f"the model sees {found} BOS tokens", fix)
        return Finding(Status.OK, "the model sees exactly one" if found else "the model uses none")

    async def constraint(self) -> Finding:
        if not self._profile.abilities.constraints:
            fix = (
                "Mending is less sure without one. Set --backend-kind if the server is a known one."
            )
            return Finding(Status.WARN, "this kind of server has none", fix)
        hello = replace(_ASKED, messages=(Message("user", ("Say hello.",)),), tools=())
        prompt = (await render(self._target, hello)).text
        prompt += enter_answer(self._profile.format, prompt)
        schema = {"type": "object", "properties": {"q": {"const": 7}}, "required": ["q"]}
        request = replace(self._target.completion(prompt), max_tokens=24, schema=schema)
        text, _ = await self._complete(request)
        if load(text) == {"q": 7}:
            return Finding(Status.OK, "honoured")
        return Finding(
            Status.FAIL, f"ignored: the model wrote {text[:60]!r}", "Upgrade the server."
        )

    async def _ask(self, conversation: Conversation) -> Exchange:
        return await Exchange(self._pipeline, replace(conversation, model=self._target.model)).run()

    async def call(self) -> Finding:
        exchange = await self._ask(_ASKED)
        if calls := exchange.message.calls:
            self._call = exchange
            mended = " (mended)" if exchange.trace.calls["mended"] else ""
            return Finding(Status.OK, f"{calls[0].name} {calls[0].arguments}{mended}")
        fix = "If that is a call, set --format. If not, use tool_choice or a stronger model."
        return Finding(Status.FAIL, f"none: the model wrote {exchange.message.text[:80]!r}", fix)

    async def markers(self) -> Finding:
        fix = _OLLAMA_CURE if self._target.backend.ollama_api else _KEEP_TOKENS
        if dropped := self._caveats(Concern.DROPPED_TOKENS):
            return Finding(Status.WARN, "; ".join(dropped), fix)
        if self._call is None:
            return Finding(Status.SKIP, "there was no call to look at")
        if is_led(self._target.settings.lead, self._profile, _ASKED):
            return Finding(Status.OK, "none are needed, since the model is led")
        step = self._call.trace.steps[0]
        wanted = MARKER.findall(write_opening(self._profile.format, _WEATHER.name))
        seen = self._call.trace.prompt[-64:] + step.added + str(step.output)
        missing = [marker for marker in wanted if marker not in seen]
        if missing and not step.constrained:
            return Finding(Status.WARN, f"the call arrived without {' '.join(missing)}", fix)
        if step.added or not wanted:
            return Finding(Status.OK, "none are needed")
        return Finding(Status.OK, "they arrive")

    async def follow_up(self) -> Finding:
        if self._call is None:
            return Finding(Status.SKIP, "there was no call to answer")
        made = self._call.message
        results = [Message("tool", ("Snow, -3 degrees.",), call_id=call.id) for call in made.calls]
        asked = replace(_ASKED, messages=(*_ASKED.messages, made, *results), max_tokens=48)
        self._answer = await self._ask(asked)
        if text := self._answer.message.text:
            return Finding(Status.OK, repr(text[:80]))
        fix = "Look at the prompt with `callwright chat --show-prompt`, or use a stronger model."
        return Finding(Status.FAIL, "the model gave no answer after the result", fix)

    async def cache(self) -> Finding:
        if self._call is None or self._answer is None:
            return Finding(Status.SKIP, "there was no follow-up")
        first, second = self._call.trace, self._answer.trace
        if not second.prompt.startswith(first.prompt[: len(first.prompt) * 3 // 4]):
            return Finding(
                Status.WARN, "the template rewrites earlier turns", "See `callwright inspect`."
            )
        if cached := second.usage.cached:
            return Finding(Status.OK, f"{cached} of {second.usage.prompt} prompt tokens")
        if self._profile.abilities.counts_cached:
            return Finding(Status.WARN, "nothing was reused", "Turn on the server's prompt cache.")
        times = ", then ".join(f"{trace.first_token or 0:.2f} s" for trace in (first, second))
        return Finding(
            Status.OK, f"the prompt extends; no count from the server (first token: {times})"
        )
