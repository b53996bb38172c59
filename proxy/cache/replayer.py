"""Makes a prompt with the help of the store, and stores what the next prompt will need."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from proxy.cache.entries import Entry, Trail
from proxy.cache.meaning import digest
from proxy.cache.memory import Keys, Memory, Recalled
from proxy.cache.outline import Outline, Place, outline
from proxy.cache.probing import probe_kept, probe_seams
from proxy.cache.replay import Planner, is_unedited
from proxy.cache.reread import Break, find_break, leave_trail, trail_keys
from proxy.cache.seams import Kept, SeamError, Seams
from proxy.cache.wording import own_wording
from proxy.conversation import Conversation, Message
from proxy.models.registry import Target
from proxy.prompt.builder import Prompt, PromptBuilder
from proxy.prompt.rendering import off_loop, render
from proxy.store.base import Store
from proxy.turn.job import FinishedReply

_T = TypeVar("_T")

# Past these sizes the work goes to a thread, so that other streams go on.
_MANY_MESSAGES = 100
_MANY_CHARACTERS = 500_000
_LONG_REPLY = 50_000
_MOST_VARIANTS = 32


@dataclass(frozen=True)
class Replayed:
    """A conversation's prompt, and what was learnt in making it."""

    target: Target
    conversation: Conversation
    prompt: Prompt
    outline: Outline
    since: int
    broken: Break | None


@dataclass
class _Probed:
    """What is known of one template. It is probed when a second step first needs it."""

    scope: str
    seams: Seams | None = None
    kept: dict[str, Kept] = field(default_factory=dict)  # by a request's variables


