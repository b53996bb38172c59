"""Replies and trails in the store. Nothing here fails: a store that is down is an empty one."""

import asyncio
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from proxy.cache.entries import (
    AMBIGUOUS,
    Entry,
    Trail,
    decode_entry,
    decode_trail,
    encode_entry,
    encode_trail,
)
from proxy.store.base import Store, StoreError, TooLargeToStoreError

_RETRY_SECONDS = 0.25
_MOST_UNSENT_BYTES = 4 << 20

Keys = Sequence[str]  # of one entry, the surest first


@dataclass(frozen=True)
class Recalled:
    entries: tuple[Entry | None, ...]  # for each past reply
    since: int = 0  # how many of the first replies are never to be replayed
    trail: Trail | None = None


class Memory:
    """A prompt made during an outage has the client's spelling, and the server has read that.

    To go back to the raw text afterwards would cost a second fresh read. So each entry says which
    replies its prompt did without, and the entries of the outage are written once it is over.
    """

    def __init__(self, store: Store) -> None:
        self._store = store
        self._unsent: dict[str, bytes] = {}
        self._sending: asyncio.Task[None] | None = None

    async def recall(self, replies: Sequence[Keys], trail_keys: Keys) -> Recalled:
        try:
            values = await self._get([*(keys[0] for keys in replies), *trail_keys])
            found, trails = values[: len(replies)], values[len(replies) :]
            missing = [at for at, keys in enumerate(replies) if not found[at] and len(keys) > 1]
            second_tries = await self._get([replies[at][1] for at in missing])
        except StoreError:
            return Recalled((None,) * len(replies), since=len(replies))
        for at, value in zip(missing, second_tries, strict=True):
            found[at] = value
        entries = [decode_entry(value) for value in found]
        since = max((entry.since for entry in entries if entry), default=0)
        usable = [entry if at >= since else None for at, entry in enumerate(entries)]
        return Recalled(tuple(usable), since, decode_trail(next(filter(None, trails), None)))

    async def remember(
        self, replies: Sequence[tuple[Keys, Entry]], trails: Sequence[tuple[Keys, Trail]]
    ) -> None:
        wanted = [key for keys, _ in replies for key in keys]
        try:
            held = dict(zip(wanted, await self._get(wanted), strict=True))
        except StoreError:
            held = {key: self._unsent.get(key) for key in wanted}
        values: dict[str, bytes] = {}
        for keys, entry in replies:
            data = encode_entry(entry)
            for key in keys:
                values[key] = _settled(values.get(key) or held[key], entry, data)
        for keys, trail in trails:
            values |= dict.fromkeys(keys, encode_trail(trail))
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


def _settled(held: bytes | None, entry: Entry, data: bytes) -> bytes:
    """What a key is to hold, when two conversations may have come to it word for word."""
    if held == AMBIGUOUS:
        return AMBIGUOUS
    earlier = decode_entry(held)
    if held is None or earlier is None:
        return data
    if earlier.message.reasoning != entry.message.reasoning:
        return AMBIGUOUS
    # Only the spelling can differ, so the reply whose text the server holds now may have the key.
    return held if earlier.wording == entry.wording and earlier.since >= entry.since else data
