"""A conversation by its meaning, which gives each reply a key.

A reply's key is a digest of the reply and of everything before it. So it finds the reply however
the client has respelled it, and never from another conversation, whatever the call ids.
"""

import hashlib
import json
from collections import defaultdict, deque
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context
from itertools import groupby

from proxy.conversation import Conversation, FoundTools, Media, Message

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)
_INSTRUCTING = ("system", "developer")


def digest(*texts: str) -> str:
    state = hashlib.sha256()
    for text in texts:
        data = text.encode(errors="surrogatepass")
        state.update(b"%d:" % len(data))
        state.update(data)
    return state.hexdigest()[:32]


@dataclass(frozen=True)
class Place:
    """A point in a conversation."""

    said: str  # a digest of all that was said up to here
    ids: str = ""  # and of the call ids, if there were any

    def after(self, reply: Message) -> "Place":
        ids = self.ids
        if reply.calls:
            ids = digest(ids, *(call.id for call in reply.calls))
        return Place(digest(self.said, meaning(reply)), ids)


@dataclass(frozen=True)
class PastReply:
    message: Message  # as the client sent it, in one piece
    span: range  # its place among the conversation's messages
    before: Place
    after: Place
    finished: bool  # a final answer and a new user turn have ended its task


@dataclass(frozen=True)
class Outline:
    replies: tuple[PastReply, ...]
    end: Place
    system: str  # digests
    tools: str

    def keys(self, place: Place) -> tuple[str, ...]:
        """Where the reply that ends at `place` is kept, the surest key first.

        Our call ids cannot be guessed, so they name the conversation even if its tools change.
        The other key is for replies that have no ids yet, and clients that make up their own.
        """
        by_tools = "reply:" + digest(place.said, self.tools)
        if place.ids:
            return "reply:" + digest(place.said, "ids", place.ids), by_tools
        return (by_tools,)


def outline(conversation: Conversation, scope: str) -> Outline:
    """`scope` names the model and its template, since raw text is of use to no other."""
    messages = conversation.messages
    task_start = _task_start(messages)
    place = Place(scope)
    replies = []
    for span in _runs(messages):
        run = messages[span.start : span.stop]
        if run[0].role == "assistant":
            reply = _joined(run)
            before, place = place, place.after(reply)
            replies.append(PastReply(reply, span, before, place, span.start < task_start))
            continue
        said = [meaning(message) for message in run]
        if replies:
            said.append(str(answered_calls(replies[-1].message, run)))
        place = Place(digest(place.said, *said), place.ids)
    system = [message.text for message in _leading(messages)]
    # A deferred tool joins the list when it is found, and changes nothing before that place.
    tools = [tool.entry for tool in conversation.tools if not tool.deferred]
    return Outline(tuple(replies), place, digest(*system), digest(json.dumps(tools, default=str)))


def answered_calls(reply: Message, later: Sequence[Message]) -> list[int | None]:
    """For each later message, which call of `reply` it answers. Equal ids pair up in order."""
    waiting: defaultdict[str, deque[int]] = defaultdict(deque)
    for index, call in enumerate(reply.calls):
        waiting[call.id].append(index)
    answered: list[int | None] = []
    for message in later:
        is_answer = message.role == "tool" and waiting[message.call_id]
        answered.append(waiting[message.call_id].popleft() if is_answer else None)
    return answered


def meaning(message: Message) -> str:
    """A digest that ignores ids, reasoning, outer whitespace and the spelling of JSON."""
    name = "" if message.role == "assistant" else message.name
    said = [message.role, name, message.text.strip()]
    for part in message.parts:
        if isinstance(part, Media):
            said += ["media", part.data]
        elif isinstance(part, FoundTools):
            said += ["found", *part.names]
    for call in message.calls:
        said += ["call", call.name, _canonical(call.arguments)]
    return digest(*said)


def _number(text: str) -> dict[str, str]:
    """`2`, `2.0` and `0.2e1` are one number, and no digit of a long one is lost."""
    return {"\0number": str(_EXACT.create_decimal(text).normalize(_EXACT))}


_DECODER = json.JSONDecoder(parse_float=_number, parse_int=_number)
_ENCODER = json.JSONEncoder(sort_keys=True)


def _canonical(arguments: str) -> str:
    try:
        return _ENCODER.encode(_DECODER.decode(arguments.strip() or "{}"))
    except (ValueError, ArithmeticError, RecursionError):
        return arguments


def _runs(messages: Sequence[Message]) -> Iterator[range]:
    """The replies, and what lies between them. Some clients send a reply as several messages."""
    start = 0
    for _, run in groupby(messages, key=lambda message: message.role == "assistant"):
        end = start + len(list(run))
        yield range(start, end)
        start = end


def _joined(run: Sequence[Message]) -> Message:
    if len(run) == 1:
        return run[0]
    return Message(
        "assistant",
        tuple(part for message in run for part in message.parts),
        reasoning="".join(message.reasoning for message in run),
        calls=tuple(call for message in run for call in message.calls),
    )


def _task_start(messages: Sequence[Message]) -> int:
    """The latest user message that follows a final answer.

    Agents also put user messages between a task's steps, for reminders and for pictures. The
    model is still at work then, so it keeps its reasoning.
    """
    start = 0
    answered = False
    for index, message in enumerate(messages):
        if message.role == "assistant":
            answered = not message.calls
        elif message.role == "user" and answered:
            start, answered = index, False
    return start


def _leading(messages: Sequence[Message]) -> Iterator[Message]:
    for message in messages:
        if message.role not in _INSTRUCTING:
            return
        yield message
