"""The words that callwright itself puts into a conversation's history and its system prompt."""

from collections.abc import Mapping, Sequence
from typing import Any

from parsers import Format, Invocation, write_calls
from parsers.values import tojson
from proxy.conversation import MediaKind

# For templates that need turns to alternate.
ACKNOWLEDGEMENT = "OK."
GO_ON = "Continue."

# The system prompt where the tools need one to stand in, and the client sent none.
HAS_TOOLS = "You are a helpful assistant with tools."

UNSEEN: Mapping[MediaKind, str] = {
    "image": "[An image was attached here, but you cannot see it.]",
    "audio": "[An audio clip was attached here, but you cannot hear it.]",
}
MEDIA_FOLLOW = "[The attachments of this result are in the next message.]"

NO_RESULT = "[This call has no result.]"

NO_CALLS = "Answer in plain text now, without calling any tool."
RESULT_OPEN, RESULT_CLOSE = "<tool_response>", "</tool_response>"


def tool_prompt(fmt: Format, tools: Sequence[Mapping[str, Any]]) -> str:
    sample = write_calls(fmt, [Invocation("tool_name", {"parameter": "value"})])
    return (
        f"You can call these tools:\n\n{_definitions(tools)}\n\n"
        f"To call tools, reply in exactly this form:\n{sample}\n"
        "If no tool fits the request, answer in plain text."
    )


def found_tools(names: Sequence[str], new: Sequence[Mapping[str, Any]]) -> str:
    if not names:
        return "No tools were found."
    found = f"Tools found: {', '.join(names)}."
    if not new:
        return found
    return f"{found} You can now call these like any other tool:\n{_definitions(new)}"


def _definitions(tools: Sequence[Mapping[str, Any]]) -> str:
    return "\n".join(tojson(tool["function"]) for tool in tools)


def schema_of_a_parameter(schema: Mapping[str, Any]) -> str:
    return f"Schema: {tojson(schema)}"


def more_of_the_schema(schema: Mapping[str, Any]) -> str:
    return f"More of the parameters' schema: {tojson(schema)}"


def result_text(name: str, text: str) -> str:
    label = f"{name}: " if name else ""
    return f"{RESULT_OPEN}\n{label}{text}\n{RESULT_CLOSE}"


def media_from(name: str) -> str:
    return f"Attached to the result of {name or 'the tool'}:"


def response_format_prompt(schema: Mapping[str, Any], *, has_tools: bool) -> str:
    subject = "Your final answer, after any tool calls," if has_tools else "Your answer"
    if schema == {"type": "object"}:
        return f"{subject} must be one JSON object and nothing else."
    return f"{subject} must be JSON that fits this schema, and nothing else:\n{tojson(schema)}"
