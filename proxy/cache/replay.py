"""Makes a prompt that has past replies as the model wrote them, and stores the new reply.

Each past reply stands in the prompt in the first of these forms that is open to it:

1. its raw text, spliced in;
2. the message that callwright sent, reasoning and all, as the template renders it;
3. the message that the client sent.
"""

import asyncio
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TypeVar
from weakref import WeakKeyDictionary

from cachetools import LRUCache

from proxy.cache.keys import HistoryKey, Outline, PastReply, answered_calls, digest, outline
from proxy.cache.raw_reply import call_labels, own_raw_reply, rewritten_raw_reply
from proxy.cache.reply_store import (
    FoundReplies,
    Keys,
    PromptChecksums,
    RawReply,
    ReplyStore,
    StoredReply,
)
from proxy.cache.reread import Break, checksum_keys, find_break, take_checksums
from proxy.cache.splicing import (
    KeptReasoning,
    Patch,
    SpliceError,
    SplicePoints,
    probe_kept_reasoning,
    probe_splice_points,
    stand_in,
)
from proxy.conversation import Conversation, Message
from proxy.models.profile import Profile
from proxy.models.registry import Target
from proxy.prompt.builder import Prompt, PromptBuilder
from proxy.prompt.rendering import off_loop, render
from proxy.store.base import Store
from proxy.turn.job import FinishedReply


@dataclass(frozen=True)
class ReplayPlan:
    conversation: Conversation  # to be rendered, with a stand-in for each patch
    patches: tuple[Patch, ...]
    patched: tuple[int, ...]  # for each patch, the number of its reply


@dataclass(frozen=True)
class ReplayPlanner:
    profile: Profile
    splice_points: SplicePoints
    kept: KeptReasoning  # by the template
    keep_reasoning: bool

    def plan(
        self,
        conversation: Conversation,
        replies: Sequence[PastReply],
        entries: Sequence[StoredReply | None],
        unfit: Collection[int] = (),
    ) -> ReplayPlan:
        """`unfit` numbers the replies for which splicing has failed."""
        sent = conversation.messages
        messages = list(sent[: replies[0].span.start])
        patches: dict[int, Patch] = {}
        ends = [*(reply.span.start for reply in replies[1:]), len(sent)]
        for number, (reply, entry, end) in enumerate(zip(replies, entries, ends, strict=True)):
            own, later = sent[reply.span.start : reply.span.stop], sent[reply.span.stop : end]
            message = reply.message
            if entry:
                message = entry.message
                later = _with_ids_of(message, reply.message, later)
            raw_reply = None
            if number not in unfit and self._can_splice(message, later):
                raw_reply = self._raw_reply(reply, entry, messages)
            if raw_reply:
                patches[number] = Patch(
                    message, raw_reply, call_labels(self.profile, message, raw_reply)
                )
                messages.append(stand_in(message))
            elif entry:
                messages.append(self._as_shown(reply, message))
            else:
                messages += own
            messages += later
        planned = replace(conversation, messages=tuple(messages))
        return ReplayPlan(planned, tuple(patches.values()), tuple(patches))

    def _can_splice(self, reply: Message, later: Sequence[Message]) -> bool:
        if not later or not self.splice_points.fits(reply):
            return False
        if len(reply.calls) < 2 or not self.splice_points.shows_ids:
            return True
        # The model may have written no ids, and then only their order pairs results with calls.
        order = [index for index in answered_calls(reply, later) if index is not None]
        return order == list(range(len(order)))

    def _raw_reply(
        self, reply: PastReply, entry: StoredReply | None, earlier: Sequence[Message]
    ) -> RawReply | None:
        message = entry.message if entry else reply.message
        if self._drops_reasoning(reply, message):
            return None
        if entry and entry.raw_reply:
            return entry.raw_reply
        template_would_drop = message.reasoning and not self.kept.holds(message)
        if not (self.keep_reasoning and template_would_drop and earlier):
            return None
        if len(message.texts) < len(message.parts):
            return None
        ending = self.splice_points.endings["tool" if earlier[-1].role == "tool" else "user"]
        return rewritten_raw_reply(self.profile, ending, message)

    def _drops_reasoning(self, reply: PastReply, message: Message) -> bool:
        if not reply.finished or not message.reasoning.strip():
            return False
        return not (self.keep_reasoning or self.kept.holds(message))

    def _as_shown(self, reply: PastReply, message: Message) -> Message:
        if self._drops_reasoning(reply, message):
            return replace(message, reasoning="")
        return message