class Replayer:
    def __init__(self, store: Store | None) -> None:
        self._memory = Memory(store) if store else None
        self._probed: WeakKeyDictionary[PromptBuilder, _Probed] = WeakKeyDictionary()

    async def close(self) -> None:
        if self._memory:
            await self._memory.close()

    async def render(
        self, target: Target, conversation: Conversation, *, generate: bool = True
    ) -> Replayed:
        large = _is_large(conversation)
        # A salt is how a client asks a shared server to keep its cache apart from others'.
        salt = repr(conversation.options.get("cache_salt"))
        scope = digest(self._probed_of(target, conversation).scope, salt)
        shape = await _run(large, partial(outline, conversation, scope))
        recalled = await self._recall(target, conversation, shape)
        entries = [
            entry if entry and is_unedited(reply, entry) else None
            for reply, entry in zip(shape.replies, recalled.entries, strict=True)
        ]
        prompt = await self._prompt(target, conversation, shape, entries, generate)
        broken = None
        if recalled.trail:
            edited = entries.count(None) > recalled.entries.count(None)
            broken = find_break(conversation, shape, recalled.trail, prompt.text, edited=edited)
        return Replayed(target, conversation, prompt, shape, recalled.since, broken)

    async def remember(self, replayed: Replayed, replies: Sequence[FinishedReply]) -> None:
        if not self._memory:
            return
        shape = replayed.outline
        entries: list[tuple[Keys, Entry]] = []
        trails: list[tuple[Keys, Trail]] = []
        for reply in replies:
            message, raw = whole_reply(replayed.conversation, reply.message), reply.raw or ""
            end = shape.after(message)
            trails.append(_trail(replayed, message, end, replayed.prompt.text + raw))
            if replayed.target.settings.replay:
                make_entry = partial(_entry, replayed, message, reply.raw)
                entries.append((shape.keys(end), await _run(len(raw) > _LONG_REPLY, make_entry)))
        await self._memory.remember(entries, trails)

    async def remember_warmed(self, replayed: Replayed, reply: Message, text: str) -> None:
        """After `reply` the server holds `text`, which it has read ahead."""
        if self._memory:
            trail = _trail(replayed, reply, replayed.outline.after(reply), text)
            await self._memory.remember([], [trail])

    async def _recall(self, target: Target, conversation: Conversation, shape: Outline) -> Recalled:
        nothing = (None,) * len(shape.replies)
        if not (self._memory and shape.replies):
            return Recalled(nothing)
        last = shape.replies[-1]
        prompting = conversation.messages[last.span.start - 1]
        trail = trail_keys(last.before, prompting, last.message)
        if not target.settings.replay:
            return replace(await self._memory.recall([], trail), entries=nothing)
        return await self._memory.recall([shape.keys(one.after) for one in shape.replies], trail)

    async def _prompt(
        self,
        target: Target,
        conversation: Conversation,
        shape: Outline,
        entries: Sequence[Entry | None],
        generate: bool,
    ) -> Prompt:
        has_reasoning = any(reply.message.reasoning for reply in shape.replies)
        keeps_reasoning = target.settings.keep_reasoning and has_reasoning
        if not (any(entries) or keeps_reasoning):
            return await render(target, conversation, generate=generate)
        planner = await self._planner(target, conversation)
        large = _is_large(conversation)
        everything = set(range(len(entries)))
        unfit: set[int] = set()
        while True:  # three times at most: with all the patches, with those that fit, with none
            plan = await _run(
                large, partial(planner.plan, conversation, shape.replies, entries, unfit)
            )
            prompt = await render(target, plan.conversation, generate=generate)
            if not plan.patches:
                return prompt
            try:
                text = await _run(large, partial(planner.seams.splice, prompt.text, plan.patches))
            except SeamError as error:
                unfit = everything if unfit else {plan.patched[index] for index in error.failed}
                continue
            note = f"past replies stand as the model wrote them ({len(plan.patches)})"
            # A model may write half of a surrogate pair, which no server can take.
            text = text.encode(errors="replace").decode()
            return replace(prompt, text=text, adaptations=(*prompt.adaptations, note))

    async def _planner(self, target: Target, conversation: Conversation) -> Planner:
        profile = target.profile
        builder = profile.builder_for(conversation)
        probed = self._probed_of(target, conversation)
        if probed.seams is None:
            probed.seams = await asyncio.to_thread(probe_seams, profile, builder)
        variables = conversation.reasoning_effort, conversation.template_kwargs
        variant = digest(repr(variables), repr(bool(conversation.callable_tools)))
        if (kept := probed.kept.get(variant)) is None:
            kept = await asyncio.to_thread(probe_kept, builder, conversation)
            if len(probed.kept) >= _MOST_VARIANTS:
                probed.kept.clear()
            probed.kept[variant] = kept
        return Planner(profile, probed.seams, kept, target.settings.keep_reasoning)

    def _probed_of(self, target: Target, conversation: Conversation) -> _Probed:
        builder = target.profile.builder_for(conversation)
        if builder not in self._probed:
            templates = target.profile.info.templates.values()
            scope = digest(target.model, builder.format.name, *sorted(templates))
            self._probed[builder] = _Probed(scope)
        return self._probed[builder]


def whole_reply(conversation: Conversation, message: Message) -> Message:
    """As the client will send it back: with its own prefill in front."""
    if not conversation.prefill:
        return message
    return replace(message, parts=(conversation.prefill + message.text,))


def _entry(replayed: Replayed, message: Message, raw: str | None) -> Entry:
    profile, prefill = replayed.target.profile, replayed.conversation.prefill
    wording = own_wording(profile, replayed.prompt.text, prefill, message, raw)
    return Entry(message, wording, replayed.since)


def _trail(replayed: Replayed, reply: Message, end: Place, text: str) -> tuple[Keys, Trail]:
    conversation, shape = replayed.conversation, replayed.outline
    prompting = conversation.messages[-1] if conversation.messages else reply
    trail = leave_trail(conversation, shape, end, text)
    return trail_keys(shape.end, prompting, reply), trail


def _is_large(conversation: Conversation) -> bool:
    messages = conversation.messages
    if len(messages) > _MANY_MESSAGES or any(message.media for message in messages):
        return True
    size = sum(len(text) for message in messages for text in message.texts)
    size += sum(len(call.arguments) for message in messages for call in message.calls)
    return size > _MANY_CHARACTERS


async def _run(in_thread: bool, work: Callable[[], _T]) -> _T:
    return await off_loop(work) if in_thread else work()
