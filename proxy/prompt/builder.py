"""Turns a conversation into the prompt for one template."""

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, replace
from threading import Lock
from typing import Any

from cachetools import LRUCache, cached

from parsers import Format
from parsers.detect import Evidence
from parsers.markup import MARKER, literal_text
from parsers.phases import close_reasoning, closed_reasoning, enter_answer, lead, may_reason
from proxy.conversation import Conversation, Media, Tool
from proxy.errors import ConfigError, RenderError, RenderLimitError, RequestError
from proxy.models.info import Abilities
from proxy.prompt import wording
from proxy.prompt.analysis import TemplateAnalysis
from proxy.prompt.assembly import JsonObject, PromptContent, assemble
from proxy.prompt.effort import substitute
from proxy.prompt.guard import Guard, marker_pattern
from proxy.prompt.messages import MessagePreparer
from proxy.prompt.probe import ASK
from proxy.prompt.quirks import Quirk, Quirks, QuirksMet
from proxy.prompt.template import RESERVED, ChatTemplate
from proxy.prompt.tool_schemas import shown_whole
from proxy.prompt.tools import FoundToolWriter, entry_for_prompt, listed_tools
from proxy.schema.standard import digest
from proxy.schema.walk import without_unreached_definitions

_SURROGATE = re.compile(r"[\ud800-\udfff]")
_ADAPTED_TOOL_BYTES = 4 << 20
_COMPARED_AT_ONCE = 4096  # characters
_CACHE_ENTRY_BYTES = 256  # besides its text


@dataclass(frozen=True)
class Prompt:
    text: str
    adaptations: tuple[str, ...] = ()
    guarded: frozenset[str] = frozenset()  # what a `Restorer` needs to undo the guard's work
    media: tuple[Media, ...] = ()  # in the order of their places in the text
    unseen_media: int = 0  # pictures and sounds that became a note, since they cannot be shown


class PromptBuilder:
    def __init__(
        self,
        template: ChatTemplate,
        evidence: Evidence,
        control_tokens: Iterable[str],
        abilities: Abilities,
    ) -> None:
        self.template = template
        self.abilities = abilities
        self.analysis = TemplateAnalysis(template, evidence, abilities)
        self.quirks = self.analysis.quirks
        self.format = self.analysis.detection.format
        self.media_support = self.analysis.media_support
        self._plainest = self.quirks.plainest()
        self._attempts = (self.quirks, self.quirks.folded(), self._plainest)

        structure, framing = self.analysis.markers()
        own = MARKER.findall(literal_text(replace(self.format, variants=())))
        markers = {*structure, *own, *control_tokens, wording.RESULT_OPEN, wording.RESULT_CLOSE}
        reserved = {*abilities.reserved, *self.media_support.spellings()}
        self.markers = marker_pattern(markers, reserved)
        self._tool_markers = marker_pattern(markers | framing, reserved)
        adapted_tools: LRUCache[bytes, str] = LRUCache(_ADAPTED_TOOL_BYTES, _bytes_in_cache)
        self._adapted_tool = cached(adapted_tools, digest, Lock())(self._adapt_tool)

    def build(self, conversation: Conversation, *, add_generation_prompt: bool = True) -> Prompt:
        for key in RESERVED:
            if key in conversation.template_kwargs:
                raise RequestError(f"chat_template_kwargs may not set {key!r}")
        # Probes cannot foresee everything, so a refusal or a loss is met with plainer turns.
        refusal = ""  # the first. An exception would hold this frame, and so the conversation.
        for quirks in self._attempts:
            try:
                prompt = self._build(conversation, quirks, add_generation_prompt)
            except RenderError as error:
                refusal = refusal or str(error) or "it gave no reason"
                if isinstance(error, RenderLimitError):
                    break
            else:
                return _after_refusal(prompt, refusal) if refusal else prompt
        raise RequestError(f"the chat template cannot render this request: {refusal}")

    def _build(self, conversation: Conversation, quirks: Quirks, generate: bool) -> Prompt:
        needs = QuirksMet(quirks)
        guard, tool_guard = Guard(self.markers), Guard(self._tool_markers)
        listed = listed_tools(conversation)
        found_tools = FoundToolWriter(conversation.tools, listed, self.format, tool_guard)
        preparer = MessagePreparer(
            self.format, guard, self.media_support, found_tools, quirks.part_separator
        )
        messages = [preparer.prepare(message) for message in conversation.messages]
        entries = [entry_for_prompt(tool) for tool in listed]
        tools, instructions = self._offer([tool_guard.value(entry) for entry in entries], needs)
        if conversation.response_schema is not None:
            schema = guard.value(without_unreached_definitions(conversation.response_schema))
            has_tools = bool(conversation.callable_tools)
            instructions.append(wording.response_format_prompt(schema, has_tools=has_tools))
        variables = self._variables(conversation, guard)

        content = PromptContent(messages, tools, "\n\n".join(instructions), variables, generate)
        rendered = assemble(self.template, content, needs, self.format, self.media_support)
        text = rendered.text
        if quirks is not self._plainest:
            if not rendered.shows_every_message:
                raise RenderError("it left out a message")
            if generate and self.analysis.probe.ends_closed(text):
                raise RenderError("it did not open the model's turn")
        if generate:
            text += self._reply_start(text, conversation, guard, variables)

        notes = _notes(conversation, variables, preparer.unseen, guard.count + tool_guard.count)
        if any(entry is not tool.entry for entry, tool in zip(entries, listed, strict=True)):
            notes.append("definitions that no parameter refers to are left out")
        return Prompt(
            _encodable(text),
            (*needs.adaptations(), *notes),
            frozenset(guard.heads | tool_guard.heads),
            rendered.media,
            preparer.unseen,
        )

    def _offer(
        self, tools: list[JsonObject], needs: QuirksMet
    ) -> tuple[list[JsonObject], list[str]]:
        """The tools to give the template, and our own words on those that it does not get."""
        if not tools:
            return [], []
        if needs.meets(Quirk.NO_TOOLS):
            return [], [wording.tool_prompt(self.format, tools)]
        if Quirk.SIMPLE_SCHEMAS not in needs.quirks:
            return tools, []
        adapted = [self._adapted_tool(json.dumps(tool)) for tool in tools]
        if any(adapted):
            needs.meets(Quirk.SIMPLE_SCHEMAS)
        pairs = zip(tools, adapted, strict=True)
        return [json.loads(text) if text else tool for tool, text in pairs], []

    def _adapt_tool(self, entry: str) -> str:
        """From JSON to JSON. Empty if the template shows all of the tool as it is."""
        tool = Tool(json.loads(entry))
        try:
            shown = shown_whole(tool, lambda variant: self.analysis.probe.render([ASK], [variant]))
        except ConfigError as error:  # it is this tool that takes the template past its limits
            raise RenderLimitError(str(error.__cause__)) from error
        return "" if shown is tool else json.dumps(shown.entry)

    def _variables(self, conversation: Conversation, guard: Guard) -> dict[str, Any]:
        variables: dict[str, Any] = {}
        if conversation.reasoning_effort:
            variables.update(self.analysis.efforts[conversation.reasoning_effort])
        variables.update(guard.value(dict(conversation.template_kwargs)))
        return variables

    def _reply_start(
        self, prompt: str, conversation: Conversation, guard: Guard, variables: dict[str, Any]
    ) -> str:
        """A prefill, and the end of reasoning that the template opens but the client forgoes."""
        fmt = self.format
        start = _begun_reasoning(fmt, prompt, guard.text(conversation.prefill_reasoning))
        if start and conversation.resumes_reasoning:
            return start
        if conversation.prefill or start:
            start = _closed(fmt, prompt, start)
            return start + enter_answer(fmt, prompt + start) + guard.text(conversation.prefill)
        if conversation.reasoning_effort == "none" and not variables["enable_thinking"]:
            return close_reasoning(fmt, prompt)
        return ""


