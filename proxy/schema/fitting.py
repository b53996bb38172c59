"""Finds the edits that make a value fit its schema, or else the place where it cannot.

The validator says quickly whether a value is valid. Its account of why not is a tree that doubles
with each level of a recursive union, so that is worked out here. Each pair of a schema and a value
is looked at once. The validator is asked only about keywords that do not lead further in.

The methods are generators. Where one would call itself for a part, it yields the pair and is sent
the answer, so `Fitter.fit` can remember answers and needs no stack however deep the value is.
"""

from collections.abc import Generator, Iterator
from dataclasses import dataclass, replace
from decimal import Decimal
from enum import Enum, auto
from typing import Any

from parsers.schema import COMBINERS, Schema, type_of
from parsers.values import exact_value, to_json
from proxy.schema.edits import Drop, Edit, Key, Path, Replace, Within
from proxy.schema.standard import DEFINITIONS, Node, validator_for

_ASKED_FIRST: tuple[str, ...] = ("type", "const", "enum")
_WALKED = (
    *("$ref", "$defs", *COMBINERS, *_ASKED_FIRST, "required"),
    *("properties", "patternProperties", "additionalProperties", "unevaluatedProperties"),
    *("items", "prefixItems", "unevaluatedItems"),
)
_WORDS_FOR_NOTHING = ("", "null", "none")
_MAX_DIGITS = 4000  # of an integer that is written out from a power of ten
_SHOWN_CHARS = 40
_IN_WORDS = {
    "integer": "an integer",
    "number": "a number",
    "boolean": "a boolean",
    "array": "an array",
    "object": "an object",
    "null": "null",
}


class _Distance(Enum):
    """How far a value is from a schema, which tells the branch of a union that was meant."""

    FLAWED = auto()
    OTHER_TAG = auto()  # a property that has to be one constant is something else
    OTHER_TYPE = auto()


@dataclass(frozen=True)
class Misfit:
    """`value`, at `path`, is refused by `rule`: a schema with no references, cheap to explain."""

    rule: Node
    value: Any
    path: Path = ()
    distance: _Distance = _Distance.FLAWED

    def under(self, key: Key, distance: _Distance = _Distance.FLAWED) -> "Misfit":
        return Misfit(self.rule, self.value, (key, *self.path), distance)


@dataclass(frozen=True)
class Fix:
    edit: Edit | None = None
    size: int = 0  # how many values it changes


Fit = Fix | Misfit
_Fitting = Generator[tuple[Node, Any], Fit, Fit]

_AS_IT_IS = Fix()


