"""Finds out what the flags of a server make its own chat route do.

llama-server tells of no such flag, but `/apply-template` renders with them. So it renders a few
small conversations, and we look for the template variables under which our prompts are the same.
"""

import asyncio
import json
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import date, timedelta
from difflib import SequenceMatcher
from functools import lru_cache
from typing import Any, Protocol, get_args, runtime_checkable

from proxy.conversation import Conversation, Effort, Message, Tool
from proxy.errors import RequestError
from proxy.models.info import ReasoningTags, ServerDefaults
from proxy.models.profile import Profile
from proxy.prompt.builder import Prompt
from proxy.prompt.sandbox import inputs
from proxy.prompt.template import RESERVED

Variables = dict[str, Any]

_SYSTEM = Message("system", ("Qzsystem",))
_ASK = Message("user", ("Qzask",))
_ANSWER = Message("assistant", ("Qzanswer",), reasoning="Qzthought")
_ASK_AGAIN = Message("user", ("Qzagain",))
_PREFILL = Message("assistant", ("Qzprefill",))
_PROPERTIES = {"qzkey": {"type": "string", "description": "Qzvalue"}}
_TOOL = Tool.of("qztool", "Qzuse", {"type": "object", "properties": _PROPERTIES})
_CONVERSATIONS = (
    Conversation((_ASK,)),
    Conversation((_SYSTEM, _ASK)),
    Conversation((_ASK, _ANSWER, _ASK_AGAIN)),
    Conversation((_ASK, _ANSWER, _ASK_AGAIN), tools=(_TOOL,)),
)

_SWITCH = "enable_thinking"  # tried first, since it is the name by which clients overrule it
_NOT_SETTABLE = {*RESERVED, "bos_token", "eos_token", "functions"}
_SENTINELS = ("Qzvariable", 7319)
_ANCHOR = 16  # characters on either side of a printed value, by which it is found again
_NEARBY = 400  # characters after a variable's name, in which its values are looked for
_QUOTED_WORD = re.compile(r"""['"]([\w-]{1,24})['"]""")
_CLOCK_FORMATS = ("%d %b %Y", "%b %d %Y")
_MOST_VARIABLES = 12


@runtime_checkable
class HasChatFlags(Protocol):
    async def apply_template(self, model: str, request: Mapping[str, Any]) -> str | None:
        """The prompt of the server's own chat route; None if it does not tell."""

    async def reasoning_flags(self, model: str, tags: ReasoningTags) -> ServerDefaults:
        """It may have the model write a few tokens."""


@dataclass(frozen=True)
class _Sample:
    conversation: Conversation
    prompt: str  # the server's


async def probe_defaults(backend: HasChatFlags, model: str, profile: Profile) -> ServerDefaults:
    """`profile` has the server's own template."""
    samples = []
    for conversation in _CONVERSATIONS:
        if prompt := await backend.apply_template(model, _as_request(conversation)):
            samples.append(_Sample(conversation, prompt))
    if not samples:
        return ServerDefaults()
    search = _VariableSearch(profile, samples)
    await asyncio.to_thread(search.run)
    dates = {
        name: layout for name, value in search.found.items() if (layout := _date_layout(value))
    }
    variables = {name: value for name, value in search.found.items() if name not in dates}
    if search.distance:  # so a variable may only have made up for some other difference
        variables = {
            name: value
            for name, value in variables.items()
            if await _changes_nothing(backend, model, samples, {name: value})
        }
    prefilled = await backend.apply_template(model, _as_request(Conversation((_ASK, _PREFILL))))
    continues = prefilled is not None and prefilled.endswith(_PREFILL.text)
    tags = profile.reasoning_tags("")
    return replace(
        await backend.reasoning_flags(model, tags) if tags else ServerDefaults(),
        variables=variables,
        dates=dates,
        renders_alike=not search.distance,
        continues_final_message=continues,
    )


async def _changes_nothing(
    backend: HasChatFlags, model: str, samples: Sequence[_Sample], variables: Variables
) -> bool:
    for sample in samples:
        request = _as_request(sample.conversation) | {"chat_template_kwargs": variables}
        if await backend.apply_template(model, request) != sample.prompt:
            return False
    return True


