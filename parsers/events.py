"""What the parser finds in a model's output. Offsets count characters of the text fed."""

from collections.abc import Callable
from dataclasses import dataclass, field


@dataclass(frozen=True, slots=True)
class Text:
    text: str


@dataclass(frozen=True, slots=True)
class Reasoning:
    text: str


@dataclass(frozen=True, slots=True)
class CallStart:
    """A call has begun. `Fragment`s follow, and then its `Call` or `DamagedCall`."""

    name: str
    id: str = ""


@dataclass(frozen=True, slots=True)
class Fragment:
    """The next piece of a call's arguments. Joined, the pieces are `Call.arguments`."""

    text: str


@dataclass(frozen=True, slots=True)
class Call:
    """A whole call."""

    name: str
    arguments: str  # a JSON object, with numbers spelled as the model wrote them
    id: str = ""  # the model's own, in formats that have one
    start: int = 0
    arguments_at: int = 0  # 0 unless the text before the arguments is in the format's own spelling
    end: int = 0
    # How the text differed from a well-formed call, each in a phrase. It had only one reading.
    repairs: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class DamagedCall:
    """Text that set out to be a call and cannot be read as one."""

    text: str
    name: str = ""  # empty if even that could not be read
    start: int = 0
    arguments_at: int = 0  # as in `Call`
    cut: bool = False  # the token limit ended it
    # A JSON object of the arguments that stand whole and beyond doubt before the damage.
    sound: str = field(default="{}", compare=False)
    key: str = field(default="", compare=False)  # the argument that the damage is in, if known
    reason: str = field(default="", compare=False)  # what is wrong, in a phrase
    abandoned: bool = field(default=False, compare=False)  # the model broke off, and began anew
    # Each further name of an offered tool in its text: in a value, or in a call that it ran over.
    other_names: tuple[str, ...] = field(default=(), compare=False)


@dataclass(frozen=True, slots=True)
class Skipped:
    """Text that is neither reply nor call, such as a message to a tool that nobody offered."""

    text: str


Event = Text | Reasoning | CallStart | Fragment | Call | DamagedCall | Skipped
Emit = Callable[[Event], object]
