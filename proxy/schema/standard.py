"""Rewrites a client's schema into one that is well-formed in JSON Schema's current draft.

Clients send draft 4, draft 7, OpenAPI and plain mistakes. The result has only keywords that
validate, each with a value of the right shape, and every `$ref` leads to an entry of `$defs` at the
top. So the other modules of this folder can trust it. A keyword that cannot be used is left out,
and the rest of the schema still holds.
"""

import hashlib
import json
import re
from dataclasses import dataclass
from threading import Lock
from typing import Any

import jsonschema_rs
from cachetools import LRUCache, cached

from parsers.schema import resolve
from proxy.schema.walk import ONE_SCHEMA, SCHEMA_LISTS, SCHEMA_MAPS

Node = dict[str, Any] | bool

DEFINITIONS = "#/$defs/"

# Patterns without look-around run in linear time; this bounds the others.
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_ASSERTIONS = (
    *("type", "enum", "const"),
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "pattern"),
    *("minItems", "maxItems", "uniqueItems", "minContains", "maxContains"),
    *("minProperties", "maxProperties", "required", "dependentRequired"),
)
_KEYWORDS = frozenset(("$ref", *ONE_SCHEMA, *SCHEMA_LISTS, *SCHEMA_MAPS, *_ASSERTIONS))
_TEXTS = ("title", "description", "format")
_CLASS_OR_ESCAPE = re.compile(r"\[(?:\\.|[^\]\\])*\]|\\.", re.DOTALL)
_DASH_BESIDE_SHORTHAND = re.compile(r"-(?=\\[dws])|(\\[dws])-|\\.", re.IGNORECASE | re.DOTALL)
_ESCAPE = re.compile(r"\\.", re.DOTALL)
_IN_ANY_SCRIPT = {r"\w": r"\p{L}\p{M}\p{N}_", r"\d": r"\p{Nd}"}


@dataclass(frozen=True)
class StandardSchema:
    schema: dict[str, Any]
    gaps: tuple[str, ...]  # what the client asked for and cannot be checked
    remarks: tuple[str, ...]  # mistakes that leave the meaning clear


def standard(schema: Any, *, any_script: bool = False) -> StandardSchema:
    r"""With `any_script`, `\w` and `\d` in patterns are not only ASCII."""
    return _Standardiser(schema, any_script).run()


def validator_for(schema: Node) -> jsonschema_rs.Validator:
    return jsonschema_rs.Draft202012Validator(
        schema, offline=True, validate_formats=False, pattern_options=_PATTERNS
    )


def digest(text: str) -> bytes:
    """A cache's key for a schema's JSON, which may have megabytes."""
    return hashlib.sha256(text.encode()).digest()


class _UnusableError(Exception):
    """Why one keyword cannot be used."""


class _Standardiser:
    def __init__(self, root: Any, any_script: bool) -> None:
        self._root = root
        self._any_script = any_script
        self._names: dict[str, str] = {}
        self._waiting: list[str] = []  # references whose targets are still to be rewritten
        self._gaps: list[str] = []
        self._remarks: list[str] = []

    def run(self) -> StandardSchema:
        top = self._node(self._root, "the top level")
        if isinstance(top, bool):
            top = {"allOf": [top]}
        definitions = {}
        while self._waiting:
            reference = self._waiting.pop()
            target = resolve(self._root, reference)
            definitions[self._names[reference]] = self._node(target, repr(reference))
        if definitions:
            top["$defs"] = definitions
        return StandardSchema(top, tuple(self._gaps), tuple(self._remarks))

    def _node(self, node: Any, where: str) -> Node:
        if isinstance(node, bool):
            return node
        if not isinstance(node, dict):
            self._gaps.append(f"{where} has no schema")
            return {}
        schema: dict[str, Any] = {}
        for key, value in _in_current_words(node).items():
            if key in _KEYWORDS:
                schema |= self._keyword(key, value, where)
            elif key in _TEXTS and not isinstance(value, str):
                self._remarks.append(f"{where}: {key} is ignored, because it is no text")
        if isinstance(node.get("format"), str):  # a constraint can use it
            schema["format"] = node["format"]
        if node.get("patternProperties") and "patternProperties" not in schema:
            schema.pop("additionalProperties", None)  # which those are can no longer be told
        if node.get("nullable") is True:
            return _or_null(schema)
        return schema

    def _keyword(self, key: str, value: Any, where: str) -> dict[str, Any]:
        if value is None and key != "const":
            self._remarks.append(f"{where}: {key} is ignored, because it is null")
            return {}
        gaps_before = len(self._gaps)
        try:
            rewritten = self._value(key, value, where)
        except _UnusableError as error:
            self._gaps.append(f"{where}: {key} cannot be checked, because {error}")
            return {}
        if len(self._gaps) == gaps_before:
            return {key: rewritten}
        # Inside these, a schema that lets more through would make the whole let less through.
        if key == "oneOf":
            return {"anyOf": rewritten}
        if key in ("not", "if"):
            return {}
        return {key: rewritten}

    def _value(self, key: str, value: Any, where: str) -> Any:
        if key == "$ref":
            return self._reference(value)
        if key == "pattern":
            return self._pattern(value, where)
        if key in ONE_SCHEMA:
            return self._node(value, where)
        if key in SCHEMA_LISTS:
            if not isinstance(value, list) or not value:
                raise _UnusableError("it is no list of schemas")
            return [self._node(item, where) for item in value]
        if key in SCHEMA_MAPS:
            return self._members(key, value, where)
        if problem := _problem(key, value):
            raise _UnusableError(problem)
        return value

    def _members(self, key: str, members: Any, where: str) -> dict[str, Node]:
        if not isinstance(members, dict):
            raise _UnusableError("it is no object")
        if key == "patternProperties":
            members = {self._pattern(name, where): node for name, node in members.items()}
        return {name: self._node(node, f"property {name!r}") for name, node in members.items()}

    def _reference(self, reference: Any) -> str:
        if resolve(self._root, reference) is None:
            raise _UnusableError(f"{reference!r} is not in the schema")
        if reference not in self._names:
            self._names[reference] = f"d{len(self._names)}"
            self._waiting.append(reference)
        return DEFINITIONS + self._names[reference]

    def _pattern(self, pattern: Any, where: str) -> str:
        if not isinstance(pattern, str):
            raise _UnusableError("it is no text")
        if _problem("pattern", pattern):
            pattern = _with_plain_dashes(pattern)
            if problem := _problem("pattern", pattern):
                raise _UnusableError(problem)
            self._remarks.append(f"{where}: the pattern is read as {pattern!r}")
        if not self._any_script:
            return str(pattern)
        if problem := _problem("pattern", wide := _in_any_script(pattern)):
            raise _UnusableError(problem)
        return wide


