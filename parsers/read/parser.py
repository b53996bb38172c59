"""The one streaming parser: `feed` text, `finish`, and get events.

Theory of operation
-------------------

The parser is recursive descent over text that is still arriving. Each reader is a generator that
suspends when the `Cursor` runs dry, and `feed` resumes it. No reader can see where the text was
split, so every split gives the same events.

Plain text is passed on as it comes, less a tail that may be the start of a marker. At a marker, a
reader tries what the marker may begin, and on a `Mismatch` it seeks back. Each such look ahead is
bounded, done once for a reply, or paid for in `Cursor.go_back`, which keeps the work linear.

Take a prompt that ends in `<think>`, and this reply in Qwen's format:

    Tea.</think>On it.<tool_call>{"name": "brew", "arguments": {'tea': 'mint'}}</tool_call>
    <tool_call>{"name": "brew", "arguments": {"tea": "sage", "cups": two}}</tool_call>

1. The prompt's `<think>` is fed first, as the `lead`. `prose` emits `Reasoning("Tea.")`.
2. It emits `Text("On it.")`, stops at `<tool_call>` and asks the `Judge`.
3. `markdown` says that nothing quotes this place, so the judge has `calls` try each `Shape` that
   begins so. A `PartialCall` emits `CallStart`, `Fragment`s of strict JSON and the `Call`, with
   "Python literals" as a repair.
4. In the second call `two` is no value. The judge finds that call's `extent`, and emits
   `DamagedCall(name="brew", sound='{"tea": "sage"}', key="cups")`, for the caller to ask again.

Replies made of addressed messages go through `channels`, which uses the same readers for bodies.
"""

import sys
from collections.abc import Mapping
from typing import Any

from parsers.events import Event
from parsers.format import Format
from parsers.phases import lead
from parsers.read.channels import ChannelReader, channels_of
from parsers.read.cursor import Cursor, Reader
from parsers.read.grammar import grammar_of
from parsers.read.markdown import Markdown
from parsers.read.prose import AnswerReader, read_preamble
from parsers.read.state import Output, Remark, Source


class Parser:
    """Reads one reply.

    `tools` maps each offered tool's name to its parameter schema; with none, nothing is a call.
    The end of `prompt` gives the starting state, since a prompt may open the reasoning.
    `forced` says that the reply begins with a call, even if it has no marker.
    With `any_call`, marked calls are read even though no tool is offered.
    """

    def __init__(
        self,
        fmt: Format,
        tools: Mapping[str, Any],
        prompt: str = "",
        *,
        forced: bool = False,
        any_call: bool = False,
    ) -> None:
        self.format = fmt
        self.tools = tools
        self.stopped = False  # the model's turn has ended; the rest is ignored
        # The part of an opener that the prompt wrote. Offsets count it too.
        self.lead = lead(fmt, prompt)
        grammar = grammar_of(fmt, reads_calls=bool(tools) or any_call)
        self._output = Output()
        self._cursor = Cursor(grammar.stops)
        self._end = sys.maxsize
        self._cursor.feed(self.lead)
        self._markdown = Markdown(self._cursor, grammar.value)
        source = Source(
            self._cursor,
            self._output,
            self._markdown,
            grammar,
            tools,
            names=sorted(tools, key=len, reverse=True),
            reply_at=len(self.lead),
            forced=forced,
        )
        self._reader = self._reply(source, prompt)

    @property
    def reasoning_end(self) -> int:
        """The offset just after the reasoning's closer; 0 if there has been none."""
        return self._output.reasoning_end

    @property
    def in_call(self) -> bool:
        """Whether the text so far ends in a call's arguments, even if no event has said so."""
        return self._output.in_call

    @property
    def in_fence(self) -> bool:
        """Whether the text so far ends in a code fence."""
        return self._markdown.is_fenced_at(self._cursor.tell())

    @property
    def remarks(self) -> Mapping[Remark, str]:
        """Each kind of thing that looked like a call or a turn and was not passed on as one."""
        return self._output.remarks

    def written(self) -> str:
        """The text so far, `lead` included: what the offsets of events count."""
        return self._cursor.slice(0, self._end)

    def feed(self, text: str) -> list[Event]:
        if not self._cursor.pass_on(text):
            self._cursor.feed(text)
            next(self._reader, None)
        return self._output.drain()

    def finish(self, reason: str = "stop") -> list[Event]:
        """End the input. With the reason "length", an unfinished call is marked as cut."""
        self._cursor.ended = True
        self._cursor.cut = reason == "length"
        next(self._reader, None)
        self._output.finish()
        return self._output.drain()

    def _reply(self, source: Source, prompt: str) -> Reader[None]:
        if channels := channels_of(self.format):
            yield from ChannelReader(source, channels).read()
        else:
            reasoned_in = yield from read_preamble(source, prompt)
            yield from AnswerReader(source, reasoned_in).read()
        self._end = self._cursor.tell()
        self.stopped = not self._cursor.ended


def parse(
    fmt: Format, text: str, tools: Mapping[str, Any], prompt: str = "", reason: str = "stop"
) -> list[Event]:
    """Parse a whole reply."""
    parser = Parser(fmt, tools, prompt)
    return parser.feed(text) + parser.finish(reason)
