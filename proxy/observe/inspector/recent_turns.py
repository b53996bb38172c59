"""The turns that the inspector keeps: all that are running, and the latest that have ended."""

import json
import re
import sys
import time
from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from proxy.dialects.fields import JsonObject
from proxy.dialects.wire import dumps
from proxy.observe.inspector import grouping
from proxy.observe.inspector.masking import Mask
from proxy.observe.inspector.report import Report, main_step
from proxy.observe.notes import Annotation
from proxy.observe.trace import Trace

MAX_BYTES = 64 << 20
MAX_TURNS = 500
MAX_UNREAD = 50  # requests that were refused unread: anyone can send them, with no key

_MOST_LATER_NOTES = 8
_LATER_NOTE_CHARS = 300
_BYTES_OF_A_ROW = 20 << 10  # more than its clipped texts, its marks and their objects can take


@dataclass(frozen=True)
class LongTexts:
    """A turn's long texts, which are masked only when somebody asks for them."""

    request: bytes = b""
    reply: bytes = b""
    prompts: tuple[tuple[str, str], ...] = ()  # each in two halves, since steps share the first
    markers: re.Pattern[str] | None = None
    main_step: int | None = None

    @classmethod
    def of(cls, trace: Trace, mask: Mask) -> "LongTexts":
        prompts = tuple((step.start, step.added) for step in trace.steps)
        return cls(trace.request, _reply(trace, mask), prompts, trace.markers, main_step(trace))

    def size(self) -> int:
        halves = {id(half): half for prompt in self.prompts for half in prompt}
        return len(self.request) + len(self.reply) + sum(map(sys.getsizeof, halves.values()))

    def main_prompt(self) -> str:
        """The conversation's. A turn that failed may have only one that was refused."""
        return "".join(self.prompts[(self.main_step or 1) - 1]) if self.prompts else ""

    def listing(self) -> JsonObject:
        return {
            "request": len(self.request),
            "reply": len(self.reply),
            "prompts": len(self.prompts),
        }


def _reply(trace: Trace, mask: Mask) -> bytes:
    """A stream may have spelled out a key a token at a time, where no mask would find it."""
    outputs = (str(step.output) for step in trace.steps)
    if trace.reply is None or any(mask.text(output) != output for output in outputs):
        return b""
    return bytes(trace.reply)


@dataclass(frozen=True)
class Snapshot:
    row: JsonObject
    detail: bytes  # JSON
    texts: LongTexts

    @classmethod
    def of(cls, report: Report) -> "Snapshot":
        return cls(report.row(), dumps(report.detail()), LongTexts.of(report.trace, report.mask))

    def output(self) -> str:
        steps = json.loads(self.detail)["steps"]
        return "".join(piece for step in steps for _, piece in step["output"])

    def size(self) -> int:
        return _BYTES_OF_A_ROW + sys.getsizeof(self.detail) + self.texts.size()


@dataclass
class KeptTurn:
    id: str
    state: Report | Snapshot  # a report while it runs
    revision: int = 0  # the list's, when it ended or last changed
    size: int = 0
    time: float = field(default_factory=time.time)
    # These are known once its request has been read.
    conversation: str = ""  # the id of that conversation's first turn
    topic: str = ""
    previous: str | None = None
    marks: set[int] = field(default_factory=set)
    later: list[JsonObject] = field(default_factory=list)  # notes from after its end

    def row(self) -> JsonObject:
        state = self.state
        return (state.row() if isinstance(state, Report) else state.row) | {
            "id": self.id,
            "time": self.time,
            "revision": self.revision,
            "conversation": self.conversation or self.id,
            "topic": self.topic,
            "previous": self.previous,
        }

    def snapshot(self) -> Snapshot:
        return Snapshot.of(self.state) if isinstance(self.state, Report) else self.state


class RecentTurns:
    def __init__(self, mask: Mask) -> None:
        self.revision = 0  # how often a turn has ended or changed afterwards
        self.size = 0
        self._mask = mask
        self._turns: dict[str, KeptTurn] = {}  # by their start
        self._ended: dict[str, KeptTurn] = {}  # by their end
        self._unread: dict[str, KeptTurn] = {}

    def begin(self, trace: Trace) -> None:
        report = Report(trace, self._mask, running=True)
        self._turns[trace.id] = KeptTurn(trace.id, report, time=time.time() - trace.elapsed())

    def end(self, trace: Trace) -> None:
        turn = self._turns[trace.id]
        try:
            self._close(turn, Report(trace, self._mask, running=False))
        except Exception:
            del self._turns[turn.id]  # or it would run for ever, outside every limit
            raise
        self._ended[turn.id] = turn
        self.size += turn.size
        if not trace.request:
            self._unread[turn.id] = turn
        if len(self._unread) > MAX_UNREAD:
            self._forget(next(iter(self._unread)))
        while self.size > MAX_BYTES or len(self._ended) > MAX_TURNS:
            self._forget(next(iter(self._ended)))

    def note(self, trace: Trace, note: Annotation) -> None:
        turn = self._ended.get(trace.id)
        if turn is None or len(turn.later) == _MOST_LATER_NOTES:
            return
        turn.later.append(
            {"kind": note.kind, "text": self._mask.text(note.text)[:_LATER_NOTE_CHARS]}
        )
        self.revision += 1
        turn.revision = self.revision

    def turns(self) -> list[KeptTurn]:
        """The newest first."""
        for turn in self._turns.values():
            self._place(turn)
        return list(reversed(self._turns.values()))

    def find(self, turn_id: str) -> KeptTurn | None:
        if turn := self._turns.get(turn_id):
            self._place(turn)
        return turn

    def _close(self, turn: KeptTurn, report: Report) -> None:
        """Let go of the trace, whose objects cannot be weighed, for bytes that can."""
        trace = report.trace
        self._place(turn)
        if trace.conversation:
            replies = [received.message() for received in trace.received]
            turn.marks = grouping.marks(trace.conversation.messages, replies)
        snapshot = Snapshot.of(report)
        if snapshot.size() > MAX_BYTES // 2:  # one turn must not push out all others
            snapshot = replace(snapshot, texts=LongTexts())
        self.revision += 1
        turn.state, turn.size, turn.revision = snapshot, snapshot.size(), self.revision

    def _place(self, turn: KeptTurn) -> None:
        """Put a running turn in its conversation, once."""
        report = turn.state
        if turn.conversation or isinstance(report, Snapshot) or not report.trace.conversation:
            return
        earlier = (other for other in self._ended.values() if other.time <= turn.time)
        if previous := _continued(earlier, grouping.claims(report.trace.conversation.messages)):
            turn.conversation, turn.topic = previous.conversation, previous.topic
            turn.previous = previous.id
        else:
            turn.conversation, turn.topic = turn.id, report.topic()

    def _forget(self, turn_id: str) -> None:
        self.size -= self._ended.pop(turn_id).size
        self._unread.pop(turn_id, None)
        del self._turns[turn_id]


def _continued(turns: Iterable[KeptTurn], claims: dict[int, int]) -> KeptTurn | None:
    """The last of those that meet the best claim."""
    best, best_rank = None, 0
    for turn in turns:
        for mark in turn.marks:
            if claims.get(mark, -1) >= best_rank:
                best, best_rank = turn, claims[mark]
    return best
