"""Collects events, and keeps the whitespace that only frames markup out of them."""

from collections.abc import Callable

from parsers.events import Call, Event, Fragment, Malformed, Reasoning, Text


class Output:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.reasoning_end = 0
        self._gap: list[str] = []  # whitespace that counts only if more text follows
        self._reasoning_gap: list[str] = []
        self.has_text = False
        self._has_reasoning = False
        self._has_markup = False
        self.called = False  # a call has been read, whole or not

    def emit(self, event: Event) -> None:
        if isinstance(event, Fragment):
            if event.text:
                self.events.append(event)
            return
        if isinstance(event, Call | Malformed):
            self._has_markup = self.called = True
        self.events.append(event)

    def text(self, text: str) -> None:
        body = text.rstrip()
        if not body:
            self._gap.append(text)
            return
        tail = text[len(body) :]
        if self._gap:
            body = "".join(self._gap) + body
        if self._has_markup and not self.has_text:
            body = _without_gap(body)
        self.has_text = True
        self._gap = [tail] if tail else []
        self.events.append(Text(body))

    def reasoning(self, text: str) -> None:
        if not self._has_reasoning:
            text = text.lstrip()
        body = text.rstrip()
        if body:
            self._has_reasoning = True
            self.events.append(Reasoning("".join(self._reasoning_gap) + body))
            self._reasoning_gap = []
        self._reasoning_gap.append(text[len(body) :])

    def end_reasoning(self, offset: int) -> None:
        if not (self.has_text or self.called):  # a later thought is part of the answer
            self.reasoning_end = offset
        self._has_markup = True
        self._reasoning_gap = ["\n"] if self._has_reasoning else []

    def finish(self) -> None:
        gap = "".join(self._gap)
        if gap and self.has_text and not self.called:
            self.events.append(Text(gap))
        self._gap = []

    def drain(self) -> list[Event]:
        events, self.events = self.events, []
        return events


def _without_gap(text: str) -> str:
    """`text` less the whitespace that parts it from markup. Indentation stays."""
    body = text.lstrip()
    _, newline, indentation = text.removesuffix(body).rpartition("\n")
    return indentation + body if newline else body


class Run:
    """The events of calls that may yet turn out to be prose. After `sure` whole calls they flow."""

    def __init__(self, emit: Callable[[Event], object], sure: int | None = None) -> None:
        self.released = False
        self.is_damaged = False
        self._emit = emit
        self._sure = sure
        self._calls = 0
        self._held: list[Event] = []

    def add(self, event: Event) -> None:
        self._held.append(event)
        if isinstance(event, Call):
            self._calls += 1
        elif isinstance(event, Malformed):
            self.is_damaged = True
        if self.released or self._calls == self._sure:
            self.release()

    def release(self) -> None:
        self.released = True
        for event in self._held:
            self._emit(event)
        self._held.clear()
