"""Gets valid arguments for one faulty call out of the model, in a bounded number of tries.

Say that the model wrote `{"text": "<20 kB>", "mode": "fast"}`, and `mode` has to be a number. The
first try keeps what is sound: the prompt ends in `{"text": "<20 kB>", "mode":`, and the model
writes only that value. If that does not help, the next try starts again from the brace.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from parsers import Call, Malformed, Parser
from parsers.values import to_json
from proxy.conversation import Tool
from proxy.prompt.builder import Prompt
from proxy.schema.validation import Checked, Fault
from proxy.turn import members
from proxy.turn.job import Turn
from proxy.turn.members import Members
from proxy.turn.rewriting import arguments_so_far, opening, writes_json
from proxy.turn.steps import (
    Ask,
    Check,
    Generated,
    Note,
    Plan,
    Watcher,
    ask_value,
    continued,
    relaxations,
)


@dataclass(frozen=True)
class Draft:
    """One version of a call's arguments."""

    fault: Fault | None
    json: str | None = None  # for the client; None if they cannot be read
    sound: Members = field(default_factory=dict)  # in the model's spelling
    key: str = ""  # the argument to ask for next, if that is known
    changes: tuple[str, ...] = ()
    cut: bool = False  # a limit ended the mending


def first_draft(turn: Turn, tool: Tool, call: Call | Malformed) -> Plan[Draft]:
    if isinstance(call, Call):
        return (yield from _judge(turn, tool, call.arguments))
    path = (call.key,) if call.key else ()
    fault = Fault(path, "", call.reason or "it cannot be read")
    return Draft(fault, None, members.split(call.sound), call.key)


def _judge(turn: Turn, tool: Tool, arguments: str) -> Plan[Draft]:
    checked: Checked = yield from Check(tool.parameters, turn.restored(arguments), tool.strict)
    fault = checked.fault
    if fault is None:
        return Draft(None, checked.json, changes=checked.changes)
    written = members.split(arguments)
    if not fault.path:
        return Draft(fault, checked.json)
    key = str(fault.path[0])
    written.pop(key, None)
    if fault.keyword == "additionalProperties" and len(fault.path) == 1:
        # The model may have meant it under another name, so it goes on by itself.
        return Draft(fault, checked.json, written)
    return Draft(fault, checked.json, written, key)


