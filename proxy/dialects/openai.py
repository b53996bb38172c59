"""What OpenAI's two APIs have in common: errors, `tool_choice`, custom tools and logprobs."""

import json
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Literal, NamedTuple

from pydantic import Field

from proxy.backends.base import Logprob
from proxy.backends.scores import UNLIKELY
from proxy.conversation import Tool
from proxy.dialects.fields import Fields, JsonObject
from proxy.errors import CallwrightError, ContextOverflowError, RequestError
from proxy.events import Done

Mode = Literal["auto", "none", "required"]

_MODES: dict[str, Mode] = {
    "auto": "auto",
    "none": "none",
    "required": "required",
    "any": "required",
}
_ERROR_TYPES = {401: "authentication_error", 403: "permission_error", 429: "rate_limit_error"}
_CUSTOM_KEY = "input"  # a custom tool's free text is this one argument of a function


def openai_error(error: CallwrightError) -> JsonObject:
    usual = "invalid_request_error" if error.status < 500 else "server_error"
    kind = _ERROR_TYPES.get(error.status, usual)
    body: JsonObject = {
        "message": error.message,
        "type": kind,
        "param": error.param,
        "code": error.code,
    }
    if isinstance(error, ContextOverflowError) and error.tokens and error.limit:
        body |= {"n_prompt_tokens": error.tokens, "n_ctx": error.limit}  # as llama-server has them
    return {"error": body}


class FunctionDefinition(Fields):
    name: str = Field(min_length=1)
    description: str = ""
    parameters: JsonObject | None = None


class ToolChoice(NamedTuple):
    mode: Mode
    only: tuple[str, ...] | None = None


def read_tool_choice(choice: object, name_of: Callable[[JsonObject], object]) -> ToolChoice:
    """`name_of` gives the name of the tool that an entry means, or None for a hosted one."""
    if isinstance(choice, str) and choice.lower() in _MODES:
        return ToolChoice(_MODES[choice.lower()])
    if not isinstance(choice, dict):
        raise _bad_choice()
    if choice.get("type") != "allowed_tools":
        if name_of(choice) is None:
            raise RequestError(
                "tool_choice must name a tool that the client runs: a hosted one cannot run here",
                param="tool_choice",
            )
        return ToolChoice("required", _names([choice], name_of))
    allowed = choice.get("allowed_tools") or choice
    if not isinstance(allowed, dict):
        raise _bad_choice()
    mode = read_tool_choice(str(allowed.get("mode") or "auto"), name_of).mode
    return ToolChoice(mode, _names(allowed.get("tools"), name_of))


def _names(entries: object, name_of: Callable[[JsonObject], object]) -> tuple[str, ...]:
    if not isinstance(entries, list) or not all(isinstance(entry, dict) for entry in entries):
        raise _bad_choice()
    names = []
    for name in map(name_of, entries):
        if isinstance(name, str):
            names.append(name)
        elif name is not None:
            raise RequestError("tool_choice: a tool's name must be a string", param="tool_choice")
    return tuple(names)


def _bad_choice() -> RequestError:
    return RequestError(
        "tool_choice must be 'auto', 'none', 'required', a named function or 'allowed_tools'",
        param="tool_choice",
    )


def custom_tool(name: str, description: str | None, text_format: JsonObject) -> Tool:
    """A tool that takes free text, as a function. Its grammar is described, and not enforced."""
    grammar = text_format.get("grammar")
    definition = (grammar if isinstance(grammar, dict) else text_format).get("definition")
    about = f"Text that follows this grammar:\n{definition}" if definition else "The raw text."
    parameters = {
        "type": "object",
        "properties": {_CUSTOM_KEY: {"type": "string", "description": about}},
        "required": [_CUSTOM_KEY],
    }
    return replace(Tool.of(name, description, parameters), sent_whole=True)


def custom_arguments(text: object) -> str:
    return arguments_text({_CUSTOM_KEY: text})


def custom_input(arguments: str) -> str:
    """The free text of a call, or all that the model wrote if it has none."""
    text = (arguments_object(arguments) or {}).get(_CUSTOM_KEY)
    return text if isinstance(text, str) else arguments


def arguments_text(arguments: object) -> str:
    return arguments if isinstance(arguments, str) else json.dumps(arguments, ensure_ascii=False)


def arguments_object(arguments: str) -> JsonObject | None:
    try:
        value = json.loads(arguments)
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def logprob_entries(logprobs: Iterable[Logprob]) -> list[JsonObject]:
    return [
        _scored(token) | {"top_logprobs": [_scored(other) for other in token.alternatives]}
        for token in logprobs
    ]


def _scored(token: Logprob) -> JsonObject:
    logprob = max(UNLIKELY, token.logprob)
    return {"token": token.token, "logprob": logprob, "bytes": list(token.raw)}


def final_timings(done: Done) -> JsonObject:
    """llama-server adds these to its last record, and its web page shows them."""
    return {"timings": dict(done.timings)} if done.timings else {}
