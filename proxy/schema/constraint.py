"""Schemas for a server's grammar: the tool's own, less what servers cannot compile.

Only the constraint is relaxed. The result is still validated against the whole schema.
"""

import re
from collections.abc import Sequence
from typing import Any

from parsers.schema import COMBINERS, Schema, resolve
from proxy.conversation import Tool
from proxy.schema.standard import DEFINITIONS, Node, standard
from proxy.schema.walk import map_subschemas, walk

_MAX_COUNT = 200  # each repetition is a rule of the grammar, and llama.cpp allows 2,000
_MAX_BOUND = 1 << 31
_MAX_CALLS = 16
_LARGEST = {
    **dict.fromkeys(("minLength", "maxLength", "minItems", "maxItems"), _MAX_COUNT),
    **dict.fromkeys(("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"), _MAX_BOUND),
}
_ENFORCED_LIMITS = {
    "string": ("minLength", "maxLength"),
    "array": ("minItems", "maxItems"),
    "integer": ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum"),
}
_REST_OF_A_CONTAINER = ("items", "additionalProperties")
_STRUCTURE = ("type", "enum", "const", "required", "properties", *_REST_OF_A_CONTAINER)
_BRANCHES = (*COMBINERS, "prefixItems")
_FORMATS = ("date", "time", "date-time", "uuid")
_IN_ASCII = {"d": "0-9", "w": "A-Za-z0-9_", "s": " "}
# The part of regular expressions that every grammar compiler reads, and that cannot match a quote.
_PORTABLE = re.compile(
    r"(?:[A-Za-z0-9 _@:/,#%&=!~;<>|()+*?-]|\\[.+*?()\[\]|]|\{\d{1,2}(?:,\d{0,2})?\}"
    r"|\[[A-Za-z0-9 _@:/,.#%&=!~+-]+\])+"
)

Root = dict[str, Any]


class Relaxer:
    """With `bare`, only the structure is kept: types, properties and enums."""

    def __init__(self, *, bare: bool = False, patterns: bool = False) -> None:
        self._bare = bare
        self._patterns = patterns
        self._definitions: dict[str, Any] = {}
        self._names: dict[tuple[int, str], str] = {}
        self._waiting: list[tuple[str, Root]] = []  # references that are still to be defined
        self._roots: list[Root] = []  # kept, so that their ids stay distinct

    def value(self, schema: Any) -> dict[str, Any]:
        root = self._root(schema)
        return self._whole(self._relax(root, root))

    def arguments(self, tool: Tool) -> dict[str, Any]:
        return self._whole(self._arguments(tool))

    def member(self, tool: Tool, key: str) -> dict[str, Any]:
        """The value of one top-level argument. Empty, so any value, if the tool does not say."""
        root = self._root(tool.parameters)
        choices = [self._relax(node, root) for node in Schema.of(root).declarations(key)]
        if not choices:
            return {}
        return self._whole(_any_of(choices))

    def calls(self, tools: Sequence[Tool], *, parallel: bool) -> dict[str, Any]:
        """A list of calls, as the generic format writes it."""
        one_call = [
            {
                "type": "object",
                "properties": {"name": {"const": tool.name}, "arguments": self._arguments(tool)},
                "required": ["name", "arguments"],
                "additionalProperties": False,
            }
            for tool in tools
        ]
        counts = {"minItems": 1, "maxItems": _MAX_CALLS if parallel else 1}
        return self._whole({"type": "array", "items": _any_of(one_call), **counts})

    def _arguments(self, tool: Tool) -> dict[str, Any]:
        root = self._root(tool.parameters or {"properties": {}})
        schema = self._relax(root, root)
        if "properties" in schema:  # arguments that the tool does not declare are of no use to it
            return {"type": "object", "additionalProperties": False} | schema
        return schema or {"type": "object"}

    def _root(self, schema: Any) -> Root:
        self._roots.append(standard(schema).schema)
        return self._roots[-1]

    def _whole(self, schema: dict[str, Any]) -> dict[str, Any]:
        while self._waiting:
            reference, root = self._waiting.pop()
            name = self._names[id(root), reference]
            self._definitions[name] = self._relax(resolve(root, reference), root)
        if self._definitions:
            return schema | {"$defs": self._definitions}
        return schema

    def _relax(self, node: Node, root: Root) -> dict[str, Any]:
        if isinstance(node, bool):
            return {}
        if "$ref" in node:
            return {"$ref": DEFINITIONS + self._name(node["$ref"], root)}
        if len(node.get("allOf", ())) == 1 and "properties" not in node:
            return self._relax(node["allOf"][0], root)
        # A grammar cannot intersect, and would follow the branches and forget the properties.
        kept = _STRUCTURE if "properties" in node else _STRUCTURE + _BRANCHES
        schema = {
            key.replace("oneOf", "anyOf"): _opened(key, node[key]) for key in kept if key in node
        }
        schema = map_subschemas(schema, lambda inner: self._relax(inner, root))
        schema |= {key: True for key in _REST_OF_A_CONTAINER if schema.get(key) == {}}
        if self._bare:
            return schema
        return schema | self._limits(node)

    def _limits(self, node: dict[str, Any]) -> dict[str, Any]:
        limits = {key: node[key] for key in _LARGEST if key in node}
        limits = {key: limit for key, limit in limits.items() if abs(limit) <= _LARGEST[key]}
        if node.get("format") in _FORMATS:
            limits["format"] = node["format"]
        if self._patterns and (pattern := _portable(node.get("pattern", ""))):
            limits["pattern"] = pattern
        return limits

    def _name(self, reference: str, root: Root) -> str:
        if (id(root), reference) not in self._names:
            self._names[id(root), reference] = f"d{len(self._names)}"
            self._waiting.append((reference, root))
        return self._names[id(root), reference]


