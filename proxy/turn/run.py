"""Runs a turn."""

from collections.abc import Iterable, Iterator

from proxy.events import Emit, Received, TurnEvent
from proxy.trace import Trace
from proxy.turn.job import Job, Reply, Result
from proxy.turn.turn import Turn


async def run_turn(job: Job, trace: Trace, emit: Emit) -> Result:
    trace.received.append(received := Received())

    def noted(events: Iterable[TurnEvent]) -> Iterator[TurnEvent]:
        for event in events:
            received.add(event)
            yield event

    turn = Turn(job, trace, lambda events: emit(noted(events)))
    done = await turn.run()
    return Result(done, (Reply(received.message(), None),))
