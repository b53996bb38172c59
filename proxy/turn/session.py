"""The requests of one turn. They share one token budget, one usage count and one set of limits."""

import os.path
from collections.abc import AsyncGenerator, Mapping
from contextlib import aclosing
from dataclasses import replace
from typing import Any, Literal

from proxy.backends.base import Finish, Token, Usage, estimate_tokens
from proxy.conversation import Conversation
from proxy.errors import BackendError, ContextOverflowError, NotFoundError, NotReadyError
from proxy.registry import Target
from proxy.settings import Settings
from proxy.trace import Step, Trace
from proxy.turn.loops import TextLoop

_RETRY_TEMPERATURE = 0.7


class Session:
    def __init__(
        self, target: Target, conversation: Conversation, settings: Settings, trace: Trace
    ) -> None:
        self.target = target
        self.trace = trace
        self.reason: Literal["stop", "length"] = "stop"  # how the latest request ended
        self._conversation = conversation
        self._settings = settings
        self._chars = 0

    async def generate(
        self,
        purpose: str,
        prompt: str,
        schema: Mapping[str, Any] | None = None,
        *,
        retry: int = 0,
    ) -> AsyncGenerator[str, None]:
        """The text of one completion. A `retry` samples anew, to come out differently."""
        trace, limit = self.trace, self._conversation.max_tokens
        self.reason = "length"
        if limit is not None and trace.usage.completion >= limit:
            return
        request = replace(
            self.target.completion(prompt),
            max_tokens=limit and limit - trace.usage.completion,
            options=self._options(retry),
            schema=schema,
        )
        shared = trace.prompt
        if not prompt.startswith(shared):
            shared = os.path.commonprefix([shared, prompt])
        step = Step(purpose, len(shared), prompt[len(shared) :], schema is not None)
        trace.steps.append(step)
        guarded = self._settings.loop_guard and limit is None
        loop = TextLoop(self._settings.loop_seconds) if guarded else None
        usage, received, started = Usage(), 0, trace.elapsed()
        self.reason = "stop"
        self.target.server.active += 1
        try:
            async with aclosing(self.target.backend.complete(request)) as pieces:
                async for piece in pieces:
                    if isinstance(piece, Token):
                        if trace.first_token is None:
                            trace.first_token = trace.elapsed()
                        step.output.add(piece.text)
                        received += 1
                        yield piece.text
                        if cause := self._overrun(piece.text, loop):
                            trace.note("stopped", f"stopped the model: {cause}")
                            self.reason = "length"
                            return
                    elif isinstance(piece, Finish):
                        self.reason = piece.reason
                    else:
                        usage = piece
                        self._note_prompt(usage)
        except ContextOverflowError:
            if not self._chars:
                raise
            self.reason = "length"  # the turn's own output filled the context
        except (BackendError, NotFoundError, NotReadyError):
            self.target.server.doubt()
            raise
        finally:
            self.target.server.active -= 1
            step.seconds = trace.elapsed() - started
            # A request that we ended early reports nothing, but servers send a token at a time.
            written = usage.completion or received
            trace.usage = replace(trace.usage, completion=trace.usage.completion + written)

    def _overrun(self, text: str, loop: TextLoop | None) -> str | None:
        self._chars += len(text)
        if self._chars > self._settings.max_output_chars:
            return "its output passed max_output_chars"
        return "it repeated itself without end" if loop and loop.feed(text) else None

    def _note_prompt(self, usage: Usage) -> None:
        """The prompt counts once: clients take it for the size of their conversation."""
        known = self.trace.usage
        if usage.prompt and (not known.prompt or len(self.trace.steps) == 1):
            self.trace.usage = Usage(
                usage.prompt, known.completion, min(usage.cached, usage.prompt)
            )

    def _options(self, retry: int) -> dict[str, Any]:
        options = {**self.target.profile.sampling, **self._conversation.options}
        if retry:
            options["temperature"] = max(options.get("temperature", 0), _RETRY_TEMPERATURE)
            if "seed" in options:
                options["seed"] += retry
        return options

    async def usage(self) -> Usage:
        if not self.trace.usage.prompt:
            counted = await count_tokens(self.target, self.trace.prompt)
            self.trace.usage = replace(self.trace.usage, prompt=counted)
        return self.trace.usage


async def count_tokens(target: Target, prompt: str) -> int:
    return await target.backend.count(target.completion(prompt)) or estimate_tokens(prompt)
