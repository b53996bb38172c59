"""A conversation by its meaning, which gives each reply a key.

A reply's key is a digest of the reply and of everything before it. So it finds the reply however
the client has respelled it, and never from another conversation, whatever the call ids.
Keys outlive a release in a shared store, so what goes into them, and its spelling, has to stay.
"""

import hashlib
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from decimal import MAX_EMAX, MAX_PREC, MIN_EMIN, Context
from itertools import groupby
from typing import Any

from proxy.conversation import OUR_CALL_ID, Conversation, FoundTools, Media, Message, join_messages
from proxy.prompt.pacing import safepoint

Schemas = Mapping[str, Any]  # of each tool's arguments, by its name

_EXACT = Context(prec=MAX_PREC, Emax=MAX_EMAX, Emin=MIN_EMIN)


def digest(*texts: str) -> str:
    joined = "".join([f"{len(text)}:{text}" for text in texts])
    return hashlib.sha256(joined.encode(errors="surrogatepass")).hexdigest()[:32]


def meaning(message: Message, schemas: Schemas) -> str:
    """A digest that ignores ids, reasoning, outer whitespace and the spelling of arguments."""
    safepoint()
    name = "" if message.role == "assistant" else message.name
    said = [message.role, name, message.text.strip()]
    for part in message.parts:
        if isinstance(part, Media):
            said += ["media", part.data]
        elif isinstance(part, FoundTools):
            said += ["found", *part.names]
    for call in message.calls:
        said += ["call", call.name, _canonical(call.arguments, schemas.get(call.name))]
    return digest(*said)


def _number(text: str) -> dict[str, str]:
    """`2`, `2.0` and `0.2e1` are one number, and no digit of a long one is lost."""
    return {"\0number": str(_EXACT.create_decimal(text).normalize(_EXACT))}


_DECODER = json.JSONDecoder(parse_float=_number, parse_int=_number)
_SORTING_ENCODER = json.JSONEncoder(sort_keys=True)


def _canonical(arguments: str, schema: Any) -> str:
    try:
        value = _DECODER.decode(arguments.strip() or "{}")
        return _SORTING_ENCODER.encode(_without_defaults(value, schema))
    except (ValueError, ArithmeticError, RecursionError):
        return arguments


def _without_defaults(value: Any, schema: Any) -> Any:
    """Some clients, such as Claude Code, send a call back with the defaults filled in."""
    if not isinstance(schema, dict):
        return value
    if isinstance(value, list):
        return [_without_defaults(item, schema.get("items")) for item in value]
    properties = schema.get("properties")
    if not (isinstance(value, dict) and isinstance(properties, dict)):
        return value
    return {
        key: _without_defaults(item, properties.get(key))
        for key, item in value.items()
        if not _is_default(item, properties.get(key))
    }


def _is_default(value: Any, schema: Any) -> bool:
    if not (isinstance(schema, dict) and "default" in schema):
        return False
    return bool(value == _DECODER.decode(json.dumps(schema["default"])))


_ENCODER = json.JSONEncoder(default=str)


@dataclass(frozen=True)
class HistoryKey:
    """A point in a conversation."""

    said: str  # a digest of all that was said up to here
    ids: str = ""  # and of the call ids, if there were any
    has_our_ids: bool = False  # the client keeps the ids that callwright gave

    def after(self, reply: Message, schemas: Schemas) -> "HistoryKey":
        ids = self.ids
        if reply.calls:
            ids = digest(ids, *(call.id for call in reply.calls))
        has_our_ids = self.has_our_ids or any(OUR_CALL_ID.fullmatch(c.id) for c in reply.calls)
        return HistoryKey(digest(self.said, meaning(reply, schemas)), ids, has_our_ids)


@dataclass(frozen=True)
class PastReply:
    message: Message  # as the client sent it, in one piece
    span: range  # its place among the conversation's messages
    before: HistoryKey
    after: HistoryKey
    finished: bool  # a final answer and a new user turn have ended its task


@dataclass(frozen=True)
class Outline:
    replies: tuple[PastReply, ...]
    end: HistoryKey
    schemas: Schemas
    # Digests of what the model is shown beside the conversation's turns.
    system: str
    tools: str
    variables: str

    def after(self, reply: Message) -> HistoryKey:
        return self.end.after(reply, self.schemas)

    def keys(self, place: HistoryKey) -> tuple[str, ...]:
        """Where the reply that ends at `place` is kept, the surest key first.

        Our call ids cannot be guessed, so they name the conversation even if its tools change.
        The other key is for replies that have no ids yet, and clients that make up their own. It
        covers all that the model was shown, since the reasoning may quote any of that.
        """
        by_text = "reply:" + digest(place.said, self.system, self.tools, self.variables)
        if place.ids:
            return "reply:" + digest(place.said, "ids", place.ids), by_text
        return (by_text,)

    def keys_to_read(self, place: HistoryKey) -> tuple[str, ...]:
        """A reply that our ids do not find is not in this store. One like it is somebody else's."""
        keys = self.keys(place)
        return keys[:1] if place.has_our_ids else keys


def outline(conversation: Conversation, scope: str) -> Outline:
    """`scope` names the model and its template, since raw text is of use to no other."""
    messages = conversation.messages
    task_start = _task_start(messages)
    schemas = {tool.name: tool.parameters for tool in conversation.tools}
    place = HistoryKey(scope)
    replies = []
    for span in _runs(messages):
        run = messages[span.start : span.stop]
        if run[0].role == "assistant":
            reply = join_messages(run)
            before, place = place, place.after(reply, schemas)
            replies.append(PastReply(reply, span, before, place, span.start < task_start))
            continue
        said = [meaning(message, schemas) for message in run]
        if replies:
            said.append(str(answered_calls(replies[-1].message, run)))
        place = replace(place, said=digest(place.said, *said))
    system = [message.text for message in _leading(messages)]
    # A deferred tool joins the list when it is found, and changes nothing before that place.
    tools = [tool.entry for tool in conversation.tools if not tool.deferred]
    return Outline(
        tuple(replies),
        place,
        schemas,
        system=_digest_of([system, conversation.response_schema]),
        tools=_digest_of(tools),
        variables=_digest_of(_texts_among(conversation.template_kwargs)),
    )


def _digest_of(value: object) -> str:
    return digest(_ENCODER.encode(value))


def _texts_among(variables: Mapping[str, object]) -> dict[str, object]:
    """A switch such as `enable_thinking` tells the model nothing that is anybody's own."""
    return {name: value for name, value in variables.items() if not isinstance(value, bool)}


def answered_calls(reply: Message, later: Sequence[Message]) -> list[int | None]:
    """For each later message, the index of the call of `reply` that it answers."""
    indexes = {call.id: index for index, call in enumerate(reply.calls)}
    return [None if message.stray else indexes.get(message.call_id) for message in later]


def _runs(messages: Sequence[Message]) -> Iterator[range]:
    """The replies, and what lies between them. Some clients send a reply as several messages."""
    start = 0
    for _, run in groupby(messages, key=lambda message: message.role == "assistant"):
        end = start + len(list(run))
        yield range(start, end)
        start = end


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
        if not message.is_instruction:
            return
        yield message
