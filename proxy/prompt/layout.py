"""One render: turns are adapted, written as entries, and given to the template."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from parsers import Format
from proxy.conversation import Media
from proxy.prompt import wording
from proxy.prompt.entries import Entries, Entry, tools_in_field
from proxy.prompt.exchanges import Exchanges
from proxy.prompt.failures import RenderError
from proxy.prompt.history import History
from proxy.prompt.media import Sight
from proxy.prompt.quirks import Needs, Quirk
from proxy.prompt.slots import Slots
from proxy.prompt.template import ChatTemplate
from proxy.prompt.turns import Turn

# Not inside or before a tag, since templates cut reasoning out, and not a switch like /no_think.
_LAST_WORD = re.compile(r"(?:^|[ \n\"])([A-Za-z0-9]{3,})[^A-Za-z0-9<>\[\]]*$")
_TAIL = 80  # characters of a message in which to look for its last word


@dataclass(frozen=True)
class Material:
    """What goes into a prompt. The template may change it, so it serves for one render only."""

    turns: Sequence[Turn]
    tools: Sequence[Entry] = ()
    instructions: str = ""  # our own words for the system prompt
    variables: Mapping[str, Any] = field(default_factory=dict)
    generate: bool = True  # end by opening the model's turn


@dataclass(frozen=True)
class Rendered:
    text: str
    media: tuple[Media, ...]
    shows_every_message: bool


def render(
    template: ChatTemplate, material: Material, needs: Needs, fmt: Format, sight: Sight
) -> Rendered:
    turns, tools = material.turns, material.tools
    in_a_field = bool(tools) and needs.meets(Quirk.TOOLS_IN_A_FIELD)
    if in_a_field and not any(turn.instructs for turn in turns[:1]):
        turns = [Turn("system", (wording.HAS_TOOLS,)), *turns]
    exchanged = Exchanges(needs, fmt, sight).adapt(turns)
    turns = History(needs).adapt(exchanged, material.instructions, generate=material.generate)

    slots = Slots(sight)
    writer = Entries(needs, fmt, sight, slots)
    entries = [writer.of(turn) for turn in turns]
    if tools and needs.quirks.tools_field:
        entries[0] |= tools_in_field(needs.quirks.tools_field, tools)
        tools = ()
    last_words = _last_words(entries)
    text = template.render(
        entries, tools, add_generation_prompt=material.generate, variables=material.variables
    )

    shows_every_message = _shows(text, last_words)
    _check_placeholders(text, writer.media_parts, sight)
    text, marked = slots.fill(text)
    return Rendered(text, (*marked, *writer.media_parts), shows_every_message)


def _last_words(entries: Iterable[Entry]) -> list[str]:
    """A plain word from the end of each message, which no trimming or escaping changes."""
    words = []
    for entry in entries:
        text = entry.get("content")
        if isinstance(text, str) and (word := _LAST_WORD.search(text[-_TAIL:])):
            words.append(word[1])
    return words


def _shows(prompt: str, words: Iterable[str]) -> bool:
    at = 0
    for word in words:  # nearly always in order, which makes this one pass
        if (found := prompt.find(word, at)) >= 0:
            at = found
        elif word not in prompt:
            return False
    return True


def _check_placeholders(prompt: str, media: Sequence[Media], sight: Sight) -> None:
    """A server pairs media with placeholders by counting, so a lost one would shift the rest."""
    for kind, markers in sight.placeholders.items():
        count = sum(item.kind == kind for item in media)
        if count and all(prompt.count(marker) != count for marker in markers):
            raise RenderError(f"it did not write one placeholder for each {kind}")
