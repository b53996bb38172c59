"""Gets every name, type and description of a tool past a template that has a notation of its own.

Such a template loses parts in silence: a parameter that is named like a keyword, the fields of an
array's items, whatever a `$ref` leads to. To look for a word in the prompt proves nothing, since it
may stand there for another reason. So each description gets a sentinel, and the tool is rendered
again with its names blanked out, and with other types: what is shown makes a difference.

A tool that loses nothing stays as it was sent. Else each parameter takes the first form that is
shown whole: as sent, in plainer keywords, with its schema as JSON in its description, or as JSON in
the description of the tool.
"""

import re
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import suppress
from itertools import count
from typing import Any

from parsers.schema import COMBINERS, Schema, resolve
from proxy.conversation import Tool
from proxy.prompt import wording
from proxy.schema.walk import (
    DEFINITION_KEYS,
    SchemaObject,
    map_subschemas,
    names_a_definition,
    reached_definitions,
    subschemas,
    transform,
    walk,
    without_keys,
)

ToolRenderer = Callable[[Tool], str]  # the prompt with one tool; empty if the template refuses

_SCALARS = ("string", "number", "integer", "boolean")
_STRUCTURE = ("properties", "items", "enum", *COMBINERS)
_EMPTY: SchemaObject = {"type": "object", "properties": {}, "required": []}
_WORD = re.compile(r"\w+")
_ESCAPE = re.compile(r"\\u([0-9a-f]{4})")
_FIRST_BLANK = 0xF0000  # private use, so no word
_SAMPLE_SIZE = 200  # characters of a description, or values of an enum, that a probe keeps
_MAX_ROUNDS = 8  # of renders for the types in one parameter
_MAX_INLINED = 64  # types that all refer to each other have countless paths without a cycle


def shown_whole(tool: Tool, render: ToolRenderer) -> Tool:
    """`tool` itself, if the template loses nothing of it."""
    root = tool.parameters
    if _shows_the_tool(tool, render) and all(_shows(part, render) for part in _parts(root)):
        return tool
    adapted = _adapted(tool, render)
    if _shows_the_tool(adapted, render):
        return adapted
    return _with_schema(tool, _EMPTY, root)


def _shows_the_tool(tool: Tool, render: ToolRenderer) -> bool:
    function = tool.entry["function"] | {"name": "qztool"}
    return "qztool" in render(Tool(tool.entry | {"function": function}))


def _parts(root: SchemaObject) -> Iterator[SchemaObject]:
    """Schemas that together hold all of `root`.

    A nested parameter stands alone, or a name that is printed twice elsewhere would hide its own.
    """
    members = _members(root)
    nested = {name: node for name, node in members.items() if _is_nested(node)}
    flat = without_keys(root, *DEFINITION_KEYS)
    if members:
        flat["properties"] = without_keys(members, *nested) or {"qzany": {"type": "string"}}
    yield flat | reached_definitions(root, flat)
    for name, node in nested.items():
        yield _alone(name, node, root)


def _members(node: SchemaObject) -> SchemaObject:
    members = node.get("properties")
    return members if isinstance(members, dict) else {}


def _is_nested(node: Any) -> bool:
    return isinstance(node, dict) and bool("$ref" in node or subschemas(node))


def _alone(name: str, node: Any, root: SchemaObject) -> SchemaObject:
    schema = _EMPTY | {"properties": {name: node}}
    return schema | reached_definitions(root, schema)


def _shows(schema: SchemaObject, render: ToolRenderer, *, types: bool = True) -> bool:
    numbers = count()
    marked = transform(schema, lambda node: _marked(node, numbers))
    shown = _words(marked, render)
    if not shown or not all(f"Qz{number}" in shown for number in range(next(numbers))):
        return False
    names = Counter(_WORD.findall(" ".join(name for node in walk(marked) for name in _names(node))))
    if names and names - (shown - _words(transform(marked, _blanked), render)):
        return False
    return not types or _shows_types(marked, shown, render)


