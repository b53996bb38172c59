"""Asking for one JSON value, under the server's constraint where it has one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from parsers.arguments.values import ValueReader
from parsers.cursor import Cursor, Mismatch, Reader
from proxy.errors import RefusedError
from proxy.schema.constraint import Relaxer
from proxy.schema.validation import Fault
from proxy.turn.steps import Ask, Note, Plan, Written

Constraint = Mapping[str, Any]

_GRACE = 8  # pieces after the value's end, which leave the server room to report its usage


class ValueEnd:
    """A watcher. Grammars let whitespace run on after a value, so we end the completion there."""

    def __init__(self, opened: str = "") -> None:
        self._cursor = Cursor()
        self._cursor.feed(opened)
        self._pieces_after: int | None = None
        self._reader = self._read()

    def _read(self) -> Reader[None]:
        yield from self._cursor.spaces()
        try:
            yield from ValueReader(self._cursor, lambda _: None).value()
        except Mismatch:
            return
        self._pieces_after = 0

    def __call__(self, piece: str) -> bool:
        if self._pieces_after is not None:
            self._pieces_after += 1
            return self._pieces_after > _GRACE
        self._cursor.feed(piece)
        next(self._reader, None)
        return False


def relaxations(build: Callable[[Relaxer], Constraint], fault: Fault | None) -> list[Constraint]:
    """The fullest constraint that servers usually take, and then the barest."""
    # A pattern is the keyword most likely to break a grammar, so it comes in only when needed.
    needs_pattern = fault is not None and fault.keyword == "pattern"
    full, bare = build(Relaxer(patterns=needs_pattern)), build(Relaxer(bare=True))
    return [full] if full == bare else [full, bare]


def ask_value(step: Ask, constraints: Sequence[Constraint]) -> Plan[Written]:
    """Under the first of `constraints` that the server takes, or under none."""
    step = replace(step, until=step.until or ValueEnd())
    for constraint in constraints:
        try:
            return (yield from replace(step, constraint=constraint))
        except RefusedError as error:
            yield from Note("rejected", f"the server refused a constraint: {error.message}")
    return (yield from step)
