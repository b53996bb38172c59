"""The prompt for a turn, made without holding up the event loop.

A short conversation takes less time to render than to hand to a thread, so it is tried on the spot,
for a moment. Any other render has a thread. Python runs one thread at a time, so many long renders
side by side would crowd out short ones, and the event loop too. A render therefore runs freely only
for its first milliseconds. After that it joins a line, of which only the first runs: the one that
has used the least time, roughly, and among equals the one that came first.
"""

import asyncio
import math
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, TypeVar

from proxy.conversation import Conversation
from proxy.errors import RenderAbandonedError, RequestError
from proxy.models.registry import Target
from proxy.prompt.builder import Prompt
from proxy.prompt.pacing import supervised
from proxy.schema.validation import SchemaError, require_usable

T = TypeVar("T")

_FEW = 16  # messages, or tools
_FREE_SECONDS = 0.01
_PAUSE_SECONDS = 5  # at most, since the first in line may need a lock that a paused render holds
_RANK_FACTOR = 4  # a render falls back in the line whenever its time has grown by this factor
# A paused render keeps its thread, so a small pool would be a second line. Threads start on demand.
_THREADS = ThreadPoolExecutor(1024, "render")


@dataclass(eq=False)
class _RenderJob:
    arrived: float = field(default_factory=time.monotonic)
    abandoned: bool = False


class _RenderQueue:
    def __init__(self) -> None:
        self._changed = threading.Condition()
        self._ranks: dict[_RenderJob, int] = {}
        self._first: _RenderJob | None = None

    @property
    def is_empty(self) -> bool:
        return self._first is None

    def wait(self, render: _RenderJob, rank: int) -> None:
        """Until `render` is the first, or nobody wants it any more."""
        with self._changed:
            if self._ranks.get(render) != rank:
                self._ranks[render] = rank
                self._reorder()
            self._changed.wait_for(
                lambda: render is self._first or render.abandoned, _PAUSE_SECONDS
            )

    def leave(self, render: _RenderJob) -> None:
        with self._changed:
            if self._ranks.pop(render, None) is not None:
                self._reorder()

    def _reorder(self) -> None:
        ranks = self._ranks
        self._first = min(ranks, key=lambda render: (ranks[render], render.arrived), default=None)
        self._changed.notify_all()


_QUEUE = _RenderQueue()


async def off_loop(work: Callable[[], T]) -> T:
    """Run work that calls `checkpoint` as it goes. If the caller is cancelled, it ends too."""
    render = _RenderJob()

    def run() -> T:
        started = time.thread_time()

        def supervise() -> None:
            used = time.thread_time() - started
            if used > _FREE_SECONDS:
                _QUEUE.wait(render, int(math.log(used / _FREE_SECONDS, _RANK_FACTOR)))
            if render.abandoned:
                raise RenderAbandonedError

        try:
            with supervised(supervise):
                return work()
        finally:
            _QUEUE.leave(render)

    try:
        return await asyncio.get_running_loop().run_in_executor(_THREADS, run)
    except asyncio.CancelledError:
        render.abandoned = True
        _QUEUE.leave(render)
        raise


async def render(target: Target, conversation: Conversation, *, generate: bool = True) -> Prompt:
    enforced = _enforced_schemas(conversation)

    def work() -> Prompt:
        _check_schemas(enforced)
        builder = target.profile.builder_for(conversation)
        return builder.build(conversation, add_generation_prompt=generate)

    is_short = max(len(conversation.messages), len(conversation.tools)) <= _FEW
    # A schema's check cannot be ended, and a paused render may hold a lock that this one needs.
    if is_short and not enforced and _QUEUE.is_empty:
        with suppress(RenderAbandonedError), supervised(_give_up):
            return work()
    return await off_loop(work)


def _give_up() -> None:
    raise RenderAbandonedError


def _enforced_schemas(conversation: Conversation) -> dict[str, Any]:
    """By the words that name each one's owner in an error."""
    schemas = {f"strict tool {t.name!r}": t.parameters for t in conversation.tools if t.strict}
    if conversation.response_schema is not None:
        schemas["the response format"] = conversation.response_schema
    return schemas


def _check_schemas(schemas: dict[str, Any]) -> None:
    """A guarantee that cannot be checked is refused before the model is asked."""
    for owner, schema in schemas.items():
        try:
            require_usable(schema)
        except SchemaError as error:
            raise RequestError(f"the schema of {owner} cannot be enforced: {error}") from error