def _shows_types(marked: SchemaObject, shown: Counter[str], render: ToolRenderer) -> bool:
    """Templates have words of their own for types, so only the differences can be counted.

    Nested types are changed a few at a time, or one that is printed twice would hide one that is
    not printed at all.
    """
    typed = [node for node in walk(marked) if _scalar_types(node)]
    is_flat = not any(map(_is_nested, subschemas(marked)))
    rounds = min(len(typed), 1 if is_flat else _MAX_ROUNDS)
    for group in (typed[first::rounds] for first in range(rounds)):
        changed = sum(_retype(node, "number") for node in group)
        differences = shown - _words(marked, render)
        for node in group:
            _retype(node, "string")
        if differences.total() < changed:
            return False
    return True


def _words(schema: SchemaObject, render: ToolRenderer) -> Counter[str]:
    text = render(Tool.of("qztool", "Qzdescribed", schema))
    return Counter(_WORD.findall(_ESCAPE.sub(lambda found: chr(int(found[1], 16)), text)))


def _marked(node: SchemaObject, numbers: Iterator[int]) -> SchemaObject:
    """With a sentinel after its description, one type, and no marks that blanks would lose."""
    _retype(node, "string")
    if description := _description(node):
        node["description"] = f"{description[:_SAMPLE_SIZE]} Qz{next(numbers)}"
    if isinstance(node.get("enum"), list):
        node["enum"] = node["enum"][:_SAMPLE_SIZE]
    if isinstance(node.get("required"), list):
        node["required"] = []
    return node


def _description(node: SchemaObject) -> str:
    description = node.get("description")
    return description.strip() if isinstance(description, str) else ""


def _names(node: SchemaObject) -> list[str]:
    """Its fields, the values that it allows, and a reference that is not to a definition."""
    names = [*_members(node), *(str(value) for value in _values(node) if _is_name(value))]
    reference = node.get("$ref")
    if isinstance(reference, str) and not names_a_definition(reference):
        names.append(reference)
    return names


def _values(node: SchemaObject) -> list[Any]:
    if isinstance(node.get("enum"), list):
        return list(node["enum"])
    return [node["const"]] if "const" in node else []


def _is_name(value: Any) -> bool:
    return type(value) in (str, int)


def _blanked(node: SchemaObject) -> SchemaObject:
    """Blanks are as long as the names, since some templates leave out what is too long."""

    def blank(value: Any, index: int = 0) -> Any:
        if not _is_name(value):
            return value
        return chr(_FIRST_BLANK + index % 0xFFFE) * len(str(value))

    if members := _members(node):
        node["properties"] = {blank(name, at): members[name] for at, name in enumerate(members)}
    if isinstance(node.get("enum"), list):
        node["enum"] = [blank(value) for value in node["enum"]]
    if "const" in node:
        node["const"] = blank(node["const"])
    if isinstance(node.get("$ref"), str) and not names_a_definition(node["$ref"]):
        node["$ref"] = blank(node["$ref"])
    return node


def _scalar_types(node: SchemaObject) -> list[str]:
    """Those that nothing else tells of, as the values of an enum or the branches of a union do."""
    if _values(node) or any(key in node for key in (*COMBINERS, "$ref")):
        return []
    declared = node.get("type")
    kinds = declared if isinstance(declared, list) else [declared]
    return [kind for kind in kinds if kind in _SCALARS]


def _retype(node: SchemaObject, kind: str) -> int:
    """Put `kind` in place of each of its scalar types, and count them."""
    old = _scalar_types(node)
    if old and isinstance(node["type"], list):
        node["type"] = [kind if each in old else each for each in node["type"]]
    elif old:
        node["type"] = kind
    return len(old)


def _adapted(tool: Tool, render: ToolRenderer) -> Tool:
    root = tool.parameters
    target = resolve(root, root.get("$ref"))
    if isinstance(target, dict) and "properties" not in root:
        root = target | without_keys(root, "$ref")
    shown, spelled, hidden = {}, [], {}
    for name, node in _members(root).items():
        forms = (form for form in _forms(node, root) if _shows(_alone(name, form, root), render))
        if (form := next(forms, None)) is not None:
            shown[name] = form
        elif _shows(_alone(name, flat := _spelled_out(node, root), root), render, types=False):
            shown[name] = flat
            spelled.append(node)
        else:
            hidden[name] = node
    required = root["required"] if isinstance(root.get("required"), list) else []
    schema = _EMPTY | {"properties": shown, "required": required}
    schema |= reached_definitions(root, schema)

    rest = without_keys(root, "type", "properties", "required", *DEFINITION_KEYS)
    if not _is_nested(rest):
        rest = {}
    if hidden:
        rest["properties"] = hidden
    if needed := [name for name in hidden if name in required]:
        rest["required"] = needed
    # A schema that became JSON in a description still has its references.
    rest |= reached_definitions(root, {"allOf": [rest, *spelled]})
    return _with_schema(tool, schema, without_keys(rest, "description"), _description(root))


