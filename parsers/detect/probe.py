"""Renders of made-up replies, from which a format is recognised, inferred and checked."""

import json
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from itertools import takewhile
from typing import Any, Protocol

from parsers.events import Call, Malformed, Text
from parsers.format import Format, Tags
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


class Agreement(IntEnum):
    """How far a format accounts for the calls that a template renders, from worst to best."""

    NONE = auto()
    MISWRITTEN = auto()  # the template changes even simple values, as by quoting numbers
    PARTIAL = auto()  # a simple call is read back, but some awkward one is not
    UNESCAPED = auto()  # only `HARSH` cannot be read
    EXACT = auto()


class _Reading(IntEnum):
    """What the parser makes of one probe, from best to worst."""

    SAME = auto()
    RETYPED = auto()  # the same keys and texts, but for other types or outer whitespace
    NO_CALL = auto()
    OTHER = auto()
    GARBLED = auto()  # a text came back as another


class Render(Protocol):
    def __call__(self, reply: Reply | None, *, thinking: bool | None = None) -> str | None:
        """The conversation with `TOOLS` offered; None if the template refuses it.

        With no reply, it ends in the generation prompt.
        """


def units(text: str) -> list[str]:
    """Markers, words and single characters."""
    return _UNIT.findall(text)


def _shared(first: Sequence[str], second: Sequence[str]) -> list[str]:
    pairs = zip(first, second, strict=False)
    return [unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)]


def common_prefix(first: str, second: str) -> str:
    """Cut on whole markers: `<think>` and `<tool_call>` have nothing in common."""
    return "".join(_shared(units(first), units(second)))


def common_suffix(first: str, second: str) -> str:
    return "".join(_shared(units(first)[::-1], units(second)[::-1])[::-1])


def squash(text: str) -> str:
    return "".join(text.split())


def _spaced_like(prompt: str, turn: str) -> str:
    """Some templates space the header of a past turn otherwise, which means nothing."""
    header = re.match(r"\s*" + r"\s*".join(map(re.escape, squash(prompt))), turn)
    if header is None or not prompt.strip():
        return turn
    return prompt.rstrip() + turn[header.end() :]


class Transcript:
    """A template's renders, from the end of the user's text on."""

    def __init__(self, render: Render) -> None:
        self._render = render
        self._seen: dict[str, str] = {}

    def __call__(self, reply: Reply | None, *, thinking: bool | None = None) -> str:
        key = repr((reply, thinking))
        if key not in self._seen:
            whole = self._render(reply, thinking=thinking) or ""
            text = whole.rpartition(ASKED)[2]
            self._seen[key] = _spaced_like(self.prompt, text) if reply else text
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
        found = [unit for unit in units(ending) if MARKER.match(unit)]
        if not self.parallel or len(found) < 2:
            return ending
        between = calls.partition(SENTINEL.name)[2].partition(SECOND.name)[0]
        if found[0] in between and found[-1] not in between:
            return ending.partition(found[0])[2]
        return ending

    @cached_property
    def header(self) -> str:
        """What begins a past turn, which need not be the generation prompt."""
        return common_prefix(self.plain[0], self.one_call)

    @cached_property
    def turn_start(self) -> int:
        """Where the model's own text begins, in the render of a past turn."""
        has_opener = bool(self.plain[0][len(self.header) :].strip())
        if has_opener and self.header.startswith(self.prompt):
            return len(self.prompt)
        return len(self.header)

    def as_generated(self, reply: Reply) -> tuple[str, str]:
        """A past turn, as a prompt and the text that a model would write after it."""
        text = self(reply).removesuffix(self.ending)
        prompt = self.prompt
        if not text.startswith(prompt):
            prompt = common_prefix(self.header, text)
        return prompt, text[len(prompt) :]

    def agreement(self, fmt: Format) -> Agreement:
        """How well the parser, given `fmt`, reads the probes back from the template."""
        simple = self._read(fmt, Reply((SENTINEL,)))
        if simple not in (_Reading.SAME, _Reading.RETYPED):
            return Agreement.NONE
        runs = [AWKWARD] if self.parallel else [(call,) for call in AWKWARD]
        # A probe that the template refuses says nothing against the format.
        replies = [reply for reply in (Reply(text=SAID), *map(Reply, runs)) if self(reply)]
        awkward = {self._read(fmt, reply) for reply in replies}
        harsh = self._read(fmt, Reply((HARSH,)))
        # JSON and literals say where a string ends, so there the template is at fault. Between
        # tags it may be an escape that the model writes too, and that would reach the client.
        if _Reading.GARBLED in (*awkward, harsh) and isinstance(fmt.arguments, Tags):
            return Agreement.NONE
        if simple is _Reading.RETYPED:
            return Agreement.MISWRITTEN
        if awkward - {_Reading.SAME} or harsh not in (_Reading.SAME, _Reading.NO_CALL):
            return Agreement.PARTIAL
        return Agreement.EXACT if harsh is _Reading.SAME else Agreement.UNESCAPED

    def _read(self, fmt: Format, reply: Reply) -> _Reading:
        prompt, text = self.as_generated(reply)
        events = parse(fmt, text, TOOLS, prompt)
        calls = [event for event in events if isinstance(event, Call)]
        if reply.calls and not calls:
            return _Reading.NO_CALL
        said = "".join(event.text for event in events if isinstance(event, Text | Malformed))
        same_names = [call.name for call in calls] == [call.name for call in reply.calls]
        if not same_names or said.strip() != reply.text:
            return _Reading.OTHER
        pairs = zip(reply.calls, calls, strict=True)
        readings = [_compare(sent.arguments, json.loads(read.arguments)) for sent, read in pairs]
        return max(readings, default=_Reading.SAME)


def _compare(sent: Mapping[str, Any], read: Mapping[str, Any]) -> _Reading:
    if json.dumps(sent, sort_keys=True) == json.dumps(read, sort_keys=True):
        return _Reading.SAME
    if sent.keys() != read.keys():
        return _Reading.OTHER
    texts = [key for key, value in sent.items() if isinstance(value, str)]
    if any(str(read[key]).strip() != sent[key].strip() for key in texts):
        return _Reading.GARBLED
    return _Reading.RETYPED