def _problem(key: str, value: Any) -> str:
    """What the validator has against one keyword, if anything."""
    return _problem_of_text(json.dumps({key: value}))


@cached(LRUCache(1024), digest, Lock())  # keys and values are both short
def _problem_of_text(schema: str) -> str:
    try:
        validator_for(json.loads(schema))
    except ValueError as error:
        return str(error).partition("\n")[0][:200]
    return ""


def _in_current_words(node: dict[str, Any]) -> dict[str, Any]:
    node = dict(node)
    if isinstance(node.get("items"), list):  # a tuple, up to draft 7
        fixed = node.pop("items")
        if fixed:
            node["prefixItems"] = fixed
        if "additionalItems" in node:
            node["items"] = node["additionalItems"]
    if isinstance(node.get("dependencies"), dict):
        needs = node["dependencies"].items()
        node["dependentRequired"] = {key: need for key, need in needs if isinstance(need, list)}
        node["dependentSchemas"] = {key: need for key, need in needs if isinstance(need, dict)}
    for flag, bound in (("exclusiveMinimum", "minimum"), ("exclusiveMaximum", "maximum")):
        if isinstance(node.get(flag), bool):  # a flag beside the bound, in draft 4
            is_exclusive = node.pop(flag)
            if is_exclusive and bound in node:
                node[flag] = node.pop(bound)
    required = node.get("required")
    if isinstance(required, bool):  # a flag on the property itself, in draft 3
        del node["required"]
    elif isinstance(required, list):
        node["required"] = list(dict.fromkeys(key for key in required if isinstance(key, str)))
    return node


def _or_null(schema: dict[str, Any]) -> dict[str, Any]:
    """OpenAPI's `nullable`."""
    kind = schema.get("type")
    if kind == "null":
        return schema
    if isinstance(kind, str) and "enum" not in schema:
        return schema | {"type": [kind, "null"]}
    return {"anyOf": [schema, {"type": "null"}]}


def _with_plain_dashes(pattern: str) -> str:
    r"""`[\w-.]` as JavaScript reads it: a dash beside `\w` is a dash, and makes no range."""

    def escape_dash(found: re.Match[str]) -> str:
        if found[0] == "-":
            return r"\-"
        if shorthand := found[1]:
            return shorthand + r"\-"
        return found[0]

    def in_class(found: re.Match[str]) -> str:
        return _DASH_BESIDE_SHORTHAND.sub(escape_dash, found[0])

    return _CLASS_OR_ESCAPE.sub(in_class, pattern)


def _in_any_script(pattern: str) -> str:
    r"""`\w` and `\d` as Python reads them. JSON Schema means only ASCII, which few tools intend."""

    def widen(found: re.Match[str]) -> str:
        part = found[0]
        if part in _IN_ANY_SCRIPT:
            return f"[{_IN_ANY_SCRIPT[part]}]"
        if part.startswith("[^"):  # a wider class would let less through
            return part
        return _ESCAPE.sub(lambda escape: _IN_ANY_SCRIPT.get(escape[0], escape[0]), part)

    return _CLASS_OR_ESCAPE.sub(widen, pattern)
