"""The service uses `parsers` only through the names that are exported for it."""

import ast
from importlib import import_module
from pathlib import Path

import proxy

DOORS = ("", ".detect", ".markup", ".phases", ".schema", ".values", ".writer")


def test_the_service_imports_only_what_parsers_exports():
    exported = {
        (f"parsers{door}", name)
        for door in DOORS
        for name in import_module(f"parsers{door}").__all__
    }
    imported = {
        (node.module, alias.name)
        for path in Path(proxy.__file__).parent.rglob("*.py")
        for node in ast.walk(ast.parse(path.read_bytes()))
        if isinstance(node, ast.ImportFrom) and node.module.partition(".")[0] == "parsers"
        for alias in node.names
    }
    assert ("parsers", "Parser") in imported
    assert imported - exported == set()
