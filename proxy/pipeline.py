"""A conversation in, events out. The routes and the commands share it."""

from collections.abc import Awaitable, Iterable
from dataclasses import dataclass, replace
from functools import partial

from proxy.backends.base import PromptProgress, ReportProgress, estimate_tokens
from proxy.cache.replay import Replayed, Replayer
from proxy.cache.server_cache import ServerCaches
from proxy.cache.tool_order import ToolOrders
from proxy.conversation import Conversation
from proxy.errors import CallwrightError, ContextOverflowError
from proxy.events import Emit, Heading, StatusEvent, TurnEvent
from proxy.models.profile import Profile
from proxy.models.registry import Registry, Target
from proxy.observe.notes import NoteKind
from proxy.observe.trace import Trace
from proxy.prompt.builder import Prompt
from proxy.prompt.rendering import off_loop
from proxy.prompt.truncation import Truncated, prompt_room, truncations
from proxy.prompt.unreadable_media import MediaScreen
from proxy.settings.values import LOCAL_STORE
from proxy.store.base import Store
from proxy.turn.job import Job, Result
from proxy.turn.presentation import presented, with_reasoning_apart
from proxy.turn.run import run_turn

# The server is not asked to count a prompt that is estimated at this share of the context.
_SURELY_FITS = 1 / 3
_NO_REPLAY = {"replay": False}


@dataclass(frozen=True)
class Attempt:
    """What is to be tried of a request."""

    whole: Conversation  # with the model's defaults, and notes in place of unreadable files
    unreadable: int = 0  # how many such notes
    truncated: Truncated | None = None
    replays: bool = True  # false once replayed reasoning has left no room

    @property
    def conversation(self) -> Conversation:
        return self.truncated.conversation if self.truncated else self.whole

    def losses(self) -> dict[NoteKind, str]:
        losses: dict[NoteKind, str] = {}
        if self.truncated:
            losses["truncated"] = self.truncated.account()
        if count := self.unreadable:
            losses["media_left_out"] = (
                f"notes stand for files that the server cannot read ({count})"
            )
        return losses


@dataclass(frozen=True)
class Prepared(Job):
    replayed: Replayed
    attempt: Attempt
    uncut: Replayed  # the same as `replayed`, unless the attempt is truncated

    @property
    def may_shrink(self) -> bool:
        """Whether a shorter prompt may be had: by truncation, or without replayed reasoning."""
        may_hold_reasoning = self.uncut.spliced and self.target.profile.format.reasoning
        return bool(self.conversation.truncate or may_hold_reasoning)


