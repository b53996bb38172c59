"""Reads the items of a Responses request into messages."""

from typing import Annotated, Any, Literal

from proxy.conversation import FoundTools, Message, Part, ToolCall
from proxy.dialects import loose, media
from proxy.dialects.content import (
    inner_parts,
    is_reasoning,
    joined,
    read_content,
    read_result,
    read_text,
    read_unknown,
    type_of,
)
from proxy.dialects.fields import ANY_CASE, Fields, Json, validate
from proxy.dialects.notes import quoted
from proxy.dialects.openai import arguments_text, custom_arguments
from proxy.dialects.responses import reasoning
from proxy.dialects.responses.builtin import BUILTINS
from proxy.dialects.responses.tools import ToolReader, qualified
from proxy.dialects.responses.transcript import Transcript

# Where the calls of hosted tools keep what the model asked for.
_ARGUMENT_KEYS = ("action", "actions", "queries", "input", "code", "revised_prompt")


class _Message(Fields):
    role: Annotated[Literal["system", "developer", "user", "assistant"], ANY_CASE] = "user"
    content: Any = None


class _Call(Fields):
    call_id: str = ""
    name: str = ""
    namespace: str = ""
    arguments: Any = ""
    input: Any = ""


class History:
    def __init__(self, tools: ToolReader) -> None:
        self.transcript = Transcript()
        self._tools = tools
        self._notes = tools.notes

    def add(self, item: Json, where: str) -> None:
        kind = type_of(item, "message")
        if kind == "message":
            self._message(validate(_Message, item, where), where)
        elif kind == "reasoning":
            self._reasoning(item)
        elif kind in ("function_call", "custom_tool_call"):
            self._call(kind, validate(_Call, item, where))
        elif kind.endswith("_call"):
            self._other_call(kind.removesuffix("_call"), item)
        elif kind.endswith("_call_output") or kind == "tool_search_output":
            self._result(item, self._output(kind, item))
        else:
            self.transcript.add_aside(joined(self._aside(kind, item), "\n\n"))

    def _message(self, message: _Message, where: str) -> None:
        content = message.content
        if message.role != "assistant":
            self.transcript.add(Message(message.role, read_content(content, where, self._notes)))
            return
        if isinstance(content, list):
            for block in filter(is_reasoning, content):
                self.transcript.add_reasoning(read_text(block, self._notes))
            content = [block for block in content if not is_reasoning(block)]
        self.transcript.add_words(read_content(content, where, self._notes))

    def _reasoning(self, item: Json) -> None:
        text = read_text(item.get("content"), self._notes)
        text = text or reasoning.unpack(item.get("encrypted_content"))
        text = text or read_text(item.get("summary"), self._notes)
        if text:
            self.transcript.add_reasoning(text)
        elif item.get("encrypted_content"):
            self._notes.add("reasoning that another service encrypted is left out")

    def _call(self, kind: str, call: _Call) -> None:
        if kind == "custom_tool_call":
            arguments = custom_arguments(call.input)
        else:
            arguments = arguments_text(call.arguments)
        name = qualified(call.namespace, call.name)
        self.transcript.add_call(ToolCall(call.call_id, name, arguments))

    def _other_call(self, tool: str, item: Json) -> None:
        if tool in BUILTINS:
            arguments = arguments_text(BUILTINS[tool].arguments(item))
            self.transcript.add_call(ToolCall(_call_id(item), tool, arguments))
            return
        self._notes.add(f"a past call of the hosted tool {quoted(tool)} is shown as a function's")
        asked = item.get("arguments") or {key: item[key] for key in _ARGUMENT_KEYS if item.get(key)}
        name = loose.word(item, "name", default=tool)
        self.transcript.add_call(ToolCall(_call_id(item), name, arguments_text(asked)))
        if not item.get("call_id"):  # no item answers it, so it holds its own result
            self._result(item, self._hosted_result(tool, item) or ["[the result was not kept]"])

    def _hosted_result(self, tool: str, item: Json) -> list[Part]:
        if tool == "image_generation":
            return [media.inline(item.get("result"))]
        return inner_parts(item, self._notes)

    def _result(self, item: Json, parts: list[Part]) -> None:
        call_id = loose.word(item, "call_id")
        if not call_id and _call_id(item) in self.transcript.call_ids:  # else the id is its own
            call_id = _call_id(item)
        self.transcript.add(Message("tool", tuple(parts), call_id=call_id))

    def _output(self, kind: str, item: Json) -> list[Part]:
        output = item.get("output")
        if kind == "tool_search_output":
            names = self._tools.read_from_history(item.get("tools"), deferred=True)
            return [FoundTools(names) if names else "No tools were found."]
        if kind == "shell_call_output" and isinstance(output, list):
            return [self._shell_text(run) for run in output]
        if kind == "apply_patch_call_output":
            status = "The patch failed." if item.get("status") == "failed" else "Done."
            return list(joined([status, *inner_parts(item, self._notes)], "\n"))
        if "output" not in item:  # a new tool may call it something else
            return inner_parts(item, self._notes)
        return list(read_result(output, "output", self._notes))

    def _shell_text(self, run: object) -> str:
        if not isinstance(run, dict):
            return read_text(run, self._notes)
        lines = [part for part in inner_parts(run, self._notes) if isinstance(part, str)]
        outcome = run.get("outcome")
        if isinstance(outcome, dict):
            timed_out = outcome.get("type") == "timeout"
            lines.append("Timed out." if timed_out else f"Exit code: {outcome.get('exit_code')}")
        return "\n".join(lines)

    def _aside(self, kind: str, item: Json) -> list[Part]:
        if kind == "additional_tools":
            # Later ones stand at their place, so that the prompt before them stays the same.
            late = self.transcript.model_has_spoken
            names = self._tools.read_from_history(item.get("tools"), deferred=late)
            return [FoundTools(names)] if late and names else []
        if kind == "compaction":
            return ["A summary of the conversation so far:", *self._summary(item)]
        if kind == "current_time_reminder":
            return [f"The current time is {item.get('current_time')}."]
        return read_unknown(item, self._notes)

    def _summary(self, item: Json) -> list[Part]:
        if parts := inner_parts(item, self._notes):
            return parts
        self._notes.add("a compaction item is encrypted, so the model is shown a note")
        return ["[summary left out: another service encrypted it]"]


def _call_id(item: Json) -> str:
    return loose.word(item, "call_id", "id")
