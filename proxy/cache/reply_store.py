"""Replies and checksums of prompts in the store.

Nothing here fails: a store that is down is an empty one, and an entry of another version is a miss.
"""

import asyncio
import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from proxy.conversation import Message, ToolCall
from proxy.store.base import Store, StoreError, TooLargeToStoreError

VERSION = 1

# Not orjson, which refuses half of a surrogate pair.
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


@dataclass(frozen=True)
class RawReply:
    """A reply in the model's own words."""

    ending: str  # the end of the prompt, which holds the opening of the model's turn
    text: str


@dataclass(frozen=True)
class StoredReply:
    """One reply."""

    message: Message  # what the client got
    raw_reply: RawReply | None  # None if the model's text is not fit to be shown again
    since: int = 0  # how many of the first replies its prompt had to do without
    edits: str = ""  # a digest of the reasoning that the client had changed in its prompt


@dataclass(frozen=True)
class PromptChecksums:
    """What the server holds after a turn. It has digests only, and no text."""

    system: str
    tools: str
    said: str
    size: int  # bytes
    checks: tuple[int, ...]  # of ever longer starts of the text


def encode_reply(entry: StoredReply) -> bytes:
    message, raw_reply = entry.message, entry.raw_reply
    record = {
        "text": message.text,
        "reasoning": message.reasoning,
        "calls": [(call.id, call.name, call.arguments) for call in message.calls],
        "wording": (raw_reply.ending, raw_reply.text) if raw_reply else None,
        "since": entry.since,
        "edits": entry.edits,
    }
    return _encode(record)


def decode_reply(data: bytes | None) -> StoredReply | None:
    try:
        record = _decode(data)
        parts = (record["text"],) if record["text"] else ()
        calls = tuple(ToolCall(*call) for call in record["calls"])
        message = Message("assistant", parts, reasoning=record["reasoning"], calls=calls)
        raw_reply = RawReply(*record["wording"]) if record["wording"] else None
        return StoredReply(message, raw_reply, record["since"], record.get("edits", ""))
    except (ValueError, KeyError, TypeError):
        return None


def encode_checksums(checksums: PromptChecksums) -> bytes:
    return _encode(vars(checksums))


def decode_checksums(data: bytes | None) -> PromptChecksums | None:
    try:
        record = _decode(data)
        digests = record["system"], record["tools"], record["said"]
        return PromptChecksums(*digests, record["size"], tuple(record["checks"]))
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


_RETRY_SECONDS = 0.25
_MOST_UNSENT_BYTES = 4 << 20

Keys = Sequence[str]  # of one entry, the surest first


@dataclass(frozen=True)
class FoundReplies:
    entries: tuple[StoredReply | None, ...]  # for each past reply
    since: int = 0  # how many of the first replies are never to be replayed
    checksums: PromptChecksums | None = None


class ReplyStore:
    """A prompt made during an outage has the client's spelling, and the server has read that.

    To go back to the raw text afterwards would cost a second fresh read. So each entry says which
    replies its prompt did without, and the entries of the outage are written once it is over.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsent: dict[str, bytes] = {}
        self._sending: asyncio.Task[None] | None = None

    async def recall(self, replies: Sequence[Keys], checksum_keys: Keys) -> FoundReplies:
        try:
            values = await self._get([*(keys[0] for keys in replies), *checksum_keys])
            found, all_checksums = values[: len(replies)], values[len(replies) :]
            missing = [at for at, keys in enumerate(replies) if not found[at] and len(keys) > 1]
            second_tries = await self._get([replies[at][1] for at in missing])
        except StoreError:
            return FoundReplies((None,) * len(replies), since=len(replies))
        for at, value in zip(missing, second_tries, strict=True):
            found[at] = value
        entries = [decode_reply(value) for value in found]
        since = max((entry.since for entry in entries if entry), default=0)
        checksums = decode_checksums(next(filter(None, all_checksums), None))
        return FoundReplies(tuple(entries), since, checksums)

    async def remember(
        self,
        replies: Sequence[tuple[Keys, StoredReply]],
        all_checksums: Sequence[tuple[Keys, PromptChecksums]],
    ) -> None:
        wanted = [key for keys, _ in replies for key in keys]
        try:
            held = dict(zip(wanted, await self._get(wanted), strict=True))
        except StoreError:
            held = {key: self._unsent.get(key) for key in wanted}
        values: dict[str, bytes] = {}
        for keys, entry in replies:
            data = encode_reply(entry)
            for key in keys:
                values[key] = _settled(values.get(key) or held[key], entry, data)
        for keys, checksums in all_checksums:
            values |= dict.fromkeys(keys, encode_checksums(checksums))
        await self._put(values)

    async def close(self) -> None:
        if self._sending:
            self._sending.cancel()

    async def _get(self, keys: Sequence[str]) -> list[bytes | None]:
        if not keys:
            return []
        values = await self._store.get(keys)
        if not self._unsent:
            return values
        return [self._unsent.get(key, value) for key, value in zip(keys, values, strict=True)]

    async def _put(self, values: Mapping[str, bytes]) -> None:
        try:
            await self._store.put(values)
        except TooLargeToStoreError:
            pass
        except StoreError:
            self._keep_for_later(values)

    def _keep_for_later(self, values: Mapping[str, bytes]) -> None:
        self._unsent |= values
        size = sum(map(len, self._unsent.values()))
        while size > _MOST_UNSENT_BYTES:
            size -= len(self._unsent.pop(next(iter(self._unsent))))
        if self._sending is None or self._sending.done():
            self._sending = asyncio.create_task(self._send_later())

    async def _send_later(self) -> None:
        while self._unsent:
            await asyncio.sleep(_RETRY_SECONDS)
            batch = dict(self._unsent)
            try:
                await self._store.put(batch)
            except TooLargeToStoreError:
                pass
            except StoreError:
                continue
            self._unsent = {
                key: value for key, value in self._unsent.items() if batch.get(key) != value
            }


def _settled(held: bytes | None, entry: StoredReply, data: bytes) -> bytes:
    """What a key is to hold, when two conversations may have come to it word for word."""
    if held == AMBIGUOUS:
        return AMBIGUOUS
    earlier = decode_reply(held)
    if held is None or earlier is None:
        return data
    if earlier.message.reasoning != entry.message.reasoning:
        return AMBIGUOUS
    # Only the spelling can differ, so the reply whose text the server holds now may have the key.
    is_same = (earlier.raw_reply, earlier.edits) == (entry.raw_reply, entry.edits)
    return held if is_same and earlier.since >= entry.since else data
