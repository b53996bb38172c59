"""What the service has to know of a format's markers and a model's control tokens."""

import re
from collections.abc import Iterable

from parsers.detect.infer import is_bare
from parsers.detect.stops import is_ordinary_markup, stray_tokens
from parsers.format import Format, literal_text
from parsers.pattern import HOLE, MARKER
from parsers.phases import reasoning_pairs
from parsers.read.cursor import StopStrings

__all__ = [
    "MARKER",
    "StopStrings",
    "call_opener",
    "is_ordinary_markup",
    "literal_text",
    "may_follow_text",
    "special_tokens",
    "stray_tokens",
]

_WORD_IN_BARS = re.compile(r"｜\w+｜")
_WORD_IN_SIGNS = re.compile(r"[^\w\"]{2,}\w+[^\w\"]{2,}")


def call_opener(fmt: Format) -> str:
    """The marker with which the calls of a turn begin; empty if they begin with none."""
    section = fmt.section.open if fmt.section else ""
    marker = MARKER.match((section + fmt.call.open).lstrip())
    return marker.group() if marker else ""


def may_follow_text(fmt: Format) -> bool:
    """Whether calls can be written straight after plain text, and still be read."""
    return not fmt.content and not is_bare(fmt)


def special_tokens(fmt: Format, control_tokens: Iterable[str]) -> tuple[str, ...]:
    """Every string of the format that may be a token, which a server must then be told to print."""
    pairs = "\n".join(f"{pair.open}\n{pair.close}" for pair in reasoning_pairs(fmt))
    text = literal_text(fmt) + "\n" + pairs
    found = {token for token in control_tokens if token in text}
    found.update(MARKER.findall(text), _WORD_IN_BARS.findall(text))
    words = HOLE.sub(" ", MARKER.sub(" ", text)).split()
    found.update(filter(_WORD_IN_SIGNS.fullmatch, words))
    return tuple(sorted(found))