class Pipeline:
    def __init__(self, registry: Registry, store: Store | None = None) -> None:
        self.registry = registry
        self.settings = registry.settings
        self._replayer = Replayer(store, is_private=self.settings.store == LOCAL_STORE)
        self._screen = MediaScreen()
        is_shared = self.settings.workers > 1 or self.settings.store != LOCAL_STORE
        shared_store = store if is_shared else None
        self._caches = ServerCaches(registry, self._replayer, shared_store)
        self._tool_orders = ToolOrders(shared_store)

    async def close(self) -> None:
        """End the work that goes on between turns."""
        await self._caches.close()
        await self._replayer.close()

    async def prepare(self, conversation: Conversation, trace: Trace) -> Prepared:
        """All that comes before the backend is asked, so its errors still get their own status."""
        trace.conversation = conversation
        target = await self.registry.resolve(conversation.model)
        attempt = await self._first_attempt(target, conversation)
        job = await self._fitted(await self._job(target, attempt))
        _record(trace, job)
        return job

    async def run(self, job: Prepared, trace: Trace, emit: Emit) -> None:
        """Answer. Until the reply has begun, a prompt that the server refuses is tried smaller."""
        emit = presented(emit, job.conversation, job.target.profile.format)
        has_begun = False

        def watched(events: Iterable[TurnEvent]) -> Awaitable[None]:
            nonlocal has_begun
            if not has_begun:
                events = list(events)
                has_begun = not all(isinstance(event, StatusEvent) for event in events)
            return emit(events)

        while True:
            await emit([_heading(job)])
            may_be_tried_again = job.may_shrink or job.prompt.media
            try:
                result = await self._answer(job, trace, watched if may_be_tried_again else emit)
                break
            except CallwrightError as error:
                if has_begun or not (smaller := await self._after(error, job)):
                    raise
            job = smaller
            trace.begin_again()
            _record(trace, job)
        self._screen.clear(job.target, job.prompt.media)
        done = result.done
        if truncated := job.attempt.truncated:
            done = replace(done, outgrown_context=truncated.context)
        await emit([done])

    async def _first_attempt(self, target: Target, conversation: Conversation) -> Attempt:
        conversation = await self._tool_orders.apply(target.model, conversation)
        return Attempt(*self._screen.apply(target, _with_defaults(conversation, target)))

    async def _after(self, error: CallwrightError, job: Prepared) -> Prepared | None:
        """What is left to try after `error`."""
        target, attempt = job.target, job.attempt
        if isinstance(error, ContextOverflowError):
            sizes = [size for size in (error.limit, job.target.context(job.conversation)) if size]
            if not (job.may_shrink and sizes):
                return None
            return await self._shorter(job, min(sizes))
        if not await self._screen.blame(target, job.conversation, job.prompt.media, error):
            return None
        whole, left_out = self._screen.apply(target, attempt.whole)
        if not left_out:
            return None
        unreadable = attempt.unreadable + left_out
        attempt = replace(attempt, whole=whole, unreadable=unreadable, truncated=None)
        return await self._fitted(await self._job(target, attempt))

    async def _fitted(self, job: Prepared) -> Prepared:
        context = job.target.context(job.conversation) if job.may_shrink else None
        if context is None or not (counted := await _count_if_too_long(job, context)):
            return job
        return await self._shorter(job, context, counted) or job

    async def _shorter(
        self, job: Prepared, context: int, counted: int | None = None
    ) -> Prepared | None:
        """The longest truncation that fits, or else the shortest, which the server may take."""
        attempt, shorter = job.attempt, None
        reasoning = await self._replayer.unsent_reasoning(job.uncut)
        versions = truncations(attempt.whole, context, counted, reasoning)
        while attempt.whole.truncate and (version := await off_loop(partial(next, versions, None))):
            if attempt.truncated and version.tokens >= attempt.truncated.tokens:
                continue
            shorter = await self._job(job.target, replace(attempt, truncated=version), job.uncut)
            if not await _count_if_too_long(shorter, context):
                return shorter
        if not reasoning:
            return shorter
        # What the client has not sent must not be the end of its conversation.
        plain = replace(job.target, settings=job.target.settings.model_copy(update=_NO_REPLAY))
        bare = await self._job(plain, replace(attempt, truncated=None, replays=False))
        is_shorter = len(bare.prompt.text) < len(job.uncut.prompt.text)
        return await self._fitted(bare) if is_shorter else shorter

    async def _job(
        self, target: Target, attempt: Attempt, uncut: Replayed | None = None
    ) -> Prepared:
        conversation = attempt.conversation
        replayed = await self._replayer.render(target, conversation)
        render, prompt = partial(self._render, target), replayed.prompt
        return Prepared(
            target,
            conversation,
            prompt,
            self.settings,
            render,
            replayed,
            attempt,
            uncut or replayed,
        )

    async def _answer(self, job: Prepared, trace: Trace, emit: Emit) -> Result:
        result = await self._caches.answer(
            job.replayed, trace, partial(self._run, job, trace, emit), _prefix_progress(job, emit)
        )
        if broken := job.replayed.broken:
            trace.reread = reread = broken.reread(result.done.usage)
            if reread and reread.cause == "history" and job.attempt.truncated:
                trace.reread = replace(reread, cause="truncation")
        return result

    async def _run(self, job: Prepared, trace: Trace, emit: Emit) -> Result:
        """The reply is stored before it ends, since the next step may reach any worker."""
        result = await run_turn(job, trace, emit)
        keys: tuple[str, ...] = ()
        if job.attempt.truncated and any(reply.message.reasoning for reply in result.replies):
            # The next request has to know this reasoning's size, to cut where this one did.
            keys = await self._replayer.remember(job.uncut, result.replies)
        keys += await self._replayer.remember(job.replayed, result.replies)
        return Result(replace(result.done, stored_keys=keys), result.replies)

    async def _render(
        self, target: Target, conversation: Conversation, *, generate: bool = True
    ) -> Prompt:
        return (await self._replayer.render(target, conversation, generate=generate)).prompt

    async def prompt(self, conversation: Conversation, *, generate: bool = True) -> Prompt:
        target = await self.registry.resolve(conversation.model)
        conversation = (await self._first_attempt(target, conversation)).whole
        generate |= bool(conversation.prefill or conversation.prefill_reasoning)
        return await self._render(target, conversation, generate=generate)

    async def count_tokens(self, conversation: Conversation) -> int:
        target = await self.registry.resolve(conversation.model)
        prompt = await self.prompt(conversation)
        return await _count(target, prompt)


