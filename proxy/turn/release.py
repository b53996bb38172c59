"""A call on its way to the client."""

import secrets
from collections.abc import Iterable, Iterator

from parsers import Call, CallStart, Fragment, Malformed
from proxy.events import CallEnd, TurnEvent
from proxy.turn.steps import Note

_LONGEST_CARRIED_ID = 16


def call_start(name: str, written_id: str) -> CallStart:
    """Its id is always unique. It carries the model's own, so the next prompt can repeat that."""
    unique = f"call_{secrets.token_hex(8)}"
    is_plain = written_id.isascii() and written_id.isalnum()
    if is_plain and len(written_id) <= _LONGEST_CARRIED_ID:
        return CallStart(name, f"{unique}-{written_id}")
    return CallStart(name, unique)


def whole_call(name: str, arguments: str, found: Call | Malformed) -> tuple[TurnEvent, ...]:
    written_id = found.id if isinstance(found, Call) else ""
    return call_start(name, written_id), Fragment(arguments), CallEnd()


def explain(name: str, changes: Iterable[str], *, offered: bool) -> Iterator[Note]:
    """Each way in which what the client gets is not simply what the model wrote."""
    for change in changes:
        yield Note("repaired", f"{name}: {change}")
    if not offered:
        yield Note("unknown_tool", f"{name} was not offered; the client can tell the model so")
