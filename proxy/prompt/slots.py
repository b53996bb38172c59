"""Things that are put into a prompt after the template has rendered it.

The template gets a slot in their place: a number between two copies of a random run of digits,
which no escaping, trimming or change of case can alter and no client can guess.
"""

import secrets
from dataclasses import dataclass
from functools import cached_property

from proxy.conversation import Media
from proxy.prompt.failures import RenderError
from proxy.prompt.media import Sight


@dataclass(frozen=True)
class BeforeCall:
    """Text that belongs before the last `opener` that precedes its slot."""

    text: str
    opener: str


class Slots:
    def __init__(self, sight: Sight) -> None:
        self._sight = sight
        self._fillings: list[Media | BeforeCall] = []

    @cached_property
    def _fence(self) -> str:
        return f"{secrets.randbits(96):029d}"

    def add(self, filling: Media | BeforeCall) -> str:
        self._fillings.append(filling)
        return f"{self._fence}{len(self._fillings) - 1}{self._fence}"

    def fill(self, rendered: str) -> tuple[str, list[Media]]:
        """The finished prompt, and the media in the order of their places in it."""
        if not self._fillings:
            return rendered, []
        first, *rest = rendered.split(self._fence)
        if len(rest) % 2:
            raise RenderError("it cut a message short")
        pieces, media = [first], list[Media]()
        filled: set[int] = set()
        for number, following in zip(map(int, rest[::2]), rest[1::2], strict=True):
            filling = self._fillings[number]
            if isinstance(filling, Media):
                pieces.append(self._sight.marker_for(len(media)))
                media.append(filling)
            elif number not in filled:  # a call's name may be printed again with its result
                pieces[-1] = _inserted(filling, pieces[-1])
            filled.add(number)
            pieces.append(following)
        if len(filled) < len(self._fillings):
            raise RenderError("it left out a part of a message")
        return "".join(pieces), media


def _inserted(filling: BeforeCall, text: str) -> str:
    before, opener, after = text.rpartition(filling.opener)
    if not opener:
        raise RenderError("it wrote a call without its opener")
    return before + filling.text + opener + after
