"""Continuations that get a valid value out of the model, a bounded number of times."""

import difflib
import json
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import aclosing
from dataclasses import dataclass
from typing import Any

from parsers import Call, Envelope, Format, Json, parse
from parsers.arguments.values import ValueReader, to_json
from parsers.cursor import Cursor, Mismatch, Reader
from parsers.writer import write_arguments, write_opening
from proxy.conversation import Tool
from proxy.errors import RefusedError
from proxy.prompt.guard import Guard, Restorer
from proxy.schema.constraint import Relaxer
from proxy.schema.validation import Fault, check
from proxy.turn.session import Session

UNREADABLE = Fault((), "", "the model wrote nothing that can be read as JSON")

_NAME = re.compile(r"[\w.:/-]+")
_NAME_CHARS = 200


@dataclass(frozen=True)
class Attempt:
    json: str | None
    fault: Fault | None


@dataclass
class Mender:
    session: Session
    format: Format
    attempts: int
    guarded: frozenset[str]

    @property
    def constrains(self) -> bool:
        return self.session.target.profile.abilities.constraints

    def judge(self, schema: Any, text: str | None) -> Attempt:
        if text is None:
            return Attempt(None, UNREADABLE)
        checked = check(schema, Restorer(self.guarded, in_json=True)(text))
        return Attempt(checked.json, checked.fault)

    async def arguments(self, tool: Tool, prefix: str, best: Attempt) -> Attempt:
        """New arguments after `prefix`, which ends where the faulty ones began."""
        is_json = isinstance(self.format.arguments, Json | Envelope)
        head = write_opening(self.format, tool.name)
        # The parser's offset lies before the padding that the format writes after a header.
        prefix = prefix.rstrip() + head[len(head.rstrip()) :].rstrip(" ")
        for number in range(self.attempts):
            # Tags are mended in tags first. JSON is written again, under a constraint if possible.
            by_key = (
                (number == 0 or not self.constrains)
                if not is_json
                else (number == 1 and not self.constrains)
            )
            kept = self._up_to_fault(best, tool) if by_key else ""
            if self.constrains and not kept:
                relaxed = _relaxations(lambda relaxer: relaxer.arguments(tool), best.fault)
                text = await self.value("mend", prefix, relaxed, retry=max(number - 1, 0))
            else:
                gap = " " if kept and is_json and prefix.endswith(":") else ""
                text = kept + await self._text(prefix + gap + kept, None, number, is_json, kept)
            attempt = self.judge(tool.parameters, self._read_arguments(tool, text))
            best = attempt if attempt.json is not None else best
            if best.fault is None or self.session.reason == "length":
                break
        return best

    def _up_to_fault(self, attempt: Attempt, tool: Tool) -> str:
        """The sound arguments, and the opening of the one that is missing or wrong."""
        if attempt.json is None or not attempt.fault or not attempt.fault.path:
            return ""
        key = str(attempt.fault.path[0])
        sound = {name: value for name, value in json.loads(attempt.json).items() if name != key}
        if self.guarded:  # their markers have been restored, and this goes back into a prompt
            sound = Guard(self.session.target.profile.builder.markers).value(sound)
        return write_arguments(self.format, sound, key)

    def _read_arguments(self, tool: Tool, text: str) -> str | None:
        if (found := to_json(text, whole=False)) and found.startswith("{"):
            return found
        written = write_opening(self.format, tool.name) + text.lstrip()
        events = parse(self.format, written, {tool.name: tool.parameters}, "", self.session.reason)
        calls = [event for event in events if isinstance(event, Call) and event.start == 0]
        return calls[0].arguments if calls and text.strip() else None

    async def answer(self, schema: Any, prefix: str, best: Attempt, attempts: int) -> Attempt:
        """A JSON answer after `prefix`."""
        for number in range(attempts):
            relaxed = _relaxations(lambda relaxer: relaxer.value(schema), best.fault)
            if self.constrains:
                text = await self.value("answer", prefix, relaxed, retry=max(number - 1, 0))
            else:
                opener = {"object": "{", "array": "["}.get(str(schema.get("type")), "")
                opener = opener if number or best.fault else ""
                text = await self._text(prefix + opener, None, number, True, opener, "answer")
                text = text if text.lstrip().startswith(opener) and opener == "{" else opener + text
            best = self.judge(schema, extract_json(text))
            if self.session.reason == "length" and best.json is None:
                return Attempt(text, UNREADABLE)
            if best.fault is None:
                break
        return best

    async def name(self, tools: Sequence[Tool], prefix: str, written: str) -> Tool:
        """The tool for a forced call, after the model named one that it may not call."""
        by_name = {tool.name: tool for tool in tools}
        if len(tools) > 1 and self.constrains:
            schema = {"type": "string", "enum": list(by_name)}
            text = await self.value("choose a tool", prefix.removesuffix('"'), iter([schema]))
            written = found.group() if (found := _NAME.search(text[:_NAME_CHARS])) else written
        # The model goes on to write arguments for this tool, so no call is swapped for another.
        return by_name[difflib.get_close_matches(written, by_name, 1, 0)[0]]

    async def value(
        self, purpose: str, prefix: str, schemas: Iterator[Mapping[str, Any]], retry: int = 0
    ) -> str:
        """JSON under the first of `schemas` that the server takes, or under none."""
        for schema in schemas:
            try:
                return await self._text(prefix, schema, retry, True, "", purpose)
            except RefusedError:
                self.session.trace.note("stopped", "the server refused a constraint")
        return await self._text(prefix, None, retry, True, "", purpose)

    async def _text(
        self,
        prefix: str,
        schema: Mapping[str, Any] | None,
        retry: int,
        is_json: bool,
        opened: str,
        purpose: str = "mend",
    ) -> str:
        """One completion. Grammars let whitespace run on after a value, so JSON is ended there."""
        pieces: list[str] = []
        end = ValueEnd(opened)
        async with aclosing(self.session.generate(purpose, prefix, schema, retry=retry)) as stream:
            async for piece in stream:
                pieces.append(piece)
                if is_json and end.is_past(piece):
                    break
        return "".join(pieces)


class ValueEnd:
    """Watches for the end of a JSON value, and leaves the server room to report its usage."""

    _GRACE = 8  # pieces

    def __init__(self, opened: str) -> None:
        self._cursor = Cursor()
        self._cursor.feed(opened)
        self.whole = False
        self._after = 0
        self._reader = self._read()

    def _read(self) -> Reader[None]:
        yield from self._cursor.spaces()
        try:
            yield from ValueReader(self._cursor, lambda _: None).value()
        except Mismatch:
            return
        self.whole = True

    def is_past(self, piece: str) -> bool:
        self._after += self.whole
        self._cursor.feed(piece)
        next(self._reader, None)
        return self._after > self._GRACE


def _relaxations(
    build: Callable[[Relaxer], Mapping[str, Any]], fault: Fault | None
) -> Iterator[Mapping[str, Any]]:
    # A pattern is the keyword most likely to break a grammar, so it comes in only when needed.
    full = build(Relaxer(patterns=bool(fault and fault.keyword == "pattern")))
    yield full
    if (bare := build(Relaxer(bare=True))) != full:
        yield bare


def extract_json(text: str) -> str | None:
    """The JSON value that an answer is, alone or in a code fence."""
    text = text.strip()
    if text.startswith("```"):
        text = text.removeprefix("```").removeprefix("json").removesuffix("```")
    return to_json(text) or (to_json(text, whole=False) if text.lstrip()[:1] in "{[" else None)
