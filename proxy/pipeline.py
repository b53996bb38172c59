"""A conversation in, events out. The routes and the commands share it."""

from dataclasses import replace
from functools import partial

from proxy.backends.base import estimate_tokens
from proxy.conversation import Conversation
from proxy.events import Emit
from proxy.prompt.builder import Prompt
from proxy.registry import Registry, Target
from proxy.rendering import render
from proxy.settings import ModelSettings
from proxy.store.base import Store
from proxy.trace import Trace
from proxy.truncation import run_truncated
from proxy.turn.job import Job
from proxy.turn.run import run_turn


class Pipeline:
    def __init__(self, registry: Registry, store: Store | None = None) -> None:
        self.registry = registry
        self.settings = registry.settings
        self._store = store

    async def close(self) -> None:
        """End the work that goes on between turns."""

    async def prepare(self, conversation: Conversation, trace: Trace) -> Job:
        """All that comes before the backend is asked, so its errors still get their own status."""
        trace.conversation = conversation
        target = await self.registry.resolve(conversation.model)
        conversation = _with_defaults(conversation, target.settings)
        prompt = await render(target, conversation)
        _record(trace, target, conversation, prompt)
        return Job(target, conversation, prompt, self.settings, partial(render, target))

    async def run(self, job: Job, trace: Trace, emit: Emit) -> None:
        if job.conversation.truncate:
            await run_truncated(job, trace, emit, self.prepare, self._answer)
        else:
            await self._answer(job, trace, emit)

    async def _answer(self, job: Job, trace: Trace, emit: Emit) -> None:
        result = await run_turn(job, trace, emit)
        await emit([result.done])

    async def prompt(self, conversation: Conversation, *, generate: bool = True) -> Prompt:
        target = await self.registry.resolve(conversation.model)
        conversation = _with_defaults(conversation, target.settings)
        return await render(target, conversation, generate=generate)

    async def count_tokens(self, conversation: Conversation) -> int:
        target = await self.registry.resolve(conversation.model)
        prompt = await self.prompt(conversation)
        counted = await target.backend.count(target.completion(prompt.text, prompt.media))
        return counted or estimate_tokens(prompt.text, prompt.media)


def _with_defaults(conversation: Conversation, settings: ModelSettings) -> Conversation:
    """The model's settings stand in for what the client did not send."""
    budget = conversation.reasoning_budget
    return replace(
        conversation,
        template_kwargs={**settings.chat_template_kwargs, **conversation.template_kwargs},
        reasoning_effort=conversation.reasoning_effort or settings.reasoning_effort,
        reasoning_budget=settings.reasoning_budget if budget is None else budget,
    )


def _record(trace: Trace, target: Target, conversation: Conversation, prompt: Prompt) -> None:
    trace.model, trace.format = target.model, target.profile.format.name
    trace.prompt, trace.markers = prompt.text, target.profile.builder.markers
    trace.rendered = trace.elapsed()
    for note in conversation.notes:
        trace.note("request", note)
    for adaptation in prompt.adaptations:
        trace.note("prompt", adaptation)
