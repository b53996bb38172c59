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
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from parsers.detect import sentinels
from parsers.markup import MARKER
from proxy.cache.reply_store import RawReply
from proxy.conversation import Message, Role, ToolCall
from proxy.models.profile import Profile

# No client can know it. It is the same for every request, so that renders can be reused.
SENTINEL = "Qz" + secrets.token_hex(8)
ENDING_SIZE = 256  # no template's opening of a turn is longer
KEY = next(iter(sentinels.SENTINEL.arguments))
ATOM = re.compile(rf"{MARKER.pattern}|\w+|\S")

_LONGEST_HEADER = 1024


def stand_in(reply: Message) -> Message:
    if not reply.calls:
        return Message("assistant", (SENTINEL,))
    arguments = f'{{"{KEY}": "{SENTINEL}"}}'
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
        for call in self.reply.calls:
            rendered = re.sub(rf"(?<!\w){re.escape(call.name)}(?!\w)", " ", rendered)
        words = iter(ATOM.findall(rendered))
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
        unknown = words_of(text) - self.words - words_of(known)
        # An id may have been rewritten in the family's form, and a marker may hold a name.
        unknown = {word for word in unknown if not _is_about_a_call(word, reply)}
        ids = len(reply.calls) if self.shows_ids else 0
        return len(unknown) <= ids and not any(map(MARKER.fullmatch, unknown))


def words_of(text: str) -> set[str]:
    return set(ATOM.findall(text))


def _is_about_a_call(word: str, reply: Message) -> bool:
    return word.isdigit() or any(call.name in word for call in reply.calls)


def turn_ends(profile: Profile) -> tuple[str, ...]:
    """The tokens with which a model ends its turn. The template writes them again."""
    channels = profile.format.channels
    return (*profile.format.stops, *(channels.ends if channels else ()))
