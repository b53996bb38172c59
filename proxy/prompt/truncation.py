"""Leaves out a conversation's oldest messages when the context is full, if the client allows it.

Ollama's apps count on that: they send the whole chat for ever. System messages, the latest user
message and the last exchange always stay, and a call never loses its results.

The places to cut are counted from the conversation's start, a quarter of the context apart.
So the next turns are cut at the same place, and the server's cache holds for them.
"""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

from proxy.backends.base import estimate_tokens
from proxy.conversation import Conversation, FoundTools, Message
from proxy.errors import ContextOverflowError
from proxy.events import Done, Emit, TurnEvent
from proxy.observe.trace import Trace
from proxy.turn.job import J, Job, Prepare, Run

_CUTS_IN_A_CONTEXT = 4
_REPLIES_IN_A_CONTEXT = 8  # the room that is kept for a reply with no smaller limit
_HOPELESS = 2  # what is estimated at this many contexts is not even tried
_TOKENS_FOR_A_HEADER = 4


async def run_truncated(job: J, trace: Trace, emit: Emit, prepare: Prepare[J], run: Run[J]) -> None:
    """Run the turn on as much of the conversation as fits."""
    context = _context(job)
    if context is None:
        await run(job, trace, emit)
        return
    whole = job.conversation
    reply = _Reply(emit)
    for kept in _shorter(whole.messages, context):
        if await _leaves_room(job, context):
            try:
                await run(job, trace, reply.emit)
                return
            except ContextOverflowError:  # the size was only an estimate
                if reply.has_begun:
                    raise
        left_out = len(whole.messages) - len(kept)
        trace.note("request", f"the context is full, so {left_out} old messages are left out")
        reply.outgrown_context = context
        job = await prepare(_keeping(whole, kept), trace)
    await run(job, trace, reply.emit)


@dataclass
class _Reply:
    """Passes events on, and says in the last one whether the conversation was cut."""

    send: Emit
    has_begun: bool = False
    outgrown_context: int = 0

    async def emit(self, events: Iterable[TurnEvent]) -> None:
        batch = list(events)
        if batch:
            self.has_begun = True
            if isinstance(batch[-1], Done):
                batch[-1] = replace(batch[-1], outgrown_context=self.outgrown_context)
        await self.send(batch)


def _keeping(whole: Conversation, kept: tuple[Message, ...]) -> Conversation:
    """A tool that was found in a message that goes is listed with the others instead."""
    unseen = _found_tools(whole.messages) - _found_tools(kept)
    tools = (replace(tool, deferred=False) if tool.name in unseen else tool for tool in whole.tools)
    return replace(whole, messages=kept, tools=tuple(tools), notes=())


def _found_tools(messages: Sequence[Message]) -> set[str]:
    parts = (part for message in messages for part in message.parts)
    return {name for part in parts if isinstance(part, FoundTools) for name in part.names}


def _context(job: Job) -> int | None:
    asked = job.conversation.options.get("options", {}).get("num_ctx")
    if asked and job.target.backend.ollama_api:
        return int(asked)
    return job.target.profile.info.context


async def _leaves_room(job: Job, context: int) -> bool:
    reply = min(job.conversation.max_tokens or context, context // _REPLIES_IN_A_CONTEXT)
    prompt, target = job.prompt, job.target
    tokens = estimate_tokens(prompt.text, prompt.media)
    if tokens * _HOPELESS > context:  # close enough to be worth a question
        tokens = await target.backend.count(target.completion(prompt.text, prompt.media)) or tokens
    return tokens + reply <= context


def _shorter(messages: Sequence[Message], context: int) -> Iterator[tuple[Message, ...]]:
    """Ever shorter versions, down to the least that still makes sense."""
    users = [at for at, message in enumerate(messages) if message.role == "user"]
    if not users:
        return
    latest = users[-1]
    steps = [at for at in range(latest, len(messages)) if messages[at].role == "assistant"]
    for cut in _spaced(messages, [*users[1:], *steps[1:]], context):
        yield tuple(
            message
            for at, message in enumerate(messages)
            if at >= cut or at == latest or message.role in ("system", "developer")
        )


def _spaced(messages: Sequence[Message], cuts: list[int], context: int) -> Iterator[int]:
    before = [0]  # the tokens before each message
    for message in messages:
        before.append(before[-1] + _size(message))
    spacing = max(context // _CUTS_IN_A_CONTEXT, 1)
    passed = 0
    for cut in cuts[:-1]:
        if before[cut] // spacing > passed:
            passed = before[cut] // spacing
            if before[-1] - before[cut] < context * _HOPELESS:
                yield cut
    yield from cuts[-1:]


def _size(message: Message) -> int:
    """Without reasoning, which templates leave out of earlier turns."""
    text = message.text + "".join(call.arguments for call in message.calls)
    return estimate_tokens(text, message.media) + _TOKENS_FOR_A_HEADER
