"""Finds where a reply begins and ends in a template's render, so that other text can stand there.

A reply that is to be replayed is rendered as a stand-in, which has the reply's call names and ids
(results refer to them) and otherwise only a sentinel:

    ...Rain?<|im_end|>  <|im_start|>assistant  <tool_call>{"name": "f", "arguments": {"a": "
                        anchor                 header
    SENTINEL  "}}</tool_call>  <|im_end|>...
              closing

The anchor is the last piece of text that a generation prompt and a past turn have in common. From
there to the end of the closing, the text is replaced by what the old prompt had from its anchor
on, and then the model's raw text. Anchors, closings and the words of headers are probed, and
nothing is cut out that holds any other word. So no text of a client's can be lost.
"""

import re
import secrets
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from itertools import product

from parsers import write_calls
from parsers.detect import sentinels
from parsers.markup import MARKER
from parsers.phases import reasoning_pairs
from proxy.cache.reply_store import RawReply
from proxy.conversation import Conversation, Effort, Message, Role, ToolCall
from proxy.errors import RequestError
from proxy.models.profile import Profile
from proxy.prompt.builder import PromptBuilder
from proxy.prompt.probe import AGAIN, ANSWER, ASK, TOOLS, call, result

# No client can know it. It is the same for every request, so that renders can be reused.
SENTINEL = "Qz" + secrets.token_hex(8)
ENDING_SIZE = 256  # no template's opening of a turn is longer
_KEY = next(iter(sentinels.SENTINEL.arguments))
_ATOM = re.compile(rf"{MARKER.pattern}|\w+|\S")

_LONGEST_HEADER = 1024


def stand_in(reply: Message) -> Message:
    if not reply.calls:
        return Message("assistant", (SENTINEL,))
    arguments = f'{{"{_KEY}": "{SENTINEL}"}}'
    calls = [ToolCall(call.id, call.name, arguments) for call in reply.calls]
    return Message("assistant", calls=tuple(calls))


@dataclass(frozen=True)
class Patch:
    """A stand-in, and the words that take its place."""

    reply: Message
    raw_reply: RawReply
    labels: tuple[str, ...]  # the ids or numbers that the model gave its calls

    @property
    def sentinel_count(self) -> int:
        return len(self.reply.calls) or 1

    def agrees(self, rendered: str) -> bool:
        """Whether the template labels the calls as the model did. The results bear its labels."""
        if not self.labels:
            return True
        for made in self.reply.calls:
            rendered = re.sub(rf"(?<!\w){re.escape(made.name)}(?!\w)", " ", rendered)
        words = iter(_ATOM.findall(rendered))
        is_whole = len(self.labels) == len(self.reply.calls)
        return is_whole and all(label in words for label in self.labels)


class SpliceError(Exception):
    """Some stand-ins were not rendered as the probes foresaw."""

    def __init__(self, failed: Iterable[int]) -> None:
        self.failed = set(failed)


@dataclass(frozen=True)
class SplicePoints:
    anchors: tuple[str, ...]  # after a user's message, and after a result
    words: frozenset[str]  # all that may stand between an anchor and the last sentinel
    call_closing: re.Pattern[str] | None  # None if such replies cannot be replayed
    answer_closing: re.Pattern[str] | None
    parallel: bool  # a turn's several calls stand together, with no result between them
    shows_ids: bool
    endings: dict[Role, str]  # of a prompt that lets the model reason, by its last message

    def fits(self, reply: Message) -> bool:
        if len(reply.calls) > 1 and not self.parallel:
            return False
        return self._closing(reply) is not None

    def splice(self, text: str, patches: Sequence[Patch]) -> str:
        """`text` with each stand-in replaced. `patches` are in the order of the conversation."""
        if text.count(SENTINEL) != sum(patch.sentinel_count for patch in patches):
            raise SpliceError(range(len(patches)))
        pieces = []
        failed = []
        copied = last = 0
        for index, patch in enumerate(patches):
            first = text.index(SENTINEL, last)
            for _ in range(patch.sentinel_count):
                last = text.index(SENTINEL, last) + len(SENTINEL)
            start = self._start(
                text, range(max(copied, first - _LONGEST_HEADER), first), last, patch
            )
            closing = self._closing(patch.reply)
            closed = closing.match(text, last) if closing else None
            if start is None or closed is None or not patch.agrees(text[start[0] : closed.end()]):
                failed.append(index)
                continue
            at, opening = start
            pieces += [text[copied:at], opening, patch.raw_reply.text]
            copied = closed.end()
        if failed:
            raise SpliceError(failed)
        return "".join([*pieces, text[copied:]])

    def _closing(self, reply: Message) -> re.Pattern[str] | None:
        return self.call_closing if reply.calls else self.answer_closing

    def _start(self, text: str, window: range, last: int, patch: Patch) -> tuple[int, str] | None:
        """Where the stand-in begins, and the old prompt from that place on."""
        ending = patch.raw_reply.ending
        starts = []
        for anchor in self.anchors:
            at = text.rfind(anchor, window.start, window.stop)
            if at < 0 or anchor not in ending:
                continue
            if self._is_markup(text[at + len(anchor) : last], patch.reply):
                starts.append((at, ending[ending.rindex(anchor) :]))
        return min(starts, default=None)

    def _is_markup(self, text: str, reply: Message) -> bool:
        known = " ".join(f"{call.name} {call.id}" for call in reply.calls)
        unknown = _words_of(text) - self.words - _words_of(known)
        # An id may have been rewritten in the family's form, and a marker may hold a name.
        unknown = {word for word in unknown if not _is_about_a_call(word, reply)}
        ids = len(reply.calls) if self.shows_ids else 0
        return len(unknown) <= ids and not any(map(MARKER.fullmatch, unknown))


def _words_of(text: str) -> set[str]:
    return set(_ATOM.findall(text))


def _is_about_a_call(word: str, reply: Message) -> bool:
    return word.isdigit() or any(call.name in word for call in reply.calls)


def turn_ends(profile: Profile) -> tuple[str, ...]:
    """The tokens with which a model ends its turn. The template writes them again."""
    channels = profile.format.channels
    return (*profile.format.stops, *(channels.ends if channels else ()))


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
        words=frozenset(_words_of(" ".join(markup))),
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
        made = replace(sentinels.SENTINEL, arguments={_KEY: SENTINEL})
        written = write_calls(fmt, [made]).partition(SENTINEL)[2]
    size = 0
    for expected, atom in zip(_ATOM.findall(written), _ATOM.finditer(trailer), strict=False):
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
