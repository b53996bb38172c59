"""A conversation in, events out. The routes and the commands share it."""

from dataclasses import dataclass, replace
from functools import partial

from proxy.backends.base import estimate_tokens
from proxy.backends.server import Server
from proxy.cache.presence import Presence
from proxy.cache.replay import Replayed, Replayer
from proxy.cache.warming import Warmer
from proxy.cache.warmup import Warmup
from proxy.conversation import Conversation
from proxy.events import Emit
from proxy.models.registry import Registry, Target
from proxy.observe.trace import Trace
from proxy.prompt.builder import Prompt
from proxy.prompt.truncation import run_truncated
from proxy.prompt.unreadable_media import MediaScreen
from proxy.settings.values import LOCAL_STORE
from proxy.store.base import Store
from proxy.turn.job import Job, Result
from proxy.turn.run import run_turn


@dataclass(frozen=True)
class Prepared(Job):
    replayed: Replayed


class Pipeline:
    def __init__(self, registry: Registry, store: Store | None = None) -> None:
        self.registry = registry
        self.settings = registry.settings
        self._store = store
        self._replayer = Replayer(store, is_private=self.settings.store == LOCAL_STORE)
        self._screen = MediaScreen()
        self._warmers: dict[Server, Warmer] = {}

    async def close(self) -> None:
        """End the work that goes on between turns."""
        for warmer in self._warmers.values():
            await warmer.close()
        await self._replayer.close()

    async def prepare(self, conversation: Conversation, trace: Trace) -> Prepared:
        """All that comes before the backend is asked, so its errors still get their own status."""
        trace.conversation = conversation
        target = await self.registry.resolve(conversation.model)
        conversation = self._screen.apply(_with_defaults(conversation, target), target)
        replayed = await self._replayer.render(target, conversation)
        _record(trace, target, conversation, replayed.prompt)
        render = partial(self._render, target)
        return Prepared(target, conversation, replayed.prompt, self.settings, render, replayed)

    async def run(self, job: Prepared, trace: Trace, emit: Emit) -> None:
        await self._screen.run(job, trace, emit, self.prepare, self._fit)

    async def _fit(self, job: Prepared, trace: Trace, emit: Emit) -> None:
        if job.conversation.truncate:
            await run_truncated(job, trace, emit, self.prepare, self._answer)
        else:
            await self._answer(job, trace, emit)

    async def _answer(self, job: Prepared, trace: Trace, emit: Emit) -> None:
        warmer = self._warmer(job.target)
        if warmer is None:
            result = await self._run(job, trace, emit)
        else:
            async with warmer.giving_way(job.replayed):
                result = await self._run(job, trace, emit)
                if any(reply.message.calls for reply in result.replies):
                    warmer.after_calls()
                elif _warms(job.target) and len(result.replies) == 1:
                    warmer.add(Warmup(self._replayer, job.replayed, result.replies[0]))
        await emit([result.done])

    async def _run(self, job: Prepared, trace: Trace, emit: Emit) -> Result:
        """The reply is stored before it ends, since the next step may reach any worker."""
        result = await run_turn(job, trace, emit)
        if broken := job.replayed.broken:
            trace.reread = broken.reread(result.done.usage)
        await self._replayer.remember(job.replayed, result.replies)
        return result

    def _warmer(self, target: Target) -> Warmer | None:
        """A backend has one from the first turn of a model that is to be warmed."""
        server = target.server
        if server not in self._warmers and _warms(target):
            is_shared = self.settings.workers > 1 or self.settings.store != LOCAL_STORE
            presence = None
            if self._store and is_shared and target.settings.backend:
                presence = Presence(self._store, target.settings.backend)
            self._warmers[server] = Warmer(server, presence)
        return self._warmers.get(server)

    async def _render(
        self, target: Target, conversation: Conversation, *, generate: bool = True
    ) -> Prompt:
        return (await self._replayer.render(target, conversation, generate=generate)).prompt

    async def prompt(self, conversation: Conversation, *, generate: bool = True) -> Prompt:
        target = await self.registry.resolve(conversation.model)
        conversation = self._screen.apply(_with_defaults(conversation, target), target)
        return await self._render(target, conversation, generate=generate)

    async def count_tokens(self, conversation: Conversation) -> int:
        target = await self.registry.resolve(conversation.model)
        prompt = await self.prompt(conversation)
        counted = await target.backend.count(target.completion(prompt.text, prompt.media))
        return counted or estimate_tokens(prompt.text, prompt.media)


def _warms(target: Target) -> bool:
    if target.settings.warm_cache is None:
        return target.profile.abilities.personal
    return target.settings.warm_cache


def _with_defaults(conversation: Conversation, target: Target) -> Conversation:
    """The model's settings stand in for what the client did not send."""
    settings, budget = target.settings, conversation.reasoning_budget
    variables = dict(settings.chat_template_kwargs)
    if effort := conversation.reasoning_effort:  # it stands for variables too
        for name in target.profile.builder.prober.efforts[effort]:
            variables.pop(name, None)
    return replace(
        conversation,
        template_kwargs={**variables, **conversation.template_kwargs},
        reasoning_effort=conversation.reasoning_effort or settings.reasoning_effort,
        reasoning_budget=settings.reasoning_budget if budget is None else budget,
    )


def _record(trace: Trace, target: Target, conversation: Conversation, prompt: Prompt) -> None:
    trace.model, trace.format = target.model, target.profile.format.name
    trace.prompt, trace.markers = prompt.text, target.profile.builder.markers
    trace.rendered = trace.elapsed()
    trace.unseen = prompt.unseen_media
    for note in conversation.notes:
        trace.note("request", note)
    for adaptation in prompt.adaptations:
        trace.note("prompt", adaptation)
