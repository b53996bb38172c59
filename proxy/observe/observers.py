"""Who is told of each turn: the log, the metrics and the inspector."""

import logging
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import partial

from proxy.errors import CallwrightError
from proxy.observe.no_call import why_no_call
from proxy.observe.notes import Annotation
from proxy.observe.trace import Trace

log = logging.getLogger("callwright")

Observer = Callable[[Trace], None]


@dataclass
class Observers:
    """Every trace is given once to `at_beginning`, then changes in place, then goes to `at_end`.

    A trace begins when its request has arrived, or has been refused. What is noted after its end
    goes to `afterwards`.
    """

    at_beginning: list[Observer] = field(default_factory=list)
    at_end: list[Observer] = field(default_factory=list)
    afterwards: list[Callable[[Trace, Annotation], None]] = field(default_factory=list)

    def begin(self, trace: Trace) -> None:
        _tell(self.at_beginning, trace)

    def end(self, trace: Trace) -> None:
        trace.seconds = trace.elapsed()
        trace.no_call = why_no_call(trace)
        _tell(self.at_end, trace)
        trace.afterwards = partial(_tell, self.afterwards)

    def refused(self, route: str, error: CallwrightError) -> None:
        """A request that was turned away before it was read."""
        trace = Trace(route, status=error.status, outcome=error.code)
        trace.note("failed", error.message)
        self.begin(trace)
        self.end(trace)


def _tell(observers: Iterable[Callable[..., None]], trace: Trace, *note: Annotation) -> None:
    for observer in observers:
        try:
            observer(trace, *note)
        except Exception:  # watching a turn must never break it
            log.exception("an observer of turn %s failed", trace.id)
