"""Renders of made-up replies, from which a format is recognised, inferred and checked."""

import json
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property
from typing import Any

from parsers.detect.sentinels import (
    ASKED,
    AWKWARD,
    HARSH,
    SAID,
    SECOND,
    SENTINEL,
    TOOLS,
    common_prefix,
    common_suffix,
    squash,
    units,
)
from parsers.events import Call, DamagedCall, Text
from parsers.format import Format, Tags
from parsers.pattern import MARKER
from parsers.read.parser import parse
from parsers.writer import Invocation


@dataclass(frozen=True)
class SampleReply:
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


class _ReadBack(IntEnum):
    """What the parser makes of one probe, from best to worst."""

    SAME = auto()
    RETYPED = auto()  # the same keys and texts, but for other types or outer whitespace
    NO_CALL = auto()
    OTHER = auto()
    GARBLED = auto()  # a text came back as another


def _spaced_like(prompt: str, turn: str) -> str:
    """Some templates space the header of a past turn otherwise, which means nothing."""
    header = re.match(r"\s*" + r"\s*".join(map(re.escape, squash(prompt))), turn)
    if header is None or not prompt.strip():
        return turn
    return prompt.rstrip() + turn[header.end() :]


class RenderedReplies:
    """A template's renders, from the end of the user's text on."""

    def __init__(self, render: Callable[[SampleReply | None, bool | None], str]) -> None:
        """`render` offers `TOOLS`, and is empty if refused. With no reply, it opens the turn."""
        self._render = render
        self._seen: dict[str, str] = {}

    def __call__(self, reply: SampleReply | None, *, thinking: bool | None = None) -> str:
        key = repr((reply, thinking))
        if key not in self._seen:
            whole = self._render(reply, thinking)
            text = whole.rpartition(ASKED)[2]
            self._seen[key] = _spaced_like(self.prompt, text) if reply else text
        return self._seen[key]

    @cached_property
    def prompt(self) -> str:
        return self(None)

    @cached_property
    def plain(self) -> tuple[str, str]:
        """What stands before and after the text of a plain answer."""
        before, _, after = self(SampleReply(text=SAID)).partition(SAID)
        return before, after

    @cached_property
    def one_call(self) -> str:
        return self(SampleReply((SENTINEL,)))

    @cached_property
    def shows_calls(self) -> bool:
        return SENTINEL.name in self.one_call

    @cached_property
    def parallel(self) -> bool:
        return SECOND.name in self(SampleReply((SENTINEL, SECOND)))

    @property
    def most_calls(self) -> tuple[Invocation, ...]:
        return (SENTINEL, SECOND) if self.parallel else (SENTINEL,)

    @cached_property
    def ending(self) -> str:
        """What ends a turn, whether it holds text or calls."""
        calls = self(SampleReply(self.most_calls))
        ending = common_suffix(self.plain[1], calls)
        if not ending.strip():
            return self._closer_of_earlier_turns(calls) or ending
        # Where a turn is a series of messages, each has a closer, and the turn's own follows it.
        found = [unit for unit in units(ending) if MARKER.match(unit)]
        if not self.parallel or len(found) < 2:
            return ending
        between = calls.partition(SENTINEL.name)[2].partition(SECOND.name)[0]
        if found[0] in between and found[-1] not in between:
            return ending.partition(found[0])[2]
        return ending

    def _closer_of_earlier_turns(self, calls: str) -> str:
        """Some templates end a last answer otherwise than a last turn with calls, or not at all."""
        closer = MARKER.match(
            self(SampleReply(text=SAID, followed=True)).partition(SAID)[2].lstrip()
        )
        if not closer or not calls.rstrip().endswith(closer[0]):
            return ""
        return calls[calls.rindex(closer[0]) :]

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

    def as_generated(self, reply: SampleReply) -> tuple[str, str]:
        """A past turn, as a prompt and the text that a model would write after it."""
        text = self(reply).removesuffix(self.ending)
        prompt = self.prompt
        if not text.startswith(prompt):
            prompt = common_prefix(self.header, text)
        return prompt, text[len(prompt) :]

    def agreement(self, fmt: Format) -> Agreement:
        """How well the parser, given `fmt`, reads the probes back from the template."""
        simple = self._read(fmt, SampleReply((SENTINEL,)))
        if simple not in (_ReadBack.SAME, _ReadBack.RETYPED):
            return Agreement.NONE
        runs = [AWKWARD] if self.parallel else [(call,) for call in AWKWARD]
        # A probe that the template refuses says nothing against the format.
        replies = [
            reply for reply in (SampleReply(text=SAID), *map(SampleReply, runs)) if self(reply)
        ]
        awkward = {self._read(fmt, reply) for reply in replies}
        harsh = self._read(fmt, SampleReply((HARSH,)))
        # JSON and literals say where a string ends, so there the template is at fault. Between
        # tags it may be an escape that the model writes too, and that would reach the client.
        if _ReadBack.GARBLED in (*awkward, harsh) and isinstance(fmt.arguments, Tags):
            return Agreement.NONE
        if simple is _ReadBack.RETYPED:
            return Agreement.MISWRITTEN
        if awkward - {_ReadBack.SAME} or harsh not in (_ReadBack.SAME, _ReadBack.NO_CALL):
            return Agreement.PARTIAL
        return Agreement.EXACT if harsh is _ReadBack.SAME else Agreement.UNESCAPED

    def _read(self, fmt: Format, reply: SampleReply) -> _ReadBack:
        prompt, text = self.as_generated(reply)
        events = parse(fmt, text, TOOLS, prompt)
        calls = [event for event in events if isinstance(event, Call)]
        if reply.calls and not calls:
            return _ReadBack.NO_CALL
        said = "".join(event.text for event in events if isinstance(event, Text | DamagedCall))
        same_names = [call.name for call in calls] == [call.name for call in reply.calls]
        if not same_names or said.strip() != reply.text:
            return _ReadBack.OTHER
        pairs = zip(reply.calls, calls, strict=True)
        readings = [_compare(sent.arguments, json.loads(read.arguments)) for sent, read in pairs]
        return max(readings, default=_ReadBack.SAME)


def _compare(sent: Mapping[str, Any], read: Mapping[str, Any]) -> _ReadBack:
    if json.dumps(sent, sort_keys=True) == json.dumps(read, sort_keys=True):
        return _ReadBack.SAME
    if sent.keys() != read.keys():
        return _ReadBack.OTHER
    texts = [key for key, value in sent.items() if isinstance(value, str)]
    if any(str(read[key]).strip() != sent[key].strip() for key in texts):
        return _ReadBack.GARBLED
    return _ReadBack.RETYPED
