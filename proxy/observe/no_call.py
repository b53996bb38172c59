"""Why a turn made no call. The log and the metrics name the cause that the inspector explains."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from proxy.conversation import Conversation, FoundTools, Tool
from proxy.observe.notes import NoteKind
from proxy.observe.trace import NoCall, Trace

ToolState = Literal["offered", "deferred", "ruled out"]

TOOL_CHOICE_IGNORED = "tool_choice was ignored, because Ollama's API has no such field"

_MOST_NAMES = 4
_WORD = re.compile(r"[\w-]+")

# Notes that settle the matter, the most telling first. Each sentence takes the note's text.
_TRIED: dict[NoteKind, str] = {
    "call_cut": "The model tried, but {}.",
    "call_ruled_out": "The model tried, but {}.",
    "as_text": "The model tried, but {}.",
    "dropped": "The model tried, but {}.",
    "call_in_reasoning": "The call never left the model's reasoning: {}.",
    "example": "The model only showed a call: {}.",
}
_STEERED: dict[NoteKind, str] = {
    "led_to_no_tool": "Leading chose no tool: {}.",
    "loop_cut": "The reply was ended before any call, because {}.",
    "made_up_turn_cut": "The reply was ended before any call, because {}.",
    "stopped": "The reply was ended before any call, because {}.",
    "told_of_repeat": "The model gave up a call that it kept repeating: {}.",
}


def why_no_call(trace: Trace) -> tuple[NoCall, ...]:
    """All that kept a finished turn from a call, the chief cause first. Nothing if it made one."""
    conversation = trace.conversation
    if not (conversation and trace.finish) or any(each.ended_calls for each in trace.received):
        return ()
    states = tool_states(conversation)
    offered = _named(states, "offered")
    causes = [*_noted(trace, _TRIED)]
    if not states:
        return (NoCall("no_tools", "The request offered no tools."), *causes)
    if offered:
        causes += [*_noted(trace, _STEERED), *_unfinished(trace)]
        causes += _of_the_prompt(trace, conversation)
    causes += _of_the_tools(trace, conversation, states)
    return tuple(causes) or (_answered(states),)


def tool_states(conversation: Conversation) -> dict[str, ToolState]:
    if not conversation.tools:
        return {}
    parts = (part for message in conversation.messages for part in message.parts)
    found = {name for part in parts if isinstance(part, FoundTools) for name in part.names}
    allowed = {tool.name for tool in conversation.callable_tools}

    def state(tool: Tool) -> ToolState:
        if tool.name not in allowed:
            return "ruled out"
        return "deferred" if tool.deferred and tool.name not in found else "offered"

    return {tool.name: state(tool) for tool in conversation.tools}


def listed(names: Sequence[str]) -> str:
    if len(names) <= _MOST_NAMES:
        return ", ".join(names)
    return f"{', '.join(names[:_MOST_NAMES])} and {len(names) - _MOST_NAMES} more"


def mentioned(names: Iterable[str], texts: Iterable[str]) -> list[str]:
    words = {word for text in texts for word in _WORD.findall(text)}
    return [name for name in names if name in words]


def _noted(trace: Trace, sentences: dict[NoteKind, str]) -> Iterator[NoCall]:
    for kind, sentence in sentences.items():
        if text := trace.first_note(kind):
            yield NoCall(kind, sentence.format(text))


def _unfinished(trace: Trace) -> Iterator[NoCall]:
    if any(note.kind in ("call_cut", "loop_cut", "stopped") for note in trace.notes):
        return
    replies = [each.message() for each in trace.received]
    is_blank = not any(reply.text.strip() for reply in replies)
    if "length" in trace.reasons:
        is_thinking = is_blank and any(reply.reasoning for reply in replies)
        when = "while the model was still reasoning" if is_thinking else "before any call"
        yield NoCall("token_limit", f"The token limit ended the reply {when}.")
    elif is_blank:
        yield NoCall("empty", "The model ended its turn with no answer.")


def _of_the_prompt(trace: Trace, conversation: Conversation) -> Iterator[NoCall]:
    if conversation.prefill:
        begun = "The client prefilled the reply with text, and the model went on with that text."
        yield NoCall("prefilled", begun)
    if conversation.ignored_tool_choice:
        yield NoCall("tool_choice_ignored", f"No call was forced: {TOOL_CHOICE_IGNORED}.")
    if account := trace.first_note("truncated"):
        yield NoCall("truncated", f"The model saw a truncated history: {account}.")


def _of_the_tools(
    trace: Trace, conversation: Conversation, states: dict[str, ToolState]
) -> Iterator[NoCall]:
    if names := _named(states, "ruled out"):
        sentence = f"The model was not allowed to call {listed(names)}: ruled out by tool_choice."
        yield NoCall("tools_ruled_out", sentence)
    if names := _missed(trace, states):
        sentence = f"The model was not shown {listed(names)}: deferred until a tool search."
        yield NoCall("tools_deferred", sentence)
    if hosted := conversation.hosted_tools:
        why = "a hosted tool runs only on its provider's servers, so it is left out"
        yield NoCall("hosted_tool", f"The model was not told of {listed(hosted)}: {why}.")


def _missed(trace: Trace, states: dict[str, ToolState]) -> list[str]:
    """The deferred tools that the model lacked: all if it had only the search, else those it names.

    An agent defers some tools in every request, so that alone explains nothing.
    """
    deferred = _named(states, "deferred")
    if not deferred or len(_named(states, "offered")) <= 1:
        return deferred
    replies = [each.message() for each in trace.received]
    return mentioned(deferred, (f"{reply.reasoning} {reply.text}" for reply in replies))


def _answered(states: dict[str, ToolState]) -> NoCall:
    count = len(_named(states, "offered"))
    had = f"The model was offered {count} {'tool' if count == 1 else 'tools'}"
    if names := _named(states, "deferred"):
        unseen = f"It did not search for the deferred {listed(names)}, and named none of them."
        return NoCall("answered", f"{had}, and answered in text. {unseen}")
    return NoCall("answered", f"{had}, and chose to answer in text.")


def _named(states: dict[str, ToolState], state: ToolState) -> list[str]:
    return [name for name, its_state in states.items() if its_state == state]
