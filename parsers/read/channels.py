"""Replies made of addressed messages, as gpt-oss and Muse write them.

    <|start|>assistant to=functions.brew<|channel|>commentary json<|message|>{"cups": 2}<|call|>

A message's header gives a channel, a recipient or both, and they say what its body is.
"""

import re
from dataclasses import dataclass, replace
from functools import lru_cache

from parsers.arguments.loose_json import to_json
from parsers.arguments.partial import PartialCall
from parsers.damage.extent import damaged_call
from parsers.damage.judge import Judge
from parsers.damage.names import tool_name, words_of
from parsers.damage.shapes import Shape
from parsers.events import Skipped
from parsers.format import Channels, Code, Format, Json, Span
from parsers.pattern import MARKER, NAMESPACE
from parsers.read.calls import CallReader, Failure
from parsers.read.cursor import Mismatch, Reader, Sink, markers
from parsers.read.grammar import foreign_grammar, grammar_of, message_grammar
from parsers.read.prose import AnswerReader
from parsers.read.state import Source

_MAX_HEADER = 256
_JUNK = re.compile(r"[^\s<]*")
_ADDRESS = re.compile(r"[\w.:/-]*")
# An author or a channel, and then at most a recipient, a channel and a content type.
_HEADER = re.compile(r"[\w.:/=<|>-]+(?: [\w.:/=<|>-]+){0,2} ?", re.ASCII)
_ADDRESSED = re.compile(
    rf"(?P<start>{MARKER.pattern})(?P<author>\w+) (?P<recipient>\w+=)"
    rf"(?P<address>\w+|\{{name\}})(?P<body>{MARKER.pattern})"
)


@lru_cache(maxsize=256)
def channels_of(fmt: Format) -> Channels | None:
    """The format's channels, or those implied by addresses in its reasoning and its calls."""
    if fmt.channels or not fmt.reasoning:
        return fmt.channels
    call, thought = _ADDRESSED.match(fmt.call.open), _ADDRESSED.fullmatch(fmt.reasoning.open)
    if not call or not thought:
        return None
    start, author, recipient, address, body = thought.groups()
    return Channels(start, "", body, (fmt.reasoning.close.strip(),), recipient, author, address)


@dataclass(frozen=True)
class _MessageHeader:
    channel: str = ""
    recipient: str = ""


