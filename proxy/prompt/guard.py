"""Keeps control tokens in a client's text from acting as control tokens.

Servers turn a token's spelling into the token wherever it stands. So the spelling is broken with
an invisible character, which is taken out again if the model copies it.
"""

import re
from collections.abc import Collection, Iterable
from functools import lru_cache
from typing import Any

BREAK = "\u2060"  # WORD JOINER

_LOOKS_SPECIAL = r"<\|[^\s<>|\u2060]{1,64}\|>|</?｜[^\s<>｜\u2060]{1,64}｜>?"
_WORD_START = re.compile(r"(?<=[^\w\s])(?=\w)")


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
        self.heads: set[str] = set()  # what stands before each break, such as `<|`

    def _break(self, found: re.Match[str]) -> str:
        broken = _broken(found.group())
        self.heads.add(broken.partition(BREAK)[0])
        return broken

    def text(self, text: str) -> str:
        for _ in range(2):  # one marker may overlap the start of another
            text, count = self._pattern.subn(self._break, text)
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


class Restorer:
    """Gives markers back their spelling, in a text that may come in pieces."""

    def __init__(self, heads: Collection[str], *, in_json: bool = False) -> None:
        spellings = f"{BREAK}|\\\\u2060" if in_json else BREAK
        self._broken = f"({'|'.join(map(re.escape, sorted(heads)))})(?:{spellings})"
        self._longest = max(map(len, heads), default=0)
        self._tail = ""

    def __call__(self, text: str) -> str:
        if not self._longest:
            return text
        restored = re.sub(self._broken, r"\1", self._tail + text)
        text, self._tail = restored[len(self._tail) :], restored[-self._longest :]
        return text
