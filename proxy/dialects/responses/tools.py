"""Reads the tools of a Responses request. The model is shown each as a plain function."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pydantic import Field

from proxy.conversation import Tool
from proxy.dialects import loose
from proxy.dialects.content import type_of
from proxy.dialects.fields import Fields, Json, validate
from proxy.dialects.notes import Notes
from proxy.dialects.openai import custom_tool
from proxy.dialects.responses.builtin import BUILTINS, SEARCH_PARAMETERS, Builtin
from proxy.dialects.toolbox import Toolbox
from proxy.errors import RequestError

_NAMED = ("function", "custom", "namespace")


@dataclass(frozen=True)
class Origin:
    """What a tool was before it became a plain function."""

    name: str
    namespace: str = ""
    custom: bool = False
    builtin: Builtin | None = None


class _Tool(Fields):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: Json | None = None
    strict: bool = False
    defer_loading: bool = False
    format: Json = Field(default_factory=dict)
    tools: list[Json] = Field(default_factory=list)


def qualified(namespace: object, name: str) -> str:
    return f"{str(namespace).removesuffix('__')}__{name}" if namespace else name


def chosen_name(choice: Json) -> object:
    """The function that an entry of `tool_choice` means."""
    kind, name = type_of(choice, "function"), choice.get("name")
    if kind in BUILTINS:
        return kind
    if kind not in ("function", "custom"):
        return None
    return qualified(choice.get("namespace"), name) if isinstance(name, str) else name


class ToolReader:
    def __init__(self, notes: Notes) -> None:
        self.notes = notes
        self.toolbox = Toolbox(notes)
        self.origins: dict[str, Origin] = {}

    def read_listed(self, entries: list[Json]) -> None:
        for at, entry in enumerate(entries):
            for tool, origin in self._read(entry, f"tools.{at}"):
                self.toolbox.add(tool)
                self.origins[tool.name] = origin

    def read_from_history(self, entries: object, *, deferred: bool) -> tuple[str, ...]:
        """Gives the tools' names. `deferred` tools are shown at their place in the history."""
        names = []
        for entry in loose.objects(entries):
            try:
                tools = list(self._read(entry, "tools"))
            except RequestError:
                self.notes.add("a tool in the history cannot be read, and is left out")
                continue
            for tool, origin in tools:
                self.toolbox.add_from_history(replace(tool, deferred=deferred))
                self.origins.setdefault(tool.name, origin)
                names.append(tool.name)
        return tuple(names)

    def can_search(self) -> bool:
        return "tool_search" in self.origins

    def _read(self, entry: Json, where: str, namespace: str = "") -> Iterator[tuple[Tool, Origin]]:
        kind = type_of(entry, "function")
        if kind not in _NAMED:
            if _runs_on_the_client(kind, entry):
                yield _builtin(kind, entry, where), Origin(kind, builtin=BUILTINS[kind])
            else:
                self.toolbox.leave_out(kind)
            return
        given = validate(_Tool, entry, where)
        name = qualified(namespace, given.name)
        if kind == "namespace":
            yield from self._read_namespace(given, where, name)
            return
        if kind == "custom":
            tool = custom_tool(name, given.description, given.format)
        else:
            tool = Tool.of(name, given.description, given.parameters, given.strict)
        if given.defer_loading:
            tool = replace(tool, deferred=True)
        yield tool, Origin(given.name, namespace, custom=kind == "custom")

    def _read_namespace(self, given: _Tool, where: str, name: str) -> Iterator[tuple[Tool, Origin]]:
        """Its description, such as an MCP server's instructions, stands with its first tool."""
        about = given.description
        for at, inner in enumerate(given.tools):
            for tool, origin in self._read(inner, f"{where}.tools.{at}", name):
                yield _described_further(tool, about), origin
                about = None


def _described_further(tool: Tool, about: str | None) -> Tool:
    if not about:
        return tool
    function = tool.entry["function"]
    description = "\n\n".join(filter(None, [function.get("description"), about]))
    return replace(tool, entry=tool.entry | {"function": function | {"description": description}})


def _runs_on_the_client(kind: str, entry: Json) -> bool:
    if kind == "tool_search":
        return entry.get("execution") == "client"
    environment = loose.as_object(entry.get("environment"))
    if type_of(environment, "local") != "local":
        return False
    return kind in BUILTINS


def _builtin(kind: str, entry: Json, where: str) -> Tool:
    given = validate(_Tool, entry | {"name": kind}, where)
    builtin = BUILTINS[kind]
    description = "\n".join([given.description or builtin.description, *_skills(entry)])
    parameters = builtin.parameters or given.parameters or SEARCH_PARAMETERS
    return replace(Tool.of(kind, description, parameters), sent_whole=True)


def _skills(entry: Json) -> Iterator[str]:
    """A local shell may come with folders of instructions."""
    environment = loose.as_object(entry.get("environment"))
    for skill in loose.objects(environment.get("skills")):
        name, path, about = skill.get("name"), skill.get("path"), skill.get("description")
        yield f"The skill {name} is in {path}: {about}"
