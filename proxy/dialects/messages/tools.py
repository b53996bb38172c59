"""Reads the tools of a Messages request.

Anthropic's own models know its bash, editor and memory tools, so a request gives only their type.
The client runs them, and they are described here for other models.
"""

import re
from dataclasses import replace
from typing import NamedTuple

from pydantic import Field

from proxy.conversation import Tool
from proxy.dialects.content import type_of
from proxy.dialects.fields import Fields, JsonObject, Notes, validate
from proxy.dialects.toolbox import Toolbox

_VERSION = re.compile(r"_\d{8}$")


class _AnthropicTool(Fields):
    name: str = Field(min_length=1)
    description: str | None = None
    input_schema: JsonObject
    strict: bool = False
    defer_loading: bool = False


class _AnthropicBuiltin(NamedTuple):
    description: str
    properties: JsonObject
    required: tuple[str, ...] = ()

    def as_entry(self) -> JsonObject:
        schema = {"type": "object", "properties": self.properties, "required": list(self.required)}
        return {"description": self.description, "input_schema": schema}


def _text(description: str) -> JsonObject:
    return {"type": "string", "description": description}


def _command(*names: str) -> JsonObject:
    return {"type": "string", "enum": list(names), "description": "What to do."}


def _editor(*commands: str, inserted: JsonObject) -> _AnthropicBuiltin:
    properties = {
        "command": _command("view", "create", "str_replace", "insert", *commands),
        "path": _text("The path of the file or folder."),
    }
    description = "View a file or folder, create a file, or edit one."
    return _AnthropicBuiltin(description, properties | _EDITS | inserted, ("command", "path"))


_EDITS: JsonObject = {
    "view_range": {
        "type": "array",
        "items": {"type": "integer"},
        "description": "For view: the first and last line, from 1. A last line of -1 is the end.",
    },
    "file_text": _text("For create: the whole text of the file."),
    "old_str": _text("For str_replace: the exact text to replace. It must occur only once."),
    "new_str": _text("For str_replace: the text to put in its place."),
    "insert_line": {
        "type": "integer",
        "description": "For insert: the line after which to insert, or 0 for the start.",
    },
}
_INSERT_TEXT = {"insert_text": _text("For insert: the text to insert.")}
_NEW_STR = {"new_str": _text("For str_replace and insert: the new text.")}

# By type, or by type without its date, so that a later version still works.
_KNOWN = {
    "bash": _AnthropicBuiltin(
        "Run a command in a bash session, which keeps its state from one call to the next.",
        {
            "command": _text("The command to run. Required unless restart is true."),
            "restart": {"type": "boolean", "description": "Start a new session instead."},
        },
    ),
    "text_editor": _editor(inserted=_INSERT_TEXT),
    "text_editor_20250429": _editor(inserted=_NEW_STR),
    "text_editor_20250124": _editor("undo_edit", inserted=_NEW_STR),
    "text_editor_20241022": _editor("undo_edit", inserted=_NEW_STR),
    "memory": _AnthropicBuiltin(
        "Keep notes that outlast this conversation, as files in the folder /memories. "
        "View that folder before you begin a task, and record your progress there.",
        {
            "command": _command("view", "create", "str_replace", "insert", "delete", "rename"),
            "path": _text("A path that begins with /memories. Required except for rename."),
            **_EDITS,
            **_INSERT_TEXT,
            "old_path": _text("For rename: the present path."),
            "new_path": _text("For rename: the new path."),
        },
        ("command",),
    ),
}


def read_tools(entries: list[JsonObject], notes: Notes) -> Toolbox:
    toolbox = Toolbox(notes)
    search_is_hosted = False
    for at, entry in enumerate(entries):
        if tool := read_tool(entry, f"tools.{at}"):
            toolbox.add(tool)
        else:
            toolbox.leave_out(type_of(entry))
            search_is_hosted |= type_of(entry).startswith("tool_search")
    if search_is_hosted:
        toolbox.load_deferred()
    return toolbox


def read_tool(entry: JsonObject, where: str) -> Tool | None:
    """None for a hosted tool."""
    kind = type_of(entry, "custom")
    if kind != "custom" and entry.get("input_schema") is None:
        known = _KNOWN.get(kind) or _KNOWN.get(_VERSION.sub("", kind))
        if known is None:
            return None
        entry = entry | known.as_entry()
    given = validate(_AnthropicTool, entry, where)
    tool = Tool.of(given.name, given.description, given.input_schema, given.strict)
    return replace(tool, deferred=True) if given.defer_loading else tool
