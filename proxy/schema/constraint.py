"""Schemas for a server's grammar: the tool's own, less what servers cannot compile.

Only the constraint is relaxed. The result is still validated against the whole schema.
"""

import re
from collections.abc import Sequence
from typing import Any

from parsers.schema import COMBINERS, Schema, resolve
from proxy.conversation import Tool
from proxy.schema.validation import standard

_MAX_COUNT = 200  # each repetition is a rule of the grammar, and llama.cpp allows 2,000
_MAX_BOUND = 1 << 31
_MAX_CALLS = 16
_COUNTS = ("minLength", "maxLength", "minItems", "maxItems")
_BOUNDS = ("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum")
_FORMATS = ("date", "time", "date-time", "uuid")
_CLASSES = {"d": "0-9", "w": "A-Za-z0-9_", "s": " "}
# The part of regular expressions that every grammar compiler reads, and that cannot match a quote.
_PORTABLE = re.compile(
    r"(?:[A-Za-z0-9 _@:/,#%&=!~;<>|()+*?-]|\\[.+*?()\[\]|]|\{\d{1,2}(?:,\d{0,2})?\}"
    r"|\[[A-Za-z0-9 _@:/,.#%&=!~+-]+\])+"
)


class Relaxer:
    """With `bare`, only the structure is kept: types, properties and enums."""

    def __init__(self, *, bare: bool = False, patterns: bool = False) -> None:
        self._bare = bare
        self._patterns = patterns and not bare
        self._definitions: dict[str, Any] = {}
        self._names: dict[tuple[int, str], str] = {}
        self._roots: list[Any] = []  # kept, so that their ids stay distinct

    def value(self, schema: Any) -> dict[str, Any]:
        return self._whole(self._add(schema))

    def arguments(self, tool: Tool) -> dict[str, Any]:
        return self._whole(self._arguments(tool))

    def member(self, tool: Tool, key: str) -> dict[str, Any]:
        """The value of one top-level argument. Empty, so any value, if the tool does not say."""
        self._roots.append(root := standard(tool.parameters, tool.parameters, []))
        choices = [self._relax(node, root) for node in Schema.of(root).declarations(key)]
        if len(choices) > 1:
            return self._whole({"anyOf": choices})
        return self._whole(choices[0]) if choices else {}

    def calls(self, tools: Sequence[Tool], *, parallel: bool, optional: bool) -> dict[str, Any]:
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
        items = one_call[0] if len(one_call) == 1 else {"anyOf": one_call}
        counts = {"minItems": 0 if optional else 1, "maxItems": _MAX_CALLS if parallel else 1}
        return self._whole({"type": "array", "items": items, **counts})

    def _arguments(self, tool: Tool) -> dict[str, Any]:
        schema = self._add(tool.parameters or {"properties": {}})
        if "properties" in schema:  # arguments that the tool does not declare are of no use to it
            schema = {"type": "object", "additionalProperties": False} | schema
        return schema or {"type": "object"}

    def _whole(self, schema: dict[str, Any]) -> dict[str, Any]:
        return schema | ({"$defs": self._definitions} if self._definitions else {})

    def _add(self, schema: Any) -> dict[str, Any]:
        self._roots.append(root := standard(schema, schema, []))
        return self._relax(root, root)

    def _relax(self, node: Any, root: Any) -> dict[str, Any]:
        if not isinstance(node, dict):
            return {}
        if "$ref" in node:
            return {"$ref": "#/$defs/" + self._define(node["$ref"], root)}
        if len(parts := node.get("allOf") or []) == 1 and "properties" not in node:
            return self._relax(parts[0], root)
        schema = {key: node[key] for key in ("type", "enum", "const", "required") if key in node}
        if isinstance(node.get("properties"), dict):
            members = node["properties"].items()
            schema["properties"] = {key: self._relax(sub, root) for key, sub in members}
        for key in ("items", "additionalProperties"):
            if key in node:
                sub = node[key]
                schema[key] = sub if isinstance(sub, bool) else self._relax(sub, root) or True
        for key in (*COMBINERS, "prefixItems"):
            # A grammar cannot intersect, and would follow the branches and forget the properties.
            if isinstance(node.get(key), list) and "properties" not in node:
                schema[key.replace("oneOf", "anyOf")] = [
                    self._relax(sub, root) for sub in node[key]
                ]
        return schema if self._bare else schema | self._limits(node)

    def _limits(self, node: dict[str, Any]) -> dict[str, Any]:
        limits = {
            key: node[key]
            for keys, most in ((_COUNTS, _MAX_COUNT), (_BOUNDS, _MAX_BOUND))
            for key in keys
            if type(node.get(key)) in (int, float) and abs(node[key]) <= most
        }
        if node.get("format") in _FORMATS:
            limits["format"] = node["format"]
        if self._patterns and (pattern := portable(str(node.get("pattern", "")))):
            limits["pattern"] = pattern
        return limits

    def _define(self, reference: str, root: Any) -> str:
        if (id(root), reference) not in self._names:
            name = self._names[id(root), reference] = f"d{len(self._names)}"
            self._definitions[name] = self._relax(resolve(root, reference), root)
        return self._names[id(root), reference]


def portable(pattern: str) -> str | None:
    """An anchored pattern that matches only what `pattern` accepts, if there is a simple one."""

    def spell_class(found: re.Match[str]) -> str:
        inner = re.sub(r"\\([dws])", lambda letter: _CLASSES[letter[1]], found.group())
        return inner.replace("\\.", ".") if inner.startswith("[") else f"[{inner}]"

    body = pattern.removeprefix("^").removesuffix("$").replace("(?:", "(")
    body = re.sub(r"\[[^\[\]]*\]|\\[dws]", spell_class, body)
    if "(?" in body or not _PORTABLE.fullmatch(body):
        return None
    return f"^({body})$" if "|" in body else f"^{body}$"
