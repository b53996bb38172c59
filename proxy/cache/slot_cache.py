"""Gets a prompt into one of llama-server's slots by way of the prefixes that are worth keeping.

A request for a prefix leaves a checkpoint at its end, and the next request goes on from there, so
the server reads no token twice. Whatever fails here, the turn's own request still follows.
"""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Mapping
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass

from proxy.backends.base import ReportProgress, Usage
from proxy.backends.slots import (
    LATE_CHECKPOINT,
    USUAL_EARLY_CHECKPOINT,
    ModelProcess,
    SlotRead,
    Slots,
)
from proxy.cache.checkpoints import PrefixPlan, PrefixPlanner, Reading
from proxy.cache.head_files import SHORTEST_HEAD, HeadFiles, is_saved
from proxy.cache.keys import digest
from proxy.cache.ledger import (
    TAIL,
    Checkpoint,
    HeldPrompt,
    PrefixChecksums,
    Resumption,
    SharedLedger,
)
from proxy.errors import BackendError, CallwrightError, RefusedError
from proxy.models.registry import Target
from proxy.observe.log_once import log_once
from proxy.observe.trace import Trace
from proxy.prompt.builder import Prompt

log = logging.getLogger("callwright")

_LONGEST_PROMPT = 4 << 20  # characters
_RECHECK_SECONDS = 0.25
_HANDOVER_SECONDS = 0.1  # in which a turn's own request reaches the server
_MOST_MISSES = 2
_CHARACTERS_IN_A_TOKEN = 3
_TIMED_TOKENS = 64  # fewer say little of the server's speed
_SLOW_SPEED = 100.0  # tokens a second
_OWN_STATE = ("lora", "id_slot")  # a file knows nothing of these options


@dataclass
class Prefill:
    """What has been read of a prompt ahead of its own request."""

    sums: PrefixChecksums
    held: HeldPrompt
    report: ReportProgress | None = None  # to a client that waits for it
    tokens: int = 0  # that the server had to read for it
    seconds: float = 0.0
    reached: int = 0  # tokens of the prompt


