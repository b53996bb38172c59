"""Whether a request's words point to a tool.

A small model with no tool training hardly ever begins a call by itself, and once led into one it
hardly ever declines. So the words decide only which way the model is led; it can go either way.
"""

import re
from collections.abc import Iterable

from proxy.conversation import Tool

_WORD = re.compile(r"[^\W\d_]{3,}")
_CAMEL_HUMP = re.compile(r"(?<=[a-z])(?=[A-Z])")
_STEM = 5  # letters; enough to pair "invest" with "investment" in most languages
_REQUEST_TAIL = 4000


def _stems(text: str) -> set[str]:
    return {word[:_STEM] for word in _WORD.findall(_CAMEL_HUMP.sub(" ", text).lower())}


# Words that fit any tool and any request.
_EMPTY = _stems(
    "get find calc calculate compute fetch retrieve search return current info information "
    "details data given based using specific the and for with from that this what how can you "
    "are about its their"
)


def points_to_a_tool(request: str, tools: Iterable[Tool]) -> bool:
    """True if it has half the words of a tool's name, or two of its name and summary."""
    asked = _stems(request[-_REQUEST_TAIL:]) - _EMPTY
    for tool in tools:
        name = _stems(tool.name) - _EMPTY
        summary = str(tool.entry["function"].get("description") or "").partition(". ")[0]
        if 2 * len(name & asked) >= max(len(name), 1) or len((name | _stems(summary)) & asked) > 1:
            return True
    return False
