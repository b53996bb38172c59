"""What one conversation may hold, and what the requests in one process may hold between them."""

from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from proxy.conversation import Conversation
from proxy.errors import BusyError, RequestError
from proxy.schema.walk import expanded_size
from proxy.settings import Settings

_MAX_STOPS = 64
_MAX_STOP_CHARS = 1024
# Large requests may fill only a share of the bytes, so that ordinary ones are always served.
_LARGE_BYTES = 1 << 20
_LARGE_SHARE = 0.75


def check_counts(body: dict[str, Any], settings: Settings) -> None:
    """Before any work is done for each message or tool."""
    for key in ("messages", "input"):
        if isinstance(items := body.get(key), list):
            _at_most(len(items), settings.max_messages, "messages", "max_messages")
    if isinstance(tools := body.get("tools"), list):
        _at_most(len(tools), settings.max_tools, "tools", "max_tools")


def check(conversation: Conversation, settings: Settings) -> None:
    _at_most(len(conversation.messages), settings.max_messages, "messages", "max_messages")
    _at_most(len(conversation.tools), settings.max_tools, "tools", "max_tools")
    _at_most(conversation.choices, settings.max_choices, "choices", "max_choices")
    _check_schemas(conversation, settings)
    _check_stops(conversation.stop)
    _check_tool_names(conversation)


def weight(conversation: Conversation) -> int:
    """About the bytes that it would take to send, wherever its history came from."""
    size = 0
    for message in conversation.messages:
        size += len(message.reasoning)
        size += sum(len(text) for text in message.texts)
        size += sum(len(item.data) for item in message.media)
        size += sum(len(call.arguments) for call in message.calls)
    return size


def _check_schemas(conversation: Conversation, settings: Settings) -> None:
    schemas = [conversation.response_schema, *(tool.parameters for tool in conversation.tools)]
    try:
        nodes = sum(map(expanded_size, schemas))
    except RecursionError as error:
        raise RequestError("a schema's references are nested too deeply") from error
    _at_most(nodes, settings.max_schema_nodes, "schemas once expanded", "max_schema_nodes")


def _check_stops(stops: tuple[str, ...]) -> None:
    if len(stops) > _MAX_STOPS or any(len(stop) > _MAX_STOP_CHARS for stop in stops):
        raise RequestError(f"at most {_MAX_STOPS} stop strings of {_MAX_STOP_CHARS} characters")


def _check_tool_names(conversation: Conversation) -> None:
    names = Counter(tool.name for tool in conversation.tools)
    for name, count in names.items():
        if count > 1:
            raise RequestError(f"two tools have the name {name!r}")
    for name in conversation.only_tools or ():
        if name not in names:
            raise RequestError(f"tool_choice names {name!r}, which is not among the tools")
    if conversation.tool_choice == "required" and not conversation.callable_tools:
        raise RequestError("tool_choice demands a call, but no tool is offered")


def _at_most(count: int, limit: int, what: str, setting: str) -> None:
    if count > limit:
        raise RequestError(f"the request has more {what} than {setting} ({limit})")


def _bytes_in_flight(settings: Settings) -> int:
    """The default grows with `max_body_bytes`, or one large request would shut all others out."""
    if "max_bytes_in_flight" in settings.model_fields_set:
        return settings.max_bytes_in_flight
    return max(settings.max_bytes_in_flight, settings.max_body_bytes * 3 // 2)


class Capacity:
    def __init__(self, settings: Settings) -> None:
        self._max_turns = settings.max_turns
        self._max_bytes = _bytes_in_flight(settings)
        self._turns = 0
        self._bytes = 0

    def take_turn(self) -> None:
        if self._turns >= self._max_turns:
            raise BusyError(f"max_turns ({self._max_turns}) turns are running. Try again")
        self._turns += 1

    def resize(self, held: int, wanted: int) -> None:
        """A request that is alone gets what it wants, since trying again could not help it."""
        others = self._bytes - held
        room = self._max_bytes * _LARGE_SHARE if wanted > _LARGE_BYTES else self._max_bytes
        if others > 0 and others + wanted > room:
            raise BusyError(
                f"other requests fill max_bytes_in_flight ({self._max_bytes}). Try again"
            )
        self._bytes = others + wanted

    @contextmanager
    def claim(self) -> Iterator["Claim"]:
        claim = Claim(self)
        try:
            yield claim
        finally:
            self._turns -= claim.turns
            self._bytes -= claim.bytes


class Claim:
    """One request's share. It grows as the request arrives, so a promise of bytes holds nothing."""

    def __init__(self, capacity: Capacity) -> None:
        self._capacity = capacity
        self.turns = 0
        self.bytes = 0

    def hold(self, size: int) -> None:
        """At least `size` bytes in all."""
        if size > self.bytes:
            self._capacity.resize(self.bytes, size)
            self.bytes = size

    def take_turn(self) -> None:
        self._capacity.take_turn()
        self.turns += 1
