"""Templates, tools and replies that many tests share."""

import json
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SHARED = ROOT.parent / "shared"
SHARED_TEMPLATES = sorted((SHARED / "templates").glob("*.jinja"))
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason="../shared is absent")

TEMPLATE_FILE = ROOT / "tests" / "data" / "tools.jinja"
TEMPLATE = TEMPLATE_FILE.read_text()
THINKING_TEMPLATE = TEMPLATE.replace(
    "{#- THINKING -#}",
    "{{- '<think>' ~ message.reasoning_content ~ '</think>' if message.reasoning_content -}}",
).replace("{#- OPENING -#}", "{{- '<think></think>' if enable_thinking is false -}}")
OPEN_THINKING_TEMPLATE = TEMPLATE.replace("{#- OPENING -#}", "{{- '<think>\\n' -}}")


def tool(name, properties=None, required=(), **more):
    parameters = {"type": "object", "properties": properties or {}, "required": list(required)}
    function = {"name": name, "description": f"The {name} tool.", "parameters": parameters}
    return {"type": "function", "function": function | more}


BREW_FIELDS = {"tea": {"type": "string"}, "cups": {"type": "integer"}}
BREW = tool("brew", BREW_FIELDS, BREW_FIELDS)
STRICT_BREW = tool("brew", BREW_FIELDS, BREW_FIELDS, strict=True)
NOTE = tool("note", {"text": {"type": "string"}}, ["text"])
RING = tool("ring")
TOOLS = [BREW, NOTE, RING]
MINT = {"tea": "mint", "cups": 2}


def hermes(name, arguments=None):
    body = json.dumps({"name": name, "arguments": arguments or {}}, ensure_ascii=False)
    return f"<tool_call>\n{body}\n</tool_call>"


def user(text):
    return {"role": "user", "content": text}


def called(*calls, content=None):
    """A past assistant turn. Each call is `(id, name, arguments)`."""
    entries = [
        {
            "id": call_id,
            "type": "function",
            "function": {
                "name": name,
                "arguments": arguments if isinstance(arguments, str) else json.dumps(arguments),
            },
        }
        for call_id, name, arguments in calls
    ]
    return {"role": "assistant", "content": content, "tool_calls": entries}


def result(call_id, content):
    return {"role": "tool", "tool_call_id": call_id, "content": content}
