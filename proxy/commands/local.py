"""Turns for the commands that use the pipeline without serving it."""

import asyncio
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from parsers import CallStart, Fragment, Reasoning, Text
from proxy.conversation import Conversation, Message, ToolCall
from proxy.errors import NotReadyError
from proxy.registry import Registry, Target
from proxy.settings import Settings
from proxy.turn.events import Done, TurnEvent
from proxy.turn.rendering import render
from proxy.turn.trace import Trace
from proxy.turn.turn import Turn


async def find_target(registry: Registry) -> Target:
    """Waits while the embedded engine loads. A server that is not ready is an error."""
    while True:
        try:
            return await registry.resolve("")
        except NotReadyError:
            if registry.link:
                raise
            await asyncio.sleep(0.2)


@dataclass
class Exchange:
    """One turn, and the assistant's message as far as it has come."""

    target: Target
    conversation: Conversation
    settings: Settings
    trace: Trace = field(default_factory=Trace)
    message: Message = field(default_factory=lambda: Message("assistant"))
    done: Done | None = None

    async def run(self, watch: Callable[[TurnEvent], None] = lambda _: None) -> "Exchange":
        async def emit(events: Iterable[TurnEvent]) -> None:
            for event in events:
                self._add(event)
                watch(event)

        prompt = await render(self.target, self.conversation)
        await Turn(self.target, self.conversation, prompt, self.settings, self.trace, emit).run()
        return self

    def _add(self, event: TurnEvent) -> None:
        message = self.message
        if isinstance(event, Text):
            message = replace(message, parts=(message.text + event.text,))
        elif isinstance(event, Reasoning):
            message = replace(message, reasoning=message.reasoning + event.text)
        elif isinstance(event, CallStart):
            message = replace(message, calls=(*message.calls, ToolCall(event.id, event.name, "")))
        elif isinstance(event, Fragment):  # whole, since these turns do not stream arguments
            last = replace(message.calls[-1], arguments=event.text)
            message = replace(message, calls=(*message.calls[:-1], last))
        elif isinstance(event, Done):
            self.done = event
        self.message = message
