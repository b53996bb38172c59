"""The kit for probing a template: made-up words, calls and tools, and ways to cut a render at them.

A sentinel is a word that no template holds, so it can be found again in a render. Texts begin with
`Qz`, and names with `qz`. `proxy.prompt.probe` makes conversations of these, and renders them.
"""

import re
from collections.abc import Sequence
from itertools import takewhile

from parsers.pattern import MARKER
from parsers.schema import type_of
from parsers.writer import Invocation

ASKED, SAID, THOUGHT, NEXT = "Qzasked", "Qzsaid", "Qzthought", "Qznext"
WORD = re.compile(r"Qz[a-z]+")

SENTINEL = Invocation("qzfirst", {"qza": "Qzone", "qzb": 7001, "qzc": "Qztwo"}, "qzidone00")
SECOND = Invocation("qzsecond", {"qza": "Qzone", "qzb": 7001, "qzc": "Qztwo"}, "qzidtwo00")
LISTED = Invocation("qzthird", {"qzd": ["Qzone"]}, "qzidsix00")
AWKWARD = (
    Invocation(
        "look_up.v2",
        {"code": "007", "flag": True, "ratio": -2.5, "where": {"city": "São Tomé", "to": [1, 2]}},
        "a1B2c3D4e",
    ),
    Invocation("ring-bell", {}, "Z9y8X7w6V"),
)
# Some templates do not escape what they write, so this one may be unreadable; never misread.
HARSH = Invocation("jot", {"text": '\n\tit\'s "a" <b> & {c} \\n\n', "n": 3}, "h4r5h0000")


def _schema(value: object) -> dict[str, object]:
    schema: dict[str, object] = {"type": type_of(value), "description": "A value."}
    if isinstance(value, dict):
        schema["properties"] = {key: _schema(item) for key, item in value.items()}
        schema |= {"required": list(value), "additionalProperties": False}
    if isinstance(value, list):
        schema["items"] = _schema(value[0])
    return schema


TOOLS = {call.name: _schema(call.arguments) for call in (SENTINEL, SECOND, LISTED, *AWKWARD, HARSH)}

# A marker with the word that qualifies it, as in <|open|>think<|sep|>, is never cut in two.
_UNIT = re.compile(
    rf"(?:{MARKER.pattern})(?:(?![Qq]z)[A-Za-z_]+(?:{MARKER.pattern})?)?"
    r"|</?(?![Qq]z)[^\s<>=\"{}]+|\{[a-z]+\}|\w+|.",
    re.DOTALL,
)


def units(text: str) -> list[str]:
    """Markers, words and single characters."""
    return _UNIT.findall(text)


def _shared(first: Sequence[str], second: Sequence[str]) -> list[str]:
    pairs = zip(first, second, strict=False)
    return [unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def common_prefix(first: str, second: str) -> str:
    """Cut on whole markers: `<think>` and `<tool_call>` have nothing in common."""
    return "".join(_shared(units(first), units(second)))


def common_suffix(first: str, second: str) -> str:
    return "".join(_shared(units(first)[::-1], units(second)[::-1])[::-1])


def squash(text: str) -> str:
    return "".join(text.split())


def between(text: str, first: str, second: str) -> str:
    """From the last `first` to the `second` after it."""
    return text.rpartition(first)[2].partition(second)[0]
