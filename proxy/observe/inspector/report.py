"""A trace as JSON: a short row for the list of turns, and the detail of one turn."""

from collections.abc import Iterator
from dataclasses import asdict, dataclass
from itertools import zip_longest

from proxy.conversation import Conversation, Message
from proxy.dialects.fields import Json
from proxy.dialects.wire import dumps
from proxy.observe.inspector.masking import Mask
from proxy.observe.inspector.verdict import CLIENT_LEFT, error_of, tool_states, verdict
from proxy.observe.notes import NoteKind
from proxy.observe.trace import StepRecord, Trace

_EXCERPT_CHARS = 160
_NAME_CHARS = 80
_CALLS_IN_A_ROW = 16
# The notes that a row shows, the gravest first.
_FLAGGED: tuple[NoteKind, ...] = (
    *("failed", "unmended", "as_text", "unknown_tool", "dropped"),
    *("stopped", "mended", "repaired"),
)


@dataclass(frozen=True)
class Report:
    trace: Trace
    mask: Mask
    running: bool

    def row(self) -> Json:
        trace, replies = self.trace, self._delivered()
        calls = [call.name for reply in replies for call in reply.calls][:_CALLS_IN_A_ROW]
        conversation = trace.conversation or Conversation(())
        return {
            "running": self.running,
            "seconds": self._seconds(),
            "route": trace.route,
            "model": self._excerpt(trace.model or conversation.model, _NAME_CHARS),
            "status": self._status(),
            "outcome": None if self.running else trace.outcome,
            "last": self._last_message(conversation),
            "reply": self._excerpt(error_of(trace) or _start_of(replies)),
            "calls": [self._excerpt(name, _NAME_CHARS) for name in calls],
            "flags": list(self._flags()),
        }

    def topic(self) -> str:
        """The latest thing that the user said."""
        messages = self.trace.conversation.messages if self.trace.conversation else ()
        users = [message for message in messages if message.role == "user"]
        return self._gist(users[-1]) if users else ""

    def detail(self) -> Json:
        trace, replies = self.trace, self._delivered()
        title, reason = verdict(trace, replies, running=self.running)
        steps = [self._step(step) for step in trace.steps]
        detail: Json = self.mask.value(
            {
                "title": title,
                "reason": reason,
                "format": trace.format,
                "asked": _asked(trace.conversation) if trace.conversation else None,
                "choices": list(self._choices(replies)),
                "error": error_of(trace),
                "notes": [asdict(note) for note in trace.notes],
                "rendered": trace.rendered,
                "first_token": trace.first_token,
                "tokens": _tokens(trace),
            }
        )
        return detail | {"steps": steps}

    def _seconds(self) -> float:
        return self.trace.elapsed() if self.running else self.trace.seconds

    def _status(self) -> int | None:
        if self.running or self.trace.status == CLIENT_LEFT:
            return None
        return self.trace.status

    def _delivered(self) -> list[Message]:
        """A reply that is not streamed reaches the client whole or not at all."""
        trace = self.trace
        streams = trace.conversation is not None and trace.conversation.stream
        if trace.finish or (streams and trace.status in (200, CLIENT_LEFT)):
            return [received.message() for received in trace.received]
        return []

    def _choices(self, replies: list[Message]) -> Iterator[Json]:
        trace = self.trace
        # The last choice ends only with the reply itself.
        reasons = [*trace.reasons[: len(trace.received) - 1], trace.finish]
        for reply, reason in zip_longest(replies, reasons[: len(replies)]):
            calls = [asdict(call) for call in reply.calls]
            yield {
                "text": reply.text,
                "reasoning": reply.reasoning,
                "calls": calls,
                "finish": reason,
            }

    def _flags(self) -> Iterator[str]:
        trace = self.trace
        if not self.running and trace.status == CLIENT_LEFT:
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

    def _last_message(self, conversation: Conversation) -> Json | None:
        if not conversation.messages:
            return None
        last = conversation.messages[-1]
        calls = (call for message in reversed(conversation.messages) for call in message.calls)
        tool = next((call.name for call in calls if call.id == last.call_id), "")
        name = self._excerpt(tool, _NAME_CHARS) if last.role == "tool" else ""
        return {"role": last.role, "tool": name, "text": self._gist(last)}

    def _gist(self, message: Message) -> str:
        """Agents put their reminders first, and the user's own words in the last part."""
        texts = [text for text in message.texts if text.strip()]
        media = [f"[{each.kind}]" for each in message.media[:1]]
        return self._excerpt(" ".join(media + texts[-1:]))

    def _excerpt(self, text: str, chars: int = _EXCERPT_CHARS) -> str:
        """It is masked first, or the cut could leave half of a key."""
        text = self.mask.text(text).lstrip()
        shown = " ".join(text[:chars].split())
        return shown + "…" if len(text) > chars else shown

    def _step(self, step: StepRecord) -> Json:
        output = self.mask.text(str(step.output))
        markers = self.trace.markers
        asked = {**step.options, "max_tokens": step.max_tokens, "schema": step.constraint}
        settings = {name: value for name, value in asked.items() if value is not None}
        seconds = self._seconds() - step.started if step.seconds is None else step.seconds
        return {
            "purpose": step.purpose,
            "choice": step.choice,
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


def _start_of(replies: list[Message]) -> str:
    """The first call's arguments, which tell an agent's steps apart, or else the text."""
    arguments = (call.arguments for reply in replies for call in reply.calls)
    return next(arguments, "".join(reply.text for reply in replies))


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


def _asked(conversation: Conversation) -> Json:
    return {
        "model": conversation.model,
        "messages": len(conversation.messages),
        "stream": conversation.stream,
        "tool_choice": conversation.tool_choice,
        "tools": list(tool_states(conversation).items()),
    }


def _tokens(trace: Trace) -> Json:
    """A turn that broke off has only what its steps have counted."""
    return {
        "prompt": trace.usage.prompt,
        "cached": trace.usage.cached,
        "completion": sum(step.usage.completion for step in trace.steps),
        "prompt_guessed": trace.guessed,
        "completion_guessed": any(step.guessed for step in trace.steps),
        "reread": asdict(trace.reread) if trace.reread else None,
    }