def _as_request(conversation: Conversation) -> dict[str, Any]:
    messages = []
    for message in conversation.messages:
        entry = {"role": message.role, "content": message.text}
        if message.reasoning:
            entry["reasoning_content"] = message.reasoning
        messages.append(entry)
    if not conversation.tools:
        return {"messages": messages}
    return {"messages": messages, "tools": [tool.entry for tool in conversation.tools]}


class _VariableSearch:
    """Sets one variable at a time, for as long as that brings our prompts nearer the server's."""

    def __init__(self, profile: Profile, samples: Sequence[_Sample]) -> None:
        self._profile = profile
        self._samples = samples
        self._source = "\n".join(profile.info.templates.values())
        self.found: Variables = {}
        self.distance = 0

    def run(self) -> None:
        self._samples = [sample for sample in self._samples if self._is_comparable(sample)]
        distance = self._distance_under({})
        if not distance:
            return
        names = set().union(*map(inputs, self._profile.info.templates.values())) - _NOT_SETTABLE
        if not names:  # so no flag can be the cause
            return
        self.distance = distance
        ordered = sorted(names, key=lambda name: (name != _SWITCH, name))
        while self.distance and len(self.found) < _MOST_VARIABLES:
            if not self._improve(ordered):
                return

    def _is_comparable(self, sample: _Sample) -> bool:
        """Where a template cannot take a conversation as it is, the server has its own ways."""
        prompt = self._build(sample.conversation)
        return prompt is not None and not prompt.adaptations

    def _improve(self, names: Sequence[str]) -> bool:
        """Set the one variable that helps most."""
        best, least = self.found, self.distance
        trials = (self.found | {name: value} for name in names for value in self._candidates(name))
        for variables in trials:
            distance = self._distance_under(variables)
            if distance is not None and distance < least:
                best, least = variables, distance
            if not least:
                break
        improved = least < self.distance
        self.found, self.distance = best, least
        return improved

    def _candidates(self, name: str) -> Iterator[object]:
        yield from (True, False)
        for sentinel in _SENTINELS:
            yield from self._printed_values(name, sentinel)
        words = dict.fromkeys(get_args(Effort) if "effort" in name else ())
        for mention in re.finditer(rf"\b{name}\b", self._source):
            nearby = self._source[mention.end() : mention.end() + _NEARBY]
            words |= dict.fromkeys(_QUOTED_WORD.findall(nearby))
        yield from words
        yield 0

    def _printed_values(self, name: str, sentinel: str | int) -> Iterator[object]:
        """What the server's prompt has in the place where ours prints the variable."""
        for sample in self._samples:
            ours = self._render(sample, self.found | {name: sentinel}) or ""
            before, printed, after = ours.partition(str(sentinel))
            after = after.partition(str(sentinel))[0]
            pattern = f"{re.escape(before[-_ANCHOR:])}(.*?){re.escape(after[:_ANCHOR]) or '$'}"
            if printed and (found := re.search(pattern, sample.prompt, re.DOTALL)):
                with suppress(ValueError):
                    yield json.loads(found[1])
                yield found[1]

    def _distance_under(self, variables: Variables) -> int | None:
        """None if the template refuses the variables."""
        total = 0
        for sample in self._samples:
            ours = self._render(sample, variables)
            if ours is None:
                return None
            total += _distance(ours, sample.prompt.removeprefix(self._profile.info.bos))
        return total

    def _render(self, sample: _Sample, variables: Variables) -> str | None:
        prompt = self._build(replace(sample.conversation, template_kwargs=variables))
        return prompt.text.removeprefix(self._profile.info.bos) if prompt else None

    def _build(self, conversation: Conversation) -> Prompt | None:
        try:
            return self._profile.builder_for(conversation).build(conversation)
        except RequestError:
            return None


@lru_cache(maxsize=32)
def _distance(ours: str, theirs: str) -> int:
    """How many words and signs the two do not share."""
    if ours == theirs:
        return 0
    mine, other = (re.findall(r"\w+|.", text, re.DOTALL) for text in (ours, theirs))
    shared = sum(
        block.size for block in SequenceMatcher(None, mine, other, False).get_matching_blocks()
    )
    return len(mine) + len(other) - 2 * shared


def _date_layout(value: object) -> str:
    """Empty unless `value` is the server's date. Its time zone may be another."""
    days = [date.today() + timedelta(offset) for offset in (-1, 0, 1)]
    for layout in _CLOCK_FORMATS:
        if any(value == day.strftime(layout) for day in days):
            return layout
    return ""
