"""A trace as JSON: a short row for the list of turns, and the detail of one turn."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import zip_longest

from proxy.conversation import Conversation, Message, ToolCall
from proxy.dialects.fields import JsonObject
from proxy.dialects.wire import dumps
from proxy.events import SentCall
from proxy.observe.inspector.masking import Mask
from proxy.observe.no_call import TOOL_CHOICE_IGNORED, listed, mentioned, tool_states
from proxy.observe.notes import NoteKind
from proxy.observe.trace import StepRecord, Trace

_LEADING_ELEMENTS = re.compile(r"(?:\s*<([\w-]+)>.*?</\1>)+", re.DOTALL)
_EXCERPT_CHARS = 160
_NAME_CHARS = 80
_CALLS_IN_A_ROW = 16
_CLIENT_LEFT = 499
_LONG_SILENCE_SECONDS = 3
_ASIDES = ("label the message", "weigh a tool")  # steps whose prompt is not the conversation's
# The notes that a row shows, the gravest first.
_FLAGGED: tuple[NoteKind, ...] = (
    *("failed", "unmended", "as_text", "unknown_tool", "call_cut", "call_ruled_out", "dropped"),
    *("loop_cut", "made_up_turn_cut", "stopped", "mended", "repaired", "told_of_repeat"),
    *("empty_reply_continued", "open_reasoning_closed", "reasoning_loop_closed"),
    *("long_reasoning_closed", "own_limit_continued", "asked_for_answer"),
    *("call_in_reasoning", "example", "truncated", "media_left_out"),
)
# What the headline of a turn with calls says for a note. `{}` stands for the note's text.
_CHANGES: dict[NoteKind, str] = {
    "unmended": "A call went out faulty.",
    "as_text": "A damaged call went out as text.",
    "unknown_tool": "The model called a tool that was not offered.",
    "call_cut": "A further call was left out: {}.",
    "call_ruled_out": "A further call was left out: {}.",
    "dropped": "Something that the model wrote was left out: {}.",
    "mended": "The model had to be asked again for a valid call.",
    "repaired": "The client did not get exactly what the model wrote.",
    "loop_cut": "The reply was ended, because {}.",
    "made_up_turn_cut": "The reply was ended, because {}.",
    "stopped": "The reply was ended, because {}.",
    "told_of_repeat": "The model was asked again: {}.",
    "truncated": "The history was truncated: {}.",
}
_HELPED: tuple[NoteKind, ...] = (
    *("empty_reply_continued", "open_reasoning_closed", "reasoning_loop_closed"),
    *("long_reasoning_closed", "own_limit_continued", "call_forced", "led"),
)


@dataclass(frozen=True)
class Report:
    trace: Trace
    mask: Mask
    running: bool

    def row(self) -> JsonObject:
        trace, replies = self.trace, self._delivered()
        calls = self._calls(replies)
        conversation = trace.conversation or Conversation(())
        return {
            "running": self.running,
            "seconds": self._seconds(),
            "route": trace.route,
            "model": self._excerpt(trace.model or conversation.model, _NAME_CHARS),
            "status": self._status(),
            "outcome": None if self.running else trace.outcome,
            "last": self._last_message(conversation),
            "reply": self._excerpt(trace.first_note("failed") or _start_of(calls, replies)),
            "calls": [self._excerpt(call.name, _NAME_CHARS) for call in calls[:_CALLS_IN_A_ROW]],
            "flags": list(self._flags()),
        }

    def topic(self) -> str:
        """The latest thing that the user said."""
        messages = self.trace.conversation.messages if self.trace.conversation else ()
        users = [message for message in messages if message.role == "user"]
        return self._gist(users[-1]) if users else ""

    def detail(self) -> JsonObject:
        trace, replies = self.trace, self._delivered()
        title, reason = self._headline(replies)
        steps = [self._step(step) for step in trace.steps]
        detail: JsonObject = self.mask.value(
            {
                "title": title,
                "reason": reason,
                "no_call": [each.cause for each in trace.no_call],
                "format": trace.format,
                "asked": _asked(trace.conversation) if trace.conversation else None,
                "choices": list(self._choices(replies)),
                "error": trace.first_note("failed"),
                "notes": [asdict(note) for note in trace.notes],
                "rendered": trace.rendered,
                "first_token": trace.first_token,
                "tokens": _tokens(trace),
            }
        )
        return detail | {"steps": steps, "main_step": main_step(trace)}

    def _headline(self, replies: list[Message]) -> tuple[str, str]:
        """What happened, and why."""
        trace = self.trace
        if self.running:
            return "Running", _phase(trace, "is")
        if trace.status == _CLIENT_LEFT:
            reason = f"It closed the connection before the end. {_phase(trace, 'was')}"
            return "The client left", reason
        if error := trace.first_note("failed"):
            return _failure(trace), error
        if not (names := Counter(call.name for call in self._calls(replies))):
            causes = [each.sentence for each in trace.no_call]
            return "No tool was called", " ".join([*causes, *_mentions(trace, replies)])
        called = [name if count == 1 else f"{name} ×{count}" for name, count in names.items()]
        return f"Called {listed(called)}", " ".join(_changes(trace)) or "Nothing had to be changed."

    def _calls(self, replies: Sequence[Message]) -> list[SentCall]:
        as_sent = self.trace.as_sent or _plain
        return [as_sent(call) for reply in replies for call in reply.calls]

    def _seconds(self) -> float:
        return self.trace.elapsed() if self.running else self.trace.seconds

    def _status(self) -> int | None:
        if self.running or self.trace.status == _CLIENT_LEFT:
            return None
        return self.trace.status

    def _delivered(self) -> list[Message]:
        """A reply that is not streamed reaches the client whole or not at all."""
        trace = self.trace
        streams = trace.conversation is not None and trace.conversation.stream
        if trace.finish or (streams and trace.status in (200, _CLIENT_LEFT)):
            return [received.message() for received in trace.received]
        return []

    def _choices(self, replies: list[Message]) -> Iterator[JsonObject]:
        trace = self.trace
        # The last choice ends only with the reply itself.
        reasons = [*trace.reasons[: len(trace.received) - 1], trace.finish]
        for reply, reason in zip_longest(replies, reasons[: len(replies)]):
            calls = [asdict(call) for call in self._calls([reply])]
            yield {
                "text": reply.text,
                "reasoning": reply.reasoning,
                "calls": calls,
                "finish": reason,
            }

    def _flags(self) -> Iterator[str]:
        trace = self.trace
        if not self.running and trace.status == _CLIENT_LEFT:
            yield "left"
        kinds = {note.kind for note in trace.notes}
        yield from (kind for kind in _FLAGGED if kind in kinds)
        if "length" in trace.reasons:
            yield "cut"
        if trace.unseen:
            yield "unseen"
        if "request" in kinds:
            yield "request"
        if trace.reread:
            yield "reread"

    def _last_message(self, conversation: Conversation) -> JsonObject | None:
        if not conversation.messages:
            return None
        # An agent may add a system message after what its user or a tool said.
        said = (each for each in reversed(conversation.messages) if not each.is_instruction)
        last = next(said, conversation.messages[-1])
        calls = (call for message in reversed(conversation.messages) for call in message.calls)
        tool = next((call.name for call in calls if call.id == last.call_id), "")
        name = self._excerpt(tool, _NAME_CHARS) if last.role == "tool" else ""
        return {"role": last.role, "tool": name, "text": self._gist(last)}

    def _gist(self, message: Message) -> str:
        """Agents put their reminders first, and the user's own words in the last part."""
        texts = [text for text in message.texts if text.strip()]
        media = [f"[{each.kind}]" for each in message.media[:1]]
        return self._excerpt(" ".join(media + [_after_reminders(text) for text in texts[-1:]]))

    def _excerpt(self, text: str, chars: int = _EXCERPT_CHARS) -> str:
        """It is masked first, or the cut could leave half of a key."""
        text = self.mask.text(text).lstrip()
        shown = " ".join(text[:chars].split())
        return shown + "…" if len(text) > chars else shown

    def _step(self, step: StepRecord) -> JsonObject:
        output = self.mask.text(str(step.output))
        markers = self.trace.markers
        asked = {**step.options, "max_tokens": step.max_tokens, "schema": step.constraint}
        settings = {name: value for name, value in asked.items() if value is not None}
        seconds = self._seconds() - step.started if step.seconds is None else step.seconds
        return {
            "purpose": step.purpose,
            "choice": step.choice,
            "aside": step.purpose in _ASIDES,
            "given_up": step.given_up,
            "running": step.seconds is None,
            "started": step.started,
            "first_token": step.first_token,
            "seconds": seconds,
            "finish": step.finish,
            "usage": asdict(step.usage),
            "guessed": step.guessed,
            "constrained": step.constrained,
            "setting_names": self.mask.value(list(settings)),
            "settings": self.mask.text(dumps(settings).decode()),  # JavaScript would round numbers
            "output": list(_pieces(output, step.spans)),
            "markers": sorted(set(markers.findall(output))) if markers else [],
        }


