"""Keeps control tokens in a client's text from acting as control tokens.

Servers turn a token's spelling into the token wherever it stands. So the spelling is broken with
an invisible character, which is taken out again if the model copies it.
"""

import re
from collections.abc import Iterable
from functools import lru_cache
from typing import Any

BREAK = "\u2060"  # WORD JOINER

_LOOKS_SPECIAL = r"<\|[^\s<>|\u2060]{1,64}\|>|</?｜[^\s<>｜\u2060]{1,64}｜>?"
_WORD_START = re.compile(r"(?<=[^\w\s])(?=\w)")
_BROKEN = re.compile(rf"(?<=[^\w\s])(?:{BREAK}|(?<!\\)\\u2060)")


def marker_pattern(markers: Iterable[str]) -> re.Pattern[str]:
    """Finds `markers`, and whatever else is spelled like a special token."""
    special = re.compile(_LOOKS_SPECIAL)
    others = sorted(
        (text for text in markers if not special.fullmatch(text) and re.match(r"[^\w\s].", text)),
        key=len,
        reverse=True,
    )
    return re.compile("|".join((_LOOKS_SPECIAL, *map(re.escape, others))))


@lru_cache(maxsize=256)  # a flood of one marker then shares one string
def _broken(marker: str) -> str:
    word = _WORD_START.search(marker)
    at = word.start() if word else 1
    return marker[:at] + BREAK + marker[at:]


class Guard:
    """Breaks markers for one prompt."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self._pattern = pattern
        self.count = 0

    def text(self, text: str) -> str:
        for _ in range(2):  # one marker may overlap the start of another
            text, count = self._pattern.subn(lambda found: _broken(found.group()), text)
            self.count += count
            if not count:
                break
        return text

    def value(self, value: Any) -> Any:
        """A copy of a JSON value, with every string in it guarded."""
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, dict):
            return {self.text(key): self.value(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.value(item) for item in value]
        return value


def restore(text: str, previous: str = "") -> str:
    """The original spelling. `previous` is the character before `text`, in a stream."""
    return _BROKEN.sub("", previous + text)[len(previous) :]
