"""The one streaming parser: `feed` text, `finish`, and get events."""

import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from parsers.calls import CallReader
from parsers.channels import ChannelReader
from parsers.cursor import Cursor, Mismatch, Reader, markers
from parsers.events import Event, Malformed
from parsers.format import Format, Span
from parsers.output import Output, Run
from parsers.pattern import MARKER, NAMESPACE, skip, trigger
from parsers.phases import content_markers, lead, reasoning_pairs
from parsers.tolerance import Shape, shapes

_TAIL = 256  # no opener is longer
_LINE = 512  # how far back to look for the backtick that opens a quotation
_FENCE_LINE = re.compile(r"```\w*\s*\Z")
_FENCE_SIZE = 24
_SURE_CALLS = 3  # so many in a row are no prose, and the rest of a loop need not be waited for
_CODE_ENDINGS = ("}", "]", ")", "```")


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
        self.stopped = False  # the model wrote a stop string; the rest is ignored
        self._names = sorted(tools, key=len, reverse=True)
        self._shapes = shapes(fmt) if tools or any_call else ()
        self._output = Output()
        self._cursor = Cursor(fmt.stops)
        self._forced = forced
        # Noise that can open a call is dropped only once no call has followed it.
        self._idle_openers = [s.trigger for s in self._shapes if s.trigger in fmt.noise]
        self._noise = [text for text in fmt.noise if text not in self._idle_openers]
        # The part of an opener that the prompt wrote. Offsets count it too.
        self.lead = lead(fmt, prompt)
        self._cursor.feed(self.lead)
        self._reader = self._reply()

    @property
    def reasoning_end(self) -> int:
        """The offset just after the reasoning's closer; 0 if there has been none."""
        return self._output.reasoning_end

    def written(self) -> str:
        """The text so far, `lead` included: what the offsets of events count."""
        return self._cursor.slice(0, sys.maxsize)

    def feed(self, text: str) -> list[Event]:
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

    def _reply(self) -> Reader[None]:
        if self.format.channels:
            channels = self.format.channels
            yield from ChannelReader(self._cursor, channels, self.tools, self._output).read()
        else:
            yield from self._preamble()
            yield from self._content()
        self.stopped = not self._cursor.ended

    def _preamble(self) -> Reader[None]:
        """Reasoning, which counts only before anything else."""
        cursor = self._cursor
        pairs = reasoning_pairs(self.format)
        gap = yield from cursor.spaces()
        while True:
            for pair in pairs:
                if (yield from cursor.take(pair.open.strip())):
                    yield from self._reasoning(pair.close.strip())
                    break
                if (yield from cursor.take(pair.close.strip())):
                    self._output.end_reasoning(cursor.tell())
                    break
            else:
                if not (yield from cursor.take(*self._noise)):
                    self._output.text(gap)
                    return
            gap = yield from cursor.spaces()

    def _reasoning(self, close: str) -> Reader[None]:
        cursor, output = self._cursor, self._output
        marked = [shape for shape in self._shapes if not shape.bare]
        content = content_markers(self.format)[:1]  # an answer may open with no closer before it
        until = markers(close, *content, *cursor.stops, *(shape.trigger for shape in marked))
        while (yield from cursor.scan(until, output.reasoning)):
            if (yield from cursor.take(close, *content)) or (yield from cursor.at_end()):
                break
            # A call in here is a draft, unless the turn ends with it.
            start = cursor.tell()
            run = Run(output.emit)
            whole = yield from self._calls(marked, run.add)
            text = cursor.slice(start, cursor.tell())
            if close in text:
                output.reasoning(text[: text.index(close)])
                cursor.seek(start + text.index(close))
                continue
            end = cursor.tell()
            yield from cursor.spaces()
            yield from cursor.take(close)
            if whole and (yield from cursor.at_end()) and not cursor.cut:
                output.end_reasoning(start)
                run.release()
                return
            cursor.seek(end)
            output.reasoning(text or (yield from cursor.char()))
        if not (cursor.ended and not (yield from cursor.peek())) or not cursor.cut:
            output.end_reasoning(cursor.tell())

    def _content(self) -> Reader[None]:
        cursor, output = self._cursor, self._output
        bare = [shape for shape in self._shapes if shape.bare]
        marked = [shape for shape in self._shapes if not shape.bare]
        openers = [shape.trigger for shape in marked]
        if self.format.after_text:
            for shape in bare:
                openers += [shape.trigger] if shape.trigger else self._spelled_names()
        closers = _stray_closers(self.format)
        noise = markers(*self._noise, *content_markers(self.format)).all
        until = markers(*noise, *cursor.stops, *openers, *closers)
        start = cursor.tell()
        if not (yield from self._bare_calls(bare, whole_reply=True)):
            cursor.seek(start)
        while (yield from cursor.scan(until, output.text)):
            start = cursor.tell()
            if (yield from cursor.take(*cursor.stops)):
                return
            if self._is_quoted(start):
                yield from self._calls(marked, lambda _: None)
            elif (yield from cursor.take(*noise)) or (yield from self._unfenced_calls(marked)):
                continue
            elif self._idle_openers and cursor.slice(start, cursor.tell()).startswith(
                tuple(self._idle_openers)
            ):
                cursor.seek(start)
                yield from cursor.take(*self._idle_openers)
                continue
            elif cursor.tell() == start:
                # With no call before it, a closer is something that the model talks about.
                if output.called and (yield from cursor.take(*closers)):
                    continue
                if self.format.after_text and (yield from self._bare_calls(bare)):
                    continue
            output.text(cursor.slice(start, cursor.tell()) or (yield from cursor.char()))

    def _spelled_names(self) -> list[str]:
        return [prefix + name for name in self._names for prefix in ("", NAMESPACE)]

    def _is_quoted(self, offset: int) -> bool:
        if not offset or self._cursor.slice(offset - 1, offset) != "`":
            return False
        line = self._cursor.slice(max(offset - _LINE, 0), offset).rpartition("\n")[2]
        return line.count("`") % 2 == 1 and not line.endswith("```")

    def _unfenced_calls(self, candidates: Sequence[Shape]) -> Reader[bool]:
        """Marked calls, unless they fill a code fence in the middle of an answer."""
        cursor, start = self._cursor, self._cursor.tell()
        if not _FENCE_LINE.search(cursor.slice(max(start - _FENCE_SIZE, 0), start)):
            return (yield from self._calls(candidates, self._output.emit))
        run = Run(self._output.emit)
        if not (yield from self._calls(candidates, run.add)):
            return False
        end = cursor.tell()
        if (yield from skip(cursor, "```")) and not (yield from cursor.at_end()):
            return False
        cursor.seek(end)
        run.release()
        return True

    def _bare_calls(
        self, candidates: Sequence[Shape], *, whole_reply: bool = False
    ) -> Reader[bool]:
        """Calls with no marker, which count only where they cannot be prose.

        If there are none, the cursor is left after the text that was tried.
        """
        cursor = self._cursor
        start = furthest = cursor.tell()
        for shape in (yield from self._plausible(candidates)):
            run = Run(self._output.emit, 1 if self._forced and whole_reply else _SURE_CALLS)
            reader = CallReader(cursor, shape, self.tools, self._names, run.add)
            try:
                yield from reader.read()
            except Mismatch:
                if (yield from self._broken_bare_calls(reader, run, start, whole_reply)):
                    return True
            else:
                if run.released or (yield from cursor.at_end()):
                    run.release()
                    return True
            furthest = max(furthest, cursor.tell())
            cursor.seek(start)
        cursor.seek(furthest)  # or a flood of openers would be read again and again
        return False

    def _broken_bare_calls(
        self, reader: CallReader, run: Run, start: int, whole_reply: bool
    ) -> Reader[bool]:
        """Whether a run that broke off was meant as calls. If so, what is whole of it goes out."""
        cursor, failed = self._cursor, reader.draft
        if failed is None:
            return run.released
        if failed.announced and (whole_reply or run.released):
            yield from cursor.scan(markers(*cursor.stops), lambda _: None)
            ending = cursor.slice(failed.start, cursor.tell()).rstrip()
            if not (run.released or cursor.cut or ending.endswith(_CODE_ENDINGS)):
                return False
        elif run.released and not (cursor.cut and (yield from cursor.at_end())):
            cursor.seek(failed.start)
            return True
        elif not (reader.count or (failed.name and failed.parts)):
            return False
        if not (yield from cursor.at_end()):
            return False
        # With no marker and no closing bracket, nothing shows that a list was one of calls.
        keeps = run.released or (
            not reader.shape.section.close and (cursor.cut or failed.announced)
        )
        if keeps:
            run.release()
        self._output.emit(self._malformed(reader, start, whole_run=not (keeps and reader.count)))
        return True

    def _calls(self, candidates: Sequence[Shape], emit: Callable[[Event], object]) -> Reader[bool]:
        """Marked calls. If there are none, the cursor is left after the text that was tried."""
        cursor = self._cursor
        start = furthest = cursor.tell()
        wreck = None
        for shape in (yield from self._plausible(candidates)):
            reader = CallReader(cursor, shape, self.tools, self._names, emit)
            try:
                yield from reader.read()
            except Mismatch:
                draft = reader.draft
                committed = reader.count or (draft and draft.announced)
                if cursor.tell() >= furthest or committed:
                    furthest, wreck = cursor.tell(), reader
                if committed:
                    break
                cursor.seek(start)
            else:
                return True
        cursor.seek(furthest)
        if wreck is None:
            return False
        draft = wreck.draft
        if draft and (draft.begun or draft.name in self.tools):
            yield from wreck.skip_wreck()
        elif not ((yield from cursor.at_end()) and cursor.cut):
            return False
        emit(self._malformed(wreck, start, whole_run=not wreck.count))
        return True

    def _plausible(self, candidates: Sequence[Shape]) -> Reader[list[Shape]]:
        found = []
        for shape in candidates:
            if (yield from self._cursor.sees(shape.trigger)):
                found.append(shape)
        return found

    def _malformed(self, reader: CallReader, run_start: int, *, whole_run: bool) -> Malformed:
        cursor, draft = self._cursor, reader.draft
        start = run_start if whole_run or not draft else draft.start
        text = cursor.slice(start, cursor.tell())
        cut = cursor.cut and not cursor.slice(cursor.tell(), cursor.tell() + _TAIL).strip()
        if draft is None or (whole_run and reader.count):
            return Malformed(text, start=start, cut=cut)
        return Malformed(text, draft.name, start, draft.arguments_at, cut)


def _stray_closers(fmt: Format) -> tuple[str, ...]:
    closers = fmt.call.close + (fmt.section or Span()).close
    return tuple(MARKER.findall(closers)) if trigger(closers) else ()


def parse(
    fmt: Format, text: str, tools: Mapping[str, Any], prompt: str = "", reason: str = "stop"
) -> list[Event]:
    """Parse a whole reply."""
    parser = Parser(fmt, tools, prompt)
    return parser.feed(text) + parser.finish(reason)
