"""Turns for the commands that use the pipeline without serving it."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

from proxy.conversation import Conversation, Message
from proxy.errors import NotReadyError
from proxy.events import Done, Received, TurnEvent
from proxy.models.registry import Registry, Target
from proxy.observe.trace import Trace
from proxy.pipeline import Pipeline


async def find_target(registry: Registry, name: str = "") -> Target:
    """Waits while the embedded engine loads. A server that is not ready is an error."""
    while True:
        try:
            return await registry.resolve(name)
        except NotReadyError:
            if registry.link:
                raise
            await asyncio.sleep(0.2)


@dataclass
class InProcessTurn:
    """One turn, and the assistant's message as far as it has come."""

    pipeline: Pipeline
    conversation: Conversation
    trace: Trace = field(default_factory=Trace)
    done: Done | None = None
    _received: Received = field(default_factory=Received)

    @property
    def message(self) -> Message:
        return self._received.message()

    async def run(self, watch: Callable[[TurnEvent], None] = lambda _: None) -> "InProcessTurn":
        async def emit(events: Iterable[TurnEvent]) -> None:
            for event in events:
                if isinstance(event, Done):
                    self.done = event
                self._received.add(event)
                watch(event)

        job = await self.pipeline.prepare(self.conversation, self.trace)
        await self.pipeline.run(job, self.trace, emit)
        return self
