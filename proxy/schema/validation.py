"""Checks a value against a JSON Schema, after putting right the types that have one reading."""

import json
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import jsonschema_rs

from parsers.arguments.values import to_json
from parsers.schema import Schema, resolve, type_of
from parsers.spelling import tojson

# Patterns without look-around run in linear time; this bounds the others.
_PATTERNS = jsonschema_rs.FancyRegexOptions(backtrack_limit=100_000)
_SCHEMA_MAPS = ("properties", "patternProperties", "$defs", "definitions", "dependentSchemas")
_DATA_KEYS = ("enum", "const", "default", "examples")


class SchemaError(ValueError):
    """The schema itself cannot be used."""


@dataclass(frozen=True)
class Fault:
    path: tuple[str | int, ...]  # from the top to the property at fault
    keyword: str
    message: str

    def __str__(self) -> str:
        where = f"property {'.'.join(map(str, self.path))!r}" if self.path else "the top level"
        return f"{where}: {self.message}"


@dataclass(frozen=True)
class Checked:
    json: str  # to pass on
    fault: Fault | None = None  # what is still wrong with it
    changes: tuple[str, ...] = ()  # each coercion, in a phrase


def standard(node: Any, root: Any, unresolved: list[str], where: str = "") -> Any:
    """A schema in JSON Schema's current words. References that lead nowhere accept anything."""
    if isinstance(node, list):
        return [standard(item, root, unresolved, where) for item in node]
    if not isinstance(node, dict):
        return node
    schema: dict[str, Any] = {}
    for key, value in node.items():
        if key in _SCHEMA_MAPS and isinstance(value, dict):
            schema[key] = {
                name: standard(sub, root, unresolved, name) for name, sub in value.items()
            }
        elif key == "$ref" and resolve(root, value) is None:
            unresolved.append(f"property {where!r} refers to {value!r}, which is not in the schema")
        elif key == "items" and isinstance(value, list):
            schema["prefixItems"] = standard(value, root, unresolved, where)
        elif key == "additionalItems" and isinstance(node.get("items"), list):
            schema["items"] = standard(value, root, unresolved, where)
        elif key in ("$schema", "$id") or (key == "required" and not isinstance(value, list)):
            continue
        else:
            schema[key] = value if key in _DATA_KEYS else standard(value, root, unresolved, where)
    for bound in ("Minimum", "Maximum"):  # a flag beside the bound, in draft 4
        if isinstance(flag := schema.get(f"exclusive{bound}"), bool):
            del schema[f"exclusive{bound}"]
            if flag and bound.lower() in schema:
                schema[f"exclusive{bound}"] = schema.pop(bound.lower())
    if schema.pop("nullable", None) is True:
        if isinstance(schema.get("type"), str) and "enum" not in schema:
            return schema | {"type": [schema["type"], "null"]}
        return {"anyOf": [schema, {"type": "null"}]}
    return schema


@lru_cache(maxsize=256)
def _compile(text: str) -> tuple[Any, str]:
    """The validator, if there can be one, and what is wrong with the schema."""
    root = json.loads(text)
    problems: list[str] = []
    try:
        validator = jsonschema_rs.validator_for(
            standard(root, root, problems),
            offline=True,
            validate_formats=False,
            pattern_options=_PATTERNS,
        )
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        path = ".".join(map(str, getattr(error, "instance_path", ())))
        return None, f"at {path or 'the top level'}: {str(error).splitlines()[0]}"
    return validator, "; ".join(problems)


def require_usable(schema: Any) -> None:
    if problem := _compile(json.dumps(schema))[1]:
        raise SchemaError(problem)


def check(schema: Any, text: str, *, strict: bool = True) -> Checked:
    """Validate a JSON text, after coercing it if need be. A broken schema accepts anything."""
    validator, _ = _compile(json.dumps(schema))
    value = json.loads(text)
    if validator is None or _fault(validator, value) is None:
        return Checked(text)
    coerced = _coerce(value, Schema.of(schema))
    fault = _fault(validator, coerced)
    return Checked(text if fault else tojson(coerced), fault)


def _fault(validator: Any, value: Any) -> Fault | None:
    try:
        if not validator.is_valid(value):
            validator.validate(value)
    except jsonschema_rs.ValidationError as error:
        keyword = str(error.schema_path[-1]) if error.schema_path else ""
        missing = [getattr(error.kind, "property", "")] if keyword == "required" else []
        return Fault((*error.instance_path, *missing), keyword, error.message[:200])
    except ValueError as error:  # such as half of a surrogate pair
        return Fault((), "", str(error)[:200])
    return None


def _coerce(value: Any, schema: Schema) -> Any:
    types = schema.types()
    kind = type_of(value)
    if types and kind not in types:
        if isinstance(value, str) and (decoded := to_json(value)) is not None:
            inner = json.loads(decoded)
            if isinstance(inner, float) and inner.is_integer() and "number" not in types:
                inner = int(inner)
            value = inner if type_of(inner) in types else value
        elif kind == "integer" and types - {"null"} == {"string"}:
            value = str(value)
    if isinstance(value, list):
        return [_coerce(item, schema.item(index)) for index, item in enumerate(value)]
    if not isinstance(value, dict):
        return value
    required = [key for branch in schema.branches for key in _required(branch)]
    members = {key: schema.member(key) for key in value}
    return {
        key: _coerce(item, members[key])
        for key, item in value.items()
        # Null for an optional property that cannot be null means "not given".
        if item is not None or key in required or "null" in (members[key].types() or {"null"})
    }


def _required(node: dict[str, Any]) -> list[Any]:
    required = node.get("required")
    return required if isinstance(required, list) else []
