"""Where a call that cannot be read ends.

Its quotes cannot be trusted, so only nesting is: openers and closers are counted, and the call ends
at the closer that matches its own opener. A call that one of its values quotes is then inside it.
A later closer that matches nothing shows that the earlier one was in a value too.

    <tool_call>{... "text": "Close with </tool_call>, as in <tool_call>{...}</tool_call>" ...}
    </tool_call>                        ^ matches           ^ balanced
    ^ matches nothing, so the call ends here

In doubt the extent is the longer one. That costs a completion, where the shorter could run a call
that was only quoted.
"""

import re
from collections.abc import Iterator

from parsers.damage.shapes import Shape
from parsers.format import Envelope, Json, Literal, Span
from parsers.pattern import fill, is_markup, trigger

# What may follow the last closer of a call. After a closer that prose mentions, words do.
_AFTER_A_CALL = re.compile(r"[ \t\r]*(?:$|[\n<\[\]>`;]|,\s*(?:\{|[\w.-]+\())")


def call_end(text: str, shape: Shape, name: str) -> int | None:
    """The end of the call with which `text` begins, by its own markers or else its brackets."""
    ends = (_matching_end(text, pair) for pair in _call_pairs(shape, name))
    return next(filter(None, ends), None)


def section_end(text: str, shape: Shape) -> int | None:
    closers = [piece.strip() for piece in shape.split(shape.section.close) if is_markup(piece)]
    return _matching_end(text, Span(trigger(shape.section.open), closers[-1])) if closers else None


def _call_pairs(shape: Shape, name: str) -> Iterator[Span]:
    for piece in reversed(shape.split(fill(shape.close, name=name))):
        if is_markup(piece):
            yield Span(shape.call_opener, piece.strip())
    if isinstance(shape.arguments, Literal):
        yield Span(shape.arguments.open.strip(), shape.arguments.close.strip())
    elif isinstance(shape.arguments, Json | Envelope):
        yield Span("{", "}")


def _matching_end(text: str, pair: Span) -> int | None:
    end, depth = None, 0
    for found in re.finditer("|".join(map(re.escape, filter(None, (pair.close, pair.open)))), text):
        if found.group() != pair.close:
            depth += 1
            continue
        is_first = end is None and depth <= 1
        if is_first or (depth == 0 and _AFTER_A_CALL.match(text, found.end())):
            end = found.end()
        depth = max(depth - 1, 0)
    return end
