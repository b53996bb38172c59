"""Which tools the model is told of, and where.

Most are listed at the start of the prompt. A deferred tool is described where a search found it,
so finding one leaves all the text before that place as it was.
"""

from collections.abc import Iterable
from typing import Any

from parsers import Format
from proxy.conversation import Conversation, FoundTools, Message, Tool
from proxy.prompt import wording
from proxy.prompt.guard import Guard
from proxy.schema.walk import without_unreached_definitions


def listed_tools(conversation: Conversation) -> list[Tool]:
    """The tools that stand at the start of the prompt."""
    offered = conversation.callable_tools
    names_one_tool = conversation.tool_choice == "required" and len(offered) == 1
    if names_one_tool:  # the list stays whole, and with it the cache
        offered = conversation.tools
    if not any(tool.deferred for tool in offered):
        return list(offered)
    found, called_unfound = _found_and_called(conversation.messages)
    nothing_to_search_with = not found and all(tool.deferred for tool in offered)
    if nothing_to_search_with:
        return list(offered)
    needed = called_unfound | (set(conversation.only_tools or ()) - found)
    return [tool for tool in offered if not tool.deferred or tool.name in needed]


def entry_for_prompt(tool: Tool) -> dict[str, Any]:
    """Tools that are made from one large API each carry all of its definitions."""
    parameters = tool.parameters
    reached = without_unreached_definitions(parameters)
    if reached is parameters:
        return tool.entry
    return tool.entry | {"function": tool.entry["function"] | {"parameters": reached}}


def _found_and_called(messages: Iterable[Message]) -> tuple[set[str], set[str]]:
    """The names that a search found, and those that were called before any had."""
    found: set[str] = set()
    called_unfound: set[str] = set()
    for message in messages:
        for part in message.parts:
            if isinstance(part, FoundTools):
                found.update(part.names)
        called_unfound.update(call.name for call in message.calls if call.name not in found)
    return found, called_unfound


class FoundToolWriter:
    """Words the finds of one conversation, in their order. A tool is described only once."""

    def __init__(
        self, tools: Iterable[Tool], listed: Iterable[Tool], fmt: Format, guard: Guard
    ) -> None:
        names = {tool.name for tool in listed}
        self._waiting = {t.name: t for t in tools if t.deferred and t.name not in names}
        self._model_knows_how_to_call = bool(names)
        self._format = fmt
        self._guard = guard

    def text(self, found: FoundTools) -> str:
        new = [self._waiting.pop(name) for name in found.names if name in self._waiting]
        entries = [self._guard.value(entry_for_prompt(tool)) for tool in new]
        if entries and not self._model_knows_how_to_call:
            self._model_knows_how_to_call = True
            return wording.tool_prompt(self._format, entries)
        return wording.found_tools([self._guard.text(name) for name in found.names], entries)