class ChannelReader:
    def __init__(self, source: Source, channels: Channels) -> None:
        fmt, reads_calls = source.grammar.format, bool(source.grammar.shapes)
        self._cursor = source.cursor
        self._output = source.output
        self._channels = channels
        self._reads_calls = reads_calls
        self._ends = (*channels.ends, channels.start)
        self._source = replace(
            source, grammar=message_grammar(fmt, reads_calls=reads_calls), ends=self._ends
        )
        self._answer = AnswerReader(self._source)
        self._answer_header = self._parse((fmt.content or Span()).open)
        self._text_recipients = (self._answer_header.recipient, self._parse(fmt.preamble).recipient)
        self._call_channel = self._parse(fmt.call.open).channel
        self._words = words_of(fmt.call.open + channels.reasoning)
        self._message_shape = Shape(Span(), (channels.body,), "".join(channels.ends), "", Json())
        self._is_over = False
        # Some formats write a whole marked call as the message's body.
        self._marked: Source | None = None
        if opener := fmt.call.open.partition(channels.body)[2].strip():
            body = Format(call=Span(opener, fmt.call.close), arguments=fmt.arguments)
            self._marked = replace(self._source, grammar=grammar_of(body, reads_calls=reads_calls))

    def read(self) -> Reader[None]:
        cursor = self._cursor
        while not self._is_over:
            start = cursor.tell()
            self._source.markdown.restart()
            yield from cursor.spaces()
            if (yield from self._answer.judge.ends_turn()) or (yield from cursor.at_end()):
                return
            cursor.seek(start)
            if (yield from self._header_follows()):
                yield from self._message(start)
            elif not (yield from self._marked_calls(start)):
                yield from self._answer.begin()  # with no header, even bare JSON may be a call
                yield from self._body(self._output.text, self._answer)

    def _message(self, start: int) -> Reader[None]:
        cursor, channels = self._cursor, self._channels
        yield from cursor.spaces()
        yield from cursor.take(channels.start)
        until = markers(channels.body, *self._ends, *cursor.stops)
        text = yield from cursor.preview(until, _MAX_HEADER)
        header, at = self._parse(text), cursor.tell()
        cursor.advance(len(text))
        if not (yield from cursor.take(channels.body)):
            cursor.seek(at)
            yield from self._without_body(header, start)
            return
        if channels.channel and f"{channels.channel} " in text:
            yield from cursor.take(" ")  # this tokenizer prints one after every marker
        if (header.recipient or header.channel) == channels.reasoning:
            yield from self._reasoning()
        elif not header.recipient:
            if not (yield from self._marked_calls(start)):
                yield from self._text()
        elif header.recipient in self._text_recipients or not self._reads_calls:
            yield from self._text()
        elif not (yield from self._marked_calls(start)):
            yield from self._addressed(header.recipient, start)

    def _parse(self, text: str) -> _MessageHeader:
        channels = self._channels
        recipient = _after(channels.recipient, text)
        if not recipient and NAMESPACE in text:
            recipient = NAMESPACE + _after(NAMESPACE, text)
        if recipient == channels.author:
            recipient = ""
        return _MessageHeader(_after(channels.channel, text), recipient)

    def _header_follows(self) -> Reader[bool]:
        channels = self._channels
        return self._cursor.comes(
            channels.start, channels.channel, channels.recipient, channels.body
        )

    def _without_body(self, header: _MessageHeader, start: int) -> Reader[None]:
        """A header that runs straight into its text, or that is junk."""
        cursor, channels = self._cursor, self._channels
        name = self._tool(header.recipient)
        if self._reads_calls and (name in self._source.tools or NAMESPACE in header.recipient):
            call = PartialCall(self._source.tools, self._output.emit, start)
            call.name = name
            yield from self._give_up(call, "the message has no body")
            return
        yield from cursor.take(channels.author)
        known = filter(None, (channels.reasoning, self._answer_header.recipient))
        address = yield from cursor.take(*(f" {channels.recipient}{each}" for each in known))
        if (yield from cursor.take(channels.channel)):
            address = yield from cursor.take(self._answer_header.channel, channels.reasoning)
            if not address and (yield from cursor.run(_JUNK, _MAX_HEADER)) != self._call_channel:
                address = channels.reasoning  # what a junk channel holds is no answer
        yield from self._reasoning() if address.endswith(channels.reasoning) else self._text()

    def _marked_calls(self, start: int) -> Reader[bool]:
        """A body that begins with a marked call is one, whatever its header says."""
        cursor, source, at = self._cursor, self._marked, self._cursor.tell()
        if source is None:
            return False
        origin: int | None = start
        while (yield from cursor.comes(*source.grammar.triggers)):
            yield from cursor.spaces()
            source.markdown.restart()
            if not (yield from Judge(source).marked_calls(origin)):
                cursor.seek(at)
                break
            at, origin = cursor.tell(), None
        if origin is not None:
            return False
        yield from self._text()
        return True

    def _reasoning(self) -> Reader[None]:
        yield from self._body(self._output.reasoning, None)
        self._output.end_reasoning(self._cursor.tell())

    def _text(self) -> Reader[None]:
        # Plain JSON in an answer's own message is what the model chose to say.
        if (yield from self._cursor.comes(*foreign_grammar().triggers)):
            yield from self._answer.begin()
        yield from self._body(self._output.text, self._answer)

    def _body(self, sink: Sink, answer: AnswerReader | None) -> Reader[None]:
        """A message's text, and its closer. With `answer`, other markup in it is read too."""
        cursor, channels, markdown = self._cursor, self._channels, self._source.markdown
        own = (*self._ends, channels.channel)
        until = markers(*own, *cursor.stops, *(answer.markers() if answer else ()))
        markdown.restart()
        while (yield from cursor.scan(until, sink)):
            start = cursor.tell()
            markdown.reach(start)
            self._is_over = yield from self._answer.judge.ends_turn()
            if self._is_over:
                return
            marker = (yield from cursor.take(*own)) if cursor.tell() == start else ""
            if marker and (yield from self._ends_message(marker, is_answer=bool(answer))):
                cursor.seek(cursor.tell() if marker in channels.ends else start)
                return
            if cursor.tell() > start:
                sink(cursor.slice(start, cursor.tell()))
            elif answer:
                yield from answer.markup()

    def _ends_message(self, marker: str, *, is_answer: bool) -> Reader[bool]:
        """Whether the marker that has just been read is more than quoted or mentioned."""
        cursor, channels, markdown = self._cursor, self._channels, self._source.markdown
        if marker in channels.ends and (yield from cursor.at_input_end()):
            return True
        if is_answer and (yield from markdown.quotes()):
            return False
        # Reasoning may end in a table or a list, and models leave fences open in it.
        if (yield from markdown.span_closes()):
            return False
        if (yield from markdown.fence_ends_before(channels.body)):
            return False
        if marker in channels.ends:
            return (yield from cursor.at_end()) or (yield from self._header_follows())
        return (yield from self._begins_header(marker, is_answer=is_answer))

    def _begins_header(self, marker: str, *, is_answer: bool) -> Reader[bool]:
        """Whether `marker` begins the next message, though no closer has ended this one."""
        cursor, channels, markdown = self._cursor, self._channels, self._source.markdown
        ahead = yield from cursor.preview(markers(channels.body, "\n"), _MAX_HEADER)
        header = re.sub(r"(?<=>) +", "", ahead).lstrip()
        names = (self._answer_header.channel, self._call_channel, channels.reasoning)
        expected = (channels.author,) if marker == channels.start else tuple(filter(None, names))
        if not (header.startswith(expected) and _HEADER.fullmatch(header)):
            return False
        start = cursor.tell()
        has_body = bool((yield from cursor.take(ahead + channels.body)))
        # In the midst of an answer's sentence, a header is mentioned unless arguments follow it.
        is_in_place = not is_answer or markdown.starts_line or markdown.follows_a_sentence
        begins = has_body and (is_in_place or (yield from self._arguments_follow()))
        cursor.seek(start)
        return begins

    def _arguments_follow(self) -> Reader[bool]:
        if self._marked:
            return (yield from self._marked.call_follows())
        ahead = yield from self._cursor.preview(markers(*self._ends), _MAX_HEADER)
        is_long = len(ahead) == _MAX_HEADER
        return ahead.lstrip().startswith("{") and (is_long or bool(to_json(ahead, whole=False)))

    def _tool(self, recipient: str) -> str:
        """Where a marker was dropped, the header's next word has stuck to the name."""
        return tool_name(recipient, self._source.tools, "|".join(sorted(self._words)))

    def _addressed(self, recipient: str, start: int) -> Reader[None]:
        cursor, name = self._cursor, self._tool(recipient)
        is_built_in = not recipient.startswith(NAMESPACE)
        if name not in self._source.tools and is_built_in:  # a tool that nobody runs
            parts: list[str] = []
            yield from self._body(parts.append, None)
            self._output.emit(Skipped("".join(parts)))
            return
        call = PartialCall(self._source.tools, self._output.emit, start)
        call.name = name
        call.has_own_header = self._marked is None and name == recipient.removeprefix(NAMESPACE)
        is_code = name in Code().tools and not (yield from cursor.comes("{"))
        shape = Shape(Span(), ("",), "", "", Code() if is_code else Json())
        try:
            yield from CallReader(self._source, shape, self._output.emit).read_body(call)
        except Mismatch as fault:
            yield from self._give_up(call, str(fault))
        else:
            yield from cursor.take_next(*self._channels.ends)

    def _give_up(self, call: PartialCall, reason: str) -> Reader[None]:
        """Report the message as a damaged call. Its text is the body alone, which is no markup."""
        header_size = (call.arguments_at or self._cursor.tell()) - call.start
        failure = Failure(self._message_shape, call, self._cursor.tell(), reason)
        damaged = yield from damaged_call(self._source, failure)
        text = damaged.text[header_size:]
        for end in self._channels.ends:
            text = text.removesuffix(end)
        self._output.emit(replace(damaged, text=text))


def _after(marker: str, header: str) -> str:
    """The address or the channel that follows the last `marker` in `header`."""
    if not marker or marker not in header:
        return ""
    word = _ADDRESS.match(header.rpartition(marker)[2].lstrip())
    return word.group() if word else ""
