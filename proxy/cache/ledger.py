"""What llama-server holds of one model's recent prompts, as far as our own requests tell.

The ledger has checksums and no text, and workers share it through the store. It errs on one side.
To believe in a checkpoint that is gone only forgoes a gain. To overlook one does harm, since a
request for a shorter prefix makes the server forget all that follows it.
"""

import json
import secrets
import time
import zlib
from array import array
from bisect import bisect_left, insort
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from proxy.backends.slots import LATE_CHECKPOINT, SlotRead
from proxy.prompt.builder import Prompt
from proxy.store.base import Store, StoreError

BLOCK = 32  # characters: how exactly it is known where two prompts part
TAIL = 16  # characters that the last four tokens of a prefix are taken to have
NEAR = 64  # characters: to read so many again is not worth a checkpoint

_DIGITS = 4  # of a block's checksum
# In place of a conversation's name.
_RESTORED = "restored"
_HIDDEN = "hidden"
_MOST_PROMPTS = 32
_MOST_BLOCKS = 1 << 17  # of all prompts together
# llama-server's rules. It counts tokens and we count characters, so the shares have a margin.
_SHARE_THAT_PICKS_A_SLOT = 0.1  # of the new prompt
_SHARE_THAT_OVERWRITES = 0.6  # of the held one; with less than half it puts a copy aside
_SHARE_THAT_FETCHES = 0.2  # of one that was put aside; it wants a quarter
_MOST_CHECKPOINTS = 31  # then it keeps the first, and those that lie far apart
_FAR_APART = 8192  # tokens


class Prefix(NamedTuple):
    """The start of a text."""

    size: int
    checksum: int


_NOTHING = Prefix(0, 0)


class Checkpoint(NamedTuple):
    size: int
    checksum: int
    tokens: int
    is_placed: bool  # a request for the prefix of `size + TAIL` characters made it


class PrefixChecksums:
    """Of one prompt, so that it can be compared with those in the ledger."""

    def __init__(self, prompt: Prompt, media_marker: str) -> None:
        self.text = text = _with_media_told_apart(prompt, media_marker)
        self._running = [0]
        for end in range(BLOCK, len(text) + 1, BLOCK):
            self._running.append(_crc(text[end - BLOCK : end], self._running[-1]))
        self.blocks = array("H", [crc & 0xFFFF for crc in self._running[1:]]).tobytes().hex()

    def prefix(self, size: int, then: str = "") -> Prefix:
        whole = size // BLOCK
        rest = self.text[whole * BLOCK : size] + then
        return Prefix(size + len(then), _crc(rest, self._running[whole]))

    def begins_with(self, start: Prefix | Checkpoint) -> bool:
        return start.size <= len(self.text) and self.prefix(start.size).checksum == start.checksum

    def shared_blocks(self, blocks: str) -> int:
        def differs(at: int) -> bool:
            return blocks[at : at + _DIGITS] != self.blocks[at : at + _DIGITS]

        return bisect_left(range(0, min(len(blocks), len(self.blocks)), _DIGITS), True, key=differs)


