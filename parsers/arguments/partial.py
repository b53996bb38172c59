"""A call while it is being read."""

import json
import sys
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from parsers.arguments.loose_json import Listener, to_json
from parsers.damage.names import tool_name
from parsers.events import Call, CallStart, DamagedCall, Emit, Fragment
from parsers.read.cursor import Mismatch
from parsers.schema import Schema
from parsers.values import split_members, tojson

# Keys under which models wrap the arguments once more. Any other key may carry meaning.
_WRAPPERS = ("arguments", "parameters", "args", "params", "kwargs", "input", "properties")


@dataclass
class _Member:
    """One argument, as a range of the pieces that have been written."""

    key: str
    start: int
    end: int | None = None


class PartialCall(Listener):
    """Collects the arguments as JSON, passes them on, and knows which are beyond doubt."""

    def __init__(self, tools: Mapping[str, Any], emit: Emit, start: int) -> None:
        self.tools = tools
        self.start = start
        self.name = ""
        self.id = ""
        self.arguments_at = 0
        self.has_own_header = True  # the model can go on from `arguments_at` in the format's syntax
        self.begun = False  # the text has shown enough to be a call, whole or not
        self.announced = False
        self.is_data = False  # it has what no call has, as the definition of a tool does
        self._emit = emit
        self._parts: list[str] = []
        self._sent = 0  # how many of the parts have gone out as fragments
        self._may_be_wrapped = False
        self._members: list[_Member] = []
        self._sound = 0  # how many of the members are beyond doubt
        self._first_damaged = sys.maxsize  # the member in which later text has shown a fault
        self._blamed = ""
        self._repairs: dict[str, None] = {}

    @property
    def schema(self) -> Schema:
        return Schema.of(self.tools.get(self.name))

    @property
    def has_arguments(self) -> bool:
        return bool(self._parts)

    @property
    def is_under_way(self) -> bool:
        """Whether an offered tool is named, and its arguments have opened."""
        return self.has_arguments and self.name in self.tools

    def set_name(self, written: str, glued: str = "", *, must_be_offered: bool = False) -> None:
        name = tool_name(written, self.tools, glued)
        if must_be_offered and name not in self.tools:
            raise Mismatch("the call names no offered tool")
        if self.name not in ("", name):
            raise Mismatch("the call has two names")
        if name != written:
            self.repair("a name in another spelling")
            self.has_own_header = False
        self.name = name

    def declares(self, key: str) -> bool:
        return key in self.schema.keys()  # noqa: SIM118 - not a dict

    def may_take(self, key: str) -> bool:
        """Whether the tool declares `key`, or does not say what it takes."""
        listed = [each["properties"] for each in self.schema.branches if "properties" in each]
        return not listed or any(isinstance(keys, dict) and key in keys for keys in listed)

    @property
    def keys(self) -> list[str]:
        return [member.key for member in self._members]

    def begin(self, key: str) -> None:
        if not self._members:
            self._may_be_wrapped = key in (*_WRAPPERS, "name", self.name) and not self.declares(key)
        if self.may_take(key):  # a stray quote can make any text look like a key
            self.is_data = False
            self.confirm()
        self._members.append(_Member(key, len(self._parts)))

    def end(self) -> None:
        self._members[-1].end = len(self._parts)

    def confirm(self) -> None:
        """The arguments so far are beyond doubt."""
        self._sound = len(self._members)

    def confirm_last(self) -> None:
        """Only brackets are missing. That leaves no doubt, unless the last value has some too."""
        if self._members and self._members[-1].end is not None:
            is_container = self._value(self._members[-1]).startswith(("{", "["))
            if not is_container:
                self.confirm()

    def blame(self, key: str) -> None:
        """The damage is in the argument `key`, or in its absence."""
        if key in self.keys:
            self._first_damaged = self.keys.index(key)
        elif self.declares(key):
            self.confirm_last()
            self._blamed = key

    def repair(self, phrase: str) -> None:
        self._repairs[phrase] = None

    def write(self, json_text: str) -> None:
        """Add to the arguments, and pass them on once the tool's name is known."""
        is_in_step = self.announced and self._sent == len(self._parts)
        self._parts.append(json_text)
        if is_in_step and not self._may_be_wrapped:  # nearly every token of a long value
            self._sent += 1
            self._emit(Fragment(json_text))
            return
        if not self.announced:
            if not self.name or json_text.strip() in ("", "{"):  # a brace alone proves little
                return
            self._announce()
        if not self._may_be_wrapped:
            self._send()

    def finish(self, end: int) -> Call:
        if self._may_be_wrapped and (inner := self._unwrapped()):
            self.repair("arguments wrapped once more")
            self._parts = [inner]
        if not self._parts:
            self._parts = ["{}"]
        if not self.announced:
            self._announce()
        self._send()
        arguments, repairs = "".join(self._parts), tuple(self._repairs)
        at = self._own_arguments_at()
        return Call(self.name, arguments, self.id, self.start, at, end, repairs)

    def is_begun_again_by(self, call: Call) -> bool:
        """Whether this call, which `call` interrupts, is only a false start."""
        if not self._members or self._members[-1].end is None:
            return True
        again = split_members(call.arguments)
        is_repeated = all(again.get(each.key) == self._value(each) for each in self._members)
        return call.name == self.name and is_repeated

    def fail(self, text: str, reason: str, *, cut: bool) -> DamagedCall:
        count = min(self._sound, self._first_damaged)
        sound, doubtful = self._members[:count], self._members[count:]
        key = doubtful[0].key if doubtful else self._blamed
        sound = list(takewhile(lambda member: member.key != key, sound))  # it may be given twice
        if self._may_be_wrapped:
            sound, key = [], ""
        return DamagedCall(
            text,
            self.name,
            self.start,
            self._own_arguments_at(),
            cut,
            sound="{" + ", ".join(map(self._text, sound)) + "}",
            key=key if self.may_take(key) else "",
            reason="the token limit cut it" if cut else reason,
        )

    def _own_arguments_at(self) -> int:
        return self.arguments_at if self.has_own_header else 0

    def _text(self, member: _Member) -> str:
        return "".join(self._parts[member.start : member.end])

    def _value(self, member: _Member) -> str:
        return self._text(member).removeprefix(tojson(member.key) + ":").lstrip()

    def _unwrapped(self) -> str | None:
        """The real arguments, if the only argument is a wrapper that the tool does not take."""
        values = {member.key: self._value(member) for member in self._members}
        if values.get("name") == tojson(self.name):
            del values["name"]
        if len(values) != 1:
            return None
        [(key, value)] = values.items()
        if key not in (*_WRAPPERS, self.name) or self.may_take(key):
            return None
        inner = to_json(json.loads(value)) if value.startswith('"') else value
        if inner is None or not inner.startswith("{"):
            return None
        keys = split_members(inner)
        return inner if not keys or any(map(self.declares, keys)) else None

    def _announce(self) -> None:
        self.begun = self.announced = True
        self._emit(CallStart(self.name, self.id))

    def _send(self) -> None:
        self._emit(Fragment("".join(self._parts[self._sent :])))
        self._sent = len(self._parts)
