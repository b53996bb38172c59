"""Messages on their way to a template: guarded, and holding only text, media and calls."""

from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

from proxy.conversation import Media, Role

Block = str | Media  # each text is a paragraph of its own


class Origin(Enum):
    """What a turn was before it became the user's."""

    CLIENT = auto()
    RESULT = auto()
    SYSTEM = auto()


@dataclass(frozen=True)
class PastCall:
    id: str
    name: str
    arguments: dict[str, Any]
    spelled: str  # the arguments as JSON text


@dataclass(frozen=True)
class Turn:
    role: Role
    blocks: tuple[Block, ...] = ()  # none at all is null content
    name: str = ""
    reasoning: str = ""
    calls: tuple[PastCall, ...] = ()
    call_id: str = ""
    origin: Origin = Origin.CLIENT

    @property
    def text(self) -> str:
        return paragraphs(*(block for block in self.blocks if isinstance(block, str)))

    @property
    def media(self) -> tuple[Media, ...]:
        return tuple(block for block in self.blocks if isinstance(block, Media))

    @property
    def is_narrated(self) -> bool:
        """Whether it has text beside a call."""
        return bool(self.calls and self.text.strip())

    @property
    def instructs(self) -> bool:
        return self.role in ("system", "developer")


def paragraphs(*texts: str) -> str:
    return "\n\n".join(filter(None, texts))