def main_step(trace: Trace) -> int | None:
    """The number of the first step that shows the model the conversation."""
    for number, step in enumerate(trace.steps, 1):
        if not (step.given_up or step.purpose in _ASIDES):
            return number
    return None


def _after_reminders(text: str) -> str:
    """A dialect may have joined the parts, but each reminder is still an element of its own."""
    reminders = _LEADING_ELEMENTS.match(text)
    rest = text[reminders.end() :].strip() if reminders else ""
    return rest or text


def _plain(call: ToolCall) -> SentCall:
    return SentCall(call.id, call.name, call.arguments)


def _phase(trace: Trace, verb: str) -> str:
    if trace.rendered is None:
        return f"The turn {verb} waiting for the model's details or for the prompt."
    if not trace.steps:
        return f"The turn {verb} waiting for work on the server's cache."
    if trace.steps[-1].first_token is None:
        return f"The turn {verb} waiting for the server's first token."
    silence = trace.elapsed() - trace.steps[-1].last_token
    if silence >= _LONG_SILENCE_SECONDS:
        return f"The model {verb} silent, {silence:.0f} s after its last token."
    return f"The model {verb} writing."


def _failure(trace: Trace) -> str:
    if trace.status == 200:
        return "The stream ended in an error"
    return "The request was refused" if trace.status < 500 else "The turn failed"


