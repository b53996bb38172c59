"""Notices a model that repeats itself: in its text, in a reply's calls, or from step to step."""

import time
from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from parsers import Call
from parsers.values import canonical, exact_value
from proxy.conversation import Message, Part

_WINDOW = 4096  # bytes that have to repeat exactly before anything is suspected
_LEAST_ROUNDS = 3  # a model may well write a draft, and then the same again
_LONGEST_ROUND = 8192
_LONGEST_IN_PROSE = 32 << 10  # bytes of exact repetition that are a loop, however fast they came
_LONGEST_IN_A_VALUE = 128 << 10
_LOOK_EVERY = 256
_LONGEST_CYCLE = 4
_PATIENCE = 5  # times the allowed number of repeats


class TextLoop:
    """A table of equal rows looks just like a loop until it ends, so both get some room."""

    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._unseen = ""
        self._backwards = b""  # the end of the text, since only a forward search takes linear time
        self._period = 0
        self._run = 0
        self._since = 0.0

    def feed(self, text: str) -> bool:
        """Says, every so often, that the end of the text repeats itself."""
        self._unseen += text
        if len(self._unseen) < _LOOK_EVERY:
            return False
        new, self._unseen = self._unseen.encode(errors="replace"), ""
        self._backwards = (new[::-1] + self._backwards)[: _LEAST_ROUNDS * _LONGEST_ROUND]
        if not (period := _period(self._backwards)):
            self._run = 0
            return False
        if self._run:
            self._run += min(len(new), _WINDOW)
        else:
            self._run, self._since = _WINDOW, time.monotonic()
        self._period = period
        return True

    def is_endless(self, *, in_value: bool) -> bool:
        """A slow model takes long over a file of equal rows, so time says nothing in a value."""
        if in_value:
            return self._run > _LONGEST_IN_A_VALUE
        has_lasted = self._run > _WINDOW and time.monotonic() - self._since > self._seconds
        return has_lasted or self._run > _LONGEST_IN_PROSE

    def without_repeats(self, text: str) -> str:
        """`text`, which ends in the loop, with only the loop's first round."""
        data, size = text.encode(errors="replace"), self._period
        end = len(data)
        while end >= 2 * size and data[end - size : end] == data[end - 2 * size : end - size]:
            end -= size
        return data[:end].decode(errors="ignore")


def _period(data: bytes) -> int:
    """The size of what `data` begins by repeating, or 0."""
    period = data.find(data[: _WINDOW // 2], 1)
    size = max(_WINDOW, _LEAST_ROUNDS * period)
    if period < 0 or len(data) < size or data[period:size] != data[: size - period]:
        return 0
    return period


class CallLoop:
    """Counts the rounds of one call, or of the same few, at the end of a reply."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._calls: list[Hashable] = []

    def add(self, call: Call) -> None:
        self._calls.append(identity(call.name, call.arguments))

    def is_at_limit(self) -> bool:
        return self._exceeds(self._limit - 1)

    def is_past_limit(self) -> bool:
        return self._exceeds(self._limit)

    def is_endless(self) -> bool:
        """Eight presses of one key may be meant, so repeats get some room past the limit."""
        return self._exceeds(self._limit * _PATIENCE)

    def _exceeds(self, rounds: int) -> bool:
        for size in range(1, _LONGEST_CYCLE + 1):
            run = self._calls[-(size * rounds + 1) :]
            if len(run) > size * rounds and run[size:] == run[:-size]:
                return True
        return False


@dataclass(frozen=True)
class _Round:
    """A reply with calls, and all that the model was told after it."""

    reply: Message
    results: tuple[tuple[Part, ...], ...]

    @cached_property
    def calls(self) -> list[Hashable]:
        return [identity(call.name, call.arguments) for call in self.reply.calls]

    def repeats(self, other: "_Round") -> bool:
        return self.results == other.results and self.calls == other.calls


def spinning_calls(messages: Sequence[Message], times: int) -> frozenset[Hashable]:
    """The calls of a cycle that ends the history `times` over, with the same results each time."""
    rounds = list(islice(_latest_rounds(messages), _LONGEST_CYCLE * max(times, 2)))
    for size in range(1, _LONGEST_CYCLE + 1):
        length = size * max(times, 2)
        if length <= len(rounds) and all(map(_Round.repeats, rounds, rounds[size:length])):
            return frozenset(call for each in rounds[:size] for call in each.calls)
    return frozenset()


def _latest_rounds(messages: Sequence[Message]) -> Iterator[_Round]:
    """From the last one back to the model's last answer in words."""
    results: list[tuple[Part, ...]] = []
    leads_to_calls = False  # some clients send a reply's words and its calls as two messages
    for message in reversed(messages):
        if message.role != "assistant":
            results.append(message.parts)
            leads_to_calls = False
        elif message.calls:
            yield _Round(message, tuple(results))
            results, leads_to_calls = [], True
        elif not leads_to_calls:
            return


def identity(name: str, arguments: str) -> Hashable:
    """Equal for calls that differ only in spacing and in the order of their keys."""
    try:
        return name, canonical(exact_value(arguments or "{}"))
    except (ValueError, ArithmeticError, RecursionError):  # a history may hold anything
        return name, arguments
