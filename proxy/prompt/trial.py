"""Made-up conversations, and what a template does with them.

Each text in them is one word that begins with `Qz`, so it can be found again in a render.
"""

import json
import re
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from parsers import Format
from parsers.detect import GENERIC
from parsers.detect import TOOLS as SCHEMAS
from parsers.markup import MARKER
from parsers.values import tojson
from proxy.conversation import Role, Tool
from proxy.errors import ConfigError
from proxy.prompt.entries import Entry
from proxy.prompt.failures import LimitError, RenderError
from proxy.prompt.layout import Material, render
from proxy.prompt.media import Sight
from proxy.prompt.prefixes import shared_size
from proxy.prompt.quirks import Needs, Quirk, Quirks
from proxy.prompt.template import ChatTemplate
from proxy.prompt.turns import PastCall, Turn

_WORD = re.compile(r"Qz[a-z]+")

DESCRIPTION = "Qzdescribed"
TOOLS = [Tool.of(name, DESCRIPTION, schema).entry for name, schema in SCHEMAS.items()]


def say(role: Role, word: str) -> Turn:
    return Turn(role, (f"Qz{word}",))


def past_call(call_id: str, name: str, arguments: Mapping[str, Any]) -> PastCall:
    return PastCall(call_id, name, dict(arguments), tojson(arguments))


def call(*words: str, text: str = "", reasoning: str = "") -> Turn:
    calls = [past_call(f"tea-order/{word}", "qzfirst", {"qza": f"Qz{word}"}) for word in words]
    return Turn("assistant", (text,) if text else (), reasoning=reasoning, calls=tuple(calls))


def result(word: str) -> Turn:
    return Turn("tool", (f"Qzgot{word}",), call_id=f"tea-order/{word}")


SYSTEM, LATE = say("system", "rules"), say("system", "late")
ASK, AGAIN = say("user", "ask"), say("user", "again")
ANSWER, MORE = say("assistant", "answer"), say("assistant", "more")
LOOP = (ASK, call("red"), result("red"))


def between(text: str, first: str, second: str) -> str:
    return text.rpartition(first)[2].partition(second)[0]


@dataclass(frozen=True)
class Trial:
    """A template, with what has been found out about it so far."""

    template: ChatTemplate
    quirks: Quirks = field(default_factory=Quirks)
    format: Format = GENERIC
    sight: Sight = field(default_factory=Sight)

    def adding(self, *quirks: Quirk) -> "Trial":
        return replace(self, quirks=self.quirks.adding(*quirks))

    def setting(self, **choices: Any) -> "Trial":
        return replace(self, quirks=replace(self.quirks, **choices))

    def render(
        self,
        turns: Sequence[Turn],
        tools: Sequence[Entry] = TOOLS,
        *,
        generate: bool = True,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """Empty if the template refuses."""
        turns, tools = deepcopy(turns), json.loads(json.dumps(tools))  # the quicker copy
        material = Material(turns, tools, variables=variables or {}, generate=generate)
        try:
            return render(self.template, material, Needs(self.quirks), self.format, self.sight).text
        except LimitError as error:
            raise ConfigError(f"the template cannot be used: {error}") from error
        except RenderError:
            return ""

    def render_entries(self, entries: Sequence[Entry]) -> str:
        """With no adaptation and no tools. Empty if the template refuses."""
        try:
            return self.template.render(entries)
        except LimitError as error:
            raise ConfigError(f"the template cannot be used: {error}") from error
        except RenderError:
            return ""

    @cached_property
    def plain(self) -> str:
        """The prompt for one question, with tools."""
        return self.render([ASK])

    @property
    def lists_tools(self) -> bool:
        return DESCRIPTION in self.plain

    def copes_with(self, turns: Sequence[Turn]) -> bool:
        """Whether the prompt loses no word, and ends where the model is to speak."""
        prompt = self.render(turns)
        words = _WORD.findall(repr(turns))
        if self.lists_tools:
            words.append(DESCRIPTION)
        if not all(word in prompt for word in words):
            return False
        return prompt.rstrip().endswith(self._openings)

    @cached_property
    def closer(self) -> str:
        """The marker that ends a model's turn. Empty if there is none, or it ends prompts too."""
        after_answer = between(self.render([ASK, ANSWER, AGAIN]), "Qzanswer", "Qzagain")
        marker = MARKER.match(after_answer.strip())
        if not marker or self.plain.rstrip().endswith(marker.group()):
            return ""
        return marker.group()

    def ends_closed(self, text: str) -> bool:
        """Whether `text` ends by closing a turn, with no new one opened."""
        return bool(self.closer) and text.rstrip().endswith(self.closer)

    @cached_property
    def _openings(self) -> tuple[str, ...]:
        """The ways in which a prompt ends when the model is to speak."""
        opened = self.plain.rpartition("Qzask")[2]
        unopened = self.render([ASK], generate=False).rpartition("Qzask")[2]
        added = opened[shared_size(opened, unopened) :]
        # Where the template adds nothing, the end of the user's turn is the opening.
        opening = added.strip() or opened.strip()
        # Many templates go on with the same turn after a result.
        after_result = self.render(LOOP).partition("Qzgotred")[2]
        markers = MARKER.findall(after_result)
        if not markers or self.ends_closed(after_result):
            return (opening,)
        return opening, after_result[after_result.rindex(markers[-1]) :].rstrip()
