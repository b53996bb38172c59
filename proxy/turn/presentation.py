"""Changes to a turn's events that a client of llama-server may ask for.

They come last, so a turn and its record never see them, and cost nothing unless they are asked for.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import chain

from parsers import Format, Reasoning, Span, Text
from parsers.phases import reasoning_pairs
from proxy.backends.base import PromptProgress
from proxy.conversation import Conversation, Message
from proxy.events import ChoiceEnd, Emit, StatusEvent, TurnEvent

_Rewrite = Callable[[TurnEvent], Iterable[TurnEvent]]


def presented(emit: Emit, conversation: Conversation, fmt: Format) -> Emit:
    """`emit`, behind the changes that `conversation` asks for."""
    if conversation.reports_progress:
        emit = _rewriting(_SteadyProgress(), emit)
    # Under a response format the text is that JSON and nothing else.
    if conversation.reasoning_in_text and conversation.response_schema is None:
        emit = _rewriting(_ReasoningAsText(reasoning_pairs(fmt)[0]), emit)
    if conversation.echo and (conversation.prefill or conversation.prefill_reasoning):
        emit = _rewriting(_Echo(conversation), emit)
    return emit


def _rewriting(rewrite: _Rewrite, emit: Emit) -> Emit:
    return lambda events: emit(list(chain.from_iterable(map(rewrite, events))))


class _SteadyProgress:
    """A prompt may be read in several requests. To the client it is one, which only advances."""

    def __init__(self) -> None:
        self._last: PromptProgress | None = None
        self._earlier_ms = 0
        self._latest_ms = 0
        self._has_output = False

    def __call__(self, event: TurnEvent) -> Iterable[TurnEvent]:
        if not isinstance(event, PromptProgress):
            self._has_output |= not isinstance(event, StatusEvent)
            return [event]
        if self._has_output:
            return []
        if event.processed == event.cache:  # a request begins
            self._earlier_ms += self._latest_ms
        self._latest_ms = event.time_ms
        last = self._last
        if last is None or last.total != event.total:
            self._last, self._earlier_ms = event, 0
        elif event.processed > last.processed:
            elapsed = self._earlier_ms + event.time_ms
            self._last = replace(event, cache=last.cache, time_ms=elapsed)
        else:
            return []
        return [self._last]


class _Echo:
    """Each choice begins with what the client gave of it."""

    def __init__(self, conversation: Conversation) -> None:
        given = (Reasoning(conversation.prefill_reasoning), Text(conversation.prefill))
        self._given: list[TurnEvent] = [event for event in given if event.text]
        self._is_due = True

    def __call__(self, event: TurnEvent) -> Iterable[TurnEvent]:
        if isinstance(event, StatusEvent):
            return [event]
        before = self._given if self._is_due else []
        self._is_due = isinstance(event, ChoiceEnd)
        return [*before, event]


class _ReasoningAsText:
    def __init__(self, markers: Span) -> None:
        self._markers = markers
        self._is_open = False

    def __call__(self, event: TurnEvent) -> Iterable[TurnEvent]:
        if isinstance(event, StatusEvent):
            return [event]
        was_open, self._is_open = self._is_open, isinstance(event, Reasoning)
        if isinstance(event, Reasoning):
            return [Text(event.text if was_open else self._markers.open + event.text)]
        return [Text(self._markers.close), event] if was_open else [event]


def with_reasoning_apart(message: Message, fmt: Format) -> Message:
    """A past reply whose reasoning went out among its text, as it was before that."""
    markers = reasoning_pairs(fmt)[0]
    opener, text = markers.open.strip(), message.text.lstrip()
    is_plain_reply = message.role == "assistant" and message.parts == message.texts
    if not is_plain_reply or message.reasoning or not text.startswith(opener):
        return message
    reasoning, closed, answer = text.removeprefix(opener).partition(markers.close.strip())
    if not closed:
        return message
    parts = (answer.lstrip(),) if answer.strip() else ()
    return replace(message, parts=parts, reasoning=reasoning.strip())
