"""An answer that has to fit a response format. It is validated, and then goes out whole."""

from dataclasses import dataclass, replace
from typing import Any

from parsers.phases import enter_answer
from parsers.values import ValueEnd, to_json
from proxy.backends.base import Token
from proxy.errors import GuaranteeError
from proxy.prompt.builder import Prompt
from proxy.schema.validation import Fault
from proxy.turn.job import Turn
from proxy.turn.logprobs import scored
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


def formatted_answer(turn: Turn, schema: dict[str, Any], outcome: Outcome) -> Plan[Formatted]:
    prefill = turn.conversation.prefill
    written = turn.guarded(prefill) + outcome.withheld
    unjudged = Formatted(written, None, outcome.up_to(), outcome.tokens, outcome.cut)
    answer = yield from _judge(turn, schema, unjudged)
    if answer.fault and not answer.cut:
        answer = yield from _ask(turn, schema, outcome, answer)
    if answer.fault and not answer.cut:
        raise GuaranteeError(f"the answer does not fit the response format at {answer.fault}")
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
    for number in range(attempts):
        step = Ask("answer", start, logprobs=turn.conversation.logprobs)
        if turn.constrains:
            constraints = relaxations(lambda to: to.value(schema), answer.fault)
            written = yield from ask_value(replace(step, retry=max(number - 1, 0)), constraints)
            text = written.text
        else:
            opener = _OPENERS.get(str(schema.get("type")), "") if has_tried or number else ""
            prompt = continued(start, opener)
            written = yield from replace(step, prompt=prompt, until=ValueEnd(opener), retry=number)
            began_again = opener == "{" and written.text.lstrip().startswith("{")
            text = written.text if began_again else opener + written.text
        unjudged = Formatted(text, None, continued(start, text), written.tokens, written.cut)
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


def _json_in(text: str) -> str | None:
    """The JSON value that an answer is, alone or in a code fence."""
    text = text.strip()
    if text.startswith("```"):
        text = text.removeprefix("```").removeprefix("json").removesuffix("```").strip()
    return to_json(text, whole=not text.startswith(("{", "[")))
