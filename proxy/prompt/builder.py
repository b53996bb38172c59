"""Turns a conversation into the prompt for one template."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from parsers import Format
from parsers.pattern import MARKER
from parsers.phases import close_reasoning, enter_answer
from parsers.tolerance import literal_text
from proxy.conversation import Conversation, Media, Message
from proxy.errors import RequestError
from proxy.models.abilities import Abilities
from proxy.prompt import wording
from proxy.prompt.effort import thinking_variables
from proxy.prompt.failures import LimitError, RenderError
from proxy.prompt.guard import Guard, marker_pattern
from proxy.prompt.history import History
from proxy.prompt.probing import Prober
from proxy.prompt.quirks import Quirks
from proxy.prompt.template import RESERVED, ChatTemplate
from proxy.schema.display import presentable

# Not inside or before a tag, since templates cut reasoning out, and not a switch like /no_think.
_LAST_WORD = re.compile(r"(?:^|[ \n\"])([A-Za-z0-9]{3,})[^A-Za-z0-9<>\[\]]*$")


@dataclass(frozen=True)
class Prompt:
    text: str
    adaptations: tuple[str, ...] = ()
    guarded: frozenset[str] = frozenset()  # how the markers begin whose spelling was broken
    media: tuple[Media, ...] = ()  # in the order of their places in the text
    unseen_media: int = 0  # pictures and sounds that became a note, since they cannot be shown


class PromptBuilder:
    def __init__(
        self,
        template: ChatTemplate,
        given: Format | None,
        control_tokens: Iterable[str],
        abilities: Abilities,
    ) -> None:
        self.template = template
        self.abilities = abilities
        self.prober = Prober(template, given)
        self.quirks = self.prober.quirks
        self._attempts = (self.quirks, self.quirks.folded(), self.quirks.plainest())
        self.format = self.prober.detection.format
        structure, framing = self.prober.markers()
        own = MARKER.findall(literal_text(replace(self.format, variants=())))
        everywhere = {*structure, *own, *control_tokens, *wording.MARKUP}
        self.markers = marker_pattern(everywhere)
        self._tool_markers = marker_pattern(everywhere | framing)
        self._presentable = lru_cache(maxsize=256)(self._present)

    def build(self, conversation: Conversation, *, add_generation_prompt: bool = True) -> Prompt:
        if reserved := [key for key in RESERVED if key in conversation.template_kwargs]:
            raise RequestError(f"chat_template_kwargs may not set {reserved[0]!r}")
        # Probes cannot foresee everything, so a refusal or a loss is met with plainer turns.
        trouble: RenderError | None = None
        for attempt in self._attempts:
            try:
                prompt = self._build(conversation, attempt, add_generation_prompt)
            except RenderError as error:
                trouble = trouble or error
                if isinstance(error, LimitError):
                    break
                continue
            note = (
                f"the template refused the turns as they were ({trouble}), so it got plainer ones"
            )
            return replace(prompt, adaptations=(note, *prompt.adaptations)) if trouble else prompt
        raise RequestError(f"the chat template cannot render this request: {trouble}") from trouble

    def _build(self, conversation: Conversation, quirks: Quirks, generate: bool) -> Prompt:
        guard, tool_guard = Guard(self.markers), Guard(self._tool_markers)
        history = History(quirks, self.format, guard)
        # A named tool leaves the list whole, and with it the server's cache.
        named = conversation.tool_choice == "required" and len(conversation.callable_tools) == 1
        shown = conversation.tools if named else conversation.callable_tools
        tools = [tool_guard.value(tool.entry) for tool in shown]
        instructions = []
        if tools and not quirks.tools:
            history.applied.add("tools")
            instructions.append(wording.tool_prompt(self.format, tools))
            tools = []
        if tools and not quirks.schemas:
            fitted = [json.loads(self._presentable(json.dumps(tool))) for tool in tools]
            history.applied.update(["schemas"] if fitted != tools else [])
            tools = fitted
        if conversation.response_schema is not None:
            schema = guard.value(conversation.response_schema)
            instructions.append(wording.response_format_prompt(schema, has_tools=bool(shown)))
        variables = thinking_variables(conversation.reasoning_effort)
        variables |= guard.value(dict(conversation.template_kwargs))
        turns = history.adapt(conversation.messages, "\n\n".join(instructions))
        endings = _endings(turns)
        text = self.template.render(
            turns, tools, add_generation_prompt=generate, variables=variables
        )
        if quirks is not self._attempts[-1] and not _shows(text, endings):
            raise RenderError("it left out a message")
        if generate:
            text += self._reply_start(text, conversation, guard, variables.get("enable_thinking"))
        described = quirks.describe()
        adaptations = [described[quirk] for quirk in described if quirk in history.applied]
        if broken := guard.count + tool_guard.count:
            adaptations.append(f"control tokens in the client's text were made inert ({broken})")
        # A client may send half of a surrogate pair, which no server can take.
        text = text.encode(errors="replace").decode()
        return Prompt(text, tuple(adaptations), frozenset(guard.heads | tool_guard.heads))

    def _reply_start(
        self, prompt: str, conversation: Conversation, guard: Guard, thinking: object
    ) -> str:
        """A prefill, and the end of reasoning that the template opens but the client forgoes."""
        if conversation.prefill:
            return enter_answer(self.format, prompt) + guard.text(conversation.prefill)
        if conversation.reasoning_effort == "none" and not thinking:
            return close_reasoning(self.format, prompt)
        return ""

    def _present(self, entry: str) -> str:
        def render(tool: dict[str, Any]) -> str:
            return self.prober.render([Message("user", ("?",))], [tool])

        return json.dumps(presentable(json.loads(entry), render))


def _endings(turns: Iterable[dict[str, Any]]) -> list[str]:
    """A plain word from the end of each message, which no trimming or escaping changes."""
    texts = (turn.get("content") for turn in turns)
    found = (_LAST_WORD.search(text[-80:]) for text in texts if isinstance(text, str))
    return [word[1] for word in found if word]


def _shows(prompt: str, words: Iterable[str]) -> bool:
    at = 0
    for word in words:  # nearly always in order, which makes this one pass
        if (found := prompt.find(word, at)) >= 0:
            at = found
        elif word not in prompt:
            return False
    return True
