"""Makes a conversation that has outgrown the context shorter, for a client that asks for that.

The task always stays: the system messages, the user's messages since the model's last final
answer, and the latest calls with their results. Of the rest, old results become notes first. Then
old calls go with their results, and only then earlier questions with their answers.

A cut costs the server's cache, so it frees about half of the room, and later requests must be cut
in the same way. Nothing is remembered for that. Each request plays its history through from the
start, and cuts wherever an earlier request would have.
"""

import math
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from proxy.backends.base import estimate_tokens
from proxy.conversation import Conversation, FoundTools, Message
from proxy.prompt.pacing import safepoint

RESULT_NOTE = "[This result is left out, because the context is full.]"

_REPLY_SHARE = 1 / 8  # of the context, for a reply with no smaller limit
# Sizes are estimates, so the room for them is scaled by how far off they are. The scale moves in
# large steps, so that it is the same from one request to the next.
_SCALE_STEP = 1.25
_STEPS_DOWN = (0, 1, 2, 3, 5, 7, 10, math.inf)  # for each further version
_RECENT = 1 / 4  # of the room that the task leaves: the newest steps, which the model works with
# On the high side. What is left after a cut is mostly markup, and must not outgrow its estimate.
_TOKENS_FOR_A_HEADER = 10


@dataclass(frozen=True)
class Truncated:
    conversation: Conversation
    context: int
    tokens: int  # an estimate, by which to compare versions
    shortened: int  # results that became notes
    left_out: int  # messages

    def account(self) -> str:
        sent = len(self.conversation.messages) + self.left_out
        losses = []
        if self.left_out:
            losses.append(f"{self.left_out} of the {sent} messages were left out")
        if self.shortened:
            results = "result was" if self.shortened == 1 else "results were each"
            losses.append(f"{self.shortened} old tool {results} replaced by a note")
        return f"the context of {self.context:,} tokens is full, so {' and '.join(losses)}"


def prompt_room(conversation: Conversation, context: int) -> int:
    """The tokens that a prompt may have, if there is to be room for the reply."""
    return context - min(conversation.max_tokens or context, int(context * _REPLY_SHARE))


def truncations(
    conversation: Conversation,
    context: int,
    counted: int | None = None,
    replayed: Mapping[int, str] | None = None,
) -> Iterator[Truncated]:
    """Ever shorter versions, down to the task alone.

    `counted` is the whole prompt's true size. `replayed` is the reasoning that replay puts into
    that prompt, by the index of its message.
    """
    tools = sum(
        estimate_tokens(str(tool.entry)) for tool in conversation.tools if not tool.deferred
    )
    sizes = [
        _Size.of(message, (replayed or {}).get(at, ""))
        for at, message in enumerate(conversation.messages)
    ]
    shortest = _Window(conversation, sizes, sys.maxsize).play()
    error = (shortest + tools + 1) / counted if counted else 1
    exponent = math.floor(math.log(error, _SCALE_STEP))
    for steps in _STEPS_DOWN:
        room = prompt_room(conversation, context) * _SCALE_STEP ** (exponent - steps) - tools
        window = _Window(conversation, sizes, int(room))
        if window.play() < shortest:
            shortest = window.tokens
            kept = _keeping(conversation, tuple(window.kept.values()))
            left_out = len(conversation.messages) - len(window.kept)
            yield Truncated(kept, context, window.tokens, window.shortened(), left_out)


@dataclass(frozen=True)
class _Size:
    """Templates keep the reasoning that led to a call until the task is done, and no other."""

    lasting: int
    reasoning: int = 0
    is_replayed: bool = False  # the client has not sent that reasoning

    @classmethod
    def of(cls, message: Message, replayed: str = "") -> "_Size":
        text = message.text + "".join(call.name + call.arguments for call in message.calls)
        headers = 1 + 2 * len(message.calls)
        lasting = estimate_tokens(text, message.media) + headers * _TOKENS_FOR_A_HEADER
        if not (message.calls and (reasoning := message.reasoning or replayed)):
            return cls(lasting)
        return cls(lasting, estimate_tokens(reasoning), not message.reasoning)


