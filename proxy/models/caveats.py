"""What a user should know about how a model is served."""

from dataclasses import dataclass
from enum import Enum, auto


class Concern(Enum):
    UNREADABLE_LOCATION = auto()
    GUESSED_TEMPLATE = auto()
    GENERIC_FORMAT = auto()
    DROPPED_TOKENS = auto()
    UNKNOWN_EOS = auto()


@dataclass(frozen=True)
class Caveat:
    concern: Concern
    text: str
