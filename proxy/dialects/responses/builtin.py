"""OpenAI's built-in tools that the client runs.

Its own models know them, so a request gives only their type. Another model is shown each as a
function, whose arguments then become one field of an item of the tool's own type.
"""

from dataclasses import dataclass, field

import jsonschema_rs

from proxy.dialects.fields import Json


@dataclass(frozen=True)
class Builtin:
    description: str
    parameters: Json
    key: str  # the field of the call's item that holds the arguments
    fixed: Json = field(default_factory=dict)  # what that field has besides, unless the model says
    beside: Json = field(default_factory=dict)  # further fields of the item
    also: Json = field(default_factory=dict)  # a rule that templates could not show

    def fields(self, arguments: Json) -> Json | None:
        """Those of the call's item, or None if the arguments do not make one."""
        if not jsonschema_rs.is_valid({"allOf": [self.parameters, self.also]}, arguments):
            return None
        return {self.key: self.fixed | arguments} | self.beside

    def arguments(self, item: Json) -> object:
        """Those of a past call, as the model wrote them."""
        given = item.get(self.key) or {}
        if not isinstance(given, dict):
            return given
        return {key: value for key, value in given.items() if value != self.fixed.get(key)}


def _object(required: list[str], **properties: Json) -> Json:
    return {"type": "object", "properties": properties, "required": required}


def _typed(kind: str, description: str) -> Json:
    return {"type": kind, "description": description}


def _texts(description: str) -> Json:
    return {"type": "array", "items": {"type": "string"}, "description": description}


_TIMEOUT = _typed("integer", "The time limit in milliseconds.")

SEARCH_PARAMETERS = _object(["query"], query=_typed("string", "What the tool should do."))

BUILTINS = {
    "shell": Builtin(
        "Run shell commands on the user's machine.",
        _object(
            ["commands"],
            commands=_texts("The command lines, which run in this order."),
            timeout_ms=_TIMEOUT,
            max_output_length=_typed("integer", "The most characters of output to return."),
        ),
        "action",
    ),
    "local_shell": Builtin(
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
    "apply_patch": Builtin(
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
    "tool_search": Builtin(
        "Search for further tools.", {}, "arguments", beside={"execution": "client"}
    ),
}
