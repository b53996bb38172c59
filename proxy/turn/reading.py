"""One completion, read by the parser and passed through the gate."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import aclosing
from typing import Any

from parsers import Call, Event, Format, Malformed, Parser
from parsers.phases import close_reasoning, closed_reasoning, lead
from proxy.events import Emit, TurnEvent
from proxy.turn.gate import Gate
from proxy.turn.mending import ValueEnd
from proxy.turn.session import Session


class Reading:
    """`opening` is the start of the reply, which we write. The model sees `shown` in its place."""

    def __init__(
        self,
        session: Session,
        gate: Gate,
        fmt: Format,
        prompt: str,
        opening: str = "",
        shown: str = "",
    ) -> None:
        self._session = session
        self._gate = gate
        self._format = fmt
        self._prompt = prompt
        # A final space would split a token that the model knows with its space in front.
        self._opening = opening.removeprefix(lead(fmt, prompt)).rstrip(" ")
        self._shown = shown or self._opening
        tools = {tool.name: tool.parameters for tool in gate.conversation.tools}
        self._parser = Parser(fmt, tools, prompt, forced=bool(opening) and not shown)
        self._spans: list[tuple[int, int, str]] = []

    async def run(self, purpose: str, emit: Emit, schema: Mapping[str, Any] | None = None) -> None:
        session, gate, parser = self._session, self._gate, self._parser
        gate.halt = None
        unfed = self._opening
        value_end = ValueEnd("") if schema else None
        stream = session.generate(purpose, self._prompt + self._shown, schema)
        async with aclosing(stream):
            async for text in stream:
                if parser.stopped:  # the server did not stop where the model did
                    break
                if value_end and value_end.is_past(text):
                    break
                if unfed and schema and not text.strip():
                    continue
                if unfed:
                    # A server that ignored the constraint lets the model answer in its own way.
                    ignored = schema and not gate.forced and not text.lstrip().startswith("[")
                    text, unfed = ("" if ignored else unfed) + text, ""
                if events := parser.feed(text):
                    await emit(self._passed(events))
                if gate.halt:
                    break
        if not gate.halt:
            closer = self._closer() if value_end and value_end.whole else ""
            await emit(self._passed(parser.feed(closer) + parser.finish(session.reason)))
        self._record_spans()

    def _closer(self) -> str:
        """What a constraint on the JSON alone keeps the model from writing."""
        section = self._format.section
        written = self._parser.written().rstrip()
        return section.close.removeprefix("]") if section and written.endswith("]") else ""

    def _passed(self, events: Iterable[Event]) -> Iterator[TurnEvent]:
        for event in events:
            if self._gate.halt:
                return
            if isinstance(event, Call):
                self._spans.append((event.start, event.end, "call"))
            elif isinstance(event, Malformed):
                self._spans.append((event.start, event.start + len(event.text), "malformed"))
            yield from self._gate.handle(event, self._source)

    def _source(self, offset: int) -> str:
        parser = self._parser
        return self._prompt.removesuffix(parser.lead) + parser.written()[:offset]

    def _record_spans(self) -> None:
        if steps := self._session.trace.steps:
            shift = len(self._parser.lead) + len(self._opening)
            spans = [(0, self._parser.reasoning_end, "reasoning"), *self._spans]
            steps[-1].spans = [
                (max(a - shift, 0), b - shift, kind) for a, b, kind in spans if b > shift
            ]

    def after_reasoning(self) -> str:
        """The prompt and the reply up to where the answer began, with any reasoning closed."""
        end = self._parser.reasoning_end
        if not end:
            return self._prompt + close_reasoning(self._format, self._prompt)
        return self._source(0) + closed_reasoning(self._format, self._parser.written(), end)
