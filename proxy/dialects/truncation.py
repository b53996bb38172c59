"""The ways in which clients ask for a conversation to be cut down when the context is full."""

from collections.abc import Mapping
from typing import Any, TypeVar

T = TypeVar("T")

FIELDS = frozenset({"truncation", "context_management", "transforms", "plugins"})


def asks_for_truncation(fields: Mapping[str, Any]) -> bool:
    """In the words of OpenAI, of Anthropic or of OpenRouter."""
    if FIELDS.isdisjoint(fields):
        return False
    if fields.get("truncation") == "auto" or "middle-out" in _items(fields.get("transforms"), str):
        return True
    for plugin in _items(fields.get("plugins"), dict):
        if plugin.get("id") == "context-compression":
            return plugin.get("enabled") is not False
    # Claude Code always sends `clear_thinking`, and counts on the error to make its own summary.
    kinds = (str(edit.get("type")) for edit in _edits(fields))
    return any(kind.startswith(("clear_tool_uses", "compact")) for kind in kinds)


def spared_tools(fields: Mapping[str, Any]) -> frozenset[str]:
    """Those whose results the client wants kept."""
    edits = _edits(fields)
    return frozenset(name for edit in edits for name in _items(edit.get("exclude_tools"), str))


def _edits(fields: Mapping[str, Any]) -> list[dict[str, Any]]:
    """OpenAI's `context_management` is the list that Anthropic's has under `edits`."""
    edits = fields.get("context_management")
    return _items(edits.get("edits") if isinstance(edits, dict) else edits, dict)


def _items(value: object, kind: type[T]) -> list[T]:
    return [item for item in value if isinstance(item, kind)] if isinstance(value, list) else []
