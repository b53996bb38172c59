"""Gets valid arguments for one faulty call out of the model, in a bounded number of tries.

Say that the model wrote `{"text": "<20 kB>", "mode": "fast"}`, and `mode` has to be a number. The
first try keeps what is sound: the prompt ends in `{"text": "<20 kB>", "mode":`, and the model
writes only that value. If that does not help, the next try starts again from the brace.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field

from parsers import Call, DamagedCall, Parser
from parsers.schema import Schema
from parsers.values import Members, join_members, split_members, to_json
from proxy.conversation import Tool
from proxy.prompt.builder import Prompt
from proxy.schema.validation import Checked, Fault
from proxy.turn.job import Turn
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


def first_draft(turn: Turn, tool: Tool, call: Call | DamagedCall) -> Plan[Draft]:
    if isinstance(call, Call):
        return (yield from _judge(turn, tool, call.arguments))
    path = (call.key,) if call.key else ()
    fault = Fault(path, "", call.reason or "it cannot be read")
    return Draft(fault, None, split_members(call.sound), call.key)


def _judge(turn: Turn, tool: Tool, arguments: str) -> Plan[Draft]:
    checked: Checked = yield from Check(tool.parameters, turn.restored(arguments), tool.strict)
    fault = checked.fault
    if fault is None:
        return Draft(None, checked.json, changes=checked.changes)
    written = split_members(arguments)
    if not fault.path:
        return Draft(fault, checked.json)
    key = str(fault.path[0])
    if written.pop(key, None) is None:
        # The missing value may stand under a key of the model's own, which must not go out too.
        schema = Schema.of(tool.parameters)
        written = {each: value for each, value in written.items() if schema.provides_for(each)}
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
        name, stalled = self._tool.name, False
        for number in range(attempts):
            yield from Note("asked_again", f"the model was asked again for its call to {name}")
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
            yield from Note("rejected", f"the new call to {name} is no use: {why}")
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
            going_on = None if value is None else join_members({draft.key: value})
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
        return Ask("mend", prompt, until=until, retry=retry, is_parsed=is_free)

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
        # A model may also write the whole call anew.
        for reply in (opening(turn, tool.name) + text.lstrip(), text):
            first = next(iter(calls_in(turn, reply, cut=written.cut)), None)
            if isinstance(first, Call) and first.name == tool.name:
                return first.arguments
            if kept:
                break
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
        added = {k: value for k, value in split_members(reading).items() if k not in draft.sound}
        if not draft.key or draft.key in added:
            yield join_members(draft.sound | added)


def calls_in(turn: Turn, reply: str, *, cut: bool) -> list[Call | DamagedCall]:
    """The calls of a text whose opening we wrote."""
    parser = Parser(turn.format, turn.schemas, forced=True)
    events = parser.feed(reply) + parser.finish("length" if cut else "stop")
    calls = (event for event in events if isinstance(event, Call | DamagedCall))
    return [call for call in calls if isinstance(call, Call) or not call.abandoned]


def call_end(turn: Turn, opened: str, count: int = 1) -> Watcher:
    """Ends a completion after `count` whole calls, counted from the start of `opened`."""
    parser = Parser(turn.format, turn.schemas, forced=True)
    found = [event for event in parser.feed(opened) if isinstance(event, Call)]

    def is_past(piece: str) -> bool:
        found.extend(event for event in parser.feed(piece) if isinstance(event, Call))
        return len(found) >= count or parser.stopped

    return is_past
