"""One render: messages are adapted, written as dictionaries, and given to the template."""

import re
import secrets
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import groupby
from typing import Any

from parsers import Format
from parsers.markup import call_opener
from parsers.values import from_json, tojson
from proxy.conversation import Media, Message, Part, ToolCall
from proxy.errors import RenderError
from proxy.prompt import wording
from proxy.prompt.history import ExchangeAdapter, RoleAdapter, before_calls
from proxy.prompt.pacing import safepoint
from proxy.prompt.quirks import MediaSupport, Quirk, QuirksMet, ToolsField
from proxy.prompt.template import ChatTemplate

JsonObject = dict[str, Any]

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning", "thought")
# Not inside or before a tag, since templates cut reasoning out, and not a switch like /no_think.
_LAST_WORD = re.compile(r"(?:^|[ \n\"])([A-Za-z0-9]{3,})[^A-Za-z0-9<>\[\]]*$")
_TAIL = 80  # characters of a message in which to look for its last word


@dataclass(frozen=True)
class PromptContent:
    """What goes into a prompt. The template may change it, so it serves for one render only."""

    messages: Sequence[Message]
    tools: Sequence[JsonObject] = ()
    instructions: str = ""  # our own words for the system prompt
    variables: Mapping[str, Any] = field(default_factory=dict)
    generate: bool = True  # end by opening the model's turn


@dataclass(frozen=True)
class AssembledPrompt:
    text: str
    media: tuple[Media, ...]
    shows_every_message: bool


def assemble(
    template: ChatTemplate,
    content: PromptContent,
    needs: QuirksMet,
    fmt: Format,
    media_support: MediaSupport,
) -> AssembledPrompt:
    messages, tools = content.messages, content.tools
    in_a_field = bool(tools) and needs.meets(Quirk.TOOLS_IN_A_FIELD)
    if in_a_field and not any(first.is_instruction for first in messages[:1]):
        messages = [Message("system", (wording.HAS_TOOLS,)), *messages]
    exchanged = ExchangeAdapter(needs, fmt, media_support).adapt(messages)
    messages = RoleAdapter(needs).adapt(exchanged, content.instructions, generate=content.generate)

    placeholders = _Placeholders(media_support)
    writer = _MessageWriter(needs, fmt, media_support, placeholders)
    entries = [writer.of(message) for message in messages]
    if tools and needs.quirks.tools_field:
        entries[0] |= _tools_in_field(needs.quirks.tools_field, tools)
        tools = ()
    last_words = _last_words(entries)
    text = template.render(
        entries, tools, add_generation_prompt=content.generate, variables=content.variables
    )

    shows_every_message = _shows(text, last_words)
    _check_placeholders(text, writer.media_parts, media_support)
    text, marked = placeholders.fill(text)
    return AssembledPrompt(text, (*marked, *writer.media_parts), shows_every_message)


def _last_words(entries: Iterable[JsonObject]) -> list[str]:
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


def _check_placeholders(prompt: str, media: Sequence[Media], media_support: MediaSupport) -> None:
    """A server pairs media with placeholders by counting, so a lost one would shift the rest."""
    for kind, markers in media_support.placeholders.items():
        count = sum(item.kind == kind for item in media)
        if count and all(prompt.count(marker) != count for marker in markers):
            raise RenderError(f"it did not write one placeholder for each {kind}")


@dataclass(frozen=True)
class _TextBeforeCall:
    """Text that belongs before the last `opener` that precedes its placeholder."""

    text: str
    opener: str


class _Placeholders:
    """Things that are put into a prompt after the template has rendered it.

    The template gets a placeholder in their place: a number between two copies of a random run of
    digits, which no escaping, trimming or change of case can alter and no client can guess.
    """

    def __init__(self, media_support: MediaSupport) -> None:
        self._media_support = media_support
        self._fillings: list[Media | _TextBeforeCall] = []

    @cached_property
    def _fence(self) -> str:
        return f"{secrets.randbits(96):029d}"

    def add(self, filling: Media | _TextBeforeCall) -> str:
        self._fillings.append(filling)
        return f"{self._fence}{len(self._fillings) - 1}{self._fence}"

    def fill(self, rendered: str) -> tuple[str, list[Media]]:
        """The finished prompt, and the media in the order of their places in it."""
        if not self._fillings:
            return rendered, []
        first, *rest = rendered.split(self._fence)
        if len(rest) % 2:
            raise RenderError("it cut a message short")
        pieces, media = [first], list[Media]()
        filled: set[int] = set()
        for number, following in zip(map(int, rest[::2]), rest[1::2], strict=True):
            filling = self._fillings[number]
            if isinstance(filling, Media):
                pieces.append(self._media_support.marker_for(len(media)))
                media.append(filling)
            elif number not in filled:  # a call's name may be printed again with its result
                pieces[-1] = _inserted(filling, pieces[-1])
            filled.add(number)
            pieces.append(following)
        if len(filled) < len(self._fillings):
            raise RenderError("it left out a part of a message")
        return "".join(pieces), media