class Fitter:
    """For one check against a `standard` schema."""

    def __init__(self, root: dict[str, Any]) -> None:
        self._root = root
        self._rules: dict[int, list[tuple[dict[str, Any], Any]]] = {}
        self._patterns: dict[str, Any] = {}
        self._seen: list[Any] = []  # kept, so that their ids stay distinct

    def fit(self, value: Any) -> Fit:
        known: dict[tuple[int, int], Fit] = {}
        stack: list[tuple[tuple[int, int], _Fitting]] = []
        asked: tuple[Node, Any] | None = (self._root, value)
        answer: Any = None
        while True:
            if asked:
                pair = (id(asked[0]), id(asked[1]))
                answer = known.get(pair)
                if answer is None:
                    known[pair] = _AS_IT_IS  # for references that lead round in a circle
                    self._seen.append(asked)
                    stack.append((pair, self._node(*asked)))
            pair, fitting = stack[-1]
            try:
                asked = fitting.send(answer)
            except StopIteration as done:
                asked, answer = None, done.value
                known[pair] = answer
                stack.pop()
                if not stack:
                    return known[pair]

    def _node(self, node: Node, value: Any) -> _Fitting:
        if isinstance(node, bool):
            return _AS_IT_IS if node else Misfit(node, value)
        for rule, validator in self._own_rules(node):
            if not _accepts(validator, value):
                return (yield from self._converted(node, value, rule))
        total = _AS_IT_IS
        for part in self._parts(node, value):
            fit = yield from part
            if isinstance(fit, Misfit):
                return fit
            total = Fix(_merged(total.edit, fit.edit), total.size + fit.size)
        return total

    def _parts(self, node: dict[str, Any], value: Any) -> Iterator[_Fitting]:
        if isinstance(value, dict):
            yield self._object(node, value)
        if isinstance(value, list):
            yield self._array(node, value)
        if "$ref" in node:
            yield _ask(self._target(node), value)
        for part in node.get("allOf", ()):
            yield _ask(part, value)
        for key in ("anyOf", "oneOf"):
            if key in node:
                yield _union(key, node[key], value)

    def _target(self, node: Node) -> Node:
        if isinstance(node, bool) or "$ref" not in node:
            return node
        target: Node = self._root["$defs"][node["$ref"].removeprefix(DEFINITIONS)]
        return target

    def _own_rules(self, node: dict[str, Any]) -> list[tuple[dict[str, Any], Any]]:
        """The keywords that are left to the validator: type, then choices, then the rest."""
        if id(node) not in self._rules:
            rest = {key: value for key, value in node.items() if key not in _WALKED}
            rules = [{key: node[key]} for key in _ASKED_FIRST if key in node]
            if rest and DEFINITIONS not in repr(rest):
                rules.append(rest)
            self._rules[id(node)] = [(rule, validator_for(rule)) for rule in rules]
        return self._rules[id(node)]

    def _converted(self, node: dict[str, Any], value: Any, broken: dict[str, Any]) -> _Fitting:
        """A value that breaks a rule may be the right value, written as another type."""
        distance = _Distance.OTHER_TYPE if "type" in broken else _Distance.FLAWED
        miss = Misfit(broken, value, distance=distance)
        reading = _other_reading(value, Schema(self._root, (node,)).types())
        if reading is None:
            return miss
        edit, other = reading
        fit = yield node, other
        if isinstance(fit, Fix):
            return Fix(replace(edit, then=fit.edit), fit.size + 1)
        return fit if fit.path else miss

    def _object(self, node: dict[str, Any], value: dict[str, Any]) -> _Fitting:
        for key, member in node.get("properties", {}).items():
            if key in value and _is_tag(self._target(member)) and value[key] is not None:
                fit = yield member, value[key]
                if isinstance(fit, Misfit):
                    return fit.under(key, _Distance.OTHER_TAG)
        required = node.get("required", ())
        fixes: dict[Key, Fix] = {}
        for key, item in value.items():
            for member in self._schemas_for(node, key):
                fit = yield member, item
                if isinstance(fit, Misfit) and _is_nothing(item) and key not in required:
                    fit = Fix(Drop("a null was left out, since the property is optional"), 1)
                if isinstance(fit, Misfit):
                    return _unexpected(key) if member is False else fit.under(key)
                if fit.edit:
                    fixes[key] = fit
        for key in required:
            if key not in value:
                return Misfit({"required": [key]}, {}, (key,))
        return _within(fixes)

    def _schemas_for(self, node: dict[str, Any], key: str) -> list[Node]:
        found = [node["properties"][key]] if key in node.get("properties", ()) else []
        for pattern, member in node.get("patternProperties", {}).items():
            if pattern not in self._patterns:
                self._patterns[pattern] = validator_for({"pattern": pattern})
            if _accepts(self._patterns[pattern], key):
                found.append(member)
        return found or [node.get("additionalProperties", True)]

    def _array(self, node: dict[str, Any], value: list[Any]) -> _Fitting:
        fixed = node.get("prefixItems", ())
        fixes: dict[Key, Fix] = {}
        for index, item in enumerate(value):
            fit = yield (fixed[index] if index < len(fixed) else node.get("items", True)), item
            if isinstance(fit, Misfit):
                return fit.under(index)
            if fit.edit:
                fixes[index] = fit
        return _within(fixes)


def _ask(node: Node, value: Any) -> _Fitting:
    return (yield node, value)