class Mending:
    """`start` is the prompt and the reply up to the faulty arguments. `said` is all of both."""

    def __init__(self, turn: Turn, tool: Tool, start: Prompt, said: str) -> None:
        self._turn = turn
        self._tool = tool
        self._start = start
        self._said = said
        self._asked: list[tuple[str, bool]] = []

    def run(self, draft: Draft, attempts: int) -> Plan[Draft]:
        """A valid draft, or else the last one that could be read."""
        stalled = False
        for number in range(attempts):
            keeps = not stalled and self._can_keep(draft, is_last=0 < number == attempts - 1)
            if keeps:
                written, readings = yield from self._go_on(draft)
            else:
                written, readings = yield from self._start_again(draft, number)
            new = yield from self._best(readings)
            if new is None:
                why, new = "it cannot be read", draft
            elif new.fault is None:
                return new
            else:
                why = f"it is invalid at {new.fault}"
            yield from Note("rejected", f"the new call to {self._tool.name} is no use: {why}")
            stalled = keeps and new.key == draft.key
            draft = new
            if written.cut:
                return Draft(draft.fault, draft.json, cut=True)
        return draft

    def _can_keep(self, draft: Draft, *, is_last: bool) -> bool:
        if is_last and self._turn.constrains:  # the whole schema is the surest way
            return False
        if draft.sound:
            return True
        # In tags, opening the parameter says more than asking again does.
        is_whole = draft.json is not None
        return is_whole and bool(draft.key) and not writes_json(self._turn.format)

    def _go_on(self, draft: Draft) -> Plan[tuple[Generated, list[str]]]:
        """Keep the sound arguments, and ask for the rest."""
        turn, fmt = self._turn, self._turn.format
        kept = arguments_so_far(fmt, draft.sound, draft.key)
        gap = " " if self._start.text.endswith(":") and writes_json(fmt) else ""
        prompt = continued(self._start, gap + kept)
        # After damage that cannot be read more arguments may be due, which a constraint would cut.
        lacks_one_value = draft.json is not None and bool(draft.key)
        if lacks_one_value and turn.constrains and writes_json(fmt):
            constraints = relaxations(lambda to: to.member(self._tool, draft.key), draft.fault)
            written = yield from ask_value(self._step(prompt, None), constraints)
            value = to_json(written.text, whole=False)
            going_on = None if value is None else members.join({draft.key: value})
        else:
            written = yield from self._step(prompt, self._call_end(kept))
            going_on = self._read(kept, written)
        # Some models begin the arguments again. In tags, that could pass for one long value.
        again = self._read("", written)
        readings = (going_on, again) if writes_json(fmt) else (again, going_on)
        return written, list(_completions(draft, readings))

    def _start_again(self, draft: Draft, number: int) -> Plan[tuple[Generated, list[str]]]:
        turn = self._turn
        # JSON is the last resort for a model that knows another syntax.
        if turn.constrains and (number or writes_json(turn.format)):
            constraints = relaxations(lambda to: to.arguments(self._tool), draft.fault)
            written = yield from ask_value(self._step(self._start, None), constraints)
        else:
            written = yield from self._step(self._start, self._call_end(""))
        reading = self._read("", written)
        return written, [reading] if reading else []

    def _step(self, prompt: Prompt, until: Watcher | None) -> Ask:
        """A model that has been here before would write the same again, unless it is sampled."""
        is_free = until is not None
        retry = self._asked.count((prompt.text, is_free))
        if is_free and self._said.startswith(prompt.text):
            retry += 1
        self._asked.append((prompt.text, is_free))
        return Ask("mend", prompt, until=until, retry=retry)

    def _call_end(self, kept: str) -> Watcher:
        return call_end(self._turn, opening(self._turn, self._tool.name) + kept)

    def _read(self, kept: str, written: Generated) -> str | None:
        """The arguments that `kept` and the new text make, as a JSON object."""
        turn, tool = self._turn, self._tool
        if not written.text.strip():
            return None
        text = kept + written.text
        # In a JSON format, only the parser can tell whether a stray quote ended the object early.
        is_object = text.lstrip().startswith("{")
        if is_object and (found := to_json(text, whole=writes_json(turn.format))):
            return found
        reply = opening(turn, tool.name) + text.lstrip()
        parser = Parser(turn.format, {tool.name: tool.parameters}, forced=True)
        for event in parser.feed(reply) + parser.finish("length" if written.cut else "stop"):
            if isinstance(event, Call | Malformed):
                return event.arguments if isinstance(event, Call) else None
        return None

    def _best(self, readings: list[str]) -> Plan[Draft | None]:
        drafts = []
        for reading in readings:
            draft = yield from _judge(self._turn, self._tool, reading)
            if draft.fault is None:
                return draft
            drafts.append(draft)
        return drafts[0] if drafts else None


def _completions(draft: Draft, readings: tuple[str | None, ...]) -> Iterator[str]:
    """The sound arguments, letter for letter, with what each reading adds to them."""
    for reading in filter(None, readings):
        added = {k: value for k, value in members.split(reading).items() if k not in draft.sound}
        if not draft.key or draft.key in added:
            yield members.join(draft.sound | added)


def call_end(turn: Turn, opened: str, count: int = 1) -> Watcher:
    """Ends a completion after `count` whole calls, of which the first begins with `opened`."""
    parser = Parser(turn.format, turn.schemas, forced=True)
    parser.feed(opened)
    found: list[Call] = []

    def is_past(piece: str) -> bool:
        found.extend(event for event in parser.feed(piece) if isinstance(event, Call))
        return len(found) >= count

    return is_past