def _inserted(filling: _TextBeforeCall, text: str) -> str:
    before, opener, after = text.rpartition(filling.opener)
    if not opener:
        raise RenderError("it wrote a call without its opener")
    return before + filling.text + opener + after


def _tools_in_field(field: ToolsField, tools: Sequence[JsonObject]) -> JsonObject:
    listed = [tool["function"] for tool in tools] if field.bare else list(tools)
    return {field.name: tojson(listed) if field.as_text else listed}


class _MessageWriter:
    def __init__(
        self,
        needs: QuirksMet,
        fmt: Format,
        media_support: MediaSupport,
        placeholders: _Placeholders,
    ) -> None:
        self._needs = needs
        self._quirks = needs.quirks
        self._format = fmt
        self._media_support = media_support
        self._placeholders = placeholders
        self.media_parts: list[Media] = []  # those that the template is to write placeholders for

    def of(self, message: Message) -> JsonObject:
        safepoint()
        if message.calls and self._quirks.beside == "spliced":
            message = self._with_text_in_a_placeholder(message)
        entry: JsonObject = {"role": message.role, **self._content(message)}
        if message.calls:
            entry["tool_calls"] = [self._call(call) for call in message.calls]
        if message.name:
            entry["name"] = message.name
        if message.role == "tool":
            entry["tool_call_id"] = message.call_id
        if message.reasoning:
            entry |= self._reasoning(message)
        elif message.role == "assistant" and self._needs.meets(Quirk.ALWAYS_REASONING):
            entry |= dict.fromkeys(_REASONING_KEYS, "")
        return entry

    def _with_text_in_a_placeholder(self, message: Message) -> Message:
        """It stands in the first call's name, from where the call's opener can be found."""
        if not message.text.strip():
            return replace(message, parts=())
        self._needs.meets(Quirk.NO_TEXT_BESIDE_CALLS)
        text = before_calls(self._format, message.text)
        placeholder = self._placeholders.add(_TextBeforeCall(text, call_opener(self._format)))
        first, *rest = message.calls
        return replace(
            message, parts=(), calls=(replace(first, name=placeholder + first.name), *rest)
        )

    def _content(self, message: Message) -> JsonObject:
        if not message.media:
            text = message.text
        elif self._media_support.marker:
            text = "".join(map(self._text_or_placeholder, _joined(message.parts)))
        else:
            self.media_parts += message.media
            return {"content": [_content_part(part) for part in _joined(message.parts)]}
        if message.calls and not text:
            return self._blank(message)
        return self._text_content(text)

    def _text_or_placeholder(self, part: Part) -> str:
        return self._placeholders.add(part) if isinstance(part, Media) else str(part)

    def _text_content(self, text: str) -> JsonObject:
        if self._needs.meets(Quirk.CONTENT_AS_PARTS):
            return {"content": [_content_part(text)]}
        return {"content": text}

    def _blank(self, message: Message) -> JsonObject:
        """No content, in the form that the client sent if the template takes that."""
        sent = "empty" if message.parts else "absent"
        blank = sent if sent in self._quirks.blanks else self._quirks.blanks[0]
        if blank == "absent":
            return {}
        if blank == "null":
            return {"content": None}
        if blank == "listed":
            return {"content": [_content_part("")]}
        return self._text_content("")

    def _call(self, call: ToolCall) -> JsonObject:
        as_text = Quirk.ARGUMENTS_AS_TEXT in self._quirks
        arguments = call.arguments if as_text else from_json(call.arguments)
        function = {"name": call.name, "arguments": arguments}
        return {"id": call.id, "type": "function", "function": function}

    def _reasoning(self, message: Message) -> JsonObject:
        fields: JsonObject = dict.fromkeys(_REASONING_KEYS, message.reasoning)
        if self._quirks.reasoning == "tool_plan":
            fields["tool_plan"] = message.reasoning
        if self._quirks.reasoning == "blocks":
            fields["content"] = [
                {"type": "thinking", "thinking": message.reasoning},
                _content_part(message.text),
            ]
        return fields


def _joined(parts: Sequence[Part]) -> list[Part]:
    """With the texts between two media as one, and none empty."""
    joined: list[Part] = []
    for _, group in groupby(parts, type):
        run = list(group)
        if text := "\n\n".join(part for part in run if part and isinstance(part, str)):
            joined.append(text)
        joined += [part for part in run if isinstance(part, Media)]
    return joined


def _content_part(part: Part) -> JsonObject:
    if isinstance(part, Media):
        return {"type": part.kind}
    return {"type": "text", "text": part}
