"""Asking for one JSON value, under the server's constraint where it has one."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from parsers.values import ValueEnd
from proxy.errors import RefusedError
from proxy.schema.constraint import Relaxer
from proxy.schema.validation import Fault
from proxy.turn.steps import Ask, Note, Plan, Written

Constraint = Mapping[str, Any]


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
