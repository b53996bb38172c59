"""What a client dialect is: a reader of requests, and a writer of replies and errors."""

import secrets
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Literal

from starlette.routing import Route

from parsers import CallStart, Fragment, Reasoning, Text
from proxy.backends.base import Logprob, PromptProgress, Timings
from proxy.conversation import Conversation, ToolCall
from proxy.dialects.fields import JsonObject
from proxy.dialects.wire import dumps
from proxy.errors import CallwrightError
from proxy.events import (
    CallEnd,
    ChoiceEnd,
    Done,
    Heading,
    ScoredText,
    SentCall,
    TextBuffer,
    TurnEvent,
)

BlockKind = Literal["reasoning", "text", "call"]


def new_id(prefix: str) -> str:
    return prefix + secrets.token_hex(12)


def sse(data: object, event: str = "") -> bytes:
    if event:
        return b"event: %b\ndata: %b\n\n" % (event.encode(), dumps(data))
    return b"data: %b\n\n" % dumps(data)


@dataclass
class Block:
    """A stretch of one kind of output."""

    kind: BlockKind
    name: str = ""
    call_id: str = ""
    written: TextBuffer = field(default_factory=TextBuffer)
    logprobs: list[Logprob] = field(default_factory=list)
    whole: bool = True

    @property
    def text(self) -> str:
        return str(self.written)


class Writer(ABC):
    """Writes a turn as a stream or as one reply.

    `start`, `open`, `delta`, `close` and `finish` are called only for a stream.
    """

    content_type = "text/event-stream; charset=utf-8"  # of a stream

    def __init__(self, conversation: Conversation) -> None:
        self.conversation = conversation
        self.heading = Heading()
        self.troubles: list[str] = []  # what went wrong in writing, and did not end the reply
        self.blocks: list[Block] = []
        self.streams = conversation.stream
        # The latest, as a field to add to a record. Empty unless asked for with each token.
        self.timings: JsonObject = {}
        self.encoded_timings = b""
        self._open: Block | None = None

    @property
    def model(self) -> str:
        return self.conversation.model or self.heading.model

    @property
    def notes(self) -> tuple[str, ...]:
        """What the model was not shown as the client sent it."""
        return self.conversation.notes

    def write(self, event: TurnEvent) -> bytes:
        """The stream's next bytes."""
        if isinstance(event, Text):
            return self._add("text", event.text)
        if isinstance(event, Reasoning):
            return self._add("reasoning", event.text)
        if isinstance(event, Fragment):
            return self._add("call", event.text)
        if isinstance(event, ScoredText):
            return self._add_scored(event)
        if isinstance(event, CallStart):
            return self._begin(Block("call", event.name, event.id))
        if isinstance(event, CallEnd):
            self.blocks[-1].whole = event.whole
            return self._close()
        if isinstance(event, ChoiceEnd):
            return self._close() + self.next_choice(event)
        if isinstance(event, Heading):
            self.heading = self.heading.corrected_by(event)
            return b""
        if isinstance(event, Timings):
            self.timings = {"timings": dict(event.values)}
            self.encoded_timings = b',"timings":' + dumps(self.timings["timings"])
            return b""
        if isinstance(event, PromptProgress):
            return self.progress(event)
        closed = self._close()
        return closed + self.finish(event) if self.streams else b""

    def _add(self, kind: BlockKind, text: str) -> bytes:
        block, opening = self._open, b""
        if block is None or block.kind != kind:
            block = Block(kind)
            opening = self._begin(block)
        block.written.add(text)
        return opening + self.delta(block, text) if self.streams else b""

    def _add_scored(self, event: ScoredText) -> bytes:
        block, opening = self._open, b""
        if block is None or block.kind != "text":
            block = Block("text")
            opening = self._begin(block)
        block.written.add(event.text)
        block.logprobs += event.logprobs
        return opening + self.scored(block, event) if self.streams else b""

    def _begin(self, block: Block) -> bytes:
        closed = self._close()
        self.blocks.append(block)
        self._open = block
        return closed + self.open(block) if self.streams else b""

    def _close(self) -> bytes:
        block, self._open = self._open, None
        return self.close(block) if block and self.streams else b""

    def joined(self, kind: BlockKind) -> str:
        return "".join(block.text for block in self.blocks if block.kind == kind)

    @abstractmethod
    def start(self) -> bytes: ...

    @abstractmethod
    def open(self, block: Block) -> bytes: ...

    @abstractmethod
    def delta(self, block: Block, text: str) -> bytes: ...

    def scored(self, block: Block, event: ScoredText) -> bytes:
        """A delta with its logprobs, in a dialect that has them."""
        return self.delta(block, event.text)

    @abstractmethod
    def close(self, block: Block) -> bytes: ...

    def progress(self, event: PromptProgress) -> bytes:
        """Only in a dialect whose requests can ask for it."""
        return b""

    def next_choice(self, ended: ChoiceEnd) -> bytes:
        raise CallwrightError("this dialect has no way to give several choices")

    def running(self) -> AbstractAsyncContextManager[None]:
        """Held for as long as a streamed turn runs, however it ends."""
        return nullcontext()

    async def settle(self, done: Done) -> None:
        """Awaited before `done` is written, since a client may act on the reply at once."""
        return

    @abstractmethod
    def finish(self, done: Done) -> bytes: ...

    @abstractmethod
    def keep_alive(self) -> bytes: ...

    @abstractmethod
    def failure(self, error: CallwrightError) -> bytes:
        """The end of a stream that has already begun."""

    @abstractmethod
    def reply(self, done: Done) -> JsonObject:
        """The whole reply, once every event is written."""

    def as_sent(self, call: ToolCall) -> SentCall:
        """A call as the client gets it, for the inspector."""
        return SentCall(call.id, call.name, call.arguments)

    def finish_reason(self, done: Done) -> str:
        """Why the reply ended, in the dialect's own word."""
        return done.reason

    def streams_error(self, error: CallwrightError) -> bool:
        """Whether clients expect this error inside a stream, even before it has begun."""
        return False


ParsedRequest = tuple[Conversation, Callable[[Conversation], Writer]]


class Dialect(ABC):
    # These may stand in the URL, since agents can be given a query but no further fields.
    query_fields = ("truncation",)

    async def reader(self, body: JsonObject) -> Callable[[JsonObject], ParsedRequest]:
        """Fetch whatever `body` refers to. What is returned reads it, and may run in a thread."""
        return self.read

    @abstractmethod
    def read(self, body: JsonObject) -> ParsedRequest: ...

    @abstractmethod
    def error(self, error: CallwrightError) -> JsonObject: ...

    def token_count(self, tokens: int) -> JsonObject:
        return {"object": "response.input_tokens", "input_tokens": tokens}

    def routes(self) -> list[Route]:
        """Its routes besides the one that runs a turn."""
        return []