def _with_schema(tool: Tool, schema: SchemaObject, rest: SchemaObject, about: str = "") -> Tool:
    """`rest` and `about` are what the template would not show of the schema."""
    texts = [tool.description]
    if about not in tool.description:
        texts.append(about)
    if rest:
        texts.append(wording.more_of_the_schema(rest))
    function = {"description": " ".join(filter(None, texts)), "parameters": schema}
    return Tool(tool.entry | {"function": tool.entry["function"] | function})


def _forms(node: Any, root: SchemaObject) -> Iterator[Any]:
    """One parameter's schema as it was sent, and then in plainer keywords if that can be done."""
    yield node
    with suppress(_CannotInlineError, RecursionError):
        yield transform(_Inliner(root).inline(node if isinstance(node, dict) else {}), _plain)


class _CannotInlineError(Exception):
    """The references run in a circle, lead nowhere, or are too many."""


class _Inliner:
    def __init__(self, root: SchemaObject) -> None:
        self._root = root
        self._inlined = 0

    def inline(self, node: SchemaObject) -> SchemaObject:
        own = map_subschemas(without_keys(node, "$ref", *DEFINITION_KEYS), self.inline)
        if "$ref" not in node:
            return own
        self._inlined += 1
        target = resolve(self._root, node["$ref"])
        if self._inlined > _MAX_INLINED or not isinstance(target, dict):
            raise _CannotInlineError
        return _merged(self.inline(target), own)


def _merged(inner: SchemaObject, outer: SchemaObject) -> SchemaObject:
    """Two schemas that both apply, as one."""
    clashes = (inner[key] != outer[key] for key in inner.keys() & outer.keys() if key in _STRUCTURE)
    if any(clashes):
        raise _CannotInlineError
    descriptions = dict.fromkeys(filter(None, map(_description, (outer, inner))))
    return inner | outer | {"description": " ".join(descriptions)}


def _plain(node: SchemaObject) -> SchemaObject:
    """With the keywords that templates count on: one type, a description, an array's items."""
    if isinstance(node.get("type"), list):
        kinds = node.pop("type")
        node = _merged({"anyOf": [_plain({"type": str(kind)}) for kind in kinds]}, node)
    for key in COMBINERS:
        if isinstance(node.get(key), list):
            node = _without_needless_union(node, key)
    if "const" in node and "enum" not in node:
        node["enum"] = [node.pop("const")]
    for key, kind in (("properties", dict), ("required", list), ("enum", list)):
        if not isinstance(node.get(key), kind):
            node.pop(key, None)
    node |= {"type": _one_type(node, node), "description": _description(node)}
    if node["type"] == "array":
        node.setdefault("items", {"type": "any", "description": ""})
    return node


def _without_needless_union(node: SchemaObject, key: str) -> SchemaObject:
    branches = [one for one in node[key] if not isinstance(one, dict) or one["type"] != "null"]
    if len(branches) != 1 or not isinstance(branches[0], dict):
        return node
    if len(node[key]) > 1:
        node["nullable"] = True
    return _merged(branches[0], without_keys(node, key))


def _one_type(node: SchemaObject, root: SchemaObject) -> str:
    if isinstance(node.get("type"), str):
        return str(node["type"])
    kinds = Schema(root, ()).at([node]).types() - {"null"}
    if "number" in kinds:
        return "number"
    return min(kinds, default="any")


def _spelled_out(node: Any, root: SchemaObject) -> SchemaObject:
    """A parameter whose description carries its schema as JSON."""
    if not isinstance(node, dict):
        node = {}
    kind = _one_type(node, root)
    schema = wording.schema_of_a_parameter(without_keys(node, "description"))
    flat: SchemaObject = {"type": kind, "description": f"{_description(node)} {schema}".strip()}
    if kind == "array":
        items = Schema(root, ()).at([node]).item(0)
        flat["items"] = {"type": _one_type({"anyOf": list(items.branches)}, root)}
    if kind == "object":
        flat["properties"] = {}
    return flat
