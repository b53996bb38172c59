"""Tool schemas for templates that print them in a notation of their own, and can lose parts."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from parsers.schema import COMBINERS, Schema, resolve
from parsers.values import tojson

_DEFINITIONS = ("$defs", "definitions")
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_]+")
_MAX_DEPTH = 16
_MAX_INLINED = 200  # types that all refer to each other have countless paths without a cycle

Entry = dict[str, Any]


def children(node: Entry) -> Iterator[Any]:
    """The schemas directly inside a schema, apart from definitions."""
    for key in ("properties", "patternProperties"):
        if isinstance(node.get(key), dict):
            yield from node[key].values()
    for key in ("items", "prefixItems", "additionalProperties", "not", *COMBINERS):
        if isinstance(node.get(key), list):
            yield from node[key]
        elif key in node:
            yield node[key]


def expanded_size(root: Any) -> int:
    """How many schemas there would be with references inlined, found without inlining them."""
    sizes: dict[str, int] = {}

    def size(node: Any) -> int:
        if not isinstance(node, dict):
            return 0
        reference = str(node.get("$ref", ""))
        if reference not in sizes:
            sizes[reference] = 0  # for a cycle that comes back here
            sizes[reference] = size(resolve(root, reference))
        return 1 + sizes[reference] + sum(map(size, children(node)))

    return size(root)


class _Simplifier:
    """Inlines references up to their first cycle, and gives each schema one type."""

    def __init__(self, root: Any) -> None:
        self._root = root
        self._inlined = 0

    def __call__(self, node: Any, entered: tuple[str, ...] = ()) -> Entry:
        if not isinstance(node, dict):
            node = {}
        own = self._own(node, entered)
        schema = self._inherited(node, entered) | own
        if not isinstance(schema.get("type"), str):
            schema["type"] = self._one_type(node)
        if schema["type"] == "array" and not isinstance(schema.get("items"), dict):
            schema["items"] = {"type": "string", "description": ""}
        if not isinstance(schema.get("description"), str):
            schema["description"] = ""
        return schema

    def _own(self, node: Entry, entered: tuple[str, ...]) -> Entry:
        left_out = ("$ref", *_DEFINITIONS, *COMBINERS)
        schema = {key: value for key, value in node.items() if key not in left_out}
        if isinstance(members := schema.get("properties"), dict):
            schema["properties"] = {key: self(item, entered) for key, item in members.items()}
        else:
            schema.pop("properties", None)
        for key in ("items", "additionalProperties"):
            if isinstance(schema.get(key), dict):
                schema[key] = self(schema[key], entered)
        for key in ("required", "enum"):
            if not isinstance(schema.get(key), list):
                schema.pop(key, None)
        return schema

    def _inherited(self, node: Entry, entered: tuple[str, ...]) -> Entry:
        inherited: Entry = {}
        reference = node.get("$ref")
        if isinstance(reference, str) and self._may_inline(reference, entered):
            inherited = self(resolve(self._root, reference), (*entered, reference))
        for key in COMBINERS:
            if isinstance(node.get(key), list):
                branches = [self(branch, entered) for branch in node[key]]
                branches = [branch for branch in branches if branch["type"] != "null"]
                inherited |= branches[0] if len(branches) == 1 else {key: branches}
        return inherited

    def _may_inline(self, reference: str, entered: tuple[str, ...]) -> bool:
        if reference in entered:
            return False
        self._inlined += 1
        if not entered:
            return True
        return len(entered) < _MAX_DEPTH and self._inlined < _MAX_INLINED

    def _one_type(self, node: Entry) -> str:
        types = Schema(self._root, ()).at([node]).types() - {"null"}
        if "number" in types:
            return "number"
        return min(types, default="string")


def _words(node: Any) -> Iterator[str]:
    """The field names and enum values that the model has to see."""
    if not isinstance(node, dict):
        return
    if isinstance(node.get("properties"), dict):
        yield from node["properties"]
    values = node["enum"] if isinstance(node.get("enum"), list) else [node.get("const")]
    yield from (str(value) for value in values if type(value) in (str, int))
    for child in children(node):
        yield from _words(child)


def _spelled_out(node: Entry) -> Entry:
    """A property whose description carries what the template would not print."""
    rest = {key: value for key, value in node.items() if key != "description"}
    flat = {"type": node["type"], "description": node["description"]}
    if any(_words(rest)):
        flat["description"] = f"{node['description']} Schema: {tojson(rest)}".strip()
    if node["type"] == "array":
        flat["items"] = {"type": node["items"]["type"]}
    if node["type"] == "object":
        flat["additionalProperties"] = True
    return flat


def presentable(entry: Entry, render: Callable[[Entry], str]) -> Entry:
    """The first of these that `render` shows whole: as sent, simplified, or spelled out."""
    function = entry["function"]
    parameters = function.get("parameters") or {}
    empty: Entry = {"type": "object", "properties": {}, "required": []}
    simple: Entry = empty | _Simplifier(parameters)(parameters) | {"type": "object"}
    words = {word for text in _words(simple) for word in _PLAIN_WORD.findall(text)}
    spelled = {key: _spelled_out(item) for key, item in simple["properties"].items()}
    description = function.get("description") or ""

    def variant(schema: Entry, text: str = description) -> Entry:
        return entry | {"function": function | {"description": text, "parameters": schema}}

    for candidate in (entry, variant(simple), variant(simple | {"properties": spelled})):
        shown = render(candidate)
        if shown and all(word in shown for word in words):
            return candidate
    return variant(empty, f"{description} Parameters: {tojson(simple)}".strip())
