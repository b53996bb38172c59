"""Why a turn did or did not call a tool, in a sentence. It says only what the trace shows."""

import re
from collections import Counter
from collections.abc import Sequence

from proxy.conversation import Conversation, FoundTools, Message, Tool
from proxy.observe.notes import NoteKind
from proxy.observe.trace import Trace

CLIENT_LEFT = 499

_MOST_NAMES = 4
_LONG_SILENCE_SECONDS = 3
_WORD = re.compile(r"[\w-]+")
_CHANGES: dict[NoteKind, str] = {
    "unmended": "A call went out faulty.",
    "as_text": "A damaged call went out as text.",
    "unknown_tool": "The model called a tool that was not offered.",
    "dropped": "Something that the model wrote was dropped.",
    "mended": "The model had to be asked again for a valid call.",
    "repaired": "The client did not get exactly what the model wrote.",
}


def verdict(trace: Trace, replies: Sequence[Message], *, running: bool) -> tuple[str, str]:
    """What happened, and why."""
    if running:
        return "Running", _phase(trace)
    if trace.status == CLIENT_LEFT:
        return "The client left", f"It closed the connection before the end. {_phase(trace, 'was')}"
    if error := error_of(trace):
        return _failure(trace), error
    names = Counter(call.name for reply in replies for call in reply.calls)
    if not names:
        return "No tool was called", _why_no_call(trace, replies)
    kinds = {note.kind for note in trace.notes}
    changes = [sentence for kind, sentence in _CHANGES.items() if kind in kinds]
    if "length" in trace.reasons:
        changes.append("A limit then ended the reply.")
    if not changes and "continued" in kinds:
        changes.append(f"The model did not get there alone: {_first_note(trace, 'continued')}.")
    called = [name if count == 1 else f"{name} ×{count}" for name, count in names.items()]
    return f"Called {_listed(called)}", " ".join(changes) or "Nothing had to be changed."


def error_of(trace: Trace) -> str:
    return _first_note(trace, "failed")


def tool_states(conversation: Conversation) -> dict[str, str]:
    """Whether each of the request's tools is offered, deferred or ruled out."""
    parts = (part for message in conversation.messages for part in message.parts)
    found = {name for part in parts if isinstance(part, FoundTools) for name in part.names}
    allowed = {tool.name for tool in conversation.callable_tools}

    def state(tool: Tool) -> str:
        if tool.name not in allowed:
            return "ruled out"
        return "deferred" if tool.deferred and tool.name not in found else "offered"

    return {tool.name: state(tool) for tool in conversation.tools}


def _phase(trace: Trace, verb: str = "is") -> str:
    if not trace.steps:
        return f"The turn {verb} waiting for the model's details or for the prompt."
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


def _why_no_call(trace: Trace, replies: Sequence[Message]) -> str:
    states = tool_states(trace.conversation) if trace.conversation else {}
    offered = [name for name, state in states.items() if state == "offered"]
    if lost := _first_note(trace, "as_text") or _first_note(trace, "dropped"):
        return f"The model tried, but {lost}."
    if not states:
        return "The request offered no tools."
    if not offered:
        return "Each tool is ruled out by tool_choice, or deferred until a search finds it."
    if stopped := _first_note(trace, "stopped"):
        return f"The reply was ended before any call, because {stopped}."
    text = "\n".join(reply.text for reply in replies)
    if "length" in trace.reasons:
        is_thinking = not text.strip() and any(reply.reasoning for reply in replies)
        when = "while the model was still reasoning" if is_thinking else "before any call"
        return f"The token limit ended the reply {when}."
    noun = "tool" if len(offered) == 1 else "tools"
    had = f"The model was offered {len(offered)} {noun}"
    if not text.strip():
        return f"{had}, and ended its turn with no answer."
    words = set(_WORD.findall(text))
    if named := [name for name in offered if name in words]:
        shape = f"but holds no call in the format {trace.format}"
        return f"{had}, and answered in text. That text names {_listed(named)}, {shape}."
    return f"{had}, and chose to answer in text."


def _first_note(trace: Trace, kind: NoteKind) -> str:
    return next((note.text for note in trace.notes if note.kind == kind), "")


def _listed(names: Sequence[str]) -> str:
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[:_MOST_NAMES])} and {len(names) - _MOST_NAMES} more"