async def _count(target: Target, prompt: Prompt) -> int:
    counted = await target.backend.count(target.completion(prompt.text, prompt.media))
    return counted or estimate_tokens(prompt.text, prompt.media)


async def _count_if_too_long(job: Job, context: int) -> int | None:
    """The prompt's tokens, if they leave no room for the reply."""
    if estimate_tokens(job.prompt.text, job.prompt.media) <= context * _SURELY_FITS:
        return None
    tokens = await _count(job.target, job.prompt)
    return tokens if tokens > prompt_room(job.conversation, context) else None


def _with_defaults(conversation: Conversation, target: Target) -> Conversation:
    """The model's settings stand in for what the client did not send."""
    conversation = _as_on_server(conversation, target.profile)
    settings = target.settings
    variables = dict(settings.chat_template_kwargs)
    if effort := conversation.reasoning_effort:  # it stands for variables too
        for name in target.profile.builder.analysis.efforts[effort]:
            variables.pop(name, None)
    has_effort = bool(conversation.reasoning_effort or settings.reasoning_effort)
    on_server = target.profile.server_variables(has_effort=has_effort)
    variables = {**on_server, **variables, **conversation.template_kwargs}
    if variables != conversation.template_kwargs:
        conversation = replace(conversation, template_kwargs=variables)
    if settings.reasoning_effort and not effort:
        conversation = replace(conversation, reasoning_effort=settings.reasoning_effort)
    if settings.reasoning_budget is not None and conversation.reasoning_budget is None:
        conversation = replace(conversation, reasoning_budget=settings.reasoning_budget)
    return conversation


def _as_on_server(conversation: Conversation, profile: Profile) -> Conversation:
    """The flags by which the server's own chat route reads a history and gives reasoning."""
    flags = profile.server_defaults
    if conversation.reasoning_in_text is None and flags.reasoning_format == "none":
        conversation = replace(conversation, reasoning_in_text=True)
    if conversation.reasoning_in_text:
        messages = (with_reasoning_apart(each, profile.format) for each in conversation.messages)
        conversation = replace(conversation, messages=tuple(messages))
    if conversation.may_continue and flags.continues_final_message:
        return conversation.continuing_last_reply()
    return conversation


def _prefix_progress(job: Job, emit: Emit) -> ReportProgress | None:
    """The server's progress in a prefix is progress in the whole prompt."""
    if not job.conversation.reports_progress:
        return None
    total = 0

    async def report(progress: PromptProgress) -> None:
        nonlocal total
        total = total or await _count(job.target, job.prompt)
        await emit([replace(progress, total=max(total, progress.total))])

    return report


def _heading(job: Prepared) -> Heading:
    target, prompt = job.target, job.prompt
    losses = list(job.attempt.losses().values())
    if count := prompt.unseen_media:
        losses.append(f"notes stand for images or sounds that the model cannot take ({count})")
    tokens = estimate_tokens(prompt.text, prompt.media)
    return Heading(target.model, tokens, tuple(losses), target.profile.info.server_build)


def _record(trace: Trace, job: Prepared) -> None:
    target, prompt, attempt = job.target, job.prompt, job.attempt
    trace.model, trace.format = target.model, target.profile.format.name
    trace.prompt, trace.markers = prompt.text, target.profile.builder.markers
    trace.rendered = trace.elapsed()
    trace.unseen = prompt.unseen_media
    for note in job.conversation.notes:
        trace.note("request", note)
    for kind, loss in attempt.losses().items():
        trace.note(kind, loss)
    if spliced := job.replayed.spliced:
        trace.note("replayed", f"past replies stand as the model wrote them ({spliced})")
    if not attempt.replays:
        trace.note("prompt", "past replies are not replayed, as their reasoning leaves no room")
    for adaptation in prompt.adaptations:
        trace.note("prompt", adaptation)
