"""An answer that has to fit a response format.

It is streamed if the server's constraint enforces all of the format. Otherwise it may have to be
asked for again, so it is validated first, and then goes out whole.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

from parsers import Text
from parsers.phases import enter_answer
from parsers.values import ValueEnd, to_json
from proxy.backends.base import Token
from proxy.errors import GuaranteeError
from proxy.events import TurnEvent
from proxy.prompt.builder import Prompt
from proxy.prompt.guard import Restorer
from proxy.schema.constraint import is_fully_enforced
from proxy.schema.validation import Fault
from proxy.turn.job import Turn
from proxy.turn.logprobs import LogprobQueue, scored
from proxy.turn.outcome import Outcome
from proxy.turn.steps import Ask, Check, Note, Plan, Send, ask_value, continued, relaxations

_NO_JSON = Fault((), "", "the model wrote nothing that can be read as JSON")
_OPENERS = {"object": "{", "array": "["}


@dataclass(frozen=True)
class Formatted:
    text: str  # the prefill included
    fault: Fault | None
    said: Prompt | None  # the prompt and the reply, if `text` is what the model wrote
    tokens: tuple[Token, ...]
    cut: bool
    is_sent: bool = False


class _Relay:
    """Passes a JSON value on as it is written, without the whitespace around it."""

    def __init__(self, turn: Turn) -> None:
        self.sent: list[str] = []
        self._unsent = ""
        self._restore = Restorer(turn.prompt.guarded, in_json=True)
        self._logprobs = None if turn.conversation.logprobs is None else LogprobQueue()

    def __call__(self, token: Token) -> Iterator[TurnEvent]:
        if self._logprobs:
            self._logprobs.add(token)
        self._unsent += self._restore(token.text)
        if not self.sent:
            self._unsent = self._unsent.lstrip()
            if not self._unsent.startswith(("{", "[")):  # the server ignores its constraint
                return
        if text := self._unsent.rstrip():
            self._unsent = self._unsent[len(text) :]
            self.sent.append(text)
            yield self._logprobs.take(text) if self._logprobs else Text(text)


def is_streamed(turn: Turn) -> bool:
    """Whether there is a response format, and its answer can go out as it is written."""
    conversation = turn.conversation
    if conversation.response_schema is None or not conversation.stream:
        return False
    # No constraint binds a model that may also call, or that goes on from a prefill.
    if turn.tools or conversation.prefill or not turn.constrains:
        return False
    return is_fully_enforced(conversation.response_schema)


def formatted_answer(turn: Turn, schema: dict[str, Any], outcome: Outcome) -> Plan[Formatted]:
    prefill = turn.conversation.prefill
    written = turn.guarded(prefill) + outcome.withheld
    unjudged = Formatted(written, None, outcome.up_to(), outcome.tokens, outcome.cut)
    answer = yield from _judge(turn, schema, unjudged)
    if answer.fault and not answer.cut:
        answer = yield from _ask(turn, schema, outcome, answer)
    if answer.fault and not answer.cut:
        raise GuaranteeError(f"the answer does not fit the response format at {answer.fault}")
    if answer.is_sent:
        return answer
    if not answer.text.startswith(prefill):
        raise GuaranteeError("no answer in the response format went on from the prefill")
    if text := answer.text.removeprefix(prefill):
        yield from Send((scored(text, answer.tokens, turn.conversation.logprobs is not None),))
    return answer


def _ask(
    turn: Turn, schema: dict[str, Any], outcome: Outcome, answer: Formatted
) -> Plan[Formatted]:
    start = outcome.after_reasoning(turn.format)
    start = replace(start, text=start.text.removesuffix(turn.guarded(turn.conversation.prefill)))
    start = continued(start, enter_answer(turn.format, start.text))
    has_tried = bool(answer.text)
    if has_tried:
        yield from Note("faulty", f"the answer does not fit its format at {answer.fault}")
    # The first request is no mending if there has been none, or if the model was free to call.
    attempts = turn.attempts
    if turn.tools or not has_tried:
        attempts += 1
    streams = is_streamed(turn)
    for number in range(attempts):
        step = Ask("answer", start, logprobs=turn.conversation.logprobs)
        relay = _Relay(turn) if streams else None
        is_again = has_tried or number > 0
        if is_again:
            yield from Note("asked_again", "the model was asked for its answer again")
        if turn.constrains:
            constraints = relaxations(lambda to: to.value(schema), answer.fault)
            step = replace(step, retry=max(number - 1, 0), relay=relay)
            written = yield from ask_value(step, constraints)
            text = written.text
        else:
            opener = _OPENERS.get(str(schema.get("type")), "") if is_again else ""
            prompt = continued(start, opener)
            written = yield from replace(step, prompt=prompt, until=ValueEnd(opener), retry=number)
            began_again = opener == "{" and written.text.lstrip().startswith("{")
            text = written.text if began_again else opener + written.text
        unjudged = Formatted(text, None, continued(start, text), written.tokens, written.cut)
        if relay and relay.sent:
            return (yield from _judge_sent(schema, replace(unjudged, text="".join(relay.sent))))
        answer = yield from _judge(turn, schema, unjudged)
        if answer.fault is None or answer.cut:
            break
        yield from Note("rejected", f"the answer does not fit its format at {answer.fault}")
    return answer


def _judge(turn: Turn, schema: dict[str, Any], answer: Formatted) -> Plan[Formatted]:
    written = turn.restored(answer.text)
    found = _json_in(written)
    if found is None:
        return replace(answer, text=written, fault=_NO_JSON, said=None)
    checked = yield from Check(schema, found, strict=True)
    for change in checked.changes:
        yield from Note("repaired", f"the answer: {change}")
    said = answer.said if checked.json == written.strip() else None
    # A prefill that is part of the JSON, but spaced differently, is kept as the client wrote it.
    keeps_prefill = checked.json.startswith(turn.conversation.prefill) or checked.changes
    text = checked.json if keeps_prefill else written
    return Formatted(text, checked.fault, said, answer.tokens, answer.cut and bool(checked.fault))


def _judge_sent(schema: dict[str, Any], answer: Formatted) -> Plan[Formatted]:
    """It can no longer be put right, but the client must not take a faulty one for valid."""
    checked = yield from Check(schema, answer.text, strict=True)
    fault = checked.fault
    if checked.changes and not fault:
        fault = Fault((), "", f"it would need this change: {checked.changes[0]}")
    return replace(answer, fault=fault, cut=answer.cut and bool(fault), is_sent=True)


def _json_in(text: str) -> str | None:
    """The JSON value that an answer is, alone or in a code fence."""
    text = text.strip()
    if text.startswith("```"):
        text = text.removeprefix("```").removeprefix("json").removesuffix("```").strip()
    return to_json(text, whole=not text.startswith(("{", "[")))
