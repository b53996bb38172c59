"""What is kept in the store, and its spelling there. An entry of another version is a miss."""

import json
from dataclasses import dataclass
from typing import Any

from proxy.conversation import Message, ToolCall

VERSION = 1

# Not orjson, which refuses half of a surrogate pair.
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True)
class Wording:
    """A reply in the model's own words."""

    ending: str  # the end of the prompt, which holds the opening of the model's turn
    raw: str


@dataclass(frozen=True)
class Entry:
    """One reply."""

    message: Message  # what the client got
    wording: Wording | None  # None if the model's text is not fit to be shown again
    since: int = 0  # how many of the first replies its prompt had to do without


@dataclass(frozen=True)
class Trail:
    """What the server holds after a turn. It has digests only, and no text."""

    system: str
    tools: str
    said: str
    size: int  # bytes
    checks: tuple[int, ...]  # of ever longer starts of the text


def encode_entry(entry: Entry) -> bytes:
    message, wording = entry.message, entry.wording
    record = {
        "text": message.text,
        "reasoning": message.reasoning,
        "calls": [(call.id, call.name, call.arguments) for call in message.calls],
        "wording": (wording.ending, wording.raw) if wording else None,
        "since": entry.since,
    }
    return _encode(record)


def decode_entry(data: bytes | None) -> Entry | None:
    try:
        record = _decode(data)
        parts = (record["text"],) if record["text"] else ()
        calls = tuple(ToolCall(*call) for call in record["calls"])
        message = Message("assistant", parts, reasoning=record["reasoning"], calls=calls)
        wording = Wording(*record["wording"]) if record["wording"] else None
        return Entry(message, wording, record["since"])
    except (ValueError, KeyError, TypeError):
        return None


def encode_trail(trail: Trail) -> bytes:
    return _encode(vars(trail))


def decode_trail(data: bytes | None) -> Trail | None:
    try:
        record = _decode(data)
        digests = record["system"], record["tools"], record["said"]
        return Trail(*digests, record["size"], tuple(record["checks"]))
    except (ValueError, KeyError, TypeError):
        return None


def _encode(record: dict[str, Any]) -> bytes:
    return _ENCODER.encode({"version": VERSION, **record}).encode(errors="surrogatepass")


def _decode(data: bytes | None) -> Any:
    if data is None:
        raise ValueError("there is no entry")
    record = json.loads(data)
    if record["version"] != VERSION:
        raise ValueError("the entry is of another version")
    return record


# Stands under a key that two different replies share. Neither may get the other's words.
AMBIGUOUS = _encode({"ambiguous": True})
