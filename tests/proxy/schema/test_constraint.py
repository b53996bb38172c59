"""Schemas for a server's grammar."""

import pytest

from proxy.conversation import Tool
from proxy.schema.constraint import Relaxer
from proxy.schema.validation import check


def test_one_argument_gets_a_constraint_with_its_own_definitions():
    schema = {
        "properties": {"unit": {"$ref": "#/$defs/Unit"}, "days": {"type": "integer"}},
        "$defs": {"Unit": {"enum": ["c", "f"]}},
    }
    tool = Tool.of("forecast", None, schema)
    assert Relaxer().member(tool, "days") == {"type": "integer"}
    unit = {"$ref": "#/$defs/d0", "$defs": {"d0": {"enum": ["c", "f"]}}}
    assert Relaxer().member(tool, "unit") == unit
    assert Relaxer().member(tool, "undeclared") == {}


@pytest.mark.parametrize("pattern", [r"(?=a)b", r"(a)\1", r"^.*$", r"[^a]", "a{5000}"])
def test_a_pattern_that_could_break_a_grammar_is_left_out(pattern):
    assert Relaxer(patterns=True).value({"type": "string", "pattern": pattern}) == {
        "type": "string"
    }


def test_limits_are_kept_where_a_grammar_can_take_them():
    schema = {"type": "string", "pattern": r"\w+-\d", "minLength": 1, "maxLength": 9000}
    kept = {"type": "string", "minLength": 1, "pattern": "^[A-Za-z0-9_]+-[0-9]$"}
    assert Relaxer(patterns=True).value(schema) == kept
    assert Relaxer(bare=True, patterns=True).value(schema) == {"type": "string"}


def test_recursive_references_survive_in_the_constraint():
    node = {"type": "object", "properties": {"next": {"anyOf": [{"$ref": "#"}, {"type": "null"}]}}}
    relaxed = Relaxer().value(node)
    assert check(relaxed, '{"next": {"next": null}}').fault is None
    assert check(relaxed, '{"next": {"next": 1}}').fault is not None


def test_two_tools_keep_their_own_definitions_of_one_name():
    def tool(name, kind):
        return Tool.of(
            name, None, {"properties": {"x": {"$ref": "#/$defs/X"}}, "$defs": {"X": kind}}
        )

    tools = [tool("a", {"type": "boolean"}), tool("b", {"type": "array"})]
    relaxed = Relaxer().calls(tools, parallel=True)
    assert check(relaxed, '[{"name": "b", "arguments": {"x": []}}]').fault is None
    assert check(relaxed, '[{"name": "a", "arguments": {"x": []}}]').fault is not None
