"""The tools that a request offers, wherever in it they stand."""

from dataclasses import replace

from proxy.conversation import Conversation, FoundTools, Message, Part, Tool
from proxy.dialects.fields import Notes, quoted
from proxy.dialects.pairing import pair_results
from proxy.errors import RequestError


class Toolbox:
    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self._listed: list[Tool] = []
        self._from_history: dict[str, Tool] = {}
        self._hosted: list[str] = []

    def add(self, tool: Tool) -> None:
        self._listed.append(tool)

    def add_from_history(self, tool: Tool) -> None:
        """A search may find a tool twice, or find one that the request lists too."""
        earlier = self._from_history.get(tool.name, tool)
        self._from_history[tool.name] = replace(tool, deferred=earlier.deferred)

    def leave_out(self, kind: str) -> None:
        self._hosted.append(kind)
        self.notes.add(f"the tool {quoted(kind)} is hosted or unknown, so the model is not told")

    def load_deferred(self) -> None:
        """For a request with no search that can run here, whose tools could never be found."""
        if any(tool.deferred for tool in self._listed):
            self.notes.add("the client runs no tool search, so deferred tools are shown at once")
            self._listed = [replace(tool, deferred=False) for tool in self._listed]

    def equip(self, conversation: Conversation) -> Conversation:
        """The conversation with these tools, its history in order, and all the notes so far."""
        if all(tool.deferred for tool in self._listed):
            self.load_deferred()
        listed = {tool.name for tool in self._listed}
        tools = self._listed + [t for t in self._from_history.values() if t.name not in listed]
        if self._hosted and not tools and conversation.tool_choice != "none":
            # The model's own words would be taken for what the tool found.
            raise RequestError(
                f"the request's only tool, {quoted(self._hosted[0])}, is hosted: it runs on a "
                "provider's servers, and cannot run here. Offer a tool that the client runs",
                param="tools",
            )
        messages, found = _with_found_tools(pair_results(conversation.messages), tools)
        demanded = set(conversation.only_tools or ()) - found
        tools = [replace(t, deferred=False) if t.name in demanded else t for t in tools]
        return replace(
            conversation,
            messages=messages,
            tools=tuple(tools),
            hosted_tools=tuple(dict.fromkeys(self._hosted)),
            notes=self.notes.all(),
        )


def _with_found_tools(
    messages: tuple[Message, ...], tools: list[Tool]
) -> tuple[tuple[Message, ...], set[str]]:
    """Each deferred tool is described once, where it is first found. Elsewhere it is only named."""
    offered = {tool.name: tool for tool in tools}
    found: set[str] = set()

    def mention(name: str) -> Part:
        if name not in offered:
            return f"The tool {name} is not available."
        if name in found or not offered[name].deferred:
            return f"The tool {name} is available."
        found.add(name)
        return FoundTools((name,))

    def checked(message: Message) -> Message:
        if FoundTools not in map(type, message.parts):
            return message
        parts: list[Part] = []
        for part in message.parts:
            parts += map(mention, part.names) if isinstance(part, FoundTools) else [part]
        return replace(message, parts=_gathered(parts))

    return tuple(map(checked, messages)), found


def _gathered(parts: list[Part]) -> tuple[Part, ...]:
    """Tools that were found together are shown together."""
    gathered: list[Part] = []
    for part in parts:
        last = gathered[-1] if gathered else None
        if isinstance(part, FoundTools) and isinstance(last, FoundTools):
            gathered[-1] = FoundTools(last.names + part.names)
        else:
            gathered.append(part)
    return tuple(gathered)