def _changes(trace: Trace) -> Iterator[str]:
    for kind, sentence in _CHANGES.items():
        if text := trace.first_note(kind):
            yield sentence.format(text)
    if helped := next((note for note in trace.notes if note.kind in _HELPED), None):
        yield f"The model did not get there alone: {helped.text}."
    if "length" in trace.reasons and not trace.first_note("call_cut"):
        yield "A limit then ended the reply."


def _mentions(trace: Trace, replies: Sequence[Message]) -> Iterator[str]:
    """A hint for a model that calls tools in a way of its own."""
    if trace.conversation is None or any(each.cause != "answered" for each in trace.no_call):
        return
    names = (tool.name for tool in trace.conversation.tools)
    if named := mentioned(names, (reply.text for reply in replies)):
        yield f"That text names {listed(named)}, but holds no call in the format {trace.format}."


def _start_of(calls: Sequence[SentCall], replies: Sequence[Message]) -> str:
    """The first call's arguments, which tell an agent's steps apart, or else the text."""
    return calls[0].arguments if calls else "".join(reply.text for reply in replies)


def _pieces(text: str, spans: list[tuple[int, int, str]]) -> Iterator[tuple[str, str]]:
    """`text`, cut into what the parser took each stretch for. Reasoning may surround a call."""
    at = 0
    reasoning_end = max((end for _, end, kind in spans if kind == "reasoning"), default=0)
    calls = sorted(span for span in spans if span[2] != "reasoning")
    for start, end, kind in [*calls, (len(text), len(text), "text")]:
        for stop, name in ((min(reasoning_end, start), "reasoning"), (start, "text"), (end, kind)):
            if piece := text[at:stop]:
                yield name, piece
                at = stop


def _asked(conversation: Conversation) -> JsonObject:
    return {
        "model": conversation.model,
        "messages": len(conversation.messages),
        "stream": conversation.stream,
        "tool_choice": conversation.tool_choice,
        "ignored": TOOL_CHOICE_IGNORED if conversation.ignored_tool_choice else "",
        "tools": list(tool_states(conversation).items()),
    }


def _tokens(trace: Trace) -> JsonObject:
    """A turn that broke off has only what its steps have counted."""
    return {
        "prompt": trace.usage.prompt,
        "cached": trace.usage.cached,
        "completion": sum(step.usage.completion for step in trace.steps),
        "prompt_guessed": trace.guessed,
        "completion_guessed": any(step.guessed for step in trace.steps),
        "reread": asdict(trace.reread) if trace.reread else None,
    }
