"""Calls as the model would write them: for history, for examples, and to force or mend one."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from parsers.arguments import envelope, literal, tags
from parsers.format import Envelope, Format, Literal, Span, Tags
from parsers.pattern import fill
from parsers.values import tojson

__all__ = ["Invocation", "write_arguments", "write_calls", "write_opening"]

_UNNAMED = "\ue000"  # stands where the model is to write the name itself


@dataclass(frozen=True)
class Invocation:
    name: str
    arguments: Mapping[str, Any]
    id: str = "call00001"


def write_calls(fmt: Format, calls: Sequence[Invocation]) -> str:
    written = []
    for index, call in enumerate(calls):
        before, after = _frame(fmt, call.name, call.id, index)
        written.append(before + write_arguments(fmt, call.arguments) + after)
    section = fmt.section or Span()
    return section.open + fmt.separator.join(written) + section.close


def write_opening(fmt: Format, name: str | None, call_id: str = "call00001") -> str:
    """A reply's first call up to its arguments or, with no `name`, up to its name."""
    opening, _ = _frame(fmt, name or _UNNAMED, call_id, 0)
    if fmt.section:
        opening = fmt.section.open + opening
    return opening.partition(_UNNAMED)[0]


def write_arguments(fmt: Format, arguments: Mapping[str, Any], open_key: str | None = None) -> str:
    """The arguments; or, with `open_key`, the arguments up to that one's value.

    An empty `open_key` leaves them open after the last value, for the model to add more or close.
    """
    if isinstance(fmt.arguments, Tags):
        return tags.write(fmt.arguments, arguments, open_key)
    if isinstance(fmt.arguments, Literal):
        return literal.write(fmt.arguments, arguments, open_key)
    if open_key is None:
        return tojson(arguments)
    if not open_key:
        return tojson(arguments).removesuffix("}")
    return tojson({**arguments, open_key: None}).removesuffix(" null}")


def _frame(fmt: Format, name: str, call_id: str, index: int) -> tuple[str, str]:
    holes = {"name": name, "id": call_id, "index": str(fmt.first_index + index)}
    before, after = "", ""
    if isinstance(fmt.arguments, Envelope):
        before, after = envelope.write(fmt.arguments, name, call_id)
    return fill(fmt.call.open, **holes) + before, after + fill(fmt.call.close, **holes)