def _opened(keyword: str, value: Any) -> Any:
    """Servers take `true` and `false` for a schema only where it is for the rest of a container."""
    if keyword == "properties":
        return {name: {} if isinstance(node, bool) else node for name, node in value.items()}
    if keyword in _BRANCHES:
        return [{} if isinstance(node, bool) else node for node in value]
    return value


def _any_of(choices: list[dict[str, Any]]) -> dict[str, Any]:
    if len(choices) == 1:
        return choices[0]
    return {"anyOf": choices}


def is_fully_enforced(schema: Any) -> bool:
    """Whether all that a server may write under the constraint for `schema` is valid."""
    return all(map(_is_enforced, walk(standard(schema).schema)))


def _is_enforced(node: dict[str, Any]) -> bool:
    """Only what the grammars of llama.cpp, xgrammar and llguidance all have, and not in pairs."""
    inner = [*node.get("properties", {}).values(), *node.get("anyOf", ())]
    if any(schema is False for schema in (*inner, *node.get("$defs", {}).values())):
        return False  # the constraint has any value in its place
    keywords = node.keys() - {"format", "$defs"}
    if keywords & {"$ref", "anyOf"}:
        return len(keywords) == 1
    if keywords & {"enum", "const"}:
        return keywords <= {"type", "enum", "const"}
    if not node.get("properties", {}).keys() >= set(node.get("required", ())):
        return False
    limits = keywords - {"type", "properties", "required", "items", "additionalProperties"}
    if "format" in node and limits:
        return False
    enforced = _ENFORCED_LIMITS.get(str(node.get("type")), ())
    return all(key in enforced and abs(node[key]) <= _LARGEST[key] for key in limits)


def _portable(pattern: str) -> str | None:
    """An anchored pattern that matches only what `pattern` accepts, if there is a simple one."""

    def spell_class(found: re.Match[str]) -> str:
        inner = re.sub(r"\\([dws])", lambda letter: _IN_ASCII[letter[1]], found.group())
        return inner.replace("\\.", ".") if inner.startswith("[") else f"[{inner}]"

    body = pattern.removeprefix("^").removesuffix("$").replace("(?:", "(")
    body = re.sub(r"\[[^\[\]]*\]|\\[dws]", spell_class, body)
    if "(?" in body or not _PORTABLE.fullmatch(body):
        return None
    return f"^({body})$" if "|" in body else f"^{body}$"
