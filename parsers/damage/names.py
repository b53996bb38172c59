"""Which offered tool a name spells. A similar name is never enough."""

import re
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

from parsers.pattern import HOLE, NAMESPACE
from parsers.schema import Schema

GLUED = {"index": r"[._:-]?\d+", "id": r"[A-Za-z0-9]{9}"}  # a hole's text, stuck to a name

_LOOSE_NAMESPACE = r"(?:functions[._:/-]?)?"
# What a header may hold besides a name: tags or what is left of them, keys, numbers and signs.
_SCRAPS = re.compile(
    r"""<[^<>\s]*|[^<>\n]{0,40}>|\[\w*|\w*\]|\w+["']?[:=]|```\w*|functions|\d+|"\w+["']|[\W_]"""
)
_LONE_SIGN = re.compile(r"""\s(?:[^\s\w<{\["'`]+|\d+[.)]) """)  # such as a bullet or an arrow
_ARGUMENTS_BEGIN = r"[<{]|(?<!\s)\("  # or else a parameter's key does, with a sign after it
_NAME_GOES_ON = re.compile(r"[\w.-]*[A-Za-z]", re.ASCII)
_WORD = re.compile(r"[^\W_]+")


def words_of(markup: str) -> frozenset[str]:
    return frozenset(_WORD.findall(HOLE.sub(" ", markup)))


def tool_name(written: str, tools: Collection[str], glued: str = "") -> str:
    """`written` without a namespace, a channel, or an ending that matches `glued`.

    A name that differs from exactly one of `tools` in letter case alone is that tool's.
    """
    name = written if written in tools else written.partition("<|")[0].removeprefix(NAMESPACE)
    if (name := name.strip()) in tools:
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


def is_scraps(text: str, words: Iterable[str] = ()) -> bool:
    """Whether `text` holds nothing but markup and `words`: no prose, in whatever script."""
    return not _LONE_SIGN.search(text) and set(_SCRAPS.sub(" ", text).split()) <= set(words)


def name_in_header(header: str, tools: Mapping[str, Any], words: Collection[str]) -> str:
    """The first offered name in a `header` that cannot be read, if only markup precedes it.

    It serves only to ask for the arguments again. `words` are those of the format's own markup.
    """
    found = [name for name in tools if name in header and name not in words]
    if not found:
        return ""
    name = min(found, key=lambda name: (header.find(name), -len(name)))
    before, _, after = header.partition(name)
    is_whole = not _NAME_GOES_ON.match(_without_key(after, tools[name]))
    is_in_arguments = re.search(r"[:=]\s*\{|\w[({]|[>\]]\{[^{]*:", before.replace('"name":', ""))
    return name if is_whole and is_scraps(before, words) and not is_in_arguments else ""


def is_rest_of_header(text: str, parameters: Any) -> bool:
    """Whether `text`, after a tool's name, has only markup before any arguments begin."""
    keys = (rf"{re.escape(key)}[\"'=:>]" for key in Schema.of(parameters).keys())  # noqa: SIM118
    header = re.split("|".join((_ARGUMENTS_BEGIN, *keys)), text, maxsplit=1)[0]
    return is_scraps(_without_key(header, parameters))


def _without_key(text: str, parameters: Any) -> str:
    """Where a marker is missing, the first key has stuck to the name."""
    keys = filter(text.startswith, Schema.of(parameters).keys())
    return text.removeprefix(max(keys, key=len, default=""))
