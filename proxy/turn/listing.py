"""Reads a JSON list of calls as it is written, and leaves out its exact repeats."""

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

from parsers import Call, Event, Malformed, Parser
from parsers.detect import GENERIC
from parsers.values import ValueEnd
from proxy.turn.loops import identity

_MARKER = "<tool_call>"  # with it in front, a list reads as the generic format
_REPEATS_THAT_END_A_LIST = 2


class Listing:
    def __init__(self, schemas: Mapping[str, Any]) -> None:
        self.calls: list[Call | Malformed] = []
        self.repeats = 0
        self._repeats_in_a_row = 0
        self._seen: set[Hashable] = set()
        self._end = ValueEnd()
        self._parser = Parser(GENERIC, schemas)
        self._parser.feed(_MARKER)

    @property
    def _is_looping(self) -> bool:
        return self._repeats_in_a_row >= _REPEATS_THAT_END_A_LIST

    def feed(self, piece: str) -> bool:
        """Says whether the rest of the completion is of no use."""
        self._add(self._parser.feed(piece))
        return self._end(piece) or self._is_looping

    def finish(self, *, cut: bool) -> None:
        if not self._is_looping:
            self._add(self._parser.finish("length" if cut else "stop"))

    def _add(self, events: list[Event]) -> None:
        for event in events:
            if isinstance(event, Call):
                self._add_call(event)
            elif isinstance(event, Malformed) and event.name and not event.cut:
                self._keep(event)

    def _add_call(self, call: Call) -> None:
        if identity(call) in self._seen:
            self.repeats += 1
            self._repeats_in_a_row += 1
            return
        self._seen.add(identity(call))
        self._repeats_in_a_row = 0
        self._keep(call)

    def _keep(self, call: Call | Malformed) -> None:
        """The list is no part of the reply, so a call has no place in that."""
        self.calls.append(replace(call, start=0, arguments_at=0))
