"""Plans a prompt that has past replies as the model wrote them. It does no I/O.

Each past reply stands in the prompt in the first of these forms that is open to it:

1. its raw text, spliced in;
2. the message that callwright sent, reasoning and all, as the template renders it;
3. the message that the client sent.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace

from proxy.cache.entries import Entry, Wording
from proxy.cache.outline import PastReply, answered_calls
from proxy.cache.seams import Kept, Patch, Seams, stand_in
from proxy.cache.wording import written_wording
from proxy.conversation import Conversation, Message
from proxy.models.profile import Profile


@dataclass(frozen=True)
class Plan:
    conversation: Conversation  # to be rendered, with a stand-in for each patch
    patches: tuple[Patch, ...]
    patched: tuple[int, ...]  # for each patch, the number of its reply


@dataclass(frozen=True)
class Planner:
    profile: Profile
    seams: Seams
    kept: Kept  # by the template
    keep_reasoning: bool

    def plan(
        self,
        conversation: Conversation,
        replies: Sequence[PastReply],
        entries: Sequence[Entry | None],
        unfit: Collection[int] = (),
    ) -> Plan:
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
            wording = None
            if number not in unfit and self._can_splice(message, later):
                wording = self._wording(reply, entry, messages)
            if wording:
                patches[number] = Patch(message, wording)
                messages.append(stand_in(message))
            elif entry:
                messages.append(self._as_shown(reply, message))
            else:
                messages += own
            messages += later
        planned = replace(conversation, messages=tuple(messages))
        return Plan(planned, tuple(patches.values()), tuple(patches))

    def _can_splice(self, reply: Message, later: Sequence[Message]) -> bool:
        if not later or not self.seams.fits(reply):
            return False
        if len(reply.calls) < 2 or not self.seams.shows_ids:
            return True
        # The model may have written no ids, and then only their order pairs results with calls.
        order = [index for index in answered_calls(reply, later) if index is not None]
        return order == list(range(len(order)))

    def _wording(
        self, reply: PastReply, entry: Entry | None, earlier: Sequence[Message]
    ) -> Wording | None:
        message = entry.message if entry else reply.message
        if self._drops_reasoning(reply, message):
            return None
        if entry and entry.wording:
            return entry.wording
        template_would_drop = message.reasoning and not self.kept.holds(message)
        if not (self.keep_reasoning and template_would_drop and earlier):
            return None
        if len(message.texts) < len(message.parts):
            return None
        ending = self.seams.endings["tool" if earlier[-1].role == "tool" else "user"]
        return written_wording(self.profile, ending, message)

    def _drops_reasoning(self, reply: PastReply, message: Message) -> bool:
        if not reply.finished or not message.reasoning.strip():
            return False
        return not (self.keep_reasoning or self.kept.holds(message))

    def _as_shown(self, reply: PastReply, message: Message) -> Message:
        if self._drops_reasoning(reply, message):
            return replace(message, reasoning="")
        return message


def is_unedited(reply: PastReply, entry: Entry) -> bool:
    """The key vouches for all but the reasoning, which a client may leave out but not change."""
    sent = "".join(reply.message.reasoning.split())
    return not sent or sent == "".join(entry.message.reasoning.split())


def _with_ids_of(ours: Message, sent: Message, later: tuple[Message, ...]) -> tuple[Message, ...]:
    """The results, with the ids that we gave to the calls, if the client has made up others."""
    if [call.id for call in ours.calls] == [call.id for call in sent.calls]:
        return later
    return tuple(
        message if index is None else replace(message, call_id=ours.calls[index].id)
        for message, index in zip(later, answered_calls(sent, later), strict=True)
    )
