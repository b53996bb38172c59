"""Checks a JSON text against a schema, after putting right the types that have one reading."""

import json
from dataclasses import dataclass
from operator import attrgetter
from threading import Lock
from typing import Any

import jsonschema_rs
from cachetools import LRUCache, cached

from parsers.values import exact_value
from proxy.observe.log_once import log_once
from proxy.schema.edits import Path, apply, phrases, place
from proxy.schema.fitting import Fitter, Misfit
from proxy.schema.standard import digest, standard, validator_for

MAX_DEPTH = 256
_QUICK_CHARS = 512  # some 10 ms, if every value has to be coerced
_MESSAGE_CHARS = 200
_LOGGED_PROBLEMS = 8
_CACHED_CHARS = 1 << 21  # of schemas as JSON. Compiled, they take some ten times as many bytes.
_CHARS_FOR_ANY_SCHEMA = 512


class SchemaError(ValueError):
    """The schema itself cannot be used."""


@dataclass(frozen=True)
class Fault:
    path: Path  # from the top to the property at fault
    keyword: str
    message: str

    def __str__(self) -> str:
        return f"{place(self.path)}: {self.message}"


@dataclass(frozen=True)
class Checked:
    json: str  # to pass on: as it was written, if there is a fault
    fault: Fault | None = None  # what is still wrong with it
    changes: tuple[str, ...] = ()  # each coercion, in a phrase


@dataclass(frozen=True)
class _Compiled:
    schema: dict[str, Any]
    validator: jsonschema_rs.Validator
    gaps: tuple[str, ...]
    weight: int  # in the cache


def require_usable(schema: Any) -> None:
    """Refuse a schema of which some part cannot be enforced."""
    if gaps := _compile(json.dumps(schema), True).gaps:
        raise SchemaError("; ".join(gaps[:_LOGGED_PROBLEMS]))


def is_quick(text: str) -> bool:
    """Whether `check` may run on the event loop. Its time grows with the length of the text."""
    return len(text) <= _QUICK_CHARS


def check(schema: Any, text: str, *, strict: bool = True) -> Checked:
    r"""Validate a JSON text, after coercing it if need be.

    Unless `strict`, a pattern's `\w` and `\d` stand for the letters and digits of any script.
    """
    compiled = _compile(json.dumps(schema), strict)
    try:
        return _check(compiled, text)
    except RecursionError:
        return Checked(text, Fault((), "", f"it is nested deeper than {MAX_DEPTH} levels"))
    except (ValueError, ArithmeticError) as error:
        return Checked(text, Fault((), "", f"it cannot be read: {error}"[:_MESSAGE_CHARS]))


def _check(compiled: _Compiled, text: str) -> Checked:
    value = _read(text)
    if _is_valid(compiled, value):
        return Checked(text)
    fit = Fitter(compiled.schema).fit(value)
    if not isinstance(fit, Misfit) and fit.edit:
        edited = apply(text, fit.edit)
        value = _read(edited)
        if _is_valid(compiled, value):
            return Checked(edited, changes=tuple(phrases(fit.edit)))
        fit = Fitter(compiled.schema).fit(value)
    if isinstance(fit, Misfit):
        return Checked(text, _explain(fit))
    return Checked(text, Fault((), "", "it does not fit the schema"))


def _read(text: str) -> Any:
    """The validator recurses on the machine's own stack, so it never gets a very deep value."""
    value = exact_value(text)
    if text.count("{") + text.count("[") <= MAX_DEPTH:
        return value
    level = [value]
    for _ in range(MAX_DEPTH + 1):
        objects = [item.values() for item in level if isinstance(item, dict)]
        arrays = [item for item in level if isinstance(item, list)]
        level = [inner for container in (*objects, *arrays) for inner in container]
    if level:
        raise RecursionError
    return value


def _is_valid(compiled: _Compiled, value: Any) -> bool:
    try:
        return compiled.validator.is_valid(value)
    except ValueError:  # such as half of a surrogate pair
        return False


def _explain(miss: Misfit) -> Fault:
    try:
        validator_for(miss.rule).validate(miss.value)
    except jsonschema_rs.ValidationError as error:
        keyword = str(error.schema_path[-1]) if error.schema_path else ""
        return Fault((*miss.path, *error.instance_path), keyword, error.message[:_MESSAGE_CHARS])
    except ValueError as error:
        return Fault(miss.path, "", str(error)[:_MESSAGE_CHARS])
    return Fault(miss.path, "", "it does not fit the schema")


@cached(
    LRUCache(_CACHED_CHARS, attrgetter("weight")),
    lambda text, strict: (digest(text), strict),
    Lock(),
)
def _compile(text: str, strict: bool) -> _Compiled:
    rewritten = standard(json.loads(text), any_script=not strict)
    schema, gaps = rewritten.schema, rewritten.gaps
    try:
        validator = validator_for(schema)
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        schema, gaps = {}, (str(error).partition("\n")[0][:_MESSAGE_CHARS],)
        validator = validator_for(schema)
    for problem in (*gaps, *rewritten.remarks)[:_LOGGED_PROBLEMS]:
        log_once("in a client's schema, %.300s. The rest of the schema is checked", problem)
    return _Compiled(schema, validator, gaps, len(text) + _CHARS_FOR_ANY_SCHEMA)
