"""A call while it is being read."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from parsers.events import Call, CallStart, Event, Fragment
from parsers.schema import Schema


@dataclass
class Draft:
    tools: Mapping[str, Any]  # each offered tool's parameter schema, by name
    emit: Callable[[Event], object]
    start: int
    name: str = ""
    id: str = ""
    arguments_at: int = 0
    begun: bool = False  # the text has shown enough to be a call, whole or not
    announced: bool = False
    parts: list[str] = field(default_factory=list)

    def schema(self) -> Schema:
        return Schema.of(self.tools.get(self.name))

    def write(self, json_text: str) -> None:
        """Add to the arguments, and pass them on once the tool's name is known."""
        self.parts.append(json_text)
        if self.announced:
            self.emit(Fragment(json_text))
        elif self.name and json_text.strip() not in ("", "{"):  # a brace alone proves little
            self._announce()

    def finish(self, end: int) -> Call:
        if not self.parts:
            self.write("{}")
        if not self.announced:
            self._announce()
        return Call(self.name, "".join(self.parts), self.id, self.start, self.arguments_at, end)

    def _announce(self) -> None:
        self.begun = self.announced = True
        self.emit(CallStart(self.name, self.id))
        self.emit(Fragment("".join(self.parts)))