def _begun_reasoning(fmt: Format, prompt: str, reasoning: str) -> str:
    """What follows `prompt` for the reply to begin so. Empty if it has no room for reasoning."""
    if not (reasoning and fmt.reasoning and may_reason(fmt, prompt)):
        return ""
    if close_reasoning(fmt, prompt):
        return reasoning
    return fmt.reasoning.open.removeprefix(lead(fmt, prompt)) + reasoning


def _closed(fmt: Format, prompt: str, start: str) -> str:
    """`start`, with the end of any open reasoning, on a line of its own if the opener has one."""
    if not (start or close_reasoning(fmt, prompt)):
        return ""
    begun = lead(fmt, prompt)
    reply = begun + start + ("\n" if begun.endswith("\n") else "")
    return closed_reasoning(fmt, reply, len(reply)).removeprefix(begun)


def shared_size(one: str, other: str) -> int:
    """How many first characters two prompts share, which is what a server can keep of one."""
    block = _COMPARED_AT_ONCE
    size = min(len(one), len(other))
    start = 0
    while start < size and one[start : start + block] == other[start : start + block]:
        start += block
    return next((at for at in range(start, size) if one[at] != other[at]), size)


def _bytes_in_cache(text: str) -> int:
    return _CACHE_ENTRY_BYTES + len(text)


def _encodable(text: str) -> str:
    """A client may send half of a surrogate pair, which no server can take."""
    if text.isascii():
        return text
    return _SURROGATE.sub("?", text)


def _notes(
    conversation: Conversation, variables: dict[str, Any], unseen: int, broken: int
) -> list[str]:
    """The adaptations that are not down to a quirk."""
    notes = []
    effort = conversation.reasoning_effort
    if effort and (level := substitute(effort, variables)):
        notes.append(f"the reasoning effort {effort} is passed as {level}")
    if unseen:
        notes.append(f"images or audio that the model cannot be shown became notes ({unseen})")
    if broken:
        notes.append(f"control tokens in the client's text were made inert ({broken})")
    return notes


def _after_refusal(prompt: Prompt, refusal: str) -> Prompt:
    note = f"the template refused the turns as they were ({refusal}), so it got plainer ones"
    return replace(prompt, adaptations=(note, *prompt.adaptations))
