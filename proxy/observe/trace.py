"""The record of one turn, for the log line, the metrics and the inspector.

It is only ever written to while a turn runs: nothing in it steers the turn or its reply.
"""

import re
import secrets
import time
from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

from proxy.backends.base import Completion, Usage
from proxy.conversation import Conversation, ToolCall
from proxy.events import Reason, Received, SentCall, TextBuffer
from proxy.observe.notes import INTERVENTIONS, Annotation, NoteKind

MAX_REPLY_BYTES = 2 << 20  # a stream takes some 200 bytes for each token

RereadCause = Literal["template", "system", "tools", "history", "truncation"]


@dataclass(frozen=True)
class Reread:
    """Text that the server had read for this conversation before, and has to read again."""

    tokens: int
    cause: RereadCause


@dataclass(frozen=True)
class NoCall:
    cause: str  # for the log and the metrics: one of the few words that `no_call.py` has
    sentence: str  # for the inspector


@dataclass
class StepRecord:
    """One request to the backend. Its prompt is `start` and then `added`."""

    purpose: str
    start: str  # the turn's prompt itself and no copy; empty if this step's is another
    added: str
    choice: int = 0
    constraint: Mapping[str, Any] | None = None
    options: Mapping[str, Any] = field(default_factory=dict)
    max_tokens: int | None = None
    started: float = 0.0  # seconds after the turn's start, like the next two
    first_token: float | None = None
    last_token: float = 0.0
    seconds: float | None = None  # None while it runs
    finish: Literal["stop", "length", "ours"] | None = None  # None if it broke off
    usage: Usage = field(default_factory=Usage)
    given_up: bool = False  # the turn began again after it, with another prompt
    guessed: bool = False  # the server reported no count, so `usage` is our own
    output: TextBuffer = field(default_factory=TextBuffer)
    spans: list[tuple[int, int, str]] = field(default_factory=list)  # of the output, by kind

    @property
    def prompt(self) -> str:
        return self.start + self.added

    @property
    def constrained(self) -> bool:
        return self.constraint is not None


@dataclass
class Trace:
    route: str = ""
    id: str = field(default_factory=lambda: "req_" + secrets.token_hex(8))
    started: float = field(default_factory=time.monotonic)
    keeps_output: bool = True  # of each step, which the log and the metrics do not need
    request: bytes = b""  # only for the inspector, like `reply`
    reply: bytearray | None = None  # as it went to the client; None if it grew too long
    conversation: Conversation | None = None
    model: str = ""
    format: str = ""
    prompt: str = ""
    markers: re.Pattern[str] | None = None  # finds the prompt's control tokens
    rendered: float | None = None  # seconds after the start at which the prompt was ready
    unseen: int = 0  # images and sounds that became notes
    reread: Reread | None = None
    notes: list[Annotation] = field(default_factory=list)
    steps: list[StepRecord] = field(default_factory=list)
    received: list[Received] = field(default_factory=list)  # what the client got, by choice
    reasons: list[Reason] = field(default_factory=list)  # why each of those ended
    finish: str = ""  # why the last one ended, in the dialect's own word
    as_sent: Callable[[ToolCall], SentCall] | None = None
    no_call: tuple[NoCall, ...] = ()  # set at the end, the chief cause first
    calls: Counter[str] = field(default_factory=Counter)  # parsed, mended, failed
    usage: Usage = field(default_factory=Usage)
    guessed: bool = False  # the prompt's count is our own, since the server reported none
    first_token: float | None = None  # seconds after the start
    seconds: float = 0.0
    outcome: str = "disconnected"  # until it is a finish reason or an error's code
    status: int = 499
    # Set at the turn's end. It takes the notes of work that goes on, such as warming.
    afterwards: Callable[["Trace", Annotation], None] | None = None

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def note(self, kind: NoteKind, text: str, seconds: float | None = None) -> None:
        """Note something about the latest step, or about the request if there is none yet.

        `seconds` is how long the client waited for it.
        """
        if self.afterwards:
            self.afterwards(self, Annotation(kind, text))
            return
        is_begun = bool(self.received and self.steps) and self.steps[-1].choice == self._choice
        step = len(self.steps) - 1 if is_begun else None
        call = self.received[-1].ended_calls if self.received else 0
        self.notes.append(Annotation(kind, text, step, self._choice, call, seconds))

    def first_note(self, kind: NoteKind) -> str:
        return next((note.text for note in self.notes if note.kind == kind), "")

    def interventions(self) -> Counter[str]:
        return Counter(note.kind for note in self.notes if note.kind in INTERVENTIONS)

    def begin_again(self) -> None:
        """The server refused the prompt. What was noted of it is untrue of the next one."""
        self.notes.clear()
        self.received.clear()
        for step in self.steps:
            step.given_up = True

    def begin_step(self, purpose: str, request: Completion) -> StepRecord:
        start = self.prompt if request.prompt.startswith(self.prompt) else ""
        added = request.prompt[len(start) :]
        asked = (request.schema, request.options, request.max_tokens)
        step = StepRecord(purpose, start, added, self._choice, *asked, started=self.elapsed())
        self.steps.append(step)
        return step

    def add_reply(self, data: bytes) -> None:
        if self.reply is None:
            return
        self.reply += data
        if len(self.reply) > MAX_REPLY_BYTES:
            self.reply = None

    def add_output(self, text: str) -> None:
        if self.first_token is None:
            self.first_token = self.elapsed()
        if not self.keeps_output:
            return
        step = self.steps[-1]
        step.output.add(text)
        step.last_token = self.elapsed()
        if step.first_token is None:
            step.first_token = step.last_token

    @property
    def _choice(self) -> int:
        return max(len(self.received) - 1, 0)
