"""The calls that a gate held back: each is mended if need be, and goes out in its place."""

import re
from collections import deque
from dataclasses import dataclass, replace

from parsers import Call, Malformed, Parser
from parsers.markup import MARKER, call_trigger
from proxy.conversation import Tool
from proxy.errors import CallwrightError, GuaranteeError
from proxy.prompt.guard import Restorer
from proxy.turn.job import Turn
from proxy.turn.logprobs import scored
from proxy.turn.mending import Draft, Mending, call_end, first_draft
from proxy.turn.outcome import Outcome, Passed
from proxy.turn.release import explain, whole_call
from proxy.turn.rewriting import before_arguments, before_calls, opening
from proxy.turn.steps import Ask, Count, Note, Plan, Send, continued

_HEADER = 100  # characters of a wreck in which its name would stand


@dataclass(frozen=True)
class Settled:
    calls: tuple[Passed, ...]  # all that the client has, from the gate or from here
    as_text: bool = False  # a wreck went out as text
    cut: bool = False  # a call was lost to a limit


class Settling:
    def __init__(self, turn: Turn, outcome: Outcome) -> None:
        self._turn = turn
        self._outcome = outcome
        self._waiting = deque(outcome.held)
        self._passed = list(outcome.passed)
        self._as_text = False
        self._cut = False

    def run(self) -> Plan[Settled]:
        while self._waiting and not self._has_enough():
            call = self._waiting.popleft()
            if isinstance(call, Malformed):
                yield from self._wreck(call)
            else:
                yield from self._named(call)
        if self._waiting:
            yield from Note("dropped", "the model wrote a second call, and the request allows one")
        return Settled(tuple(self._passed), self._as_text, self._cut)

    def _has_enough(self) -> bool:
        return bool(self._passed) and not self._turn.conversation.parallel_calls

    def _wreck(self, wreck: Malformed) -> Plan[None]:
        if self._is_false_start(wreck):
            yield from Note("dropped", "the model abandoned a call's opening, and began again")
            return
        count = self._calls_in(wreck)
        if wreck.name in self._turn.tools and count == 1:
            yield from self._named(wreck)
            return
        why = wreck.reason or "it cannot be read"
        yield from Note("faulty", f"a call is damaged beyond its arguments: {why}")
        name = self._name_in(wreck) if count == 1 else None
        # Where the wreck hints at its tool, one try is free and the others are for the arguments.
        attempts = min(self._turn.attempts, 1) if name else self._turn.attempts
        for number in range(attempts):
            if calls := (yield from self._write_again(wreck, count, number)):
                for call in calls:
                    yield from self._named(replace(call, arguments_at=0), instead_of=wreck)
                return
        if name:
            yield from self._named(replace(wreck, name=name, arguments_at=0), spent=attempts)
        else:
            yield from self._give_up(wreck, "its name or its end cannot be found")

    def _is_false_start(self, wreck: Malformed) -> bool:
        """An opening with nothing after it, which the next call begins anew."""
        if not self._waiting or wreck.name not in ("", self._waiting[0].name):
            return False
        return self._is_only_opening(wreck)

    def _is_only_opening(self, wreck: Malformed) -> bool:
        if wreck.text.rstrip() in opening(self._turn, wreck.name or None):
            return True
        has_header = self._outcome.reply.startswith(wreck.text, wreck.start)
        return has_header and wreck.start + len(wreck.text.rstrip()) <= wreck.arguments_at

    def _calls_in(self, wreck: Malformed) -> int:
        """An unclosed value can swallow the next call, which mending only one would make vanish."""
        opener = call_trigger(self._turn.format)
        if opener and opener in wreck.text:
            return max(sum(map(self._is_begun, wreck.text.split(opener)[1:])), 1)
        names = "|".join(map(re.escape, self._turn.tools))
        return max(len(re.findall(rf'\b(?:{names})["(]', wreck.text)), 1)

    def _is_begun(self, after_opener: str) -> bool:
        """An opener with only markup after it is a misspelt closer."""
        if any(name in after_opener for name in self._turn.tools):
            return True
        return bool(re.search(r"\w", MARKER.sub("", after_opener)))

    def _name_in(self, wreck: Malformed) -> str | None:
        """The one offered tool that a garbled header names."""
        header = wreck.name or wreck.text[:_HEADER]
        found = [name for name in self._turn.tools if name in header]
        longest = max(found, key=len, default=None)
        is_only_one = longest is not None and all(name in longest for name in found)
        is_plain_name = bool(wreck.name and wreck.arguments_at)  # of a tool that was not offered
        return longest if is_only_one and not is_plain_name else None

    def _write_again(self, wreck: Malformed, count: int, number: int) -> Plan[list[Call]]:
        """`count` whole calls in the wreck's place, or none."""
        turn = self._turn
        name = wreck.name if wreck.name in turn.tools else None
        opened = opening(turn, name)
        prompt = continued(before_calls(self._outcome), opening(turn, name, self._passed))
        try:
            written = yield from Ask(
                "mend", prompt, until=call_end(turn, opened, count), retry=number + 1
            )
        except CallwrightError as error:
            yield from self._survive(error, must_hold=turn.forced)
            return []
        parser = Parser(turn.format, turn.schemas, forced=True)
        events = parser.feed(opened + written.text)
        events += parser.finish("length" if written.cut else "stop")
        found = [event for event in events if isinstance(event, Call | Malformed)][:count]
        calls = [
            call for call in found if isinstance(call, Call) and self._may_replace(call, wreck)
        ]
        if written.text.strip() and len(calls) == count:
            return calls
        self._cut |= written.cut
        yield from Note("rejected", "the model did not write the call again in a readable way")
        return []

    def _may_replace(self, call: Call, wreck: Malformed) -> bool:
        """A garbled header must not become a call to a tool that nobody has heard of."""
        if call.name in self._turn.tools:
            return True
        return call.name == wreck.name and self._turn.permits(call.name)

    def _named(
        self, call: Call | Malformed, *, instead_of: Malformed | None = None, spent: int = 0
    ) -> Plan[None]:
        turn = self._turn
        tool = turn.tools.get(call.name) or Tool.of(call.name, None, {})
        first = yield from first_draft(turn, tool, call)
        draft = first
        if first.fault:
            yield from Note("faulty", f"the call to {tool.name} is faulty at {first.fault}")
            draft = yield from self._mend(tool, call, first, turn.attempts - spent)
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

    def _mend(self, tool: Tool, call: Call | Malformed, first: Draft, attempts: int) -> Plan[Draft]:
        turn, outcome = self._turn, self._outcome
        start = before_arguments(turn, outcome, self._passed, call)
        try:
            return (
                yield from Mending(turn, tool, start, outcome.up_to().text).run(first, attempts)
            )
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

    def _unmended(self, tool: Tool, call: Call | Malformed, draft: Draft) -> Plan[None]:
        if draft.json is not None and not tool.strict:
            yield from Note("unmended", f"{tool.name} went out invalid at {draft.fault}")
            yield from Count("failed")
            yield from self._release(tool, call, draft, rewritten=isinstance(call, Malformed))
            return
        self._cut |= draft.cut
        yield from self._give_up(call, f"it is invalid at {draft.fault}", strict=tool.strict)

    def _give_up(self, call: Call | Malformed, why: str, *, strict: bool = False) -> Plan[None]:
        turn = self._turn
        yield from Count("failed")
        if self._cut or self._outcome.cut:
            self._cut = True
            yield from Note("dropped", f"no tokens were left to mend a call: {why}")
            return
        if strict or turn.forced or isinstance(call, Call):
            raise GuaranteeError(f"the model's call to tool {call.name!r} cannot be used: {why}")
        has_no_place = turn.conversation.response_schema is not None
        if has_no_place or self._is_only_opening(call):
            yield from Note("dropped", f"a call could not be mended: {why}")
            return
        self._as_text = True
        yield from Note("as_text", f"a call went out as text: {why}")
        text = Restorer(turn.prompt.guarded)(call.text)
        yield from Send((scored(text, (), turn.conversation.logprobs is not None),))

    def _release(
        self, tool: Tool, found: Call | Malformed, draft: Draft, rewritten: bool
    ) -> Plan[None]:
        arguments = draft.json or "{}"
        yield from explain(tool.name, draft.changes, offered=tool.name in self._turn.tools)
        self._passed.append(Passed(tool.name, arguments, found, rewritten))
        yield from Send(whole_call(tool.name, arguments, found))
