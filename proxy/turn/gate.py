"""Decides, for each thing that the parser finds, whether the client gets it now, later or never."""

import json
import secrets
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal

from parsers import Call, CallStart, Event, Fragment, Malformed, Reasoning, Text
from proxy.conversation import Conversation, Tool
from proxy.errors import GuaranteeError
from proxy.events import CallEnd, TurnEvent
from proxy.prompt.guard import Restorer
from proxy.settings import Settings
from proxy.trace import Trace
from proxy.turn.loops import repeats
from proxy.turn.mending import Attempt, Mender
from proxy.turn.relevance import Novelty
from proxy.turn.stops import StopStrings

Halt = Literal["stop", "prose", "enough", "loop"]


@dataclass(frozen=True)
class Held:
    """A call that needs mending, or that waits its turn behind one."""

    event: Call | Malformed
    attempt: Attempt
    source: Callable[[int], str]  # the prompt and the reply, up to one of the event's offsets


class Gate:
    def __init__(
        self, conversation: Conversation, settings: Settings, mender: Mender, trace: Trace
    ) -> None:
        self.conversation = conversation
        self.tools = {tool.name: tool for tool in conversation.callable_tools}
        self.forced = conversation.tool_choice == "required"
        self.stops = StopStrings(conversation.stop)
        self.halt: Halt | None = None  # why the request that is running should end
        self.held: list[Held] = []
        self.held_text: list[str] = []  # an answer that has to be validated before it goes out
        self.refused = ""  # the latest tool that the model called and may not
        self.skipped = False  # it wrote to a built-in tool that nobody runs
        self.second_try = False  # the client has had the reasoning of the first
        self.released = 0
        self.has_text = False
        self.novelty: Novelty | None = None  # set while the model is led through a list of calls
        self.answered: set[tuple[str, str]] = set()  # calls that may not be made again
        self._settings = settings
        self._mender = mender
        self._trace = trace
        self._restore_text = Restorer(mender.guarded)
        self._restore_reasoning = Restorer(mender.guarded)
        self._restore_arguments: Restorer | None = None  # set while arguments are streamed
        self._seen: list[tuple[str, str]] = []

    @property
    def has_calls(self) -> bool:
        return bool(self.released or self.held)

    def handle(self, event: Event, source: Callable[[int], str]) -> Iterator[TurnEvent]:
        if isinstance(event, Text):
            yield from self.text(event.text)
        elif isinstance(event, Reasoning):
            if not self.second_try:
                yield Reasoning(self._restore_reasoning(event.text))
        elif isinstance(event, Fragment):
            if self._restore_arguments:
                yield Fragment(self._restore_arguments(event.text))
        elif isinstance(event, CallStart):
            yield from self._start(event)
        elif isinstance(event, Call | Malformed):
            yield from self._end(event, source)
        else:
            self._trace.note("stopped", "left out a message to a tool that was not offered")
            self.skipped = True

    def text(self, text: str) -> Iterator[TurnEvent]:
        if self.forced and not self.has_calls:
            self.halt = "prose"
        elif self.conversation.response_schema is not None:
            self.held_text.append(text)
        else:
            if passed := self.stops.feed(self._restore_text(text)):
                self.has_text = True
                yield Text(passed)
            if self.stops.matched:
                self.halt = "stop"

    def flush(self) -> Iterator[TurnEvent]:
        if rest := self.stops.flush():
            self.has_text = True
            yield Text(rest)

    def permits(self, name: str) -> bool:
        """An undeclared tool goes to the client, whose error lets the model try again."""
        chosen = self.conversation.tool_choice != "auto" or self.conversation.only_tools is not None
        return name in self.tools or not chosen

    def _start(self, event: CallStart) -> Iterator[TurnEvent]:
        tool = self.tools.get(event.name)
        if not self.permits(event.name):
            self.refused = event.name
            if self.forced and not self.has_calls:
                self.halt = "prose"
        elif self.has_calls and not self.conversation.parallel_calls:
            self.halt = "enough"
        elif self._streams(tool):
            self._restore_arguments = Restorer(self._mender.guarded, in_json=True)
            yield from self._open(event.name, event.id)

    def _streams(self, tool: Tool | None) -> bool:
        wanted = self._settings.stream_arguments and self.conversation.stream
        # A call that may yet be dropped as a repeat cannot be sent while it is written.
        looping = self._settings.loop_guard and repeats(self._seen, self._settings.max_repeats - 1)
        undecided = self.held or self.answered or looping or (self.novelty and self._seen)
        return wanted and not undecided and not (tool and (tool.strict or tool.sent_whole))

    def _end(self, event: Call | Malformed, source: Callable[[int], str]) -> Iterator[TurnEvent]:
        arguments = event.arguments if isinstance(event, Call) else None
        tool = self.tools.get(event.name)
        attempt = self._mender.judge(tool.parameters if tool else {}, arguments)
        streamed, self._restore_arguments = self._restore_arguments, None
        if streamed:  # sent as it was written, and beyond mending
            yield CallEnd(whole=arguments is not None)
            self._trace.calls["failed" if attempt.fault else "parsed"] += 1
            if isinstance(event, Malformed) and not event.cut:
                raise GuaranteeError(f"the streamed call to tool {event.name!r} is malformed")
            self._is_repeat(event.name, arguments)
        elif isinstance(event, Malformed) and event.cut:
            self._trace.note("stopped", "left out a call that the token limit cut")
        elif not self.permits(event.name) or self._is_repeat(event.name, arguments):
            self.refused = event.name or self.refused or "?"
        elif self.has_calls and not self.conversation.parallel_calls:
            self.halt = "enough"
        elif isinstance(event, Malformed) and tool is None:
            self._trace.calls["failed"] += 1
            yield from self.text(event.text)
        elif attempt.json is None or attempt.fault or self.held:
            self.held.append(Held(event, attempt, source))
        else:
            self._trace.calls["parsed"] += 1
            yield from self.release(event, attempt.json)

    def _is_repeat(self, name: str, arguments: str | None) -> bool:
        """Note this call, and say whether to drop it."""
        call = identity(name, arguments or "null")
        if arguments is not None and call in self.answered:
            self._trace.note(
                "stopped", "left out a call whose result the model had just been given"
            )
            return True
        if self.novelty and not self.novelty.admits(*call):
            self._trace.note(
                "stopped", "ended the list at a call that the request gave no cause for"
            )
            self.halt = "enough"
            return True
        self._seen.append(call)
        if self._settings.loop_guard and repeats(self._seen, self._settings.max_repeats):
            self._trace.note("stopped", "stopped the model: it repeated the same calls")
            self.halt = "loop"
        return self.halt == "loop"

    def release(self, event: Call | Malformed, arguments: str) -> Iterator[TurnEvent]:
        yield from self._open(event.name, event.id if isinstance(event, Call) else "")
        yield Fragment(arguments)
        yield CallEnd()

    def _open(self, name: str, written_id: str) -> Iterator[TurnEvent]:
        yield from self.flush()
        self.released += 1
        # Always unique. It carries the model's own id, so the next prompt can repeat that.
        carried = written_id.isascii() and written_id.isalnum() and len(written_id) <= 16
        yield CallStart(
            name, f"call_{secrets.token_hex(8)}" + (f"-{written_id}" if carried else "")
        )


def identity(name: str, arguments: str) -> tuple[str, str]:
    return name, json.dumps(json.loads(arguments), sort_keys=True)
