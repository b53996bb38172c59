"""Renders of made-up replies, from which a format is recognised, inferred and checked."""

import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import takewhile
from typing import Protocol

from parsers.events import Call, Malformed, Text
from parsers.format import Format
from parsers.pattern import MARKER
from parsers.schema import type_of
from parsers.stream import parse
from parsers.writer import Invocation

ASKED, SAID, THOUGHT, NEXT = "Qzasked", "Qzsaid", "Qzthought", "Qznext"

SENTINEL = Invocation("qzfirst", {"qza": "Qzone", "qzb": 7001, "qzc": "Qztwo"}, "qzidone00")
SECOND = Invocation("qzsecond", {"qza": "Qzone", "qzb": 7001, "qzc": "Qztwo"}, "qzidtwo00")
LISTED = Invocation("qzthird", {"qzd": ["Qzone"]}, "qzidsix00")
AWKWARD = (
    Invocation(
        "look_up.v2",
        {"code": "007", "flag": True, "ratio": -2.5, "where": {"city": "São Tomé", "to": [1, 2]}},
        "a1B2c3D4e",
    ),
    Invocation("ring-bell", {}, "Z9y8X7w6V"),
)
# Some templates do not escape what they write, so this one may be unreadable; never misread.
HARSH = Invocation("jot", {"text": '\n\tit\'s "a" <b> & {c} \\n\n', "n": 3}, "h4r5h0000")


def _schema(value: object) -> dict[str, object]:
    schema: dict[str, object] = {"type": type_of(value), "description": "A value."}
    if isinstance(value, dict):
        schema["properties"] = {key: _schema(item) for key, item in value.items()}
        schema |= {"required": list(value), "additionalProperties": False}
    if isinstance(value, list):
        schema["items"] = _schema(value[0])
    return schema


TOOLS = {call.name: _schema(call.arguments) for call in (SENTINEL, SECOND, LISTED, *AWKWARD, HARSH)}

# A marker with the word that qualifies it, as in <|open|>think<|sep|>, is never cut in two.
_UNIT = re.compile(
    rf"(?:{MARKER.pattern})(?:(?![Qq]z)[A-Za-z_]+(?:{MARKER.pattern})?)?"
    r"|</?(?![Qq]z)[^\s<>=\"{}]+|\{[a-z]+\}|\w+|.",
    re.DOTALL,
)


@dataclass(frozen=True)
class Reply:
    """An assistant's turn, after a user's turn that says `ASKED`."""

    calls: tuple[Invocation, ...] = ()
    text: str = ""
    reasoning: str = ""
    followed: bool = False  # by `NEXT`, from the user or as each call's result


class Render(Protocol):
    def __call__(self, reply: Reply | None, *, thinking: bool | None = None) -> str | None:
        """The conversation with `TOOLS` offered; None if the template refuses it.

        With no reply, it ends in the generation prompt.
        """


def units(text: str) -> list[str]:
    return _UNIT.findall(text)


def _shared(first: Sequence[str], second: Sequence[str]) -> list[str]:
    pairs = zip(first, second, strict=False)
    return [unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def common_prefix(first: str, second: str) -> str:
    """Cut on whole markers: `<think>` and `<tool_call>` have nothing in common."""
    return "".join(_shared(units(first), units(second)))


def common_suffix(first: str, second: str) -> str:
    return "".join(_shared(units(first)[::-1], units(second)[::-1])[::-1])


class Transcript:
    """A template's renders, from the end of the user's text on."""

    def __init__(self, render: Render) -> None:
        self._render = render
        self._seen: dict[str, str] = {}

    def __call__(self, reply: Reply | None, *, thinking: bool | None = None) -> str:
        key = repr((reply, thinking))
        if key not in self._seen:
            self._seen[key] = (self._render(reply, thinking=thinking) or "").rpartition(ASKED)[2]
        return self._seen[key]

    @cached_property
    def prompt(self) -> str:
        return self(None)

    @cached_property
    def plain(self) -> tuple[str, str]:
        """What stands before and after the text of a plain answer."""
        before, _, after = self(Reply(text=SAID)).partition(SAID)
        return before, after

    @cached_property
    def one_call(self) -> str:
        return self(Reply((SENTINEL,)))

    @cached_property
    def shows_calls(self) -> bool:
        return SENTINEL.name in self.one_call

    @cached_property
    def parallel(self) -> bool:
        return SECOND.name in self(Reply((SENTINEL, SECOND)))

    @property
    def most_calls(self) -> tuple[Invocation, ...]:
        return (SENTINEL, SECOND) if self.parallel else (SENTINEL,)

    @cached_property
    def ending(self) -> str:
        """What ends a turn, whether it holds text or calls."""
        calls = self(Reply(self.most_calls))
        ending = common_suffix(self.plain[1], calls)
        # Where a turn is a series of messages, each has a closer, and the turn's own follows it.
        between = calls.partition(SENTINEL.name)[2].partition(SECOND.name)[0] * self.parallel
        found = [unit for unit in units(ending) if MARKER.match(unit)]
        if len(found) > 1 and found[0] in between and found[-1] not in between:
            return ending.partition(found[0])[2]
        return ending

    @cached_property
    def header(self) -> str:
        """What begins a past turn, which need not be the generation prompt."""
        return common_prefix(self.plain[0], self.one_call)

    def as_generated(self, reply: Reply) -> tuple[str, str]:
        """A past turn, as a prompt and the text that a model would write after it."""
        text = self(reply).removesuffix(self.ending)
        starts = (self.prompt, self.header)
        prompt = next((start for start in starts if text.startswith(start)), None)
        prompt = common_prefix(self.header, text) if prompt is None else prompt
        return prompt, text[len(prompt) :]

    def reads(self, fmt: Format, reply: Reply) -> bool | None:
        """Whether the parser reads `reply` back. None if it finds no call at all."""
        prompt, text = self.as_generated(reply)
        events = parse(fmt, text, TOOLS, prompt)
        calls = [
            (call.name, json.loads(call.arguments)) for call in events if isinstance(call, Call)
        ]
        if reply.calls and not calls:
            return None
        said = "".join(event.text for event in events if isinstance(event, Text | Malformed))
        expected = [(call.name, call.arguments) for call in reply.calls]
        same = json.dumps(calls, sort_keys=True) == json.dumps(expected, sort_keys=True)
        return same and said.strip() == reply.text

    def round_trip(self, fmt: Format) -> int:
        """0 if `fmt` fails a probe; 2 if it reads even the harsh one; otherwise 1."""
        runs = [AWKWARD] if self.parallel else [(call,) for call in AWKWARD]
        replies = [Reply((SENTINEL,)), Reply(text=SAID), *map(Reply, runs)]
        if not all(self.reads(fmt, reply) for reply in replies):
            return 0
        return {True: 2, None: 1, False: 0}[self.reads(fmt, Reply((HARSH,)))]
