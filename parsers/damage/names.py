"""Which offered tool a decorated or garbled name spells. A similar name is never enough."""

import re
from collections.abc import Collection, Iterable, Mapping
from typing import Any

from parsers.pattern import HOLE, NAMESPACE
from parsers.schema import Schema

INDEX = r"[._:-]?\d+"
CALL_ID = r"[A-Za-z0-9]{9}"

_LOOSE_NAMESPACE = r"(?:functions[._:/-]?)?"
_WORD = re.compile(r"[^\W_]+")


def words_of(markup: str) -> frozenset[str]:
    return frozenset(_WORD.findall(HOLE.sub(" ", markup)))


def tool_name(written: str, tools: Collection[str], glued: str = "") -> str:
    """`written` without a namespace, a channel, or an ending that matches `glued`."""
    if written in tools:
        return written
    name = written.partition("<|")[0].strip().removeprefix(NAMESPACE)
    if name in tools:
        return name
    spelled = [
        tool
        for tool in tools
        if tool in name and re.fullmatch(f"{_LOOSE_NAMESPACE}{re.escape(tool)}(?:{glued})?", name)
    ]
    return spelled[0] if len(spelled) == 1 else name


def sole_name(header: str, names: Iterable[str], markup: Collection[str], numbered: bool) -> str:
    """The tool that `header` names, if all else in it is punctuation and the words of `markup`.

    Then nothing can have been lost in it, such as an argument whose opener is missing.
    """
    for name in names:
        if name not in header or name in markup:
            continue
        others = words_of(header.replace(name, " ")).difference(markup, ["functions"])
        if all(numbered and word.isdigit() for word in others):
            return name
    return ""


def guess_name(header: str, tools: Mapping[str, Any], markup: Collection[str]) -> str:
    """The one offered tool in a garbled `header`. It serves only to ask for the arguments again."""
    found = [name for name in tools if name in header and name not in markup]
    found = [name for name in found if _stands_out(name, header, tools[name], markup)]
    whole = [name for name in found if not any(name in other for other in set(found) - {name})]
    return whole[0] if len(whole) == 1 else ""


def _stands_out(name: str, header: str, parameters: Any, markup: Collection[str]) -> bool:
    """Whether what touches `name` is punctuation, markup or one of the tool's keys."""
    before, _, after = header.partition(name)
    begins = not before[-1:].isalnum() or before.endswith((*markup, "functions"))
    goes_on = re.match(r"\w|[.-]\w", after)
    return begins and (not goes_on or after.startswith((*markup, *Schema.of(parameters).keys())))
