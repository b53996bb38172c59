"""Tool schemas for templates that print them in a notation of their own, and can lose parts."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from parsers.schema import COMBINERS, Schema, resolve
from parsers.spelling import tojson

_DEFINITIONS = ("$defs", "definitions")
_PLAIN_WORD = re.compile(r"[A-Za-z0-9_]+")
_MAX_DEPTH = 16
_MAX_INLINED = 200  # types that all refer to each other have countless paths without a cycle

Entry = dict[str, Any]


def children(node: Any) -> Iterator[Any]:
    """The schemas directly inside a schema, apart from definitions."""
    for key in ("properties", "patternProperties"):
        yield from node[key].values() if isinstance(node.get(key), dict) else ()
    for key in ("items", "prefixItems", "additionalProperties", "not", *COMBINERS):
        inner = node.get(key)
        yield from inner if isinstance(inner, list) else [inner]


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
        self.root = root
        self.inlined = 0

    def __call__(self, node: Any, entered: tuple[str, ...] = ()) -> Entry:
        node = node if isinstance(node, dict) else {}
        schema = {key: value for key, value in node.items() if key not in ("$ref", *_DEFINITIONS)}
        if isinstance(members := schema.get("properties"), dict):
            schema["properties"] = {key: self(item, entered) for key, item in members.items()}
        for key in ("items", "additionalProperties"):
            if isinstance(schema.get(key), dict):
                schema[key] = self(schema[key], entered)
        inherited: Entry = {}
        reference = node.get("$ref")
        if reference and reference not in entered and self._may_inline(entered):
            inherited = self(resolve(self.root, reference), (*entered, reference))
        for key in COMBINERS:
            if isinstance(schema.get(key), list):
                branches = [self(branch, entered) for branch in schema.pop(key)]
                branches = [branch for branch in branches if branch["type"] != "null"]
                inherited |= branches[0] if len(branches) == 1 else {key: branches}
        schema = inherited | schema
        if not isinstance(schema.get("type"), str):
            types = Schema(self.root, ()).at([node]).types() - {"null"}
            schema["type"] = "number" if "number" in types else min(types, default="string")
        if schema["type"] == "array" and not isinstance(schema.get("items"), dict):
            schema["items"] = {"type": "string", "description": ""}
        return schema | {"description": schema.get("description") or ""}

    def _may_inline(self, entered: tuple[str, ...]) -> bool:
        self.inlined += 1
        return not entered or (len(entered) < _MAX_DEPTH and self.inlined < _MAX_INLINED)


def _words(node: Any) -> Iterator[str]:
    """The field names and enum values that the model has to see."""
    if isinstance(node, dict):
        properties = node.get("properties")
        yield from properties if isinstance(properties, dict) else ()
        values = node["enum"] if isinstance(node.get("enum"), list) else [node.get("const")]
        yield from (str(value) for value in values if type(value) in (str, int))
        for child in children(node):
            yield from _words(child)


def _spelled_out(node: Entry) -> Entry:
    """A property whose description carries what the template would not print."""
    rest = {key: value for key, value in node.items() if key != "description"}
    detail = f" Schema: {tojson(rest)}" if any(_words(rest)) else ""
    flat = {"type": node["type"], "description": f"{node['description']}{detail}".strip()}
    if node["type"] == "array":
        flat["items"] = {"type": node["items"]["type"]}
    return flat | ({"additionalProperties": True} if node["type"] == "object" else {})


def presentable(entry: Entry, render: Callable[[Entry], str]) -> Entry:
    """The first of these that `render` shows whole: as sent, simplified, or spelled out."""
    function = entry["function"]
    parameters = function.get("parameters") or {"type": "object"}
    simple: Entry = {"properties": {}, "required": []} | _Simplifier(parameters)(parameters)
    simple = {"type": "object"} | {key: value for key, value in simple.items() if key != "type"}
    words = {word for text in _words(simple) for word in _PLAIN_WORD.findall(text)}
    properties = simple["properties"] if isinstance(simple["properties"], dict) else {}
    flat = simple | {"properties": {key: _spelled_out(item) for key, item in properties.items()}}
    description = function.get("description") or ""

    def variant(schema: Entry, text: str = description) -> Entry:
        return entry | {"function": function | {"description": text, "parameters": schema}}

    last_resort = variant(
        {"type": "object", "properties": {}, "required": []},
        f"{description} Parameters: {tojson(simple)}".strip(),
    )
    for candidate in (entry, variant(simple), variant(flat)):
        shown = render(candidate)
        if shown and all(word in shown for word in words):
            return candidate
    return last_resort
