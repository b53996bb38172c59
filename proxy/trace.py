"""The record of one turn, for the log line, the metrics and the inspector.

It is only ever written to while a turn runs: nothing in it steers the turn.
"""

import os.path
import re
import secrets
import time
from collections import Counter
from dataclasses import dataclass, field
from typing import Literal

from proxy.backends.base import Usage
from proxy.conversation import Conversation
from proxy.events import Received, Written

NoteKind = Literal[
    "request",  # a part of the request that was read as something else, or left out
    "prompt",  # the history was adapted to the template or the server
    "continued",  # why the model was asked to go on
    "repaired",  # a call had one reading, which is not letter for letter what the model wrote
    "faulty",  # what is wrong with a call or an answer
    "rejected",  # why an attempt at mending was not taken
    "mended",
    "unmended",  # it went out faulty
    "unknown_tool",
    "dropped",
    "stopped",  # callwright ended a completion
    "failed",  # the turn ended in an error
]
RereadCause = Literal["template", "system", "tools", "history"]


@dataclass(frozen=True)
class Note:
    kind: NoteKind
    text: str  # it may quote the conversation, so it is for the inspector and not for the log
    step: int | None = None  # the index of the step that it is about


@dataclass(frozen=True)
class Reread:
    """Text that the server had read for this conversation before, and has to read again."""

    tokens: int
    cause: RereadCause


@dataclass
class Step:
    """One request to the backend. Its prompt is the start of the turn's, and then `added`."""

    purpose: str
    shared: int  # characters of the turn's prompt
    added: str
    constrained: bool
    started: float = 0.0  # seconds after the turn's start, like `first_token`
    first_token: float | None = None
    seconds: float = 0.0
    usage: Usage = field(default_factory=Usage)
    guessed: bool = False  # the server reported no count, so `usage` is our own
    output: Written = field(default_factory=Written)
    spans: list[tuple[int, int, str]] = field(default_factory=list)  # of the output, by kind


@dataclass
class Trace:
    route: str = ""
    id: str = field(default_factory=lambda: "req_" + secrets.token_hex(8))
    started: float = field(default_factory=time.monotonic)
    request: bytes = b""
    conversation: Conversation | None = None
    model: str = ""
    format: str = ""
    prompt: str = ""
    markers: re.Pattern[str] | None = None  # finds the prompt's control tokens
    rendered: float | None = None  # seconds after the start at which the prompt was ready
    unseen: int = 0  # images and sounds that became notes
    reread: Reread | None = None
    notes: list[Note] = field(default_factory=list)
    steps: list[Step] = field(default_factory=list)
    received: list[Received] = field(default_factory=list)  # what the client got, by choice
    calls: Counter[str] = field(default_factory=Counter)  # parsed, mended, failed
    usage: Usage = field(default_factory=Usage)
    guessed: bool = False  # a count in `usage` is our own, since the server reported none
    first_token: float | None = None  # seconds after the start
    seconds: float = 0.0
    outcome: str = "disconnected"  # until it is a finish reason or an error's code
    status: int = 499

    def elapsed(self) -> float:
        return time.monotonic() - self.started

    def note(self, kind: NoteKind, text: str) -> None:
        """Note something about the latest step, or about the request if there is none yet."""
        self.notes.append(Note(kind, text, len(self.steps) - 1 if self.steps else None))

    def begin_step(self, purpose: str, prompt: str, *, constrained: bool) -> Step:
        shared = self.prompt
        if not prompt.startswith(shared):
            shared = os.path.commonprefix([shared, prompt])
        step = Step(purpose, len(shared), prompt[len(shared) :], constrained, self.elapsed())
        self.steps.append(step)
        return step

    def add_output(self, text: str) -> None:
        step = self.steps[-1]
        step.output.add(text)
        if step.first_token is None:
            step.first_token = self.elapsed()
        if self.first_token is None:
            self.first_token = step.first_token

    def prompt_of(self, step: Step) -> str:
        return self.prompt[: step.shared] + step.added