class _Window:
    """What is left of a growing conversation. A message is known by its index in the whole."""

    def __init__(self, conversation: Conversation, sizes: Sequence[_Size], room: int) -> None:
        self.kept: dict[int, Message] = {}
        self.tokens = 0
        self._messages = conversation.messages
        self._given = sizes
        self._sizes = [size.lasting + size.reasoning for size in sizes]
        self._sent_reasoning: list[int] = []  # the messages whose reasoning still counts
        self._replayed_reasoning: list[int] = []
        self._room = room
        self._spared_tools = conversation.spared_tools
        self._task_start = 0  # after the last final answer

    def play(self) -> int:
        """Gives the tokens that are left."""
        limit, spoken = self._room, Message("user")
        for at, message in enumerate(self._messages):
            safepoint()
            if message.role == "user" and _is_answer(spoken):
                self._task_start = at
                self._lose(self._sent_reasoning)
                self._lose(self._replayed_reasoning)
            ends_a_request = message.role == "assistant" and spoken.role != "assistant"
            if ends_a_request and self.tokens > limit:
                self._cut()
                # A task that fills the room by itself is not gone through again at every step.
                limit = max(self._room, self.tokens * 9 // 8)
            self._add(at)
            if not message.is_instruction:
                spoken = message
        if self.tokens > self._room:
            self._cut()
        return self.tokens

    def _add(self, at: int) -> None:
        self.kept[at] = self._messages[at]
        self.tokens += self._sizes[at]
        if self._given[at].is_replayed:
            self._replayed_reasoning.append(at)
        elif self._given[at].reasoning:
            self._sent_reasoning.append(at)

    def _resize(self, at: int, size: int) -> None:
        self.tokens += size - self._sizes[at]
        self._sizes[at] = size

    def _lose(self, reasoning: list[int]) -> None:
        while reasoning:
            if (at := reasoning.pop()) in self.kept:
                self._resize(at, self._given[at].lasting)

    def shortened(self) -> int:
        return sum(message is not self._messages[at] for at, message in self.kept.items())

    def _cut(self) -> None:
        steps = self._steps()
        if steps and steps[-1][0] >= self._task_start:
            steps.pop()
        steps = [step for step in steps if not self._is_spared(step)]
        exchanges = self._exchanges()
        spare = {at for group in (*steps, *exchanges) for at in group}
        task = self.tokens - self._weight(spare)
        free = max(self._room - task, 0)
        steps = self._but_recent(steps, free * _RECENT)
        # Each begins above one share of the free room, and aims at another.
        measures = (
            (self._shorten, steps, 0.5, 0.5),
            (self._drop, steps, 0.6, 0.4),
            (self._drop, exchanges, 0.75, 0.5),
        )
        for measure, groups, threshold, aim in measures:
            if self.tokens <= task + free * threshold:
                return
            before = self.tokens
            for group in groups:
                if self.tokens > task + free * aim:
                    measure(group)
            if self.tokens < before:  # replay finds no reply whose past has changed
                self._lose(self._replayed_reasoning)

    def _steps(self) -> list[list[int]]:
        """Each run of the model's messages that has calls, with the results of those."""
        runs: list[list[int]] = []
        before = ""
        for at, message in self.kept.items():
            if message.role == "assistant" and before != "assistant":
                runs.append([])
            if runs and message.role in ("assistant", "tool"):
                runs[-1].append(at)
            before = message.role
        return [run for run in runs if any(self.kept[at].calls for at in run)]

    def _is_spared(self, step: list[int]) -> bool:
        return any(call.name in self._spared_tools for at in step for call in self.kept[at].calls)

    def _exchanges(self) -> list[list[int]]:
        """Before the task: each question, with all that led to its final answer."""
        exchanges: list[list[int]] = []
        spoken = Message("assistant")
        for at, message in self.kept.items():
            if at >= self._task_start or message.is_instruction:
                continue
            if not exchanges or (message.role == "user" and _is_answer(spoken)):
                exchanges.append([])
            exchanges[-1].append(at)
            spoken = message
        return exchanges

    def _but_recent(self, steps: list[list[int]], allowance: float) -> list[list[int]]:
        for count in range(len(steps), 0, -1):
            step = steps[count - 1]
            allowance -= self._weight(step)
            if allowance < 0 or step[0] < self._task_start:
                return steps[:count]
        return []

    def _weight(self, group: Iterable[int]) -> int:
        return sum(self._sizes[at] for at in group)

    def _shorten(self, step: list[int]) -> None:
        for at in step:
            message = self.kept[at]
            found = (part for part in message.parts if isinstance(part, FoundTools))
            note = replace(message, parts=(RESULT_NOTE, *found))
            size = _Size.of(note).lasting
            if message.role == "tool" and size * 2 < self._sizes[at]:
                self.kept[at] = note
                self._resize(at, size)

    def _drop(self, group: list[int]) -> None:
        for at in group:
            if self.kept.pop(at, None):
                self._resize(at, 0)
        self._lose(self._replayed_reasoning)  # which may spare the next group


def _is_answer(message: Message) -> bool:
    """After a reply with no words, the task is still open."""
    return message.role == "assistant" and not message.calls and bool(message.text.strip())


def _keeping(whole: Conversation, kept: tuple[Message, ...]) -> Conversation:
    """A tool that was found in a message that goes is listed with the others instead."""
    unseen = _found_tools(whole.messages) - _found_tools(kept)
    tools = (replace(tool, deferred=False) if tool.name in unseen else tool for tool in whole.tools)
    return replace(whole, messages=kept, tools=tuple(tools))


def _found_tools(messages: Sequence[Message]) -> set[str]:
    parts = (part for message in messages for part in message.parts)
    return {name for part in parts if isinstance(part, FoundTools) for name in part.names}