@dataclass
class HeldPrompt:
    """The last text that the server read for one conversation."""

    salt: str
    opening: str  # a digest of the messages before the first reply, which names the conversation
    head: Prefix  # the tools and the system prompt: all before the user's first word
    end: Prefix  # with what the model wrote
    blocks: str  # without that
    checkpoints: list[Checkpoint] = field(default_factory=list)
    is_gone: bool = False  # it only tells where prompts part
    is_running: bool = False
    is_private: bool = False  # checksums let a guess at a text be tested, so these stay here
    id: str = field(default_factory=lambda: secrets.token_hex(4))

    @property
    def prompt_size(self) -> int:
        return len(self.blocks) // _DIGITS * BLOCK

    @property
    def last_placed_tokens(self) -> int:
        return max((each.tokens for each in self.checkpoints if each.is_placed), default=0)

    def is_another(self, opening: str) -> bool:
        """Whether it is of another conversation."""
        return self.opening not in (opening, _RESTORED)

    def shared_size(self, sums: PrefixChecksums) -> int:
        if sums.begins_with(self.end):
            return self.end.size
        size = sums.shared_blocks(self.blocks) * BLOCK
        known: list[Prefix | Checkpoint] = [self.head, *self.checkpoints]
        near = [start for start in known if size < start.size < size + BLOCK]
        return max((start.size for start in near if sums.begins_with(start)), default=size)

    def cut(self, end: Prefix) -> "HeldPrompt":
        """A copy, as it was when the server had read up to `end`."""
        blocks = self.blocks[: end.size // BLOCK * _DIGITS]
        kept = [checkpoint for checkpoint in self.checkpoints if checkpoint.size <= end.size]
        return replace(self, end=end, blocks=blocks, checkpoints=kept, is_running=False)

    def end_at_last_checkpoint(self) -> None:
        self.end = Prefix(*self.checkpoints[-1][:2]) if self.checkpoints else _NOTHING
        self.blocks = self.cut(self.end).blocks

    def note_read(
        self, sums: PrefixChecksums, size: int, read: SlotRead, batch: int, *, is_placed: bool
    ) -> None:
        """The server has read `size` characters, with an early checkpoint `batch` tokens before."""
        tokens, cached = read.tokens, read.cached
        # With a sliding window, it reads a checkpoint's last token again.
        self.checkpoints = [old for old in self.checkpoints if old.tokens <= cached + 1]
        early = max(tokens - batch, cached)
        if 0 < early < tokens - LATE_CHECKPOINT:
            last = self.checkpoints[-1] if self.checkpoints else Checkpoint(0, 0, 0, False)
            at = last.size + (size - last.size) * (early - last.tokens) // (tokens - last.tokens)
            self.add(Checkpoint(*sums.prefix(min(at, size)), early, False))
        late = sums.prefix(max(size - TAIL, 0))
        self.add(Checkpoint(*late, tokens - LATE_CHECKPOINT, is_placed))

    def add(self, new: Checkpoint) -> None:
        if any(old.tokens == new.tokens for old in self.checkpoints):
            return
        if len(self.checkpoints) >= _MOST_CHECKPOINTS:
            first, *later = self.checkpoints
            self.checkpoints = [first]
            for old in later:
                if old.tokens > self.checkpoints[-1].tokens + _FAR_APART:
                    self.checkpoints.append(old)
        insort(self.checkpoints, new, key=lambda each: each.tokens)


@dataclass(frozen=True)
class Resumption:
    """What the server can use of one text that it holds, for a new prompt."""

    held: HeldPrompt | None = None
    shared: int = 0
    size: int = 0  # where it goes on reading
    checkpoints: tuple[Checkpoint, ...] = ()  # those that it keeps

    @classmethod
    def of(cls, held: HeldPrompt, sums: PrefixChecksums, *, anywhere: bool) -> "Resumption":
        shared = held.shared_size(sums)
        kept = tuple(checkpoint for checkpoint in held.checkpoints if checkpoint.size <= shared)
        if anywhere or shared == held.end.size:
            return cls(held, shared, shared, kept)
        return cls(held, shared, kept[-1].size if kept else 0, kept)

    @property
    def spare_checkpoints(self) -> int:
        return _MOST_CHECKPOINTS - len(self.checkpoints)


@dataclass
class Ledger:
    process: str = ""  # the server's, for this model; empty while there is none
    began: float = 0.0  # when it was first seen, by the wall clock
    is_complete: bool = False  # the process holds nothing but what stands here
    prompts: list[HeldPrompt] = field(default_factory=list)  # the latest is the last
    fingerprint: str = ""  # of the weights that made the files
    is_fingerprint_checked: bool = False  # for this process
    files: dict[str, HeldPrompt] = field(default_factory=dict)  # the last used is the last

    def begin(self, process: str, *, is_unused: bool) -> None:
        self.process, self.is_complete, self.is_fingerprint_checked = process, is_unused, False
        self.began = time.time()
        for held in self.prompts:
            held.is_gone = True

    def resumption(self, sums: PrefixChecksums, *, anywhere: bool) -> Resumption:
        found = [Resumption.of(held, sums, anywhere=anywhere) for held in self._held()]
        usable = [each for each in found[:-1] if _keeps(each, _SHARE_THAT_FETCHES)] + found[-1:]
        return max(reversed(usable), key=lambda each: each.shared, default=Resumption())

    def overwrites(self, resumption: Resumption, sums: PrefixChecksums) -> bool:
        """Whether the server is sure to take that text's slot, and to keep no copy of it."""
        least = len(sums.text) * _SHARE_THAT_PICKS_A_SLOT
        alike = [held for held in self._held() if held.shared_size(sums) > least]
        if alike != [resumption.held] or alike[0].is_running:
            return False
        return _keeps(resumption, _SHARE_THAT_OVERWRITES)

    def holds(self, opening: str) -> bool:
        return any(held.opening in (opening, _HIDDEN) for held in self._held())

    def partings(self, sums: PrefixChecksums, salt: str) -> list[tuple[int, HeldPrompt]]:
        """How much of the prompt each earlier one has, unless this one only continues it."""
        found = [(held.shared_size(sums), held) for held in self.prompts if held.salt == salt]
        return [
            (size, held)
            for size, held in found
            if 0 < size <= max(held.head.size, held.prompt_size - 1)
        ]

    def enter(self, new: HeldPrompt, resumption: Resumption, sums: PrefixChecksums) -> None:
        """The server is about to read `new`."""
        if resumption.held and self.overwrites(resumption, sums):
            resumption.held.is_gone = True
        new.checkpoints = list(resumption.checkpoints)
        name = new.salt, new.opening
        self.prompts = [held for held in self.prompts if (held.salt, held.opening) != name]
        self.prompts.append(new)
        while len(self.prompts) > 1 and self._is_too_large():
            self.is_complete &= self.prompts.pop(0).is_gone

    def hold_restored(self, head: HeldPrompt) -> None:
        others = [held for held in self.prompts if held.opening != _RESTORED]
        self.prompts = [*others, replace(head.cut(head.end), opening=_RESTORED, is_gone=False)]

    def update(self, changed: HeldPrompt) -> None:
        for at, held in enumerate(self.prompts):
            if held.id == changed.id:
                changed.is_gone = held.is_gone
                self.prompts[at] = changed

    def _held(self) -> list[HeldPrompt]:
        return [held for held in self.prompts if not held.is_gone]

    def _is_too_large(self) -> bool:
        blocks = sum(len(held.blocks) for held in self.prompts) // _DIGITS
        return len(self.prompts) > _MOST_PROMPTS or blocks > _MOST_BLOCKS


class SharedLedger:
    """With no store, or while it is down, a process has a ledger of its own.

    Of a private prompt, the store learns only that there is one.
    """

    def __init__(self, store: Store | None, key: str) -> None:
        self._store = store
        self._key = key
        self._ledger = Ledger()
        self._stored = b""

    @asynccontextmanager
    async def opened(self) -> AsyncIterator[Ledger]:
        """Of two workers that change it at once the later wins, so keep it open only briefly."""
        if self._store:
            with suppress(StoreError, ValueError, KeyError, TypeError):
                (data,) = await self._store.get([self._key])
                if data and data != self._stored:
                    self._ledger, self._stored = _decode(data, self._ledger), data
        yield self._ledger
        if self._store and (changed := _encode(self._ledger)) != self._stored:
            with suppress(StoreError):
                await self._store.put({self._key: changed})
                self._stored = changed


def _encode(ledger: Ledger) -> bytes:
    def shown(held: HeldPrompt) -> HeldPrompt:
        if not held.is_private:
            return held
        return HeldPrompt("", _HIDDEN, _NOTHING, _NOTHING, "", is_gone=held.is_gone, id=held.id)

    prompts = [shown(held) for held in ledger.prompts]
    return json.dumps(replace(ledger, prompts=prompts), default=vars).encode()


def _decode(data: bytes, own: Ledger) -> Ledger:
    private = {held.id: held for held in own.prompts if held.is_private}

    def held(record: dict[str, Any]) -> HeldPrompt:
        if known := private.get(record["id"]):
            return replace(known, is_gone=record["is_gone"])
        record["head"], record["end"] = Prefix(*record["head"]), Prefix(*record["end"])
        record["checkpoints"] = [Checkpoint(*each) for each in record["checkpoints"]]
        return HeldPrompt(**record)

    record = json.loads(data)
    prompts = [held(each) for each in record["prompts"]]
    files = {name: held(each) for name, each in record["files"].items()}
    return Ledger(**record | {"prompts": prompts, "files": files})


def _keeps(resumption: Resumption, share: float) -> bool:
    return resumption.held is not None and resumption.shared >= resumption.held.end.size * share


def _crc(text: str, running: int = 0) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"), running)


def _with_media_told_apart(prompt: Prompt, marker: str) -> str:
    """One marker stands for every picture, so each gives way to a checksum of the same length."""
    if not prompt.media:
        return prompt.text
    first, *later = prompt.text.split(marker, len(prompt.media))
    stand_ins = [f"{_crc(media.data):0{len(marker)}x}" for media in prompt.media]
    return first + "".join(map(str.__add__, stand_ins, later))