def _replayable(
    replies: Sequence[PastReply], found: FoundReplies
) -> tuple[list[StoredReply | None], str]:
    """The entries that may stand in the prompt, and a digest of the client's edits to reasoning.

    Later reasoning may quote what an edit removed, so an entry holds only under its own edits.
    """
    entries: list[StoredReply | None] = []
    edits = ""
    for number, (reply, entry) in enumerate(zip(replies, found.entries, strict=True)):
        if entry and _is_edited(reply.message, entry.message):
            edits = digest(edits, str(number), reply.message.reasoning)
        holds = entry is not None and entry.edits == edits and number >= found.since
        entries.append(entry if holds else None)
    return entries, edits


def _is_edited(sent: Message, stored: Message) -> bool:
    """The key vouches for all but the reasoning, which a client may leave out but not change."""
    if not (sent.redacted or sent.reasoning.strip()):
        return False
    return "".join(sent.reasoning.split()) != "".join(stored.reasoning.split())


def _with_ids_of(ours: Message, sent: Message, later: tuple[Message, ...]) -> tuple[Message, ...]:
    """The results, with the ids that we gave to the calls, if the client has made up others."""
    if [call.id for call in ours.calls] == [call.id for call in sent.calls]:
        return later
    return tuple(
        message if index is None else replace(message, call_id=ours.calls[index].id)
        for message, index in zip(later, answered_calls(sent, later), strict=True)
    )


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
    edits: str
    spliced: int  # how many replies stand as the model wrote them
    broken: Break | None


@dataclass
class _Probed:
    """What is known of one template. It is probed when a second step first needs it."""

    scope: str
    splice_points: SplicePoints | None = None
    # By a digest of a request's variables.
    kept: LRUCache[str, KeptReasoning] = field(default_factory=lambda: LRUCache(_MOST_VARIANTS))