def _union(keyword: str, branches: list[Node], value: Any) -> _Fitting:
    fits = []
    for branch in branches:
        fit = yield branch, value
        if fit == _AS_IT_IS and keyword == "anyOf":
            return fit
        fits.append(fit)
    unclear = Misfit({keyword: [False]}, value)
    if fits.count(_AS_IT_IS) > 1:
        return Misfit({keyword: [True, True]}, value)
    misses = [fit for fit in fits if isinstance(fit, Misfit)]
    fixes = [fit for fit in fits if isinstance(fit, Fix)]
    if any(miss.distance is not _Distance.OTHER_TYPE for miss in misses):
        # Some branch takes this type, so 7 that is too large does not become "7".
        fixes = [fix for fix in fixes if not isinstance(fix.edit, Replace)]
    if not fixes:
        return _nearest(misses, unclear)
    least = min(fixes, key=lambda fix: fix.size)
    has_rival = any(fix.size == least.size and fix.edit != least.edit for fix in fixes)
    if has_rival and isinstance(least.edit, Within):
        return unclear
    return least


def _nearest(misses: list[Misfit], unclear: Misfit) -> Misfit:
    """The miss of the branch that was meant, where that is clear."""

    def nearness(miss: Misfit) -> tuple[int, int, bool]:
        is_present = miss.value != {}  # a wrong property says more than a missing one
        return -miss.distance.value, len(miss.path), is_present

    best = max(misses, key=nearness)
    rivals = [miss for miss in misses if nearness(miss) == nearness(best)]
    if any(miss.path != best.path for miss in rivals):
        return unclear
    if len(rivals) > 1 and best.distance is not _Distance.FLAWED:
        return replace(best, rule=unclear.rule)  # one branch's type or tag is only half the story
    return best


def _is_nothing(value: Any) -> bool:
    """Where a format writes values as bare text, a null comes as a word or as an empty tag."""
    if isinstance(value, str):
        return value.strip().lower() in _WORDS_FOR_NOTHING
    return value is None


def _unexpected(key: str) -> Misfit:
    return Misfit({"properties": {}, "additionalProperties": False}, {key: None}, (key,))


def _within(fixes: dict[Key, Fix]) -> Fix:
    edits = {key: fix.edit for key, fix in fixes.items() if fix.edit}
    if not edits:
        return _AS_IT_IS
    return Fix(Within(edits), sum(fix.size for fix in fixes.values()))


def _merged(first: Edit | None, second: Edit | None) -> Edit | None:
    if first is second or not (isinstance(first, Within) and isinstance(second, Within)):
        return first or second
    keys = {**first.edits, **second.edits}
    merged = {key: _merged(first.edits.get(key), second.edits.get(key)) for key in keys}
    return Within({key: edit for key, edit in merged.items() if edit})


def _is_tag(node: Node) -> bool:
    if isinstance(node, bool):
        return False
    return "const" in node or len(node.get("enum", ())) == 1


def _accepts(validator: Any, value: Any) -> bool:
    try:
        return bool(validator.is_valid(value))
    except ValueError:  # such as half of a surrogate pair
        return False


def _other_reading(value: Any, types: set[str]) -> tuple[Replace, Any] | None:
    """The edit that gives `value` one of `types`, and the value after it."""
    if type_of(value) == "integer" and types - {"null"} == {"string"}:
        phrase = f"the number {_shown(str(value))} was read as a string"
        return Replace(f'"{value}"', phrase), str(value)
    if not isinstance(value, str) or "string" in types:
        return None
    text = to_json(value)
    if text is None:
        return None
    try:
        other = exact_value(text)
    except ArithmeticError:  # an exponent of twenty digits
        return None
    if "number" not in types and _is_whole(other):
        other = int(other)
        text = str(other)
    kind = type_of(other)
    if kind not in types:
        return None
    return Replace(text, f"the string {_shown(value)!r} was read as {_IN_WORDS[kind]}"), other


def _is_whole(value: Any) -> bool:
    if not isinstance(value, Decimal) or value.adjusted() > _MAX_DIGITS:
        return False
    return value == value.to_integral_value()


def _shown(text: str) -> str:
    if len(text) <= _SHOWN_CHARS:
        return text
    return text[:_SHOWN_CHARS] + "..."
