"""Where a fault is, what a check costs, and schemas that are not quite right."""

import json
import logging
from typing import Annotated, Literal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from proxy.conversation import Tool
from proxy.prompt.tool_schemas import shown_whole
from proxy.schema import fitting
from proxy.schema.constraint import Relaxer
from proxy.schema.standard import standard, validator_for
from proxy.schema.validation import SchemaError, check, require_usable
from proxy.schema.walk import expanded_size

INTEGER, STRING = {"type": "integer"}, {"type": "string"}


class And(BaseModel):
    args: list["And | Or | Not | Cmp"]
    op: Literal["and"]


class Or(BaseModel):
    args: list["And | Or | Not | Cmp"]
    op: Literal["or"]


class Not(BaseModel):
    arg: Annotated["And | Or | Not | Cmp", Field(discriminator="op")]
    op: Literal["not"]


class Cmp(BaseModel):
    value: int
    op: Literal["cmp"]


class Search(BaseModel):
    where: And | Or | Not | Cmp


TAGGED = Search.model_json_schema()
UNTAGGED = json.loads(
    json.dumps(TAGGED).replace('"const"', '"default"').replace('"oneOf"', '"anyOf"')
)


def nested(depth, value):
    """A search, and the path to its one number."""
    node, path = {"value": value, "op": "cmp"}, ("value",)
    for level in range(depth):
        if level % 3 == 2:
            node, path = {"arg": node, "op": "not"}, ("arg", *path)
        else:
            node, path = {"args": [node], "op": "or"}, ("args", 0, *path)
    return json.dumps({"where": node}), ("where", *path)


@pytest.mark.parametrize("schema", [TAGGED, UNTAGGED], ids=["tagged", "untagged"])
def test_a_deep_recursive_union_is_checked_coerced_and_faulted_at_its_leaf(schema):
    good, path = nested(60, 3)
    assert check(schema, good).fault is None
    assert check(schema, nested(60, "3")[0]).json == good
    fault = check(schema, nested(60, "three")[0]).fault
    assert (fault.path, fault.keyword) == (path, "type")


@pytest.mark.parametrize("schema", [TAGGED, UNTAGGED], ids=["tagged", "untagged"])
@pytest.mark.parametrize("value", ["3", "three"])
def test_twice_the_depth_takes_about_twice_the_steps(monkeypatch, schema, value):
    steps, accepts = [], fitting._accepts
    monkeypatch.setattr(fitting, "_accepts", lambda *pair: steps.append(1) or accepts(*pair))
    check(schema, nested(30, value)[0])
    shallow = len(steps)
    check(schema, nested(60, value)[0])
    assert shallow < len(steps) - shallow < 2.2 * shallow


@pytest.mark.parametrize("depth", [300, 100_000])
def test_a_value_that_is_too_deep_is_a_fault(depth):
    assert "nested" in check({"items": {"$ref": "#"}}, "[" * depth + "]" * depth).fault.message


@pytest.mark.parametrize(
    ("where", "path", "keyword"),
    [
        ({"op": "cmp"}, ("value",), "required"),
        ({"op": "xor", "args": []}, ("op",), "anyOf"),
        ({"op": "and", "args": [5]}, ("args", 0), "anyOf"),
        ({}, (), "anyOf"),
    ],
)
def test_a_fault_in_a_union_goes_as_far_as_the_branch_is_clear(where, path, keyword):
    fault = check(TAGGED, json.dumps({"where": where})).fault
    assert (fault.path, fault.keyword) == (("where", *path), keyword)


def test_the_first_fault_in_the_text_is_named_and_not_what_can_be_coerced():
    fields = {"c": INTEGER, "b": INTEGER | {"minimum": 1}, "a": INTEGER}
    schema = {"properties": fields, "required": ["d"], "additionalProperties": False}
    fault = check(schema, '{"a": "1", "b": 0, "c": "x"}').fault
    assert str(fault) == "property 'b': 0 is less than the minimum of 1"
    fault = check(schema, '{"a": 1, "e": 0}').fault
    assert (fault.path, fault.keyword) == (("e",), "additionalProperties")


@pytest.mark.parametrize("pattern", ["^(a+)+$", r"^(?=a)(a|a?)+\1$"])
def test_no_pattern_stalls_validation(pattern):
    assert check(STRING | {"pattern": pattern}, json.dumps("a" * 200 + "!")).fault