class SlotCache:
    """For one model on one server."""

    def __init__(self, model: str, ledger: SharedLedger) -> None:
        self.process: ModelProcess | None = None
        self.process_began = 0.0  # when any worker first saw it, by the wall clock
        self._model = model
        self._ledger = ledger
        self._files = HeadFiles(model, ledger)
        self._has_files = False
        self._last_process: ModelProcess | None = None  # also while there is none
        self._checked = float("-inf")
        self._makes_checkpoints: bool | None = None
        self._early_checkpoint = USUAL_EARLY_CHECKPOINT
        self._chat_route_helps = True
        self._speed = _SLOW_SPEED
        self._misses = 0  # turns in a row whose prefixes were in vain
        self._keeps_prefixes = False  # as the process has shown
        self._checking = asyncio.Lock()
        self._alone = asyncio.Lock()  # held while no other turn may come between two requests

    @property
    def has_checkpoints(self) -> bool:
        """Until the server has shown it, the first prefix is the test."""
        return self._makes_checkpoints is not False

    @property
    def is_in_use(self) -> bool:
        if not (self.process and self.process.slots) or self._misses >= _MOST_MISSES:
            return False
        return self.has_checkpoints or self._has_files

    @property
    def has_one_slot(self) -> bool:
        return self.process is not None and self.process.slots == 1

    def seconds_to_read(self, characters: int) -> float:
        return characters / _CHARACTERS_IN_A_TOKEN / self._speed

    async def check_process(self, slots: Slots) -> bool:
        """Before a turn. Says whether the server has started anew, and lost what it had read."""
        self._learn(slots)
        if time.monotonic() - self._checked < _RECHECK_SECONDS:
            return False
        if self.process and not self.process.slots:  # it only imitates llama-server
            return False
        process = await slots.process(self._model)
        if process is None:
            await self.note_process(slots, None)
            await slots.load(self._model)
            process = await slots.process(self._model)
        return await self.note_process(slots, process)

    async def note_process(self, slots: Slots, process: ModelProcess | None) -> bool:
        """Says whether it is a new one that has read nothing but what we sent."""
        async with self._checking:
            is_new = process != self.process and await self._change_to(slots, process)
            self._checked = time.monotonic() if process else float("-inf")
            return is_new

    async def _change_to(self, slots: Slots, process: ModelProcess | None) -> bool:
        is_unused = await self._look_at(slots, process) if process and process.slots else False
        name = digest(repr(process)) if process else ""
        async with self._ledger.opened() as ledger:
            if ledger.process != name:
                ledger.begin(name, is_unused=is_unused)
            self.process, self.process_began, self._misses = process, ledger.began, 0
            self._keeps_prefixes = False
            return ledger.is_complete

    async def _look_at(self, slots: Slots, process: ModelProcess) -> bool:
        """Says whether it holds nothing."""
        self._has_files = await slots.has_files(self._model)
        is_unused = await slots.is_unused(self._model)
        last, self._last_process = self._last_process, process
        if last and last.path != process.path:
            self._makes_checkpoints, self._chat_route_helps = None, True
        if is_unused is None:  # then we know it only of one that we saw start
            return last not in (None, process)
        return is_unused

    def _learn(self, slots: Slots) -> None:
        self._makes_checkpoints = slots.makes_checkpoints.pop(self._model, self._makes_checkpoints)
        self._early_checkpoint = slots.early_checkpoint.pop(self._model, self._early_checkpoint)

    async def wait_in_line(self) -> None:
        if self._alone.locked():
            async with self._alone:
                pass

    @asynccontextmanager
    async def prefilled(
        self, reading: Reading, trace: Trace, report: ReportProgress | None = None
    ) -> AsyncIterator[Prefill | None]:
        """Around the request for the whole prompt, after which the caller is to `finish`."""
        text = reading.prompt.text
        if len(text) > _LONGEST_PROMPT or reading.options.get("cache_prompt") is False:
            yield None
            return
        sums = PrefixChecksums(reading.prompt, reading.target.profile.abilities.media_marker)
        head, end = sums.prefix(reading.users.head), sums.prefix(len(text))
        held = HeldPrompt(reading.salt, reading.opening, head, end, sums.blocks)
        held.is_running, held.is_private = True, not reading.may_share
        prefill = Prefill(sums, held, report)
        try:
            await self._prefill(reading, prefill, trace)
            yield prefill
        finally:
            held.is_running = False
            async with self._ledger.opened() as ledger:
                ledger.update(held)

    def finish(self, reading: Reading, prefill: Prefill, usage: Usage, written: str) -> None:
        """The server has read the whole prompt, and the model has `written` that."""
        self._learn(reading.slots)
        size, held = len(prefill.sums.text), prefill.held
        read = SlotRead(usage.prompt, usage.cached)
        held.note_read(prefill.sums, size, read, self._early_checkpoint, is_placed=False)
        held.end = prefill.sums.prefix(size, then=written)
        if not prefill.reached:
            return
        # With `--no-cache-prompt` no prefix is ever kept. Among other turns, one may get lost.
        self._keeps_prefixes |= usage.cached >= prefill.reached // 2
        self._misses = 0 if self._keeps_prefixes else self._misses + 1

    def note_speed(self, timings: Mapping[str, float]) -> None:
        if timings.get("prompt_n", 0) >= _TIMED_TOKENS:
            self._speed = timings.get("prompt_per_second") or self._speed

    async def read_ahead(self, reading: Reading) -> None:
        """For warming, which sends no request of its own."""
        async with self.prefilled(reading, Trace()) as prefill:
            if prefill:
                await self._read(reading, prefill, len(reading.prompt.text))

    async def resumption(self, target: Target, prompt: Prompt) -> Resumption:
        sums = PrefixChecksums(prompt, target.profile.abilities.media_marker)
        async with self._ledger.opened() as ledger:
            return ledger.resumption(sums, anywhere=not self.has_checkpoints)

    async def is_saved(self, reading: Reading) -> bool:
        """Whether a file has the prompt, so that a turn will restore it."""
        sums, size = PrefixChecksums(reading.prompt, ""), len(reading.prompt.text)
        async with self._ledger.opened() as ledger:
            saved = is_saved(ledger, sums, reading.salt, size, anywhere=not self.has_checkpoints)
        return saved and self._has_files

    async def _prefill(self, reading: Reading, prefill: Prefill, trace: Trace) -> None:
        sums = prefill.sums
        try:
            if self._uses_files(reading):
                await self._restore(reading, sums, trace)
            may_save = reading.may_save and self._uses_files(reading)
            async with self._ledger.opened() as ledger:
                planner = PrefixPlanner(reading, sums, ledger, anywhere=not self.has_checkpoints)
                plan = planner.plan(may_save=may_save)
                ledger.enter(prefill.held, planner.resumption, sums)
            if plan.sizes and await _fits(reading):
                await self._follow(plan, reading, prefill, trace)
        except asyncio.CancelledError:  # the client has left, and its next try needs the prefixes
            prefill.held.end_at_last_checkpoint()
            raise
        except CallwrightError as error:
            self._misses += not reading.prompt.media  # the turn finds out which it cannot read
            log_once("a prefix of a prompt could not be read ahead: %s", error.code)
        except Exception:
            self._misses += 1
            log.exception("reading a prefix failed")

    def _uses_files(self, reading: Reading) -> bool:
        if any(option in reading.options for option in _OWN_STATE):
            return False
        return self._has_files and reading.may_load and reading.users.head >= SHORTEST_HEAD

    async def _restore(self, reading: Reading, sums: PrefixChecksums, trace: Trace) -> None:
        anywhere = not self.has_checkpoints
        async with self._ledger.opened() as ledger:
            planner = PrefixPlanner(reading, sums, ledger, anywhere=anywhere)
            if planner.may_be_held:
                return
            resumed = planner.resumption.size
            file = self._files.choose(ledger, sums, reading.salt, resumed, anywhere=anywhere)
        if file:
            began = time.monotonic()
            async with self._alone:
                tokens = await self._files.restore(reading.slots, file)
            if tokens:
                text = f"the server got {tokens} tokens of the prompt's head back from a file"
                trace.note("cache_restored", text, time.monotonic() - began)

    async def _follow(
        self, plan: PrefixPlan, reading: Reading, prefill: Prefill, trace: Trace
    ) -> None:
        ends = [*plan.sizes[1:], len(reading.prompt.text)]
        # With one slot, another turn would overwrite each prefix before the next had come.
        has_one_slot = self.has_one_slot
        async with self._keeping_the_slot() if has_one_slot else nullcontext():
            for size, end in zip(plan.sizes, ends, strict=True):
                if size == plan.head:
                    await self._checkpoint(reading, prefill, size, trace)
                    async with nullcontext() if has_one_slot else self._alone:
                        await self._save(reading, prefill, size, trace)
                elif self.has_checkpoints:
                    room = end if plan.begins_anew and size == plan.sizes[0] else 0
                    as_chat = plan.sizes == [reading.users.head] and not reading.has_replies
                    await self._checkpoint(reading, prefill, size, trace, room, as_chat=as_chat)

    @asynccontextmanager
    async def _keeping_the_slot(self) -> AsyncIterator[None]:
        await self._alone.acquire()
        try:
            yield
        finally:
            asyncio.get_running_loop().call_later(_HANDOVER_SECONDS, self._alone.release)

    async def _checkpoint(
        self,
        reading: Reading,
        prefill: Prefill,
        size: int,
        trace: Trace,
        room: int = 0,
        *,
        as_chat: bool = False,
    ) -> None:
        """`room` is how far the server may read, if the checkpoint is to be the slot's first."""
        began, read_before = time.monotonic(), prefill.tokens
        is_made = as_chat and await self._read_as_chat(reading, prefill)
        if not (is_made or await self._read_past(reading, prefill, size, room)):
            await self._read(reading, prefill, size)
        if self.has_checkpoints:
            at, read = prefill.held.last_placed_tokens, prefill.tokens - read_before
            text = f"a checkpoint was made at token {at}, and {read} were read for it"
            trace.note("checkpointed", text, time.monotonic() - began)

    async def _read(self, reading: Reading, prefill: Prefill, size: int) -> SlotRead:
        request = reading.request(size)
        read = await self._send(reading, prefill, reading.slots.read(request, None, prefill.report))
        prefill.held.note_read(prefill.sums, size, read, self._early_checkpoint, is_placed=True)
        return read

    async def _read_as_chat(self, reading: Reading, prefill: Prefill) -> bool:
        """The chat route reads a first prompt whole, and makes a checkpoint after the head.

        A request for the head alone would leave the slot's first checkpoint a batch earlier. And
        if another turn came in between, the server would drop so short a text, not put it aside.
        """
        head, end, held = reading.users.head, len(reading.prompt.text), prefill.held
        request, slots = reading.request(end), reading.slots
        if request.media or not self._chat_route_helps:
            return False
        if not (messages := await slots.as_chat(request, head)):
            return False
        try:
            chat = slots.read_chat(request, messages, head, prefill.report)
            read = await self._send(reading, prefill, chat)
        except (BackendError, RefusedError):
            self._chat_route_helps = False
            return False
        self._chat_route_helps = bool(read.pauses or read.cached)  # older servers make none
        held.note_read(prefill.sums, end, read, self._early_checkpoint, is_placed=False)
        for tokens in read.pauses:
            held.add(Checkpoint(*prefill.sums.prefix(head - TAIL), tokens, True))
        return True

    async def _read_past(self, reading: Reading, prefill: Prefill, size: int, end: int) -> bool:
        """Makes the checkpoint at `size` the slot's first, which alone outlasts a long session.

        A request's early checkpoint comes first, so this one ends that much later, before `end`.
        """
        request = reading.request(end)
        if request.media or min(size, end - size) < self._early_checkpoint:
            return False
        wanted = len(await reading.slots.tokens(reading.request(size))) - LATE_CHECKPOINT
        tokens = await reading.slots.tokens(request)
        count = wanted + self._early_checkpoint
        if wanted < self._early_checkpoint or count >= len(tokens):
            return False
        sent = reading.slots.read(request, tokens[:count], prefill.report)
        read = await self._send(reading, prefill, sent)
        if wanted in read.pauses:  # or else the server has another size of batch, now known
            prefill.held.add(Checkpoint(*prefill.sums.prefix(size - TAIL), wanted, True))
            at = size + (end - size) * (count - wanted) // (len(tokens) - wanted)
            prefill.held.add(Checkpoint(*prefill.sums.prefix(at), count - LATE_CHECKPOINT, False))
        return True

    async def _send(
        self, reading: Reading, prefill: Prefill, sent: Awaitable[SlotRead]
    ) -> SlotRead:
        began = time.monotonic()
        read = await sent
        self._learn(reading.slots)
        prefill.tokens += read.tokens - read.cached
        prefill.seconds += time.monotonic() - began
        prefill.reached = read.tokens
        return read

    async def _save(self, reading: Reading, prefill: Prefill, size: int, trace: Trace) -> None:
        began = time.monotonic()
        await self._files.know_weights(reading.slots)
        read = await self._read(reading, prefill, size)  # again, as others may have run since
        head = prefill.held.cut(prefill.sums.prefix(size))
        await self._files.save(reading.slots, read.slot, read.tokens, head, prefill.sums)
        text = f"the prompt's first {read.tokens} tokens were saved to a file of the server"
        trace.note("cache_saved", text, time.monotonic() - began)


async def _fits(reading: Reading) -> bool:
    """The server refuses a prompt that is too long at once, but would first read its prefixes."""
    request = reading.request(len(reading.prompt.text))
    context = request.info.context
    if not context or len(request.prompt.encode()) < context:
        return True
    return (await reading.target.backend.count(request) or 0) < context
