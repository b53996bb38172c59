"""A model that would leave an agent with nothing, or would send it round in a circle.

Each remedy is tried once, within the client's limit on tokens. If it does not help, the client
gets what the server alone would have given it.
"""

from collections.abc import Callable, Collection, Hashable
from dataclasses import replace

from parsers import Reasoning, Text
from parsers.phases import enter_answer
from proxy.conversation import Conversation
from proxy.errors import CallwrightError, RefusedError
from proxy.events import ScoredText
from proxy.turn.job import Turn
from proxy.turn.logprobs import scored
from proxy.turn.loops import identity, spinning_calls
from proxy.turn.outcome import Outcome, StopCause
from proxy.turn.settling import Settled
from proxy.turn.steps import BuildPrompt, Note, Plan, Read, Send, continued

# A small model follows the last words, and to drop a wanted poll is the greater harm.
_REMARK = (
    "[The same result {times} times. If it is an error, do something else."
    " If the work is still in progress, call the tool again.]"
)


def past_stall(turn: Turn, outcome: Outcome) -> Plan[Outcome]:
    """Let the model go on, if it has written nothing, or nothing but reasoning."""
    if _is_silent(turn, outcome):
        outcome = yield from _break_silence(turn, outcome)
    if outcome.ending is not StopCause.REASONING_CUT:
        return outcome
    start = outcome.after_reasoning(turn.format)
    step = Read(turn, "go on", start, reasoning_budget=0, after_reasoning=True, must_write=True)
    try:
        outcome = yield from step
    except RefusedError:  # the server may be set up so that it cannot hold back the end
        outcome = yield from replace(step, must_write=False)
    if outcome.ending is not StopCause.REASONING_CUT:
        return outcome
    start = continued(start, enter_answer(turn.format, start.text))  # it began to reason again
    return (yield from Read(turn, "answer", start, after_reasoning=True, second_try=True))


def has_declined(turn: Turn, outcome: Outcome) -> bool:
    """The generic prompt shows a list of calls, and some models answer with an empty one."""
    answer = outcome.reply[outcome.reasoning_end or len(outcome.lead) :]
    return turn.profile.generic and bool(turn.tools and answer.strip())


def _is_silent(turn: Turn, outcome: Outcome) -> bool:
    if outcome.ending is not StopCause.NATURAL or not outcome.is_blank or outcome.left_out:
        return False
    if turn.conversation.prefill.strip() and not outcome.reasoning_pieces:  # it was the answer
        return False
    return not has_declined(turn, outcome)


def _break_silence(turn: Turn, silent: Outcome) -> Plan[Outcome]:
    start = silent.after_reasoning(turn.format)
    if silent.reasoning_pieces:
        yield from Note("open_reasoning_closed", "the model reasoned and ended, so it went on")
    else:
        yield from Note("empty_reply_continued", "the model wrote nothing, so it went on")
    budget = turn.reasoning_budget
    if budget is not None:
        budget = max(budget - silent.pieces, 0)
    # Where the server cannot hold back the end of the turn, the same text would end the same way.
    is_same_text = silent.up_to().text.startswith(start.text.rstrip())
    would_end_again = is_same_text and not turn.profile.abilities.no_empty_reply
    return (
        yield from Read(
            turn,
            "go on",
            start,
            reasoning_budget=budget,
            minds_context=True,
            after_reasoning=True,
            must_write=True,
            retry=int(would_end_again),
            fallback=silent,
        )
    )


def without_spinning(
    turn: Turn, attempt: Callable[[Turn], Plan[tuple[Outcome, Settled]]]
) -> Plan[tuple[Turn, Outcome, Settled]]:
    """What comes of `attempt`, or of a second one if the first only repeats the last steps."""
    settings, messages = turn.settings, turn.conversation.messages
    spinning = spinning_calls(messages, settings.max_repeats) if settings.loop_guard else ()
    if not spinning:
        return turn, *(yield from attempt(turn))
    outcome, settled = yield from attempt(replace(turn, holds_back="calls"))
    if _only_repeats(settled, spinning):
        yield from Note("told_of_repeat", "the model repeated a call whose result does not change")
        try:
            told = yield from _told_of_repeat(turn)
            second, chosen = yield from attempt(replace(told, holds_back="everything"))
        except CallwrightError as error:
            yield from Note("rejected", f"the model could not be asked again: {error.message}")
        else:
            if _is_usable(second, chosen) and not _only_repeats(chosen, spinning):
                yield from _send_after(turn, outcome, chosen)
                return told, second, chosen
            yield from Note("rejected", "the model chose nothing else, so its call goes out")
    yield from Send(settled.held_back)
    return turn, outcome, settled


def _only_repeats(settled: Settled, spinning: Collection[Hashable]) -> bool:
    """Calls count as they go out, after any mending, since that is how the history has them."""
    calls = [identity(call.name, call.arguments) for call in settled.calls]
    return bool(calls) and not settled.as_text and all(call in spinning for call in calls)


def _is_usable(outcome: Outcome, settled: Settled) -> bool:
    if outcome.cut or settled.cut:
        return False
    return bool(settled.calls) or not (outcome.is_blank or outcome.has_calls)


def _told_of_repeat(turn: Turn) -> Plan[Turn]:
    conversation = _with_remark(turn.conversation, _REMARK.format(times=turn.settings.max_repeats))
    prompt = yield from BuildPrompt(conversation)
    return replace(turn, conversation=conversation, prompt=prompt)


def _with_remark(conversation: Conversation, remark: str) -> Conversation:
    """It joins the last result. After a new user message, many templates rewrite the history."""
    *earlier, last = conversation.messages
    last = replace(last, parts=(*last.parts, "\n" + remark))
    return replace(conversation, messages=(*earlier, last))


def _send_after(turn: Turn, first: Outcome, second: Settled) -> Plan[None]:
    """The client has had the reasoning of the first reply, and its prose up to the call."""
    events = [event for event in second.held_back if not isinstance(event, Reasoning)]
    if first.has_text and any(isinstance(event, Text | ScoredText) for event in events):
        events.insert(0, scored("\n\n", (), turn.conversation.logprobs is not None))
    yield from Send(tuple(events))
