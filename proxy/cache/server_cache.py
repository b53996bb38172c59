"""What is done around a turn so that nobody waits for a token that the server has read before."""

import logging
from collections.abc import Awaitable, Callable
from contextlib import nullcontext
from dataclasses import dataclass, replace

from proxy.backends.base import ReportProgress, timing
from proxy.backends.server import Server
from proxy.backends.slots import Slots, slots_of
from proxy.cache.checkpoints import SHORTEST_PREFIX, Reading, find_user_messages
from proxy.cache.keys import digest
from proxy.cache.ledger import SharedLedger
from proxy.cache.replay import Replayed, Replayer
from proxy.cache.restarts import RestartWatcher
from proxy.cache.slot_cache import Prefill, SlotCache
from proxy.cache.warming import Presence, Warmer
from proxy.cache.warmup import NextTurnWarmup
from proxy.errors import CallwrightError
from proxy.events import Done
from proxy.models.registry import Registry, Target
from proxy.observe.trace import Trace
from proxy.store.base import Store
from proxy.turn.job import Result

log = logging.getLogger("callwright")

RunTurn = Callable[[], Awaitable[Result]]


@dataclass(frozen=True)
class _OnSlots:
    """What a model on llama-server has beyond warming."""

    cache: SlotCache
    watcher: RestartWatcher


class ServerCaches:
    def __init__(self, registry: Registry, replayer: Replayer, shared_store: Store | None) -> None:
        """`shared_store` is None unless other workers or replicas may use the same backends."""
        self._registry = registry
        self._replayer = replayer
        self._store = shared_store
        self._warmers: dict[Server, Warmer] = {}
        self._models: dict[tuple[Server, str], _OnSlots] = {}

    async def close(self) -> None:
        for model in self._models.values():
            await model.watcher.close()
        for warmer in self._warmers.values():
            await warmer.close()

    async def answer(
        self, turn: Replayed, trace: Trace, run: RunTurn, report: ReportProgress | None = None
    ) -> Result:
        warmer = self._warmer(turn.target)
        model, reading = await self._on_slots(turn)
        cache = model.cache if model else None
        async with warmer.giving_way(turn, trace) if warmer else nullcontext():
            result = await _answer(cache, reading, trace, run, report)
        if cache:
            cache.note_speed(result.done.timings)
        if warmer and _warms(turn.target):
            if model and reading:
                model.watcher.remember(turn.conversation.model, reading)
            if len(result.replies) == 1 and not result.replies[0].message.calls:
                reply = result.replies[0]
                warmer.add(NextTurnWarmup(self._replayer, turn, reply, trace, cache, reading))
        return result

    def _warmer(self, target: Target) -> Warmer | None:
        """A backend has one from the first turn of a model that is to be warmed."""
        server, backend = target.server, target.settings.backend
        if server not in self._warmers and _warms(target):
            presence = Presence(self._store, backend) if self._store and backend else None
            self._warmers[server] = Warmer(server, presence)
        return self._warmers.get(server)

    async def _on_slots(self, turn: Replayed) -> tuple[_OnSlots | None, Reading | None]:
        """A short prompt has nothing to gain, but it may be the one that has loaded the model."""
        target = turn.target
        slots = slots_of(target.backend)
        if slots is None:
            return None, None
        model = self._models.get((target.server, target.model)) or self._add_model(target)
        is_short = len(turn.prompt.text) < SHORTEST_PREFIX
        if is_short and not model.watcher.has_heads:
            return model, None
        try:
            if await model.cache.check_process(slots):
                await model.watcher.read_again(target, slots)
            process = model.cache.process
            if process and process.slots and not is_short:
                return model, await _reading(turn, slots, self._replayer.may_store(turn))
        except CallwrightError as error:
            log.debug("the backend's slots could not be looked at: %s", error.code)
        except Exception:
            log.exception("looking at the backend's slots failed")
        return model, None

    def _add_model(self, target: Target) -> _OnSlots:
        key = "ledger:1:" + digest(target.settings.backend or "", target.model)
        cache = SlotCache(target.model, SharedLedger(self._store, key))
        watcher = RestartWatcher(
            self._registry, cache, lambda warmup: self._warmers[target.server].add(warmup)
        )
        model = self._models[target.server, target.model] = _OnSlots(cache, watcher)
        return model


async def _answer(
    cache: SlotCache | None,
    reading: Reading | None,
    trace: Trace,
    run: RunTurn,
    report: ReportProgress | None,
) -> Result:
    if cache:
        await cache.wait_in_line()
    if not (cache and reading and cache.is_in_use):
        return await run()
    async with cache.prefilled(reading, trace, report) as prefill:
        result = await run()
        if prefill is None:
            return result
        cache.finish(reading, prefill, result.done.usage, result.replies[-1].raw or "")
    done = _with_prefill(result.done, prefill)
    trace.usage = done.usage
    return replace(result, done=done)


async def _reading(turn: Replayed, slots: Slots, may_share: bool) -> Reading:
    target, conversation, outline = turn.target, turn.conversation, turn.outline
    builder = target.profile.builder_for(conversation)
    opening = outline.replies[0].before if outline.replies else outline.end
    return Reading(
        target,
        slots,
        turn.prompt,
        target.options(conversation),
        digest(opening.said, outline.system, outline.tools),
        await find_user_messages(builder, conversation, turn.prompt),
        has_replies=bool(outline.replies),
        is_unbroken=bool(outline.replies) and (not turn.broken or turn.broken.cause == "template"),
        may_save=conversation.storable,
        may_share=may_share,
    )


def _with_prefill(done: Done, prefill: Prefill) -> Done:
    """What was read for the prefixes was waited for, so it does not count as cached."""
    if not prefill.reached:
        return done
    usage = replace(done.usage, cached=max(done.usage.cached - prefill.tokens, 0))
    timings = dict(done.timings)
    if timings:
        tokens = round(timings.get("prompt_n", 0)) + prefill.tokens
        seconds = timings.get("prompt_ms", 0) / 1000 + prefill.seconds
        timings |= {"cache_n": usage.cached, **timing("prompt", tokens, seconds)}
    reading_seconds = done.reading_seconds + prefill.seconds
    return replace(done, usage=usage, timings=timings, reading_seconds=reading_seconds)


def _warms(target: Target) -> bool:
    if target.settings.warm_cache is None:
        return target.profile.abilities.personal
    return target.settings.warm_cache
