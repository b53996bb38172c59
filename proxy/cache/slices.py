"""Cuts a text to be read ahead into slices that each take the server about the same short time."""

import re
from dataclasses import dataclass
from itertools import islice

from parsers.markup import MARKER
from proxy.conversation import Media
from proxy.prompt.builder import Prompt

SLICE_SECONDS = 0.4

_FIRST_SIZE = 12
_SMALLEST = 4
_HOPELESS_SECONDS = 3.0
# About a token each, in any script. A slice ends with one, so it never ends inside a marker.
_UNIT = re.compile(rf"\s{{0,8}}(?:{MARKER.pattern}|[A-Za-z]{{1,8}}|\S)|\s{{1,8}}")


@dataclass
class Slicer:
    """Starts small, since nothing is known of the server's speed, and at most doubles."""

    text: str
    read: int  # characters that the server has
    size: int = _FIRST_SIZE
    hopeless: bool = False  # the smallest slice is too slow, as on a server with no cache

    @property
    def finished(self) -> bool:
        return self.hopeless or self.read >= len(self.text)

    def next_end(self) -> int:
        ends = [unit.end() for unit in islice(_UNIT.finditer(self.text, self.read), self.size)]
        return ends[-1] if len(ends) == self.size else len(self.text)

    def advance(self, end: int, seconds: float) -> None:
        self.read = end
        self.hopeless = self.size == _SMALLEST and seconds > _HOPELESS_SECONDS
        growth = SLICE_SECONDS / max(seconds, SLICE_SECONDS / 2)
        self.size = max(_SMALLEST, round(self.size * growth))


def without_new_media(
    prompt: Prompt, marker: str, read: int, end: int
) -> tuple[int, tuple[Media, ...]]:
    """How far `prompt` can be read ahead, and the media up to there.

    A server reads a picture in one go, which no slice has time for. So warming stops before the
    first one that it does not have already. With no marker of the server's, their places are not
    known, and nothing is read ahead.
    """
    if prompt.media and not marker:
        return read, ()
    at = 0
    for index in range(len(prompt.media)):
        spelled = marker.replace("{index}", str(index))
        start = prompt.text.index(spelled, at)
        at = start + len(spelled)
        if at > read:
            return min(start, end), prompt.media[:index]
    return end, prompt.media