class Replayer:
    def __init__(self, store: Store | None, *, is_private: bool) -> None:
        """`is_private` says that the store is this service's own memory."""
        self._is_private = is_private
        self._replies = ReplyStore(store) if store else None
        self._probed: WeakKeyDictionary[PromptBuilder, _Probed] = WeakKeyDictionary()

    async def close(self) -> None:
        if self._replies:
            await self._replies.close()

    async def render(
        self, target: Target, conversation: Conversation, *, generate: bool = True
    ) -> Replayed:
        large = _is_large(conversation)
        scope = digest(self._probed_of(target, conversation).scope, *_owner(conversation))
        shape = await _run(large, partial(outline, conversation, scope))
        recalled = await self._recall(target, conversation, shape)
        entries, edits = _replayable(shape.replies, recalled)
        prompt, spliced = await self._prompt(target, conversation, shape, entries, generate)
        broken = None
        if recalled.checksums:
            edited = bool(edits)
            broken = find_break(conversation, shape, recalled.checksums, prompt.text, edited=edited)
        return Replayed(target, conversation, prompt, shape, recalled.since, edits, spliced, broken)

    async def unsent_reasoning(self, replayed: Replayed) -> dict[int, str]:
        """What the client has left out and the store has, by the index of its reply's end."""
        if not (self._replies and replayed.spliced and replayed.target.settings.replay):
            return {}
        shape = replayed.outline
        bare = [reply for reply in shape.replies if not reply.message.reasoning]
        found = await self._replies.recall([shape.keys_to_read(each.after) for each in bare], ())
        return {
            reply.span[-1]: entry.message.reasoning
            for reply, entry in zip(bare, found.entries, strict=True)
            if entry and entry.message.reasoning
        }

    async def remember(
        self, replayed: Replayed, replies: Sequence[FinishedReply]
    ) -> tuple[str, ...]:
        """Gives the keys of what it stored."""
        if not (self._replies and self.may_store(replayed)):
            return ()
        shape = replayed.outline
        entries: list[tuple[Keys, StoredReply]] = []
        all_checksums: list[tuple[Keys, PromptChecksums]] = []
        for reply in replies:
            message, raw = whole_reply(replayed.conversation, reply.message), reply.raw or ""
            end = shape.after(message)
            all_checksums.append(_checksums(replayed, message, end, replayed.prompt.text + raw))
            if replayed.target.settings.replay:
                make_entry = partial(_entry, replayed, message, reply.raw)
                entries.append((shape.keys(end), await _run(len(raw) > _LONG_REPLY, make_entry)))
        await self._replies.remember(entries, all_checksums)
        return tuple(key for keys, _ in (*entries, *all_checksums) for key in keys)

    async def remember_warmed(self, replayed: Replayed, reply: Message, text: str) -> None:
        """After `reply` the server holds `text`, which it has read ahead."""
        if self._replies and self.may_store(replayed):
            checksums = _checksums(replayed, reply, replayed.outline.after(reply), text)
            await self._replies.remember([], [checksums])

    def may_store(self, replayed: Replayed) -> bool:
        """Even checksums would give away the end of a text."""
        return self._is_private or replayed.conversation.storable

    async def _recall(
        self, target: Target, conversation: Conversation, shape: Outline
    ) -> FoundReplies:
        nothing = (None,) * len(shape.replies)
        if not (self._replies and shape.replies):
            return FoundReplies(nothing)
        last = shape.replies[-1]
        prompting = conversation.messages[last.span.start - 1]
        checksums = checksum_keys(last.before, prompting, last.message)
        if not target.settings.replay:
            return replace(await self._replies.recall([], checksums), entries=nothing)
        return await self._replies.recall(
            [shape.keys_to_read(one.after) for one in shape.replies], checksums
        )

    async def _prompt(
        self,
        target: Target,
        conversation: Conversation,
        shape: Outline,
        entries: Sequence[StoredReply | None],
        generate: bool,
    ) -> tuple[Prompt, int]:
        has_reasoning = any(reply.message.reasoning for reply in shape.replies)
        keeps_reasoning = target.settings.keep_reasoning and has_reasoning
        if not (any(entries) or keeps_reasoning):
            return await render(target, conversation, generate=generate), 0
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
                return prompt, 0
            try:
                text = await _run(
                    large, partial(planner.splice_points.splice, prompt.text, plan.patches)
                )
            except SpliceError as error:
                unfit = everything if unfit else {plan.patched[index] for index in error.failed}
                continue
            # A model may write half of a surrogate pair, which no server can take.
            text = text.encode(errors="replace").decode()
            return replace(prompt, text=text), len(plan.patches)

    async def _planner(self, target: Target, conversation: Conversation) -> ReplayPlanner:
        profile = target.profile
        builder = profile.builder_for(conversation)
        probed = self._probed_of(target, conversation)
        if probed.splice_points is None:
            probed.splice_points = await asyncio.to_thread(probe_splice_points, profile, builder)
        variables = conversation.reasoning_effort, conversation.template_kwargs
        variant = digest(repr(variables), repr(bool(conversation.callable_tools)))
        if (kept := probed.kept.get(variant)) is None:
            kept = await asyncio.to_thread(probe_kept_reasoning, builder, conversation)
            probed.kept[variant] = kept
        return ReplayPlanner(profile, probed.splice_points, kept, target.settings.keep_reasoning)

    def _probed_of(self, target: Target, conversation: Conversation) -> _Probed:
        builder = target.profile.builder_for(conversation)
        if builder not in self._probed:
            templates = target.profile.info.templates.values()
            scope = digest(target.model, builder.format.name, *sorted(templates))
            self._probed[builder] = _Probed(scope)
        return self._probed[builder]


def _owner(conversation: Conversation) -> list[str]:
    """The ways in which a client asks that its conversations be kept apart from others'."""
    salt = repr(conversation.options.get("cache_salt"))
    return [salt, conversation.user] if conversation.user else [salt]


def whole_reply(conversation: Conversation, message: Message) -> Message:
    """As the client will send it back: with its own prefill in front."""
    if not conversation.prefill:
        return message
    return replace(message, parts=(conversation.prefill + message.text,))


def _entry(replayed: Replayed, message: Message, raw: str | None) -> StoredReply:
    profile, prefill = replayed.target.profile, replayed.conversation.prefill
    raw_reply = own_raw_reply(profile, replayed.prompt.text, prefill, message, raw)
    return StoredReply(message, raw_reply, replayed.since, replayed.edits)


def _checksums(
    replayed: Replayed, reply: Message, end: HistoryKey, text: str
) -> tuple[Keys, PromptChecksums]:
    conversation, shape = replayed.conversation, replayed.outline
    prompting = conversation.messages[-1] if conversation.messages else reply
    checksums = take_checksums(conversation, shape, end, text)
    return checksum_keys(shape.end, prompting, reply), checksums


def _is_large(conversation: Conversation) -> bool:
    messages = conversation.messages
    if len(messages) > _MANY_MESSAGES or any(message.media for message in messages):
        return True
    size = sum(len(text) for message in messages for text in message.texts)
    size += sum(len(call.arguments) for message in messages for call in message.calls)
    return size > _MANY_CHARACTERS


async def _run(in_thread: bool, work: Callable[[], _T]) -> _T:
    return await off_loop(work) if in_thread else work()
