"""Gathers items into messages. One turn of the model arrives as reasoning, text and each call."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from proxy.conversation import Message, Part, ToolCall


@dataclass
class _Turn:
    parts: list[Part] = field(default_factory=list)
    thoughts: list[str] = field(default_factory=list)
    calls: list[ToolCall] = field(default_factory=list)

    def as_message(self) -> Message:
        reasoning = "".join(self.thoughts)
        return Message("assistant", tuple(self.parts), reasoning=reasoning, calls=tuple(self.calls))


class Transcript:
    def __init__(self) -> None:
        self.model_has_spoken = False
        self.call_ids: set[str] = set()
        self._messages: list[Message] = []
        self._turn: _Turn | None = None
        self._asides: list[Message] = []

    def add(self, message: Message) -> None:
        self._end_turn()
        if message.role != "tool":
            self._place_asides()
        self._messages.append(message)

    def add_words(self, parts: Sequence[Part]) -> None:
        self._turn_for_words().parts += parts

    def add_reasoning(self, text: str) -> None:
        self._turn_for_words().thoughts.append(text)

    def add_call(self, call: ToolCall) -> None:
        self._open_turn().calls.append(call)
        self.call_ids.add(call.id)

    def add_aside(self, parts: tuple[Part, ...]) -> None:
        """What is neither a message nor a result. It waits, so as not to part a call from one."""
        if parts:
            self._asides.append(Message("user", parts))

    def finish(self) -> tuple[Message, ...]:
        self._end_turn()
        self._place_asides()
        return tuple(self._messages)

    def _turn_for_words(self) -> _Turn:
        """A turn that has answered in words is over. One that has made a call may go on."""
        if self._turn and self._turn.parts and not self._turn.calls:
            self._end_turn()
        return self._open_turn()

    def _open_turn(self) -> _Turn:
        if self._turn is None:
            self._place_asides()
            self._turn = _Turn()
            self.model_has_spoken = True
        return self._turn

    def _end_turn(self) -> None:
        if self._turn:
            self._messages.append(self._turn.as_message())
        self._turn = None

    def _place_asides(self) -> None:
        self._messages += self._asides
        self._asides = []