@pytest.mark.parametrize("pattern", [r"^\w+$", r"^[\w -]{1,64}$", r"^[\w-.]+$"])
def test_letters_of_any_script_pass_unless_the_tool_is_strict(pattern):
    schema = STRING | {"pattern": pattern}
    assert check(schema, '"Zoë"', strict=False).fault is None
    assert check(schema, '"Zoë!"', strict=False).fault.keyword == "pattern"
    assert check(schema, '"Zoë"').fault.keyword == "pattern"
    assert check(schema, '"Zoe"').fault is None


HARMLESS = [{"description": None}, {"enum": None}, {"pattern": r"^[\d-a-z.]+$"}]
UNUSABLE = [
    {"pattern": "("},
    {"allOf": 5},
    {"type": "text"},
    {"minLength": "1"},
    {"$ref": "#/$defs/Missing"},
    {"not": {"pattern": "("}},
    {"oneOf": [{"pattern": "(("}, {"pattern": "((("}]},
]


@pytest.mark.parametrize("odd", HARMLESS + UNUSABLE, ids=json.dumps)
def test_only_the_keyword_at_fault_is_relaxed_and_the_log_says_so_once(odd, caplog):
    name = f"odd{(HARMLESS + UNUSABLE).index(odd)}"
    schema = {"properties": {name: odd | {"maxLength": 3}, "n": INTEGER}}
    with caplog.at_level(logging.WARNING):
        assert (
            check(schema, f'{{"{name}": "a.b", "n": "3"}}').json == f'{{"{name}": "a.b", "n": 3}}'
        )
        said = len(caplog.records)
        assert check(schema, f'{{"{name}": "abcd"}}').fault.keyword == "maxLength"
    assert name in caplog.text
    assert len(caplog.records) == said
    if odd in HARMLESS:
        require_usable(schema)
    else:
        with pytest.raises(SchemaError, match=name):
            require_usable(schema)


def test_a_tuple_of_draft_7_with_a_reference_into_it():
    pair = {"type": "array", "items": [INTEGER, STRING], "additionalItems": False}
    schema = {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "properties": {"pair": pair, "n": {"$ref": "#/properties/pair/items/0"}},
    }
    require_usable(schema)
    assert check(schema, '{"pair": ["1", "a"], "n": "2"}').json == '{"pair": [1, "a"], "n": 2}'
    assert check(schema, '{"pair": [1, "a", 2]}').fault.path == ("pair", 2)
    assert check(Relaxer().value(schema), '{"n": []}').fault.path == ("n",)


WORDS = ["a", "string", "integer", "object", "array", "#", "#/$defs/a", "#/items/0", "(", "3"]
KEYWORDS = [
    *("a", "type", "properties", "additionalProperties", "patternProperties", "required"),
    *("items", "prefixItems", "additionalItems", "maxItems", "unevaluatedProperties"),
    *("enum", "const", "anyOf", "oneOf", "allOf", "not", "if", "then", "dependencies"),
    *("$ref", "$defs", "$id", "nullable", "description", "format", "pattern"),
    *("minimum", "exclusiveMinimum", "multipleOf"),
]
SCALARS = st.sampled_from([None, True, False, 0, -1, 2.5, *WORDS])
ANYTHING = st.recursive(
    SCALARS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(KEYWORDS), inner),
    max_leaves=8,
)
SCHEMAS = st.dictionaries(st.sampled_from(KEYWORDS), ANYTHING, max_size=4)


@given(inner=SCHEMAS, outer=SCHEMAS, value=ANYTHING)
def test_no_malformed_schema_raises_or_turns_off_the_rest(inner, outer, value):
    schema = {"properties": {"a": inner}} | outer
    tool = Tool.of("odd", None, schema)
    validator = validator_for(standard(schema).schema)
    checked = check(schema, json.dumps({"a": value}))
    assert (checked.fault is None) == validator.is_valid(json.loads(checked.json))
    validator_for(Relaxer(patterns=True).arguments(tool))
    validator_for(Relaxer().member(tool, "a"))
    assert expanded_size(schema) > 0
    assert shown_whole(tool, lambda _: "").name == "odd"
    assert shown_whole(tool, lambda variant: json.dumps(variant.entry)) is tool
