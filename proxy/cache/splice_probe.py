"""Learns from a few renders where a template's replies lie, and whose reasoning it keeps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from parsers import write_calls
from parsers.detect import sentinels
from parsers.markup import MARKER
from parsers.phases import reasoning_pairs
from proxy.cache.splicing import (
    ATOM,
    ENDING_SIZE,
    KEY,
    SENTINEL,
    SplicePoints,
    stand_in,
    turn_ends,
    words_of,
)
from proxy.conversation import Conversation, Effort, Message, Role, ToolCall
from proxy.errors import RequestError
from proxy.models.profile import Profile
from proxy.prompt.builder import PromptBuilder
from proxy.prompt.probe import AGAIN, ANSWER, ASK, TOOLS, call, result

_ANY_ID = r"[\w.:/-]*"
_EFFORTS: tuple[Effort | None, ...] = (None, "none", "high")
_IDS = (sentinels.SENTINEL.id, sentinels.SECOND.id)  # of a shape that no template rewrites


def _step(*ids: str) -> tuple[Message, ...]:
    """The stand-in for a reply with these calls, and their results."""
    calls = tuple(ToolCall(id, sentinels.SENTINEL.name, "{}") for id in ids)
    results = [Message("tool", (sentinels.NEXT,), call_id=id) for id in ids]
    return stand_in(Message("assistant", calls=calls)), *results


_HISTORIES: dict[Role, tuple[Message, ...]] = {
    "user": (Message("user", (sentinels.SAID,)),),
    "tool": (ASK, call("red"), replace(result("red"), parts=(sentinels.SAID,))),
}
_ONE_CALL, _TWO_CALLS = _step(_IDS[0]), _step(*_IDS)
_OLD_CALL = (*_ONE_CALL, ANSWER, AGAIN)
_OLD_ANSWER = (stand_in(ANSWER), Message("user", (sentinels.NEXT,)))


@dataclass(frozen=True)
class KeptReasoning:
    """Whose reasoning a template still shows once the next user turn has begun."""

    calls: bool
    answers: bool

    def holds(self, reply: Message) -> bool:
        return self.calls if reply.calls else self.answers


@dataclass(frozen=True)
class _ProbeText:
    """One probe's text, cut at its sentinels."""

    after: Role
    has_calls: bool
    header: str  # from the end of the message before
    between: str
    trailer: str  # up to the next message


def probe_splice_points(profile: Profile, builder: PromptBuilder) -> SplicePoints:
    prompts: dict[Role, list[str]] = {role: [] for role in _HISTORIES}
    renders: list[_ProbeText] = []
    for (role, history), effort in product(_HISTORIES.items(), _EFFORTS):
        prompts[role].append(_render(builder, history, effort))
        for rest in (_ONE_CALL, _OLD_CALL, _OLD_ANSWER):
            renders += _cut(role, rest, _render(builder, (*history, *rest), effort))
    several = _render(builder, (*_HISTORIES["user"], *_TWO_CALLS))
    together = [
        one for one in _cut("user", _TWO_CALLS, several) if sentinels.NEXT not in one.between
    ]
    renders += together

    anchors = []
    markup = [pair.open + pair.close for pair in reasoning_pairs(builder.format)]
    for role in _HISTORIES:
        headers = [render.header for render in renders if render.after == role]
        shared = reduce(sentinels.common_prefix, [*headers, *prompts[role]])
        rests = [text[len(shared) :] for text in (*headers, *prompts[role])]
        anchors.append(_anchor(shared, rests))
        markup += [shared.rpartition(anchors[-1])[2]] if anchors[-1] else []
        markup += rests[: len(headers)]
    markup += [SENTINEL, *(render.between for render in together)]
    return SplicePoints(
        anchors=tuple(dict.fromkeys(filter(None, anchors))),
        words=frozenset(words_of(" ".join(markup))),
        call_closing=_closing(profile, [one for one in renders if one.has_calls]),
        answer_closing=_closing(profile, [one for one in renders if not one.has_calls]),
        parallel=bool(together),
        shows_ids=_IDS[0] in several,
        endings={role: texts[-1][-ENDING_SIZE:] for role, texts in prompts.items()},
    )


def _render(
    builder: PromptBuilder, messages: tuple[Message, ...], effort: Effort | None = None
) -> str:
    """The text after the probe's last message before the reply; empty if the template refuses."""
    conversation = Conversation(messages, tools=TOOLS[:1], reasoning_effort=effort)
    try:
        return builder.build(conversation).text.partition(sentinels.SAID)[2]
    except RequestError:
        return ""


def _cut(after: Role, rest: Sequence[Message], text: str) -> Iterator[_ProbeText]:
    pieces = text.split(SENTINEL)
    if len(pieces) - 1 == (len(rest[0].calls) or 1) and sentinels.NEXT in pieces[-1]:
        trailer = pieces[-1].partition(sentinels.NEXT)[0]
        yield _ProbeText(after, bool(rest[0].calls), pieces[0], " ".join(pieces[1:-1]), trailer)


def _anchor(shared: str, rests: Sequence[str]) -> str:
    """The shortest end of `shared` that begins with a marker and does not come again."""
    starts = [marker.start() for marker in MARKER.finditer(shared)]
    for start in (*reversed(starts), 0):
        if not any(shared[start:] in rest for rest in rests):
            return shared[start:]
    return ""


def _closing(profile: Profile, renders: Sequence[_ProbeText]) -> re.Pattern[str] | None:
    """Matches what the template writes after the last sentinel, and the model writes itself."""
    closings = {_written_by_model(profile, render) for render in renders}
    if not closings:
        return None
    pattern = "|".join(map(re.escape, sorted(closings, key=len, reverse=True)))
    return re.compile(re.sub("|".join(_IDS), lambda _: _ANY_ID, pattern))


def _written_by_model(profile: Profile, render: _ProbeText) -> str:
    trailer = render.trailer
    ends = [trailer.index(end) for end in turn_ends(profile) if end in trailer]
    if ends:
        return trailer[: min(ends)]
    # No token ends the turn, so the format has to say how far the reply goes.
    fmt = profile.format
    written = fmt.content.close if fmt.content else ""
    if render.has_calls:
        made = replace(sentinels.SENTINEL, arguments={KEY: SENTINEL})
        written = write_calls(fmt, [made]).partition(SENTINEL)[2]
    size = 0
    for expected, atom in zip(ATOM.findall(written), ATOM.finditer(trailer), strict=False):
        if atom.group() != expected:
            break
        size = atom.end()
    return trailer[:size]


def probe_kept_reasoning(builder: PromptBuilder, like: Conversation) -> KeptReasoning:
    """It depends on a request's variables, and in some templates on whether there are tools."""
    calling, answering = sentinels.THOUGHT + "calling", sentinels.THOUGHT + "answering"
    task = (
        ASK,
        call("red", reasoning=calling),
        result("red"),
        replace(ANSWER, reasoning=answering),
    )
    conversation = Conversation(
        (*task, AGAIN),
        tools=TOOLS[:1] if like.callable_tools else (),
        reasoning_effort=like.reasoning_effort,
        template_kwargs=like.template_kwargs,
    )
    text = builder.build(conversation).text
    return KeptReasoning(calling in text, answering in text)
