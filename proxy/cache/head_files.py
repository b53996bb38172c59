"""Keeps the heads of agents' prompts in llama-server's files, which outlast its process.

A head is the tools and the system prompt. Only one that several conversations share is saved, so
no file holds a word of a user or of the model. The server cannot delete a file, so each model has
a few fixed names.
"""

from dataclasses import dataclass

from proxy.backends.slots import Slots
from proxy.cache.keys import digest
from proxy.cache.ledger import NEAR, HeldPrompt, Ledger, PrefixChecksums, Resumption, SharedLedger
from proxy.errors import BackendError, RefusedError

SHORTEST_HEAD = 1000  # characters; to read a shorter one again is no wait

_FILES = ("0", "1", "2", "3")
_MOST_UNSAVED = 0.03  # of a head


@dataclass(frozen=True)
class FileToRestore:
    name: str
    head: HeldPrompt | None  # None if we only hope that an earlier callwright has saved it


class HeadFiles:
    def __init__(self, model: str, ledger: SharedLedger) -> None:
        self._model = model
        self._ledger = ledger
        self._hoped_for: set[str] = set()

    def choose(
        self, ledger: Ledger, sums: PrefixChecksums, salt: str, resumed: int, *, anywhere: bool
    ) -> FileToRestore | None:
        """The file that spares the server most, if it would resume at `resumed` without it."""
        name, best = _best_file(ledger, sums, salt, anywhere=anywhere)
        if best.size >= SHORTEST_HEAD // 2:
            ledger.files[name] = ledger.files.pop(name)
            return FileToRestore(name, best.held) if best.size > resumed + 4 * NEAR else None
        name, start = _usual_name(sums), digest(sums.text[:SHORTEST_HEAD])
        is_unknown = name not in ledger.files and start not in self._hoped_for
        may_try = ledger.is_complete and not salt and len(self._hoped_for) < 2 * len(_FILES)
        if not (is_unknown and may_try and resumed < SHORTEST_HEAD // 2):
            return None
        self._hoped_for.add(start)
        return FileToRestore(name, None)

    async def restore(self, slots: Slots, file: FileToRestore) -> int:
        """Gives the number of tokens that the server has got back."""
        fingerprint, slot = await self._check_weights(slots)
        try:
            tokens = await slots.restore(self._model, slot, _file_name(fingerprint, file.name))
        except RefusedError:  # there is no such file, or the server has other flags now
            tokens = 0
        async with self._ledger.opened() as ledger:
            if not tokens:
                ledger.files.pop(file.name, None)
            elif file.head and file.name in ledger.files:
                ledger.hold_restored(file.head)
        return tokens

    async def know_weights(self, slots: Slots) -> None:
        async with self._ledger.opened() as ledger:
            is_known = ledger.is_fingerprint_checked
        if not is_known:
            await self._check_weights(slots)

    async def _check_weights(self, slots: Slots) -> tuple[str, int]:
        """The files' fingerprint, and a free slot. The files of other weights are emptied."""
        fingerprint, slot = await slots.fingerprint(self._model)
        async with self._ledger.opened() as ledger:
            # Beside another request the scores may differ a little, so a process is asked once.
            if ledger.is_fingerprint_checked:
                return ledger.fingerprint, slot
            outdated = []
            if fingerprint != ledger.fingerprint:
                outdated = [_file_name(ledger.fingerprint, name) for name in ledger.files]
                ledger.files.clear()
            ledger.fingerprint, ledger.is_fingerprint_checked = fingerprint, True
        for file in outdated:
            await slots.save(self._model, slot, file)
        return fingerprint, slot

    async def save(
        self, slots: Slots, slot: int, tokens: int, head: HeldPrompt, sums: PrefixChecksums
    ) -> None:
        """`slot` has just read `head`, which has so many tokens."""
        async with self._ledger.opened() as ledger:
            name = _name_for(ledger, head, sums)
            ledger.files.pop(name, None)
            file = _file_name(ledger.fingerprint, name)
        if await slots.save(self._model, slot, file) != tokens:
            # Somebody else's request has taken the slot in between, and is not to stay on disk.
            await slots.save(self._model, (await slots.fingerprint(self._model))[1], file)
            raise BackendError("another request took the slot that was to be saved")
        async with self._ledger.opened() as ledger:
            ledger.files[name] = head


def is_saved(
    ledger: Ledger, sums: PrefixChecksums, salt: str, size: int, *, anywhere: bool
) -> bool:
    """Whether a file has nearly all of the prompt's first `size` characters."""
    _, best = _best_file(ledger, sums, salt, anywhere=anywhere)
    return size - best.size <= max(size * _MOST_UNSAVED, 2 * NEAR)


def _best_file(
    ledger: Ledger, sums: PrefixChecksums, salt: str, *, anywhere: bool
) -> tuple[str, Resumption]:
    found = [
        (name, Resumption.of(head, sums, anywhere=anywhere))
        for name, head in ledger.files.items()
        if head.salt == salt
    ]
    return max(found, key=lambda each: each[1].size, default=("", Resumption()))


def _usual_name(sums: PrefixChecksums) -> str:
    """Where a head is looked for when the ledger is lost, as after a reboot."""
    return _FILES[sums.prefix(SHORTEST_HEAD // 2).checksum % len(_FILES)]


def _name_for(ledger: Ledger, head: HeldPrompt, sums: PrefixChecksums) -> str:
    outgrown = [
        name
        for name, old in ledger.files.items()
        if old.salt == head.salt and sums.begins_with(old.end)
    ]
    free = [name for name in (_usual_name(sums), *_FILES) if name not in ledger.files]
    return [*outgrown, *free, *ledger.files][0]


def _file_name(fingerprint: str, name: str) -> str:
    return f"callwright-{digest(fingerprint)[:12]}-{name}.bin"
