"""Which offered tool a name spells. A similar name is never enough."""

import re
from collections.abc import Collection, Iterator, Sequence

from parsers.pattern import HOLE, NAMESPACE

INDEX = r"[._:-]?\d+"
CALL_ID = r"[A-Za-z0-9]{9}"

_LOOSE_NAMESPACE = r"(?:functions[._:/-]?)?"
_WORD = re.compile(r"[^\W_]+")


def words_of(markup: str) -> frozenset[str]:
    return frozenset(_WORD.findall(HOLE.sub(" ", markup)))


def tool_name(written: str, tools: Collection[str], glued: str = "") -> str:
    """`written` without a namespace, a channel, or an ending that matches `glued`.

    A name that differs from exactly one of `tools` in letter case alone is that tool's.
    """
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
    spelled = spelled or [tool for tool in tools if tool.lower() == name.lower()]
    return spelled[0] if len(spelled) == 1 else name


def names_in(text: str, names: Sequence[str]) -> Iterator[str]:
    """Each of `names` that stands in `text` as a whole word, as often as it does."""
    if names:
        yield from re.findall(rf"(?<![\w-])(?:{'|'.join(map(re.escape, names))})(?![\w-])", text)
