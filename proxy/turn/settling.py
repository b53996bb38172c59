"""The calls that a gate held back: each is mended if need be, and goes out in its place."""

from collections import Counter, deque
from dataclasses import dataclass, replace

from parsers import Call, DamagedCall
from parsers.values import canonical, exact_value
from proxy.conversation import Tool
from proxy.errors import CallwrightError, GuaranteeError
from proxy.events import TurnEvent
from proxy.prompt.guard import Restorer
from proxy.turn.admission import explain, whole_call
from proxy.turn.job import Turn
from proxy.turn.logprobs import scored
from proxy.turn.mending import Draft, Mending, call_end, calls_in, first_draft
from proxy.turn.outcome import Outcome, Passed
from proxy.turn.rewriting import before_arguments, before_calls, open_run, opening
from proxy.turn.steps import Ask, Count, Note, Plan, Send, continued


@dataclass(frozen=True)
class Settled:
    calls: tuple[Passed, ...]  # all that the client has, from the gate or from here
    as_text: bool = False  # a damaged call went out as text
    cut: bool = False  # a call was lost to a limit
    held_back: tuple[TurnEvent, ...] = ()  # by the gate and from here: see `Turn.holds_back`


class Settling:
    def __init__(self, turn: Turn, outcome: Outcome) -> None:
        self._turn = turn
        self._outcome = outcome
        self._waiting = deque(outcome.held)
        self._passed = list(outcome.passed)
        self._as_text = False
        self._cut = False
        self._held_back = outcome.held_back

    def run(self) -> Plan[Settled]:
        while self._waiting and not self._has_enough():
            call = self._waiting.popleft()
            if isinstance(call, DamagedCall):
                yield from self._damaged(call)
            else:
                yield from self._named(call)
        if self._waiting:
            yield from Note("dropped", "the model wrote a second call, and the request allows one")
        return Settled(tuple(self._passed), self._as_text, self._cut, self._held_back)

    def _send(self, *events: TurnEvent) -> Plan[None]:
        if self._turn.holds_back:
            self._held_back += events
        else:
            yield from Send(events)

    def _has_enough(self) -> bool:
        return bool(self._passed) and not self._turn.conversation.parallel_calls

    def _damaged(self, call: DamagedCall) -> Plan[None]:
        turn, count = self._turn, len(self._passed)
        is_plainly_named = bool(call.name and call.arguments_at) and turn.permits(call.name)
        if call.name in turn.tools or is_plainly_named:
            yield from self._named(call)
        else:
            yield from self._unnamed(call)
        if len(self._passed) > count and turn.conversation.parallel_calls:
            yield from self._ask_for_overrun_calls(call)

    def _unnamed(self, damaged: DamagedCall) -> Plan[None]:
        """The model writes the whole call again, which has to be one to an offered tool."""
        turn = self._turn
        yield from Note("faulty", f"a call is damaged beyond its arguments: {damaged.reason}")
        for number in range(turn.attempts):
            yield from Note("asked_again", "the model was asked again for a whole call")
            found = yield from self._ask(opening(turn, None, self._passed), retry=number + 1)
            if found and isinstance(found[0], Call) and found[0].name in turn.tools:
                yield from self._named(replace(found[0], arguments_at=0), instead_of=damaged)
                return
            yield from Note("rejected", "the model did not write the call again in a readable way")
        yield from self._give_up(damaged, "its name cannot be found")

    def _ask_for_overrun_calls(self, damaged: DamagedCall) -> Plan[None]:
        """An unclosed value can run over the next calls. The model goes on, and writes them anew.

        A name that the mended call holds stood in a value, and was no call.
        """
        mended = self._passed[-1]
        named = Counter(damaged.other_names)
        named[mended.name] -= not damaged.name
        missing = Counter({name: n - mended.arguments.count(name) for name, n in named.items()})
        if not (missing := +missing):
            return
        yield from Note("asked_again", "the model was asked for the calls after a damaged one")
        found = yield from self._ask(open_run(self._turn, self._passed), missing.total())
        for call in found:
            is_new = isinstance(call, Call) and not _is_repeat(call, mended)
            if is_new and missing[call.name] > 0 and call.name in self._turn.tools:
                missing[call.name] -= 1
                yield from self._named(replace(call, arguments_at=0), instead_of=damaged)
        if names := ", ".join(name for name in +missing if name != mended.name):
            # It may have been a call or a part of a value, so it neither runs nor vanishes.
            yield from self._send_as_text(damaged, f"it may have held a call to {names}")

    def _ask(self, opened: str, count: int = 1, retry: int = 0) -> Plan[list[Call | DamagedCall]]:
        """The next calls after `opened`, which holds those that have passed."""
        turn, known = self._turn, len(self._passed)
        prompt = continued(before_calls(self._outcome), opened)
        until = call_end(turn, opened, known + count)
        try:
            written = yield from Ask("mend", prompt, until=until, retry=retry, is_parsed=True)
        except CallwrightError as error:
            yield from self._survive(error, must_hold=turn.forced and not known)
            return []
        self._cut |= written.cut
        return calls_in(turn, opened + written.text, cut=written.cut)[known:]

    def _named(
        self, call: Call | DamagedCall, *, instead_of: DamagedCall | None = None
    ) -> Plan[None]:
        turn = self._turn
        tool = turn.tools.get(call.name) or Tool.of(call.name, None, {})
        first = yield from first_draft(turn, tool, call)
        draft = first
        if first.fault:
            yield from Note("faulty", f"the call to {tool.name} is faulty at {first.fault}")
            draft = yield from self._mend(tool, call, first)
        found = instead_of or call
        if draft.fault:
            # What the model wrote first is no worse than a later version that is also invalid.
            best = draft if first.json is None else replace(first, cut=draft.cut)
            yield from self._unmended(tool, found, best)
        elif first.fault or instead_of:
            yield from Note("mended", f"the call to {tool.name} is valid now")
            yield from Count("mended")
            yield from self._release(tool, found, draft, rewritten=True)
        elif isinstance(call, Call):
            draft = replace(draft, changes=(*call.repairs, *draft.changes))
            yield from Count("parsed")
            yield from self._release(tool, call, draft, bool(draft.changes))

    def _mend(self, tool: Tool, call: Call | DamagedCall, first: Draft) -> Plan[Draft]:
        turn, outcome = self._turn, self._outcome
        start = before_arguments(turn, outcome, self._passed, call)
        mending = Mending(turn, tool, start, outcome.up_to().text)
        try:
            return (yield from mending.run(first, turn.attempts))
        except CallwrightError as error:
            yield from self._survive(error, must_hold=self._must_hold(tool, first))
            return first

    def _must_hold(self, tool: Tool, draft: Draft) -> bool:
        return tool.strict or (self._turn.forced and draft.json is None)

    @staticmethod
    def _survive(error: CallwrightError, *, must_hold: bool) -> Plan[None]:
        """Mending is a favour, unless a guarantee depends on it."""
        if must_hold:
            raise error
        yield from Note("rejected", f"the backend failed while mending: {error.message}")

    def _unmended(self, tool: Tool, call: Call | DamagedCall, draft: Draft) -> Plan[None]:
        if draft.json is not None and not tool.strict:
            yield from Note("unmended", f"{tool.name} went out invalid at {draft.fault}")
            yield from Count("failed")
            yield from self._release(tool, call, draft, rewritten=isinstance(call, DamagedCall))
            return
        self._cut |= draft.cut
        yield from self._give_up(call, f"it is invalid at {draft.fault}", strict=tool.strict)

    def _give_up(self, call: Call | DamagedCall, why: str, *, strict: bool = False) -> Plan[None]:
        turn = self._turn
        yield from Count("failed")
        if self._cut or self._outcome.cut:
            self._cut = True
            yield from Note("call_cut", f"no tokens were left to mend a call: {why}")
            return
        if strict or turn.forced or isinstance(call, Call):
            raise GuaranteeError(f"the model's call to tool {call.name!r} cannot be used: {why}")
        yield from self._send_as_text(call, why)

    def _send_as_text(self, call: DamagedCall, why: str) -> Plan[None]:
        turn = self._turn
        if turn.conversation.response_schema is not None:
            yield from Note("dropped", f"a call could not be mended: {why}")
            return
        self._as_text = True
        yield from Note("as_text", f"a call went out as text: {why}")
        text = Restorer(turn.prompt.guarded)(call.text)
        yield from self._send(scored(text, (), turn.conversation.logprobs is not None))

    def _release(
        self, tool: Tool, found: Call | DamagedCall, draft: Draft, rewritten: bool
    ) -> Plan[None]:
        arguments = draft.json or "{}"
        yield from explain(tool.name, draft.changes, offered=tool.name in self._turn.tools)
        self._passed.append(Passed(tool.name, arguments, found, rewritten))
        yield from self._send(*whole_call(tool.name, arguments, found))


def _is_repeat(call: Call, passed: Passed) -> bool:
    written, known = (canonical(exact_value(each.arguments)) for each in (call, passed))
    return call.name == passed.name and written == known
