"""What a JSON Schema says about a value's type, through `$ref`, `anyOf` and type arrays."""

from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

__all__ = ["COMBINERS", "Schema", "resolve", "type_of"]

_JSON_TYPES = {
    str: "string",
    bool: "boolean",
    int: "integer",
    float: "number",
    list: "array",
    dict: "object",
    type(None): "null",
}
COMBINERS = ("anyOf", "oneOf", "allOf")


def type_of(value: object) -> str:
    return _JSON_TYPES.get(type(value), "number")


def resolve(root: Any, reference: object) -> Any:
    """The schema that a local `$ref` points to, or None. Nothing is ever fetched."""
    if not isinstance(reference, str) or not (reference == "#" or reference.startswith("#/")):
        return None
    node = root
    for step in reference.split("/")[1:]:
        key = unquote(step).replace("~1", "/").replace("~0", "~")
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        node = node.get(key) if isinstance(node, dict) else None
    return node


def _listed(value: object) -> list[Any]:
    return value if isinstance(value, list) else []


@dataclass(frozen=True)
class Schema:
    """Every schema that may apply at one place in a tool's arguments."""

    root: Any
    branches: tuple[dict[str, Any], ...]

    @classmethod
    def of(cls, root: Any) -> "Schema":
        return cls(root, ()).at([root])

    def at(self, nodes: list[Any]) -> "Schema":
        found: dict[int, dict[str, Any]] = {}
        while nodes:
            node = nodes.pop()
            if isinstance(node, dict) and id(node) not in found:
                found[id(node)] = node
                nodes.append(resolve(self.root, node.get("$ref")))
                nodes += [branch for key in COMBINERS for branch in _listed(node.get(key))]
        return Schema(self.root, tuple(found.values()))

    def types(self) -> set[str]:
        """The permitted types; empty if the schema does not say."""
        types: set[str] = set()
        for branch in self.branches:
            declared = branch.get("type")
            if isinstance(declared, str | list):
                types.update(map(str, _listed(declared) or [declared]))
            elif "const" in branch or "enum" in branch:
                types.update(map(type_of, _listed(branch.get("enum")) or [branch.get("const")]))
            elif "properties" in branch or "items" in branch:
                types.add("object" if "properties" in branch else "array")
            if branch.get("nullable") is True and types:
                types.add("null")
        return types | {"integer"} if "number" in types else types

    def keys(self) -> list[str]:
        return [key for branch in self.branches for key in _properties(branch)]

    def declarations(self, key: str) -> list[dict[str, Any]]:
        """The schemas that are given for the property `key`, as they are written."""
        nodes = [_properties(branch).get(key) for branch in self.branches]
        if all(node is None for node in nodes):
            nodes = [branch.get("additionalProperties") for branch in self.branches]
        return [node for node in nodes if isinstance(node, dict)]

    def provides_for(self, key: str) -> bool:
        """Whether `key` is declared, or further keys are expressly allowed."""
        return bool(self.declarations(key)) or any(
            branch.get("additionalProperties")
            or branch.get("patternProperties")
            or key in _properties(branch)
            or key in _listed(branch.get("required"))
            for branch in self.branches
        )

    def member(self, key: str) -> "Schema":
        return self.at(self.declarations(key))

    def item(self, index: int) -> "Schema":
        nodes = []
        for branch in self.branches:
            fixed = _listed(branch.get("prefixItems")) or _listed(branch.get("items"))
            nodes.append(fixed[index] if index < len(fixed) else branch.get("items"))
        return self.at(nodes)


def _properties(node: dict[str, Any]) -> dict[str, Any]:
    properties = node.get("properties")
    return properties if isinstance(properties, dict) else {}
