"""Learns from a few renders where a template's seams lie, and whose reasoning it keeps."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import product

from parsers import Invocation, write_calls
from parsers.markup import MARKER
from parsers.phases import reasoning_pairs
from proxy.cache.seams import (
    ATOM,
    ENDING_SIZE,
    KEY,
    SENTINEL,
    Kept,
    Seams,
    stand_in,
    turn_ends,
    words_of,
)
from proxy.conversation import Conversation, Effort, Message, Role, Tool, ToolCall
from proxy.errors import RequestError
from proxy.models.profile import Profile
from proxy.prompt.builder import PromptBuilder
from proxy.prompt.prefixes import shared_size

_NAME = "qzcall"
_IDS = ("qzid00001", "qzid00002")
_SAID, _NEXT, _THOUGHT = "Qzsaid", "Qznext", "Qzthought"
_ANY_ID = r"[\w.:/-]*"
_EFFORTS: tuple[Effort | None, ...] = (None, "none", "high")

PROBE_TOOL = Tool.of(_NAME, "A tool.", {"type": "object", "properties": {KEY: {"type": "string"}}})


def _user(text: str) -> Message:
    return Message("user", (text,))


def _calls(*ids: str) -> Message:
    return Message("assistant", calls=tuple(ToolCall(id, _NAME, "{}") for id in ids))


def _result(id: str, text: str) -> Message:
    return Message("tool", (text,), call_id=id)


_ANSWER = Message("assistant", ("Done.",))
_HISTORIES: dict[Role, tuple[Message, ...]] = {
    "user": (_user(_SAID),),
    "tool": (_user("Go."), _calls("qzid00000"), _result("qzid00000", _SAID)),
}
_ONE_CALL = (stand_in(_calls(_IDS[0])), _result(_IDS[0], _NEXT))
_TWO_CALLS = (stand_in(_calls(*_IDS)), *(_result(id, _NEXT) for id in _IDS))
_OLD_CALL = (*_ONE_CALL, _ANSWER, _user("Again."))
_OLD_ANSWER = (stand_in(_ANSWER), _user(_NEXT))


@dataclass(frozen=True)
class _Render:
    """One probe's text, cut at its sentinels."""

    after: Role
    has_calls: bool
    header: str  # from the end of the message before
    between: str
    trailer: str  # up to the next message


def probe_seams(profile: Profile, builder: PromptBuilder) -> Seams:
    prompts: dict[Role, list[str]] = {role: [] for role in _HISTORIES}
    renders: list[_Render] = []
    for (role, history), effort in product(_HISTORIES.items(), _EFFORTS):
        prompts[role].append(_render(builder, history, effort))
        for rest in (_ONE_CALL, _OLD_CALL, _OLD_ANSWER):
            renders += _cut(role, rest, _render(builder, (*history, *rest), effort))
    several = _render(builder, (*_HISTORIES["user"], *_TWO_CALLS))
    together = [one for one in _cut("user", _TWO_CALLS, several) if _NEXT not in one.between]
    renders += together

    anchors = []
    markup = [pair.open + pair.close for pair in reasoning_pairs(builder.format)]
    for role in _HISTORIES:
        headers = [render.header for render in renders if render.after == role]
        shared = _common_start([*headers, *prompts[role]])
        rests = [text[len(shared) :] for text in (*headers, *prompts[role])]
        anchors.append(_anchor(shared, rests))
        markup += [shared.rpartition(anchors[-1])[2]] if anchors[-1] else []
        markup += rests[: len(headers)]
    markup += [SENTINEL, *(render.between for render in together)]
    return Seams(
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
    conversation = Conversation(messages, tools=(PROBE_TOOL,), reasoning_effort=effort)
    try:
        return builder.build(conversation).text.partition(_SAID)[2]
    except RequestError:
        return ""


def _cut(after: Role, rest: Sequence[Message], text: str) -> Iterator[_Render]:
    pieces = text.split(SENTINEL)
    if len(pieces) - 1 == (len(rest[0].calls) or 1) and _NEXT in pieces[-1]:
        trailer = pieces[-1].partition(_NEXT)[0]
        yield _Render(after, bool(rest[0].calls), pieces[0], " ".join(pieces[1:-1]), trailer)


def _common_start(texts: Sequence[str]) -> str:
    """It ends with a whole word or marker: `<think>` and `<tool_call>` begin alike."""
    size = min(shared_size(texts[0], text) for text in texts)
    ends = [{atom.end() for atom in ATOM.finditer(text) if atom.end() <= size} for text in texts]
    return texts[0][: max(set.intersection(*ends), default=0)]


def _anchor(shared: str, rests: Sequence[str]) -> str:
    """The shortest end of `shared` that begins with a marker and does not come again."""
    starts = [marker.start() for marker in MARKER.finditer(shared)]
    for start in (*reversed(starts), 0):
        if not any(shared[start:] in rest for rest in rests):
            return shared[start:]
    return ""


def _closing(profile: Profile, renders: Sequence[_Render]) -> re.Pattern[str] | None:
    """Matches what the template writes after the last sentinel, and the model writes itself."""
    closings = {_written_by_model(profile, render) for render in renders}
    if not closings:
        return None
    pattern = "|".join(map(re.escape, sorted(closings, key=len, reverse=True)))
    return re.compile(re.sub("|".join(_IDS), lambda _: _ANY_ID, pattern))


def _written_by_model(profile: Profile, render: _Render) -> str:
    trailer = render.trailer
    ends = [trailer.index(end) for end in turn_ends(profile) if end in trailer]
    if ends:
        return trailer[: min(ends)]
    # No token ends the turn, so the format has to say how far the reply goes.
    fmt = profile.format
    written = fmt.content.close if fmt.content else ""
    if render.has_calls:
        call = Invocation(_NAME, {KEY: SENTINEL}, _IDS[0])
        written = write_calls(fmt, [call]).partition(SENTINEL)[2]
    size = 0
    for expected, atom in zip(ATOM.findall(written), ATOM.finditer(trailer), strict=False):
        if atom.group() != expected:
            break
        size = atom.end()
    return trailer[:size]


def probe_kept(builder: PromptBuilder, like: Conversation) -> Kept:
    """It depends on a request's variables, and in some templates on whether there are tools."""
    messages = (
        _user("Go."),
        replace(_calls(_IDS[0]), reasoning=_THOUGHT + "calling"),
        _result(_IDS[0], "Fine."),
        replace(_ANSWER, reasoning=_THOUGHT + "answering"),
        _user("Again."),
    )
    conversation = Conversation(
        messages,
        tools=(PROBE_TOOL,) if like.callable_tools else (),
        reasoning_effort=like.reasoning_effort,
        template_kwargs=like.template_kwargs,
    )
    text = builder.build(conversation).text
    return Kept(_THOUGHT + "calling" in text, _THOUGHT + "answering" in text)
