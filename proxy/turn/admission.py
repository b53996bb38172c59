"""The part of a gate that decides whether the client gets a call now, later or never."""

from collections.abc import Iterable, Iterator

from parsers import Call, CallStart, DamagedCall, Fragment
from proxy.conversation import new_call_id
from proxy.errors import GuaranteeError
from proxy.events import CallEnd, TurnEvent
from proxy.prompt.guard import Restorer
from proxy.schema.validation import Checked, check, is_quick
from proxy.turn.job import Turn
from proxy.turn.loops import CallLoop
from proxy.turn.outcome import Passed, StopCause
from proxy.turn.steps import Count, Note

# What a gate hands its driver: an event for the client, or something for the trace.
Item = TurnEvent | Note | Count


class Admission:
    """Its fields are for the gate to read, and only it writes them."""

    def __init__(self, turn: Turn) -> None:
        self.passed: list[Passed] = []
        self.held: list[Call | DamagedCall] = []
        self.refused: str | None = None
        self.left_out = False
        self.halt: StopCause | None = None
        self._turn = turn
        self._loop = CallLoop(turn.settings.max_repeats)
        self._repeats = 0  # how many of the last held calls wait only because they are repeats
        self._streaming: Restorer | None = None

    @property
    def has_calls(self) -> bool:
        return bool(self.passed or self.held)

    def start(self, call: CallStart) -> Iterator[Item]:
        if not self._turn.permits(call.name):
            if self._turn.forced and not self.has_calls:
                self.halt = StopCause.NO_CALL
                yield from self._refuse(call.name)
        elif self._is_one_too_many():
            yield from self._end_at_one()
        elif self._may_stream(call.name):
            self._streaming = Restorer(self._turn.prompt.guarded, in_json=True)
            yield call_start(call.name, call.id)

    def fragment(self, fragment: Fragment) -> Iterator[Item]:
        if self._streaming:
            yield Fragment(self._streaming(fragment.text))

    def end(self, call: Call | DamagedCall) -> Iterator[Item]:
        if self._streaming:
            self._streaming = None
            yield from self._end_streamed(call)
        elif isinstance(call, DamagedCall) and call.cut:
            self.left_out = True
            yield Note("call_cut", "the token limit cut a call, and clients would run its stump")
        elif isinstance(call, DamagedCall) and call.abandoned:
            self.left_out = True
            yield Note("dropped", "the model broke off a call, and began again")
        elif not self._may_be_meant(call):
            yield from self._refuse(call.name)
        elif self._is_one_too_many():
            yield from self._end_at_one()
        elif isinstance(call, DamagedCall):
            self._hold(call)
        else:
            yield from self._end_whole(call)

    def drop_repeats(self) -> Iterator[Item]:
        """For a reply that was cut: nothing shows that its last repeats were meant."""
        if self._repeats:
            del self.held[-self._repeats :]
            self.left_out = True
            yield Note("dropped", f"the reply was cut after {self._repeats} further repeats")

    def _may_be_meant(self, call: Call | DamagedCall) -> bool:
        """A damaged call may be meant for a tool that is allowed, whatever is left of its name."""
        if self._turn.permits(call.name):
            return True
        is_garbled = isinstance(call, DamagedCall) and call.name not in self._turn.schemas
        return is_garbled and bool(self._turn.tools)

    def _refuse(self, name: str) -> Iterator[Item]:
        self.refused, self.left_out = name, True
        yield Note("call_ruled_out", f"tool_choice rules out a call to {name or 'a tool'}")

    def _is_one_too_many(self) -> bool:
        if self._turn.conversation.parallel_calls:
            return False
        # A damaged call may be beyond mending, and then the next one takes its place.
        return bool(self.passed) or any(isinstance(call, Call) for call in self.held)

    def _end_at_one(self) -> Iterator[Item]:
        self.halt = StopCause.ENOUGH
        yield Note("stopped", "the model began a second call, and the request allows one")

    def _may_stream(self, name: str) -> bool:
        turn = self._turn
        if not (turn.settings.stream_arguments and turn.conversation.stream):
            return False
        may_be_dropped = turn.settings.loop_guard and self._loop.is_at_limit()
        if self.held or may_be_dropped:
            return False
        tool = turn.tools.get(name)
        return tool is None or not (tool.strict or tool.sent_whole)

    def _end_streamed(self, call: Call | DamagedCall) -> Iterator[Item]:
        """It was sent as it was written, and is beyond mending."""
        if isinstance(call, DamagedCall):
            why = call.reason or "it cannot be read"
            yield Note("unmended", f"{call.name} was streamed, and broke off: {why}")
            yield CallEnd(whole=False)
            yield Count("failed")
            if not call.cut:
                raise GuaranteeError(f"the streamed call to tool {call.name!r} is malformed")
            return
        self._loop.add(call)
        self.passed.append(Passed(call.name, call.arguments, call, bool(call.repairs)))
        yield from explain(call.name, call.repairs, offered=call.name in self._turn.tools)
        if is_quick(call.arguments) and (fault := self._check(call).fault):
            yield Note("unmended", f"{call.name} was streamed, though it is invalid at {fault}")
            yield Count("failed")
        else:
            yield Count("parsed")
        yield CallEnd()

    def _end_whole(self, call: Call) -> Iterator[Item]:
        self._loop.add(call)
        if self._turn.settings.loop_guard and self._loop.is_past_limit():
            yield from self._hold_repeat(call)
            return
        if self.held or not is_quick(call.arguments):
            self._hold(call)
            return
        checked = self._check(call)
        if checked.fault:
            self._hold(call)
            return
        changes = (*call.repairs, *checked.changes)
        self.passed.append(Passed(call.name, checked.json, call, bool(changes)))
        yield from explain(call.name, changes, offered=call.name in self._turn.tools)
        yield Count("parsed")
        yield from whole_call(call.name, checked.json, call)

    def _hold(self, call: Call | DamagedCall) -> None:
        self.held.append(call)
        self._repeats = 0

    def _hold_repeat(self, call: Call) -> Iterator[Item]:
        self.held.append(call)
        self._repeats += 1
        if self._loop.is_endless():
            self.halt = StopCause.LOOP
            yield Note("loop_cut", "the model went on repeating the same calls")

    def _check(self, call: Call) -> Checked:
        arguments = self._turn.restored(call.arguments)
        if tool := self._turn.tools.get(call.name):
            return check(tool.parameters, arguments, strict=tool.strict)
        return Checked(arguments)


def call_start(name: str, written_id: str) -> CallStart:
    return CallStart(name, new_call_id(written_id))


def whole_call(name: str, arguments: str, found: Call | DamagedCall) -> tuple[TurnEvent, ...]:
    written_id = found.id if isinstance(found, Call) else ""
    return call_start(name, written_id), Fragment(arguments), CallEnd()


def explain(name: str, changes: Iterable[str], *, offered: bool) -> Iterator[Note]:
    """Each way in which what the client gets is not simply what the model wrote."""
    for change in changes:
        yield Note("repaired", f"{name}: {change}")
    if not offered:
        yield Note("unknown_tool", f"{name} was not offered; the client can tell the model so")
