"""Turns as the dictionaries that templates read."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import groupby
from typing import Any

from parsers import Format
from parsers.markup import call_opener
from parsers.values import tojson
from proxy.conversation import Media
from proxy.prompt.exchanges import before_calls
from proxy.prompt.media import Sight
from proxy.prompt.pacing import checkpoint
from proxy.prompt.quirks import Needs, Quirk, ToolsField
from proxy.prompt.slots import BeforeCall, Slots
from proxy.prompt.turns import Block, PastCall, Turn, paragraphs

Entry = dict[str, Any]

_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning", "thought")


def tools_in_field(field: ToolsField, tools: Sequence[Entry]) -> Entry:
    listed = [tool["function"] for tool in tools] if field.bare else list(tools)
    return {field.name: tojson(listed) if field.as_text else listed}


class Entries:
    def __init__(self, needs: Needs, fmt: Format, sight: Sight, slots: Slots) -> None:
        self._needs = needs
        self._quirks = needs.quirks
        self._format = fmt
        self._sight = sight
        self._slots = slots
        self.media_parts: list[Media] = []  # those that the template is to write placeholders for

    def of(self, turn: Turn) -> Entry:
        checkpoint()
        if turn.calls and self._quirks.beside == "spliced":
            turn = self._with_text_in_a_slot(turn)
        entry: Entry = {"role": turn.role, **self._content(turn)}
        if turn.calls:
            entry["tool_calls"] = [self._call(call) for call in turn.calls]
        if turn.name:
            entry["name"] = turn.name
        if turn.role == "tool":
            entry["tool_call_id"] = turn.call_id
        if turn.reasoning:
            entry |= self._reasoning(turn)
        return entry

    def _with_text_in_a_slot(self, turn: Turn) -> Turn:
        """The slot goes into the first call's name, from where the call's opener can be found."""
        if not turn.text.strip():
            return replace(turn, blocks=())
        self._needs.meets(Quirk.NO_TEXT_BESIDE_CALLS)
        text = before_calls(self._format, turn.text)
        slot = self._slots.add(BeforeCall(text, call_opener(self._format)))
        first, *rest = turn.calls
        return replace(turn, blocks=(), calls=(replace(first, name=slot + first.name), *rest))

    def _content(self, turn: Turn) -> Entry:
        if not turn.media:
            text = turn.text
        elif self._sight.marker:
            text = "".join(map(self._text_or_slot, _joined(turn.blocks)))
        else:
            self.media_parts += turn.media
            return {"content": [_part(block) for block in _joined(turn.blocks)]}
        if turn.calls and not text:
            return self._blank(turn)
        return self._text_content(text)

    def _text_or_slot(self, block: Block) -> str:
        return block if isinstance(block, str) else self._slots.add(block)

    def _text_content(self, text: str) -> Entry:
        if self._needs.meets(Quirk.CONTENT_AS_PARTS):
            return {"content": [_part(text)]}
        return {"content": text}

    def _blank(self, turn: Turn) -> Entry:
        """No content, in the form that the client sent if the template takes that."""
        sent = "empty" if turn.blocks else "absent"
        blank = sent if sent in self._quirks.blanks else self._quirks.blanks[0]
        if blank == "absent":
            return {}
        if blank == "null":
            return {"content": None}
        if blank == "listed":
            return {"content": [_part("")]}
        return self._text_content("")

    def _call(self, call: PastCall) -> Entry:
        as_text = Quirk.ARGUMENTS_AS_TEXT in self._quirks
        function = {"name": call.name, "arguments": call.spelled if as_text else call.arguments}
        return {"id": call.id, "type": "function", "function": function}

    def _reasoning(self, turn: Turn) -> Entry:
        fields: Entry = dict.fromkeys(_REASONING_KEYS, turn.reasoning)
        if self._quirks.reasoning == "tool_plan":
            fields["tool_plan"] = turn.reasoning
        if self._quirks.reasoning == "blocks":
            fields["content"] = [{"type": "thinking", "thinking": turn.reasoning}, _part(turn.text)]
        return fields


def _joined(blocks: Sequence[Block]) -> list[Block]:
    """With the texts between two media as one, and none empty."""
    joined: list[Block] = []
    for _, group in groupby(blocks, type):
        run = list(group)
        if text := paragraphs(*(block for block in run if isinstance(block, str))):
            joined.append(text)
        joined += [block for block in run if isinstance(block, Media)]
    return joined


def _part(block: Block) -> Entry:
    if isinstance(block, Media):
        return {"type": block.kind}
    return {"type": "text", "text": block}
