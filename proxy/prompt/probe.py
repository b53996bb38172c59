"""Made-up conversations, and what a template does with them.

Detection, the search for quirks, and replay all probe a template with these. Each text in them is
one sentinel, so it can be found again in a render.
"""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

from parsers import Format, Invocation
from parsers.detect import GENERIC, SampleReply, sentinels
from parsers.markup import MARKER
from parsers.values import tojson
from proxy.conversation import Message, Role, Tool, ToolCall
from proxy.errors import ConfigError, RenderError, RenderLimitError
from proxy.prompt.assembly import PromptContent, assemble
from proxy.prompt.quirks import MediaSupport, Quirk, Quirks, QuirksMet
from proxy.prompt.template import ChatTemplate

DESCRIPTION = "Qzdescribed"
TOOLS = tuple(Tool.of(name, DESCRIPTION, schema) for name, schema in sentinels.TOOLS.items())


def say(role: Role, word: str) -> Message:
    return Message(role, (f"Qz{word}",))


def call(*words: str, text: str = "", reasoning: str = "") -> Message:
    """One call for each word, which is in its id and is its one value."""
    calls = [Invocation("qzfirst", {"qza": f"Qz{word}"}, f"tea-order/{word}") for word in words]
    return _as_message(SampleReply(tuple(calls), text, reasoning))


def result(word: str) -> Message:
    return Message("tool", (f"Qzgot{word}",), call_id=f"tea-order/{word}")


def messages_of(reply: SampleReply) -> list[Message]:
    """The reply, and what follows it."""
    message = _as_message(reply)
    if not reply.followed:
        return [message]
    results = [Message("tool", (sentinels.NEXT,), call_id=made.id) for made in reply.calls]
    return [message, *(results or [Message("user", (sentinels.NEXT,))])]


def _as_message(reply: SampleReply) -> Message:
    calls = tuple(ToolCall(made.id, made.name, tojson(made.arguments)) for made in reply.calls)
    parts = (reply.text,) if reply.text else ()
    return Message("assistant", parts, reasoning=reply.reasoning, calls=calls)


SYSTEM, LATE = say("system", "rules"), say("system", "late")
ASK, AGAIN = Message("user", (sentinels.ASKED,)), say("user", "again")
ANSWER, MORE = say("assistant", "answer"), say("assistant", "more")
LOOP = (ASK, call("red"), result("red"))


@dataclass(frozen=True)
class TemplateProbe:
    """A template, with what has been found out about it so far."""

    template: ChatTemplate
    quirks: Quirks = field(default_factory=Quirks)
    format: Format = GENERIC
    media_support: MediaSupport = field(default_factory=MediaSupport)

    def adding(self, *quirks: Quirk) -> "TemplateProbe":
        return replace(self, quirks=self.quirks.adding(*quirks))

    def setting(self, **choices: Any) -> "TemplateProbe":
        return replace(self, quirks=replace(self.quirks, **choices))

    def render(
        self,
        messages: Sequence[Message],
        tools: Sequence[Tool] = TOOLS,
        *,
        generate: bool = True,
        variables: Mapping[str, Any] | None = None,
    ) -> str:
        """Empty if the template refuses."""
        copies = json.loads(json.dumps([tool.entry for tool in tools]))  # quicker than deepcopy
        content = PromptContent(messages, copies, variables=variables or {}, generate=generate)
        needs = QuirksMet(self.quirks)
        return _unless_refused(
            lambda: assemble(self.template, content, needs, self.format, self.media_support).text
        )

    def render_raw(
        self, *messages: tuple[str, Any], variables: Mapping[str, Any] | None = None
    ) -> str:
        """Pairs of a role and a content, with no adaptation and no tools. Empty if refused."""
        entries = [{"role": role, "content": content} for role, content in messages]
        return _unless_refused(lambda: self.template.render(entries, variables=variables))

    @cached_property
    def plain(self) -> str:
        """The prompt for one question, with tools."""
        return self.render([ASK])

    @property
    def lists_tools(self) -> bool:
        return DESCRIPTION in self.plain

    def copes_with(self, messages: Sequence[Message]) -> bool:
        """Whether the prompt loses no word, and ends where the model is to speak."""
        prompt = self.render(messages)
        words = sentinels.WORD.findall(repr(messages))
        if self.lists_tools:
            words.append(DESCRIPTION)
        if not all(word in prompt for word in words):
            return False
        return prompt.rstrip().endswith(self._openings)

    @cached_property
    def closer(self) -> str:
        """The marker that ends a model's turn. Empty if there is none, or it ends prompts too."""
        after_answer = sentinels.between(self.render([ASK, ANSWER, AGAIN]), "Qzanswer", "Qzagain")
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
        opened = self.plain.rpartition(sentinels.ASKED)[2]
        unopened = self.render([ASK], generate=False).rpartition(sentinels.ASKED)[2]
        added = opened.removeprefix(sentinels.common_prefix(opened, unopened))
        # Where the template adds nothing, the end of the user's turn is the opening.
        opening = added.strip() or opened.strip()
        # Many templates go on with the same turn after a result.
        after_result = self.render(LOOP).partition("Qzgotred")[2]
        markers = MARKER.findall(after_result)
        if not markers or self.ends_closed(after_result):
            return (opening,)
        return opening, after_result[after_result.rindex(markers[-1]) :].rstrip()


def _unless_refused(render: Callable[[], str]) -> str:
    try:
        return render()
    except RenderLimitError as error:
        raise ConfigError(f"the template cannot be used: {error}") from error
    except RenderError:
        return ""
