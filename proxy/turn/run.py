"""Carries out a plan's steps. This is the only part of a turn that does I/O."""

import asyncio
import time
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from proxy.backends.base import Completion, Finish, Timings, Token, Usage, estimate_tokens, timing
from proxy.errors import (
    BackendError,
    CallwrightError,
    ContextOverflowError,
    NotFoundError,
    NotReadyError,
    RequestError,
)
from proxy.events import ChoiceEnd, Done, Emit, Heading, Received
from proxy.observe.trace import StepRecord, Trace
from proxy.prompt.builder import Prompt
from proxy.schema.validation import check, is_quick
from proxy.turn import plan, steering
from proxy.turn.admission import Item
from proxy.turn.gate import Gate
from proxy.turn.job import FinishedReply, Job, Result, Turn
from proxy.turn.leading import is_led
from proxy.turn.loops import TextLoop
from proxy.turn.outcome import Outcome
from proxy.turn.steps import Ask, BuildPrompt, Check, Count, Generated, Note, Poll, Read, Send, Step

_RETRY_TEMPERATURE = 0.7
_RIVALS = 20  # the most that every server gives
_MOST_CAPS = 16  # of our own that one text may pass: some servers would never fill their context
_CONTEXT_SLACK = 16  # tokens: servers keep the last few places for themselves
_RANDOM_SEED = 0xFFFFFFFF  # how llama.cpp's clients may spell -1
_ENDED, _CUT = Finish("stop"), Finish("length")
_SUMMED = ("prompt_n", "prompt_ms", "predicted_n", "predicted_ms", "draft_n", "draft_n_accepted")

# Takes a completion's next token, and says whether that was the last one of any use.
Consumer = Callable[[Token], Awaitable[bool]]


async def run_turn(job: Job, trace: Trace, emit: Emit) -> Result:
    """Choices run one after another, so each finds the prompt in the server's cache."""
    profile = job.target.profile
    if job.conversation.logprobs is not None and not profile.abilities.logprobs:
        raise RequestError(f"the {job.target.backend.kind} backend gives no logprobs")
    led = is_led(job.target.settings.lead, profile, job.conversation)
    turn = Turn(job.conversation, job.prompt, profile, job.settings, led)
    drivers = [_Driver(job, turn, trace, emit, index) for index in range(job.conversation.choices)]
    replies = []
    began = time.monotonic()
    for driver in drivers:
        ended = await driver.run()
        trace.reasons.append(ended.reason)
        replies.append(FinishedReply(driver.received.message(), _raw(job.prompt, ended.said)))
        if driver is not drivers[-1]:
            await emit([ChoiceEnd(ended.reason)])
    meters = [driver.meter for driver in drivers]
    prompt = meters[0].prompt if meters[0].prompt.prompt else await _count_prompt(job, trace)
    trace.usage = usage = replace(
        prompt,
        completion=sum(meter.tokens for meter in meters),
        reasoning=sum(meter.reasoning for meter in meters),
    )
    timings = _total_timings([each for meter in meters for each in meter.timings])
    first_token = meters[0].first_token or began
    done = Done(
        ended.reason,
        usage,
        ended.stop_string,
        timings,
        reading_seconds=first_token - began,
        writing_seconds=time.monotonic() - first_token,
    )
    return Result(done, tuple(replies))


def _raw(prompt: Prompt, said: Prompt | None) -> str | None:
    if said is None or not said.text.startswith(prompt.text):
        return None
    return said.text[len(prompt.text) :]


async def _count_prompt(job: Job, trace: Trace) -> Usage:
    """A completion that we ended early reports nothing."""
    prompt = job.prompt
    counted = await job.target.backend.count(job.target.completion(prompt.text, prompt.media))
    trace.guessed |= not counted
    return Usage(counted or estimate_tokens(prompt.text, prompt.media))


