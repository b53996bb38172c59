"""What a turn does, from top to bottom: reply, force a call, settle the calls, and answer."""

import difflib
import re
from dataclasses import dataclass, replace

from parsers.phases import enter_answer, enter_calls, lead, may_reason, skip_reasoning
from parsers.values import load
from proxy.conversation import Tool
from proxy.errors import GuaranteeError
from proxy.events import Reason
from proxy.prompt import wording
from proxy.prompt.builder import Prompt
from proxy.turn.job import Turn
from proxy.turn.leading import after_results, lead_into_calls
from proxy.turn.logprobs import scored
from proxy.turn.outcome import Outcome, StopCause
from proxy.turn.response_format import formatted_answer, is_streamed
from proxy.turn.rewriting import final_form, opening
from proxy.turn.settling import Settled, Settling
from proxy.turn.stalls import has_declined, past_stall, without_spinning
from proxy.turn.steps import (
    Ask,
    BuildPrompt,
    Note,
    Plan,
    Read,
    Send,
    ask_value,
    continued,
    with_request,
)

_NAME = re.compile(r"[\w.:/-]{1,200}")


@dataclass(frozen=True)
class Ended:
    reason: Reason
    stop_string: str | None = None
    said: Prompt | None = None  # the prompt and the reply, where that text is fit to be replayed


def plan_turn(turn: Turn) -> Plan[Ended]:
    if turn.led:
        turn = yield from after_results(turn)
    turn, outcome, settled = yield from without_spinning(turn, _attempt)
    if settled.calls or settled.as_text or settled.cut or turn.forced:
        return _ended(turn, outcome, settled)
    return (yield from _answer(turn, replace(outcome, held=(), left_out=_lost_any(outcome))))


def _attempt(turn: Turn) -> Plan[tuple[Outcome, Settled]]:
    outcome = yield from _reply(turn)
    if turn.forced:
        outcome = yield from _force(turn, outcome)
    return outcome, (yield from Settling(turn, outcome).run())


def _reply(turn: Turn) -> Plan[Outcome]:
    """The model's own reply. It is the only completion, if the model gets everything right."""
    conversation, prompt, fmt = turn.conversation, turn.prompt, turn.format
    budget = turn.reasoning_budget
    thought = _resumed_reasoning(turn)
    if thought:  # the parser has to see the reasoning open, and then read it
        prompt = replace(prompt, text=prompt.text.removesuffix(thought))
    elif budget == 0 and not conversation.prefill:
        prompt = continued(prompt, skip_reasoning(fmt, prompt.text))
    if (
        turn.led
        and not _may_think(turn, prompt)
        and (outcome := (yield from lead_into_calls(turn)))
    ):
        return outcome
    if _is_bound(turn) and (budget == 0 or not _may_think(turn, prompt)):
        begun = lead(fmt, prompt.text)
        return Outcome(prompt, begun, begun)
    step = Read(
        turn,
        "reply",
        prompt,
        thought=thought,
        reasoning_budget=budget,
        minds_context=True,
        until_answer=is_streamed(turn),
    )
    outcome = yield from step
    if _is_bound(turn):
        return outcome
    return (yield from past_stall(turn, outcome))


def _may_think(turn: Turn, prompt: Prompt) -> bool:
    return not turn.conversation.prefill and may_reason(turn.format, prompt.text)


def _resumed_reasoning(turn: Turn) -> str:
    """The client's own start of the reasoning, if the prompt ends in it."""
    if not turn.conversation.resumes_reasoning:
        return ""
    thought: str = turn.guarded(turn.conversation.prefill_reasoning)
    return thought if turn.prompt.text.endswith(thought) else ""


def _is_bound(turn: Turn) -> bool:
    """Whether we, and not the model, begin what follows the reasoning."""
    if turn.forced:
        return True
    # A constraint cannot begin halfway, so a prefill is first continued freely.
    is_free = turn.tools or turn.conversation.prefill
    return turn.conversation.response_schema is not None and not is_free


def _force(turn: Turn, outcome: Outcome) -> Plan[Outcome]:
    """Write a call's opening, and let the model go on."""
    if outcome.has_calls or outcome.cut:
        return outcome
    start = outcome.after_reasoning(turn.format)
    start = continued(start, enter_calls(turn.format, start.text))
    tools = list(turn.tools.values())
    yield from Note("call_forced", "tool_choice demands a call, so its opening was written")
    outcome = yield from _open_call(turn, start, tools[0] if len(tools) == 1 else None)
    if not (_names_a_tool(turn, outcome) or outcome.cut):
        tool = yield from _choose_tool(turn, start, outcome.refused or "")
        outcome = yield from _open_call(turn, start, tool)
    if not (outcome.has_calls or outcome.cut):
        raise GuaranteeError("tool_choice demands a call, and the model wrote none")
    return outcome


