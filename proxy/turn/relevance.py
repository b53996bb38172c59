"""Whether a request's words point to a tool.

A small model with no tool training hardly ever begins a call by itself, and once led into one it
hardly ever declines. So the words decide only which way the model is led; it can go either way.
"""

import json
import re
from collections import Counter
from functools import lru_cache

from proxy.conversation import Tool

_WORD = re.compile(r"[^\W\d_]{3,}")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_PAIR = re.compile(r"\b(\w+),? (?:and|or|&) (?=([A-Z]\w+))")
_STEM = 5  # letters; enough to pair "invest" with "investment" in most languages
_REQUEST_TAIL = 4000


@lru_cache(maxsize=8)  # a request is compared with each tool
def _stems(text: str) -> frozenset[str]:
    return frozenset(word[:_STEM] for word in _WORD.findall(_CAMEL_HUMP.sub(" ", text).lower()))


# Words that fit any tool and any request.
_EMPTY = _stems(
    "get find calc calculate compute fetch retrieve search return current info information "
    "details data given based using specific the and for with from that this what how can you "
    "are about its their"
)


def points_to(request: str, tool: Tool) -> bool:
    """True if it has half the words of the tool's name, or two of its name and summary."""
    asked = _stems(request[-_REQUEST_TAIL:]) - _EMPTY
    name = _stems(tool.name) - _EMPTY
    summary = str(tool.entry["function"].get("description") or "").partition(". ")[0]
    return 2 * len(name & asked) >= max(len(name), 1) or len((name | _stems(summary)) & asked) > 1


class Novelty:
    """Ends a list of calls where the model begins to pad it with repeats and inventions."""

    def __init__(self, request: str) -> None:
        self._stems = _stems(request[-_REQUEST_TAIL:])
        self._unused = Counter(_tokens(request))
        # In "Paris and NYC" the second is asked for, however the model spells it.
        self._partners = {first.lower(): then.lower() for first, then in _PAIR.findall(request)}
        self._awaited: set[str] = set()
        self._copies = False  # its values come from the request, so later ones should too
        self._made: set[tuple[str, str]] = set()

    def admits(self, name: str, arguments: str) -> bool:
        fresh = {token for token in _value_tokens(json.loads(arguments)) if self._unused[token]}
        first_use = all(name != made for made, _ in self._made)
        asked_for = self._awaited or (first_use and _stems(name) - _EMPTY <= self._stems)
        if (name, arguments) in self._made or (self._copies and not (fresh or asked_for)):
            return False
        self._made.add((name, arguments))
        self._unused.subtract(fresh)
        self._awaited = {self._partners[token] for token in fresh & self._partners.keys()} - fresh
        self._copies |= bool(fresh)
        return True


def _tokens(text: str) -> list[str]:
    return re.findall(r"\d+|[^\W\d_]+", text.lower().replace(",", ""))


def _value_tokens(value: object) -> set[str]:
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return {token for item in items for token in _value_tokens(item)}
    return set() if isinstance(value, bool) or value is None else set(_tokens(str(value)))
