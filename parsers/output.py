"""Collects events, and keeps the whitespace that only frames markup out of them."""

from collections.abc import Callable

from parsers.events import Call, Event, Fragment, Reasoning, Text


class Output:
    def __init__(self) -> None:
        self.events: list[Event] = []
        self.reasoning_end = 0
        self._gap: list[str] = []  # whitespace that counts only if more text follows
        self._reasoning_gap: list[str] = []
        self._has_text = False
        self._has_reasoning = False
        self._has_markup = False
        self.called = False

    def emit(self, event: Event) -> None:
        if isinstance(event, Call):
            self._has_markup = self.called = True
        if not isinstance(event, Fragment) or event.text:
            self.events.append(event)

    def text(self, text: str) -> None:
        body = text.rstrip()
        if not body:
            self._gap.append(text)
            return
        tail = text[len(body) :]
        if self._gap:
            body = "".join(self._gap) + body
        if self._has_markup and not self._has_text:
            gap = body[: len(body) - len(body.lstrip())]
            body = body[gap.rfind("\n") + 1 if "\n" in gap else len(gap) :]  # indentation stays
        self._has_text = True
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
        self.reasoning_end = offset
        self._has_markup = True
        self._reasoning_gap = ["\n"] if self._has_reasoning else []

    def finish(self) -> None:
        gap = "".join(self._gap)
        if gap and self._has_text and not self.called:
            self.events.append(Text(gap))
        self._gap = []

    def drain(self) -> list[Event]:
        events, self.events = self.events, []
        return events


class Run:
    """The events of calls that may yet turn out to be prose. After `sure` whole calls they flow."""

    def __init__(self, emit: Callable[[Event], object], sure: int | None = None) -> None:
        self.released = False
        self._emit = emit
        self._sure = sure
        self._calls = 0
        self._held: list[Event] = []

    def add(self, event: Event) -> None:
        self._held.append(event)
        self._calls += isinstance(event, Call)
        if self.released or self._calls == self._sure:
            self.release()

    def release(self) -> None:
        self.released = True
        for event in self._held:
            self._emit(event)
        self._held.clear()