def _names_a_tool(turn: Turn, outcome: Outcome) -> bool:
    return bool(outcome.passed) or any(call.name in turn.tools for call in outcome.held)


def _open_call(turn: Turn, start: Prompt, tool: Tool | None) -> Read:
    return Read(turn, "force", start, _opening_after(turn, start, tool))


def _opening_after(turn: Turn, start: Prompt, tool: Tool | None) -> str:
    written = opening(turn, tool.name if tool else None)
    return written.removeprefix(lead(turn.format, start.text))


def _choose_tool(turn: Turn, start: Prompt, refused: str) -> Plan[Tool]:
    """The tool for a forced call, after the model named one that it may not call."""
    wanted = refused
    if len(turn.tools) > 1 and turn.constrains:
        prompt = continued(start, _opening_after(turn, start, None).removesuffix('"'))
        names = {"type": "string", "enum": list(turn.tools)}
        written = yield from ask_value(Ask("choose a tool", prompt), [names])
        if found := _NAME.search(written.text):
            wanted = found.group()
    # The model goes on to write arguments for this tool, so no call is swapped for another.
    return turn.tools[difflib.get_close_matches(wanted, turn.tools, 1, 0)[0]]


def _answer(turn: Turn, outcome: Outcome) -> Plan[Ended]:
    """For a reply with no call: the answer in a response format, or in place of a lost call."""
    if (schema := turn.conversation.response_schema) is not None:
        answer = yield from formatted_answer(turn, schema, outcome)
        return Ended("length" if answer.cut else "stop", said=answer.said)
    if outcome.is_blank and not outcome.cut and (outcome.left_out or has_declined(turn, outcome)):
        return (yield from _answer_without_calls(turn))
    return _ended(turn, outcome, Settled(()))


def _answer_without_calls(turn: Turn) -> Plan[Ended]:
    yield from Note("asked_for_answer", "the model gave no answer, so it was asked for one")
    without_tools = replace(turn.conversation, tool_choice="none")
    prompt = yield from BuildPrompt(with_request(without_tools, wording.NO_CALLS))
    outcome = yield from Read(turn, "answer", prompt, second_try=True)
    settled = yield from Settling(turn, outcome).run()
    if outcome.cut or not outcome.is_blank:
        return replace(_ended(turn, outcome, settled), said=None)
    if turn.constrains:  # a JSON string has no room for a call
        start = outcome.after_reasoning(turn.format)
        start = continued(start, enter_answer(turn.format, start.text))
        step = Ask("answer", start, logprobs=turn.conversation.logprobs)
        written = yield from ask_value(step, [{"type": "string"}])
        if isinstance(text := load(turn.restored(written.text)), str):
            yield from Send((scored(text, written.tokens, step.logprobs is not None),))
            return Ended("stop")
        if written.cut:
            return Ended("length")
    if outcome.refused is not None:
        raise GuaranteeError("the model keeps calling a tool that tool_choice rules out")
    return Ended("stop")


def _lost_any(outcome: Outcome) -> bool:
    """For an outcome none of whose calls went out."""
    return outcome.left_out or bool(outcome.held)


def _ended(turn: Turn, outcome: Outcome, settled: Settled) -> Ended:
    if outcome.cut or settled.cut:
        return Ended("length")
    reason: Reason = "tool_calls" if settled.calls else "stop"
    return Ended(reason, outcome.stop_string, _said(turn, outcome, settled))


def _said(turn: Turn, outcome: Outcome, settled: Settled) -> Prompt | None:
    """A text that says just what the client got, with no damaged markup in it."""
    if outcome.ending is not StopCause.NATURAL or outcome.left_out or settled.as_text:
        return None
    is_complete = len(settled.calls) == len(outcome.passed) + len(outcome.held)
    is_changed = outcome.withheld.strip() or any(call.rewritten for call in settled.calls)
    if is_complete and not is_changed:
        return outcome.up_to()
    has_prose_after_calls = outcome.text_after_calls and not outcome.withheld
    if has_prose_after_calls or not settled.calls:
        return None
    return final_form(turn, outcome, settled.calls)
