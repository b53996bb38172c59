"""Schemas for a server's grammar."""

from proxy.conversation import Tool
from proxy.schema.constraint import Relaxer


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
