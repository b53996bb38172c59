"""All the words that callwright itself puts into a prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

from parsers import Format, Invocation, write_calls
from parsers.spelling import tojson

# For templates that need turns to alternate.
ACKNOWLEDGEMENT = "OK."
GO_ON = "Continue."

NO_CALLS = "Answer in plain text now, without calling any tool."
LIST_CALLS = "Write the tool calls for this request as a JSON list."
LIST_MAY_BE_EMPTY = " The list is empty if no tool fits."
LIST_OPENING = "```json\n"
MARKUP = ("<tool_response>", "</tool_response>")


def tool_prompt(fmt: Format, tools: Sequence[Mapping[str, Any]]) -> str:
    listed = "\n".join(tojson(tool["function"]) for tool in tools)
    sample = write_calls(fmt, [Invocation("tool_name", {"parameter": "value"})])
    return (
        f"You can call these tools:\n\n{listed}\n\n"
        f"To call tools, reply in exactly this form:\n{sample}\n"
        "If no tool fits the request, answer in plain text."
    )


def result_text(name: str, text: str) -> str:
    return f"{MARKUP[0]}\n{f'{name}: ' if name else ''}{text}\n{MARKUP[1]}"


def response_format_prompt(schema: Mapping[str, Any], *, has_tools: bool) -> str:
    subject = "Your final answer, after any tool calls," if has_tools else "Your answer"
    if schema == {"type": "object"}:
        return f"{subject} must be one JSON object and nothing else."
    return f"{subject} must be JSON that fits this schema, and nothing else:\n{tojson(schema)}"
