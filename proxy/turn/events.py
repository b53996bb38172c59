"""What a turn hands to a dialect. A reply that is not streamed is these, folded."""

from collections.abc import Awaitable, Callable, Iterable
from dataclasses import dataclass
from typing import Literal

from parsers import CallStart, Fragment, Reasoning, Text
from proxy.backends.base import Usage


@dataclass(frozen=True, slots=True)
class CallEnd:
    """Ends the call that a `CallStart` began."""

    whole: bool = True  # false only for streamed arguments that broke off


@dataclass(frozen=True, slots=True)
class Done:
    reason: Literal["stop", "tool_calls", "length"]
    usage: Usage
    stop_string: str | None = None  # the client's own, if one ended the turn


TurnEvent = Text | Reasoning | CallStart | Fragment | CallEnd | Done
# Takes events as they happen. While it waits for a slow client, the backend is not read.
Emit = Callable[[Iterable[TurnEvent]], Awaitable[None]]
