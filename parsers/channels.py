"""Replies made of addressed messages, as gpt-oss writes them."""

import re
from collections.abc import Mapping
from typing import Any

from parsers.arguments import code, envelope
from parsers.arguments.draft import Draft
from parsers.cursor import Cursor, Mismatch, Reader, Sink, markers
from parsers.events import Malformed, Skipped
from parsers.format import Channels, Code
from parsers.output import Output
from parsers.pattern import NAMESPACE, follows

_MAX_HEADER = 256
_ADDRESS = re.compile(r"[\w.:/-]*")


class ChannelReader:
    def __init__(
        self, cursor: Cursor, channels: Channels, tools: Mapping[str, Any], output: Output
    ) -> None:
        self.cursor = cursor
        self.channels = channels
        self.tools = tools
        self.output = output
        self.ends = (*channels.ends, channels.start, *cursor.stops)

    def read(self) -> Reader[None]:
        cursor, channels = self.cursor, self.channels
        while not (yield from cursor.at_end()):
            start = cursor.tell()
            channel, recipient = yield from self._header()
            if recipient and recipient != channels.author:
                yield from self._addressed(recipient, start)
            elif channel == channels.reasoning:
                yield from self._body(self.output.reasoning)
                self.output.end_reasoning(cursor.tell())
            else:
                yield from self._body(self.output.text)

    def _header(self) -> Reader[tuple[str, str]]:
        """The channel and the recipient. Text with no header is an answer."""
        cursor, channels = self.cursor, self.channels
        if not (yield from self._header_follows()):
            return "", ""
        start = cursor.tell()
        yield from cursor.spaces()
        yield from cursor.take(channels.start)
        closed = yield from cursor.scan(markers(channels.body, *self.ends), lambda _: None)
        header = cursor.slice(start, cursor.tell())
        channel = _after(channels.channel, header)
        if (yield from cursor.take(channels.body)):
            return channel, _after(channels.recipient, header[:_MAX_HEADER])
        if channels.recipient in header:
            self.output.emit(Malformed(header, start=start, cut=cursor.cut and not closed))
        else:  # the model ran from the channel's name straight into its text
            text = header.rpartition(channels.channel)[2].removeprefix(channel)
            write = self.output.reasoning if channel == channels.reasoning else self.output.text
            write(text if channels.channel in header else "")
        return "", ""

    def _header_follows(self) -> Reader[bool]:
        channels = self.channels
        for opener in (channels.start, channels.channel, channels.recipient, channels.body):
            if (yield from follows(self.cursor, opener)):
                return True
        return False

    def _body(self, sink: Sink) -> Reader[None]:
        """A message's text. Its closer counts only before a header or the end of the turn."""
        cursor = self.cursor
        while (yield from cursor.scan(markers(*self.ends), sink)):
            closer = yield from cursor.take(*self.channels.ends)
            if not closer or (yield from cursor.at_end()) or (yield from self._header_follows()):
                return
            sink(closer)

    def _addressed(self, recipient: str, start: int) -> Reader[None]:
        cursor = self.cursor
        name = recipient if recipient in self.tools else recipient.removeprefix(NAMESPACE)
        at = cursor.tell()
        if not self.tools:
            yield from self._body(self.output.text)
        elif name not in self.tools and name == recipient:  # a built-in tool that nobody runs
            parts: list[str] = []
            yield from self._body(parts.append)
            self.output.emit(Skipped("".join(parts)))
        else:
            draft = Draft(self.tools, self.output.emit, start, name, arguments_at=at)
            try:
                yield from self._arguments(draft)
            except Mismatch:
                closed = yield from cursor.scan(markers(*self.ends), lambda _: None)
                text = cursor.slice(at, cursor.tell())
                self.output.emit(Malformed(text, name, start, at, cursor.cut and not closed))
            else:
                self.output.emit(draft.finish(cursor.tell()))
            yield from cursor.spaces()
            yield from cursor.take(*self.channels.ends)

    def _arguments(self, draft: Draft) -> Reader[None]:
        cursor = self.cursor
        if draft.name in Code().tools and not (yield from follows(cursor, "{")):
            yield from code.read(cursor, Code(), draft, self.ends)
            return
        yield from envelope.read_object(cursor, draft)
        while (yield from cursor.take("}", "]")):
            pass
        if (yield from follows(cursor, ',"')):
            raise Mismatch


def _after(marker: str, header: str) -> str:
    _, found, rest = header.rpartition(marker)
    word = _ADDRESS.match(rest.lstrip())
    return word.group() if found and word else ""