class Meter:
    """The tokens and the time that the completions of one choice use."""

    def __init__(self, max_tokens: int | None, max_chars: int) -> None:
        self.tokens = 0
        self.reasoning = 0  # of those tokens
        self.chars = 0
        self.max_chars = max_chars
        self.prompt = Usage()  # counted once: clients take it for the size of their conversation
        self.timings: list[Mapping[str, float]] = []
        self.latest = Usage()  # of the latest completion, as far as the server has told it
        self.first_token: float | None = None  # by the monotonic clock
        self._max_tokens = max_tokens
        self._prompt_chars = 0  # of the first completion

    @property
    def tokens_left(self) -> int | None:
        if self._max_tokens is None:
            return None
        return max(self._max_tokens - self.tokens, 0)

    def add(self, usage: Usage, prompt: str) -> None:
        self.tokens += usage.completion
        self._prompt_chars = self._prompt_chars or len(prompt)
        if not self.prompt.prompt:
            # If the first completion told nothing, this prompt holds the model's own text too.
            size = round(usage.prompt * min(self._prompt_chars / max(len(prompt), 1), 1))
            self.prompt = Usage(size, 0, min(usage.cached, size))

    def add_timings(self, timings: Mapping[str, float]) -> None:
        if timings:
            self.timings.append(timings)


