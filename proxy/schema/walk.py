"""The one walk over a JSON Schema: where schemas stand inside a schema, and what references reach.

A client's schema may be of any draft, or malformed. What has not the shape of a schema is passed
over and left as it is.
"""

from collections.abc import Callable, Iterator
from typing import Any
from urllib.parse import unquote

from parsers.schema import COMBINERS, resolve

SchemaObject = dict[str, Any]

DEFINITION_KEYS = ("$defs", "definitions")
# The keywords of the current draft, by what they hold.
ONE_SCHEMA = (
    *("items", "contains", "unevaluatedItems"),
    *("additionalProperties", "propertyNames", "unevaluatedProperties"),
    *("not", "if", "then", "else"),
)
SCHEMA_LISTS = (*COMBINERS, "prefixItems")
SCHEMA_MAPS = ("properties", "patternProperties", "dependentSchemas")

_MAPS = frozenset((*SCHEMA_MAPS, "dependencies", *DEFINITION_KEYS))
_HOLDERS = _MAPS.union(ONE_SCHEMA, SCHEMA_LISTS, ("additionalItems", "contentSchema"))
_DEFINITION_POINTERS = tuple(f"#/{key}/" for key in DEFINITION_KEYS)


def map_subschemas(node: SchemaObject, change: Callable[[SchemaObject], Any]) -> SchemaObject:
    """A copy of `node`, with each schema directly inside it changed. Definitions count too."""

    def one(value: Any) -> Any:
        return change(value) if isinstance(value, dict) else value

    mapped = dict(node)
    for keyword, value in node.items():
        if keyword not in _HOLDERS:
            continue
        if isinstance(value, list):
            mapped[keyword] = [one(item) for item in value]
        elif keyword in _MAPS and isinstance(value, dict):
            mapped[keyword] = {name: one(item) for name, item in value.items()}
        else:
            mapped[keyword] = one(value)
    return mapped


def subschemas(node: SchemaObject) -> list[SchemaObject]:
    """The schemas that `map_subschemas` would change. Every request asks, so nothing is copied."""
    found: list[Any] = []
    for keyword in _HOLDERS.intersection(node):
        value = node[keyword]
        if isinstance(value, list):
            found += value
        elif keyword in _MAPS and isinstance(value, dict):
            found += value.values()
        else:
            found.append(value)
    return [schema for schema in found if isinstance(schema, dict)]


def walk(root: SchemaObject) -> Iterator[SchemaObject]:
    """`root` and every schema inside it. References are not followed."""
    waiting = [root]
    while waiting:
        node = waiting.pop()
        yield node
        waiting += subschemas(node)


def transform(node: SchemaObject, change: Callable[[SchemaObject], SchemaObject]) -> SchemaObject:
    """Apply `change` to every schema, the innermost first. It gets a copy, which it may alter."""
    return change(map_subschemas(node, lambda inner: transform(inner, change)))


def without_keys(node: SchemaObject, *keys: str) -> SchemaObject:
    return {key: value for key, value in node.items() if key not in keys}


def names_a_definition(reference: str) -> bool:
    return reference.startswith(_DEFINITION_POINTERS)


def reached_definitions(root: SchemaObject, start: SchemaObject) -> SchemaObject:
    """The keywords of `root` that hold definitions, with only those that `start` leads to."""
    held = {key: root[key] for key in DEFINITION_KEYS if isinstance(root.get(key), dict)}
    reached: set[tuple[str, str]] = set()
    waiting = [without_keys(start, *held)] if held else []
    while waiting:
        for reference in _references(waiting.pop()):
            if resolve(root, reference) is None or reference[2:] in held:
                return held  # such as an anchor, which any of them may bear
            if not names_a_definition(reference):
                continue
            _, key, step, *_ = reference.split("/")
            name = unquote(step).replace("~1", "/").replace("~0", "~")
            if key in held and (key, name) not in reached:
                reached.add((key, name))
                waiting.append({"allOf": [held[key][name]]})
    kept: SchemaObject = {}
    for key, definitions in held.items():
        if used := {name: node for name, node in definitions.items() if (key, name) in reached}:
            kept[key] = used
    return kept


def _references(root: SchemaObject) -> set[str]:
    found: list[Any] = []
    for node in walk(root):
        found += (node.get("$ref"), node.get("$dynamicRef"))
        match node.get("discriminator"):  # OpenAPI's
            case {"mapping": dict(mapping)}:
                found += mapping.values()
    return {reference for reference in found if isinstance(reference, str)}


def without_unreached_definitions(root: SchemaObject) -> SchemaObject:
    """`root` itself, if it reaches all of them."""
    held = [key for key in DEFINITION_KEYS if isinstance(root.get(key), dict) and root[key]]
    if not held:
        return root
    reached = reached_definitions(root, root)
    if all(len(reached.get(key, ())) == len(root[key]) for key in held):
        return root
    return without_keys(root, *(key for key in held if key not in reached)) | reached


def expanded_size(root: Any) -> int:
    """How many schemas there would be with references inlined, found without inlining them."""
    return _expanded_size(root, root, {})


def _expanded_size(node: Any, root: Any, sizes: dict[str, int]) -> int:
    if not isinstance(node, dict):
        return 0
    if _HOLDERS.isdisjoint(node) and "$ref" not in node:
        return 1
    reference = str(node.get("$ref", ""))
    if reference not in sizes:
        sizes[reference] = 0  # for a cycle that comes back here
        sizes[reference] = _expanded_size(resolve(root, reference), root, sizes)
    inside = subschemas(without_keys(node, *DEFINITION_KEYS))
    return 1 + sizes[reference] + sum(_expanded_size(inner, root, sizes) for inner in inside)
