"""Reads the tools of a Responses request. The model is shown each as a plain function.

OpenAI's own models know its built-in tools, so a request gives only their type. For those that the
client runs, a function's arguments become one field of an item of the tool's own type.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import jsonschema_rs
from pydantic import Field

from proxy.conversation import Tool
from proxy.dialects.content import as_object, objects_in, type_of
from proxy.dialects.fields import Fields, JsonObject, Notes, validate
from proxy.dialects.openai import custom_tool
from proxy.dialects.toolbox import Toolbox
from proxy.errors import RequestError

_NAMED = ("function", "custom", "namespace")


@dataclass(frozen=True)
class BuiltinTool:
    description: str
    parameters: JsonObject
    key: str  # the field of the call's item that holds the arguments
    fixed: JsonObject = field(
        default_factory=dict
    )  # what that field has besides, unless the model says
    beside: JsonObject = field(default_factory=dict)  # further fields of the item
    also: JsonObject = field(default_factory=dict)  # a rule that templates could not show

    def fields(self, arguments: JsonObject) -> JsonObject | None:
        """Those of the call's item, or None if the arguments do not make one."""
        if not jsonschema_rs.is_valid({"allOf": [self.parameters, self.also]}, arguments):
            return None
        return {self.key: self.fixed | arguments} | self.beside

    def arguments(self, item: JsonObject) -> object:
        """Those of a past call, as the model wrote them."""
        given = item.get(self.key) or {}
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value != self.fixed.get(key)}


def _object(required: list[str], **properties: JsonObject) -> JsonObject:
    return {"type": "object", "properties": properties, "required": required}


def _typed(kind: str, description: str) -> JsonObject:
    return {"type": kind, "description": description}


def _texts(description: str) -> JsonObject:
    return {"type": "array", "items": {"type": "string"}, "description": description}


_TIMEOUT = _typed("integer", "The time limit in milliseconds.")

SEARCH_PARAMETERS = _object(["query"], query=_typed("string", "What the tool should do."))

BUILTINS = {
    "shell": BuiltinTool(
        "Run shell commands on the user's machine.",
        _object(
            ["commands"],
            commands=_texts("The command lines, which run in this order."),
            timeout_ms=_TIMEOUT,
            max_output_length=_typed("integer", "The most characters of output to return."),
        ),
        "action",
    ),
    "local_shell": BuiltinTool(
        "Run a program on the user's machine.",
        _object(
            ["command"],
            command=_texts('The program and its arguments, such as ["bash", "-lc", "ls"].'),
            working_directory=_typed("string", "The folder to run it in."),
            timeout_ms=_TIMEOUT,
        ),
        "action",
        fixed={"type": "exec", "env": {}},
    ),
    "apply_patch": BuiltinTool(
        "Create, change or delete one file.",
        _object(
            ["type", "path"],
            type={
                "type": "string",
                "enum": ["create_file", "update_file", "delete_file"],
                "description": "What to do.",
            },
            path=_typed("string", "The file's path."),
            diff=_typed(
                "string",
                "Required except for delete_file. For create_file: each line of the file after a "
                "+. For update_file: hunks that begin with a line @@, in which a line to keep "
                "begins with a space, one to remove with -, and one to add with +. "
                "Give no file names or line numbers.",
            ),
        ),
        "operation",
        also={
            "anyOf": [{"properties": {"type": {"const": "delete_file"}}}, {"required": ["diff"]}]
        },
    ),
    # The client gives this one's parameters, so any object makes a call.
    "tool_search": BuiltinTool(
        "Search for further tools.", {}, "arguments", beside={"execution": "client"}
    ),
}


@dataclass(frozen=True)
class DeclaredTool:
    """What a tool was before it became a plain function."""

    name: str
    namespace: str = ""
    custom: bool = False
    builtin: BuiltinTool | None = None


class _ResponsesTool(Fields):
    name: str = Field(min_length=1)
    description: str | None = None
    parameters: JsonObject | None = None
    strict: bool = False
    defer_loading: bool = False
    format: JsonObject = Field(default_factory=dict)
    tools: list[JsonObject] = Field(default_factory=list)


def qualified(namespace: object, name: str) -> str:
    return f"{str(namespace).removesuffix('__')}__{name}" if namespace else name


def chosen_name(choice: JsonObject) -> object:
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
        self.declared: dict[str, DeclaredTool] = {}

    def read_listed(self, entries: list[JsonObject]) -> None:
        for at, entry in enumerate(entries):
            for tool, declared_as in self._read(entry, f"tools.{at}"):
                self.toolbox.add(tool)
                self.declared[tool.name] = declared_as

    def read_from_history(self, entries: object, *, deferred: bool) -> tuple[str, ...]:
        """Gives the tools' names. `deferred` tools are shown at their place in the history."""
        names = []
        for entry in objects_in(entries):
            try:
                tools = list(self._read(entry, "tools"))
            except RequestError:
                self.notes.add("a tool in the history cannot be read, and is left out")
                continue
            for tool, declared_as in tools:
                self.toolbox.add_from_history(replace(tool, deferred=deferred))
                self.declared.setdefault(tool.name, declared_as)
                names.append(tool.name)
        return tuple(names)

    def can_search(self) -> bool:
        return "tool_search" in self.declared

    def _read(
        self, entry: JsonObject, where: str, namespace: str = ""
    ) -> Iterator[tuple[Tool, DeclaredTool]]:
        kind = type_of(entry, "function")
        if kind not in _NAMED:
            if _runs_on_the_client(kind, entry):
                yield _builtin(kind, entry, where), DeclaredTool(kind, builtin=BUILTINS[kind])
            else:
                self.toolbox.leave_out(kind)
            return
        given = validate(_ResponsesTool, entry, where)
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
        yield tool, DeclaredTool(given.name, namespace, custom=kind == "custom")

    def _read_namespace(
        self, given: _ResponsesTool, where: str, name: str
    ) -> Iterator[tuple[Tool, DeclaredTool]]:
        """Its description, such as an MCP server's instructions, stands with its first tool."""
        about = given.description
        for at, inner in enumerate(given.tools):
            for tool, declared_as in self._read(inner, f"{where}.tools.{at}", name):
                yield _described_further(tool, about), declared_as
                about = None


def _described_further(tool: Tool, about: str | None) -> Tool:
    if not about:
        return tool
    function = tool.entry["function"]
    description = "\n\n".join(filter(None, [function.get("description"), about]))
    return replace(tool, entry=tool.entry | {"function": function | {"description": description}})


def _runs_on_the_client(kind: str, entry: JsonObject) -> bool:
    if kind == "tool_search":
        return entry.get("execution") == "client"
    environment = as_object(entry.get("environment"))
    if type_of(environment, "local") != "local":
        return False
    return kind in BUILTINS


def _builtin(kind: str, entry: JsonObject, where: str) -> Tool:
    given = validate(_ResponsesTool, entry | {"name": kind}, where)
    builtin = BUILTINS[kind]
    description = "\n".join([given.description or builtin.description, *_skills(entry)])
    parameters = builtin.parameters or given.parameters or SEARCH_PARAMETERS
    return replace(Tool.of(kind, description, parameters), sent_whole=True)


def _skills(entry: JsonObject) -> Iterator[str]:
    """A local shell may come with folders of instructions."""
    environment = as_object(entry.get("environment"))
    for skill in objects_in(environment.get("skills")):
        name, path, about = skill.get("name"), skill.get("path"), skill.get("description")
        yield f"The skill {name} is in {path}: {about}"