class _Driver:
    """Runs the plan for one choice."""

    def __init__(self, job: Job, turn: Turn, trace: Trace, emit: Emit, index: int) -> None:
        self.meter = Meter(job.conversation.max_tokens, job.settings.max_output_chars)
        self._job = job
        self._turn = turn
        self._trace = trace
        self._emit = emit
        self._index = index
        self._context = job.target.context(job.conversation)
        self.received = Received()

    async def run(self) -> plan.Ended:
        self._trace.received.append(self.received)
        steps = plan.plan_turn(self._turn)
        try:
            step = next(steps)
            while True:
                try:
                    result = await self._carry_out(step)
                except CallwrightError as error:
                    step = steps.throw(error)
                else:
                    step = steps.send(result)
        except StopIteration as end:
            ended: plan.Ended = end.value
            return ended

    async def _carry_out(self, step: Step[Any]) -> object:
        match step:
            case Read():
                return await self._read(step)
            case Ask():
                return await self._ask(step)
            case Poll():
                return await self._poll(step)
            case BuildPrompt():
                return await self._job.render(step.conversation)
            case Check() if is_quick(step.json):
                return check(step.schema, step.json, strict=step.strict)
            case Check():
                return await asyncio.to_thread(check, step.schema, step.json, strict=step.strict)
            case Send():
                await self._deliver(step.events)
            case Note() | Count():
                await self._deliver([step])
        return None

    async def _deliver(self, items: Iterable[Item]) -> None:
        events = []
        for item in items:
            if isinstance(item, Note):
                self._trace.note(item.kind, item.text)
            elif isinstance(item, Count):
                self._trace.calls[item.verdict] += 1
            else:
                self.received.add(item)
                events.append(item)
        if events:
            await self._emit(events)

    async def _read(self, step: Read) -> Outcome:
        gate = Gate(step)
        has_begun = False

        async def consume(token: Token) -> bool:
            nonlocal has_begun
            if not has_begun and self._context and self.meter.latest.prompt:
                gate.fit_into(self._context - self.meter.latest.prompt)
            has_begun = True
            if items := gate.feed(token):
                await self._deliver(items)
            return gate.halted

        request = self._reading_request(step)
        first_step, tokens_before = len(self._trace.steps), self.meter.tokens
        try:
            cut = await self._complete(step.purpose, request, self.meter, consume, gate.written)
        except CallwrightError as error:
            if step.fallback is None or has_begun:
                raise
            self._trace.note("rejected", f"the model could not go on: {error.message}")
            return step.fallback
        tokens = self.meter.tokens - tokens_before
        if cut and self._is_context_full():
            await self._deliver(gate.make_room(tokens))
        await self._deliver(gate.finish(cut=cut))
        for record in self._trace.steps[first_step : first_step + 1]:
            record.spans = gate.spans()
        outcome = gate.outcome()
        self.meter.reasoning += outcome.reasoning_tokens(tokens)
        steering.learn_from(step.turn, outcome)
        return outcome

    def _reading_request(self, step: Read) -> Completion:
        request = self._request(step.prompt, step.thought + step.opening, step.retry)
        ours = dict(request.abilities.no_empty_reply) if step.must_write else {}
        # For reasoning that the template opens, the server's own budget needs the one grammar.
        is_taken = ours or (request.reasoning_tags and request.reasoning_tags.opened)
        if not (is_taken or step.opening) and (grammar := steering.grammar_for(step.turn)):
            ours = {"grammar": grammar}
            self._trace.note("arguments_steered", "a grammar keeps arguments from being a string")
        options, logprobs = {**ours, **request.options}, self._job.conversation.logprobs
        return self._without_stops(replace(request, options=options, logprobs=logprobs))

    def _is_context_full(self) -> bool:
        """Most servers tell the prompt's size only at the end, too late to keep a reserve."""
        if not self._context or self.meter.tokens_left == 0:
            return False
        used = self.meter.latest
        return used.prompt + used.completion + _CONTEXT_SLACK >= self._context

    async def _ask(self, step: Ask) -> Generated:
        request = self._request(step.prompt, retry=step.retry)
        request = replace(request, schema=step.constraint, logprobs=step.logprobs)
        if step.is_parsed:
            request = self._without_stops(request)
        return await self._collect(step, request, self.meter)

    async def _poll(self, step: Poll) -> Generated:
        request = self._request(step.prompt)
        request = replace(
            request,
            max_tokens=step.max_tokens,
            options={**request.options, "temperature": 0},
            logprobs=_RIVALS if request.abilities.logprobs else None,
        )
        meter = Meter(step.max_tokens, self._job.settings.max_output_chars)
        return await self._collect(step, request, meter)

    async def _collect(self, step: Ask | Poll, request: Completion, meter: Meter) -> Generated:
        tokens: list[Token] = []
        relay = step.relay if isinstance(step, Ask) else None
        settings = self._job.settings
        loop = TextLoop(settings.loop_seconds) if settings.loop_guard else None
        has_looped = False

        async def consume(token: Token) -> bool:
            nonlocal has_looped
            tokens.append(token)
            if relay:
                await self._deliver(relay(token))
            if loop and loop.feed(token.text) and loop.is_endless(in_value=True):
                has_looped = True
                self._trace.note("loop_cut", "the model repeated itself without end")
                return True
            return step.until is not None and step.until(token.text)

        def written() -> str:
            return "".join(token.text for token in tokens)

        cut = await self._complete(step.purpose, request, meter, consume, written)
        return Generated(tuple(tokens), cut or has_looped)

    def _request(self, prompt: Prompt, opening: str = "", retry: int = 0) -> Completion:
        job = self._job
        options = job.target.options(job.conversation)
        if retry:
            options["temperature"] = max(options.get("temperature", 0), _RETRY_TEMPERATURE)
        if _is_fixed(options.get("seed")):  # no two tries and no two choices may share one
            options["seed"] += retry * job.conversation.choices + self._index
        request = job.target.completion(prompt.text + opening, prompt.media)
        tags = None
        if job.conversation.reasoning_budget is None:  # so the server's own holds
            tags = job.target.profile.reasoning_tags(request.prompt)
        return replace(
            request,
            max_tokens=self.meter.tokens_left,
            options=options,
            reasoning_tags=tags,
            reports_progress=job.conversation.reports_progress,
            reports_timings=job.conversation.reports_timings,
        )

    def _without_stops(self, request: Completion) -> Completion:
        """Only the parser can tell a marker that ends the turn from one in a value or in prose."""
        if self._turn.profile.info.drops_control_tokens:  # but then it never sees one
            return request
        return replace(request, stop=())

    async def _complete(
        self,
        purpose: str,
        request: Completion,
        meter: Meter,
        consume: Consumer,
        written: Callable[[], str],
    ) -> bool:
        """Have the model write, past any cap that only we set, and say whether a limit cut it."""
        finish = await self._complete_once(purpose, request, meter, consume)
        for _ in range(_MOST_CAPS):
            if not finish.own_cap:
                break
            self._trace.note("own_limit_continued", "the model went on past callwright's own cap")
            # A constraint cannot begin halfway.
            rest = replace(request, prompt=request.prompt + written(), schema=None)
            finish = await self._complete_once("go on", rest, meter, consume)
        return finish.reason == "length"

    async def _complete_once(
        self, purpose: str, request: Completion, meter: Meter, consume: Consumer
    ) -> Finish:
        if meter.tokens_left == 0:
            return _CUT
        trace, server = self._trace, self._job.target.server
        record = trace.begin_step(purpose, request)
        server.active += 1
        try:
            # In a task of its own, a token does not resume every coroutine above this one.
            finish = await asyncio.create_task(self._stream(request, meter, consume, record))
            record.finish = record.finish or "ours"
            if counted := self.meter.prompt.prompt:
                await self._emit([Heading(self._job.target.model, counted)])
            return finish
        except ContextOverflowError:
            if not meter.chars:
                raise
            trace.note("stopped", "the turn's own output filled the context")
            return _CUT
        except (BackendError, NotFoundError, NotReadyError):
            server.recheck()
            raise
        finally:
            server.active -= 1
            record.seconds = trace.elapsed() - record.started

    async def _stream(
        self, request: Completion, meter: Meter, consume: Consumer, record: StepRecord
    ) -> Finish:
        trace = self._trace
        usage = meter.latest = Usage()
        received, finish = 0, _ENDED
        started = first_token = time.monotonic()
        try:
            async with aclosing(self._job.target.backend.complete(request)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, Token):
                        if not received:
                            first_token = time.monotonic()
                            meter.first_token = meter.first_token or first_token
                        received += 1
                        trace.add_output(piece.text)
                        meter.chars += len(piece.text)
                        if await consume(piece):
                            return _ENDED
                        if meter.chars > meter.max_chars:
                            trace.note("stopped", "the output passed max_output_chars")
                            return _CUT
                    elif isinstance(piece, Usage):
                        usage = meter.latest = piece
                    elif isinstance(piece, Finish):
                        record.finish = piece.reason
                        finish = piece
                        meter.add_timings(piece.timings)
                    elif isinstance(piece, Timings):
                        await self._emit([Timings(_total_timings([*meter.timings, piece.values]))])
                    else:
                        await self._emit([piece])
            return finish
        finally:
            # A completion that we ended early reports nothing, but servers send a token at a time.
            used = usage if usage.completion else replace(usage, completion=received)
            if used != usage and usage.prompt:
                meter.add_timings(_clocked(used, started, first_token))
            meter.add(used, request.prompt)
            record.usage, record.guessed = used, used != usage
            trace.usage = replace(self.meter.prompt, completion=self.meter.tokens)


def _clocked(usage: Usage, started: float, first_token: float) -> dict[str, float]:
    """By our own clock, the timings that the server would have sent at the end."""
    return {
        "cache_n": usage.cached,
        **timing("prompt", usage.prompt - usage.cached, first_token - started),
        **timing("predicted", usage.completion, time.monotonic() - first_token),
    }


def _is_fixed(seed: object) -> bool:
    """A negative seed asks for a random one."""
    return isinstance(seed, int) and seed >= 0 and seed != _RANDOM_SEED


def _total_timings(timings: list[Mapping[str, float]]) -> Mapping[str, float]:
    """llama-server's `timings`, as if the turn had been one completion."""
    if len(timings) < 2:
        return timings[0] if timings else {}
    sums: Counter[str] = Counter()
    for each in timings:
        sums.update({key: each[key] for key in _SUMMED if key in each})
    total = {**timings[0], **sums}
    for phase in ("prompt", "predicted"):
        count, milliseconds = sums[f"{phase}_n"], sums[f"{phase}_ms"]
        if count and milliseconds:
            total[f"{phase}_per_token_ms"] = milliseconds / count
            total[f"{phase}_per_second"] = count * 1000 / milliseconds
    return total
